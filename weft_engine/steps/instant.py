"""Steps that end as soon as they are recorded: the time, random values, notes, views and the start of a child."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from weft_engine.journal.memos import DiscardMemo, ViewMemo
from weft_engine.journal.records import Record
from weft_engine.replay.step import LiveStep, Step
from weft_engine.steps.budget import BudgetTracker
from weft_engine.util.json_data import Json, JsonObject
from weft_engine.values.views import Page

T = TypeVar("T")


class Instant(Step[T]):
    """Records the value that `draw` returns, such as the time. `read` converts that JSON for the workflow."""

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
    """Make a step that only records `content`, and has no result."""
    return Instant(kind, content, lambda: None, lambda _: None)


class Discard(Instant[None]):
    """Records that the workflow dropped these patches."""

    def __init__(self, patches: list[str]) -> None:
        super().__init__("discard", patches, lambda: None, lambda _: None)

    async def run(self, live: LiveStep) -> Json:
        live.save_at_end(DiscardMemo(discarded=self.content))


class ChildStep(Step[tuple[str, JsonObject]]):
    """Records the start of a child workflow.

    With a key, the input is not part of its identity. A changed input then enters the same child, whose own steps
    decide what is reused.
    """

    kind = "workflow"
    outward = False

    def __init__(self, name: str, given: Json, key: str | None, budget_tracker: BudgetTracker) -> None:
        self.key = key
        self.content = {"workflow": name} if key else {"workflow": name, "input": given}
        self._budget_tracker = budget_tracker

    async def run(self, live: LiveStep) -> Json:
        return self._budget_tracker.spending(live.call.scope)

    def decode(self, raw: Json, record: Record) -> tuple[str, JsonObject]:
        """Return the child's scope id, and what each enclosing scope had spent when it began."""
        return f"c{record.id}", raw


def keep_page(live: LiveStep, page: Page | None) -> None:
    """Store a view's HTML with the run, so that `weft ui` can show it later."""
    if page:
        live.journal.put_blob(page.html.encode(), f"The view {page.name}")


class RenderStep(Step[None]):
    """Records that a view is shown on the run's page."""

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
