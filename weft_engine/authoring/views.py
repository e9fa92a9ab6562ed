"""`View` and `ctx.ui`."""

from __future__ import annotations

import sys
from pathlib import Path

from pydantic_core import to_json

from weft_engine.authoring.handle import Handle, awaited
from weft_engine.errors import UsageError, require_text
from weft_engine.replay.lanes import current_lane
from weft_engine.steps.instant import RenderStep
from weft_engine.util import limits
from weft_engine.util.json_data import JsonObject, plain
from weft_engine.values.requests import Shown
from weft_engine.values.views import SPELL_IT_OUT, Page, page_name, read_page

# The loader gives each module of a workflow the pages that it names, under this name.
PAGES = "__weft_pages__"


class View:
    """View("plan.html") is a self-contained page beside the file that names it. A run keeps a copy.

    `weft ui` shows it in a sandboxed frame. There, `weft.props` holds its props, and `weft.propose(answer)`
    fills in the form of a request. Elsewhere the props are shown in its place.
    """

    def __init__(self, path: str) -> None:
        name, author = page_name(path), sys._getframe(1).f_globals
        if PAGES not in author:  # an ordinary module, whose function is passed to an engine
            self.page = Page(name, read_page(Path(author.get("__file__", ".")).parent / name))
        elif name in author[PAGES]:
            self.page = Page(name, author[PAGES][name])
        else:
            raise UsageError(f"The view {name} was not kept with this workflow.", SPELL_IT_OUT)

    def __repr__(self) -> str:
        return f"View({self.page.name!r})"


def presentation(view: object, props: object) -> tuple[Page, Shown]:
    """Validate a view and its props. Return the page, and the fields that the journal stores about showing it."""
    if not isinstance(view, View):
        raise UsageError(f"{view!r:.80} is not a view.", 'Pass View("name.html").')
    data = plain({} if props is None else props, "props")
    limits.require_within("props", len(to_json(data)), limits.PROPS, "Pass only what the page shows.")
    return view.page, {"view": view.page.reference, "props": data}


class UiCalls(Handle):
    """Implements `ctx.ui`."""

    @awaited
    async def render(
        self, view: View, props: object = None, *, key: str | None = None, slot: str | None = None
    ) -> None:
        """Show a read-only view on the run's page. Of those that share a `slot`, the latest is shown."""
        page, shown = presentation(view, props)
        content: JsonObject = dict(shown)
        if slot is not None:
            limits.require_within("slot", len(require_text("slot", slot)), limits.KEY, "Use a short name.")
            # After an edit, an earlier render may be recorded later. Its turn still says which is the latest.
            turns = current_lane().scope.turns
            turns[slot] += 1
            content |= {"slot": slot, "turn": turns[slot]}
        await self._request(RenderStep(page, content), key)
