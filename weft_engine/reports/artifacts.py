"""What a run has written or put before someone: patches, reviewed texts, refused drafts and views."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import sha256

from weft_engine.journal import outcomes
from weft_engine.journal.records import Record
from weft_engine.reports.view import RunView
from weft_engine.values.requests import ShownText


@dataclass(frozen=True)
class MadePatch:
    """A patch, or the work of an agent that did not finish. `fate` says in words what became of it."""

    step: str
    step_id: int
    ref: str
    fate: str
    out_of_scope: list[str]


@dataclass(frozen=True)
class RunArtifact:
    """One thing that a run wrote or showed. Its bytes are `content` or, if that is `None`, the blob `sha256`."""

    kind: str
    step: str
    label: str | None
    media_type: str
    sha256: str
    content: bytes | None = None


def patches_of(view: RunView, step: str | None = None) -> Iterator[MadePatch]:
    """Every patch that the run has made, whatever became of it. With `step`, only those of that step."""
    fates = outcomes.fates(view.state)
    for record in view.named(step) if step else view.records:
        if patch := record.agent.patch:
            fate = fates.get(outcomes.patch_id(patch), "") if record.current else "no longer used"
            yield MadePatch(view.state.name_of(record), record.id, patch["ref"], fate, patch["out_of_scope"])
        for ref in record.agent.given_up if patch else record.agent.salvaged:
            yield MadePatch(view.state.name_of(record), record.id, ref, "unfinished work", [])
        for extra in record.agent.set_aside:
            if extra["ref"]:
                fate = f"left in {extra['place']}" if extra["place"] else "ignored files"
                yield MadePatch(view.state.name_of(record), record.id, extra["ref"], f"{fate}, not landed", [])


def artifacts_of(view: RunView) -> Iterator[RunArtifact]:
    """The run's patches, then the pages, texts, drafts and file versions of its requests and views."""
    for made in patches_of(view):
        yield RunArtifact("patch", made.step, made.fate, "application/octet-stream", made.ref)
    for record in view.records:
        if record.request or (record.kind == "view" and record.status == "done"):
            name = view.state.name_of(record)
            shown = view.reader.load(record.request.shown if record.request else record.content)
            if page := shown.get("view"):
                yield RunArtifact("view", name, page["name"], "text/html", page["ref"])
            if subject := shown.get("subject"):
                yield _text(subject["kind"], name, subject)
            yield from (_text("attachment", name, attachment) for attachment in shown.get("attachments", ()))
            yield from (
                RunArtifact("draft", name, record.label, "text/plain", ref) for ref in record.request_memo.drafts
            )
            for version in record.request_memo.versions:
                if version["size"]:
                    yield RunArtifact("version", name, shown["subject"]["path"], "text/plain", version["ref"])


def _text(kind: str, step: str, shown: ShownText) -> RunArtifact:
    content, label = shown["content"].encode(), shown.get("path") or shown.get("label")
    return RunArtifact(kind, step, label, shown.get("media_type", "text/plain"), sha256(content).hexdigest(), content)


def current_views(view: RunView) -> list[Record]:
    """The custom views to show, oldest first. A view with a slot replaces earlier views of that slot."""
    shown: dict[object, Record] = {}
    for record in view.state.of_kind("view"):
        if record.current and record.status == "done" and view.covers(record):
            place = (record.scope, record.view.slot) if record.view.slot is not None else record.id
            if place not in shown or record.view.turn > shown[place].view.turn:
                shown[place] = record
    return list(shown.values())
