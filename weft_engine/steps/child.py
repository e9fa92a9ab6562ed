"""The start of a child workflow, which gives the child an id that lasts through edits."""

from __future__ import annotations

from weft_engine.journal.records import Record
from weft_engine.runtime.lifecycle import LiveStep
from weft_engine.runtime.step import Step
from weft_engine.steps.spending import Purse
from weft_engine.values.wire import Json, JsonObject


class ChildStep(Step[tuple[str, JsonObject]]):
    """With a key, a changed input enters the same child, whose own records say what can be kept."""

    kind = "workflow"
    outward = False

    def __init__(self, name: str, given: Json, key: str | None, purse: Purse) -> None:
        self.key = key
        self.content = {"workflow": name} if key else {"workflow": name, "input": given}
        self._purse = purse

    async def run(self, live: LiveStep) -> Json:
        return self._purse.spending(live.ticket.scope)

    def decode(self, raw: Json, record: Record) -> tuple[str, JsonObject]:
        """The child's id, and what had been spent when it began."""
        return f"c{record.id}", raw
