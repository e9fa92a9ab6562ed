"""The report's section "pending": the open requests with nothing left out, for a caller whose replies are cut."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping

from weft_engine.errors import UsageError
from weft_engine.journal.records import Request
from weft_engine.reports.requests import PendingRequest, with_prompt_once
from weft_engine.reports.status import pending_of
from weft_engine.reports.view import RunView
from weft_engine.util.markdown import block, inline
from weft_engine.util.text import listed

_AS_TEXT = ("id", "kind", "question", "detail", "schema", "subject", "attachments", "patches")


def render_pending(view: RunView, name: str | None) -> str:
    """Every open request as Markdown or, with `name`, the one that has this id or is made by this step."""
    parts: list[str] = []
    schemas: dict[str, str] = {}
    for request in _named(view, name):
        shown = with_prompt_once(pending_of(view.reader, request).as_json())
        step = view.state.name_of(view.state.steps[request.step])
        schema = json.dumps(shown["schema"], ensure_ascii=False)
        owner = schemas.setdefault(schema, request.id)
        parts += [f"## {request.id}: {request.kind}, from {inline(step)}", *_sections(shown)]
        parts += ["### Schema", block(schema, "json") if owner == request.id else f"The same as that of {owner}."]
    return "\n\n".join(parts) + "\n" if parts else "No request is open."


def _named(view: RunView, name: str | None) -> list[Request]:
    state = view.state
    pending = [request for request in state.pending() if view.covers(state.steps[request.step])]
    if name is None:
        return pending
    if found := [
        request
        for request in pending
        if name.strip().lower() == request.id or name == state.name_of(state.steps[request.step])
    ]:
        return found
    open_now = listed([request.id for request in pending], 20) or "none"
    raise UsageError(f"Request {name!r:.80} is not open in this run.", f"Open now: {open_now}.")


def _sections(request: PendingRequest) -> Iterator[str]:
    yield block(request["question"])
    if "detail" in request:
        yield from ("### Detail", block(request["detail"]))
    yield _fields(request, _AS_TEXT)
    subject = [("Subject", request["subject"])] if "subject" in request else []
    for title, text in [*subject, *(("Attachment", text) for text in request.get("attachments", ()))]:
        yield from (f"### {title}", _fields(text, ("content",)), block(text["content"]))
    for patch in request.get("patches", ()):
        yield from (f"### Patch {inline(patch['key'])}", _fields(patch, ("key", "diff")), block(patch["diff"], "diff"))


def _fields(value: Mapping[str, object], without: tuple[str, ...]) -> str:
    return block(
        json.dumps({name: item for name, item in value.items() if name not in without}, ensure_ascii=False), "json"
    )
