"""The HTML page of a custom view: its name, reading it from disk, and how a run refers to it."""

from __future__ import annotations

import posixpath
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from pathlib import Path

from weft_engine.errors import UsageError, require_text, suggest
from weft_engine.util import limits
from weft_engine.values.requests import ShownPage

SPELL_IT_OUT = 'Write the name in the call itself, as in View("plan.html"), so that a run can keep the page.'


@dataclass(frozen=True)
class Page:
    """The file name and the HTML of a `View`."""

    name: str
    html: str

    @cached_property
    def reference(self) -> ShownPage:
        """The fields by which a step or a request names the page. `ref` is the blob that holds it."""
        return {"name": self.name, "ref": sha256(self.html.encode()).hexdigest()}


def page_name(given: object) -> str:
    """Return a view's normalized path. Raise `UsageError` unless it is an HTML file within the workflow's folder."""
    name = posixpath.normpath(require_text("A view's path", given))
    if name.startswith("/") or ".." in name.split("/") or "\0" in name:
        raise UsageError(f"The view {given!r:.80} lies outside the workflow's folder.", "Put it beside the workflow.")
    if not name.lower().endswith((".html", ".htm")):
        raise UsageError(f"The view {given!r:.80} is not an HTML file.", 'Name one, as in View("plan.html").')
    return name


def read_page(path: Path) -> str:
    """Read a view's HTML. Raise `UsageError` if it is missing, too large or not UTF-8."""
    try:
        if not path.is_file():
            near = suggest(path.name, [other.name for other in path.parent.glob("*.htm*")])
            raise UsageError(f"There is no view {path.name} in {path.parent}.{near}")
        limits.require_within(f"The view {path.name}", path.stat().st_size, limits.PAGE, "Pass data as props.")
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(f"The view {path} cannot be read: {error.strerror}.") from None
    except UnicodeError:
        text = "\0"
    if "\0" in text:  # as in UTF-16 without its mark
        raise UsageError(f"The view {path} is not UTF-8 text.", "Save it as UTF-8.")
    return text
