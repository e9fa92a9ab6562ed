"""Showing a custom view."""

from __future__ import annotations

from weft_engine.journal.memos import ViewMemo
from weft_engine.journal.records import Record
from weft_engine.runtime.lifecycle import LiveStep
from weft_engine.runtime.step import Step
from weft_engine.values.pages import Page
from weft_engine.values.wire import Json, JsonObject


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
