"""Steps that are over as soon as they are recorded: the time, chance, notes, views and the start of a child."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from weft_engine.journal.memos import DiscardMemo, ViewMemo
from weft_engine.journal.records import Record
from weft_engine.replay.lifecycle import LiveStep
from weft_engine.replay.step import Step
from weft_engine.steps.budget import BudgetTracker
from weft_engine.util.json_data import Json, JsonObject
from weft_engine.values.views import Page

T = TypeVar("T")


class Instant(Step[T]):
    outward = False
    positional = True

    def __init__(self, kind: str, content: Json, draw: Callable[[], Json], read: Callable[[Json], T]) -> None:
        self.kind = kind
        self.content = content
        self._draw = draw
        self._read = read

    async def run(self, live: LiveStep) -> Json:
        return self._draw()

    def decode(self, raw: Json, record: Record) -> T:
        return self._read(raw)


def entry(kind: str, content: Json) -> Instant[None]:
    """Something to be put on record, with no result."""
    return Instant(kind, content, lambda: None, lambda _: None)


class Discard(Instant[None]):
    def __init__(self, patches: list[str]) -> None:
        super().__init__("discard", patches, lambda: None, lambda _: None)

    async def run(self, live: LiveStep) -> Json:
        live.save_at_end(DiscardMemo(discarded=self.content))


class ChildStep(Step[tuple[str, JsonObject]]):
    """With a key, a changed input enters the same child, whose own records say what can be kept."""

    kind = "workflow"
    outward = False

    def __init__(self, name: str, given: Json, key: str | None, budget_tracker: BudgetTracker) -> None:
        self.key = key
        self.content = {"workflow": name} if key else {"workflow": name, "input": given}
        self._budget_tracker = budget_tracker

    async def run(self, live: LiveStep) -> Json:
        return self._budget_tracker.spending(live.call.scope)

    def decode(self, raw: Json, record: Record) -> tuple[str, JsonObject]:
        """The child's id, and what had been spent when it began."""
        return f"c{record.id}", raw


def keep_page(live: LiveStep, page: Page | None) -> None:
    if page:
        live.journal.put_blob(page.html.encode(), f"The view {page.name}")


class RenderStep(Step[None]):
    kind = "view"
    outward = False

    def __init__(self, page: Page, content: JsonObject) -> None:
        self.content = content
        self.label = page.name
        self._page = page

    async def run(self, live: LiveStep) -> Json:
        keep_page(live, self._page)
        if "slot" in self.content:  # so that finding the latest loads no props
            live.save_at_end(ViewMemo(slot=self.content["slot"], turn=self.content["turn"]))

    def decode(self, raw: Json, record: Record) -> None:
        return None
