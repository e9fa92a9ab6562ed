"""Changes to the user's files that are not a patch landing: direct writes, and landings that were taken out again."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from difflib import unified_diff

from weft_engine.journal import outcomes
from weft_engine.journal.records import Record
from weft_engine.reports.view import RunView
from weft_engine.util.text import listed

# Past this many bytes on a side, working out a diff would hold a page up.
_LONGEST_COMPARED = 200_000


@dataclass(frozen=True)
class Written:
    """What one step changed. Without a `diff`, the run has kept only the names, and with `more` not all of those."""

    step: str
    step_id: int
    files: list[str]
    more: bool
    diff: str | None


def direct_writers(view: RunView) -> list[Record]:
    """The writes, commands, checks and edited reviews during which the files changed, whether still in use or not."""
    changed = {record for record in view.state.tree_changes if _changed_files(record)}
    changed.update(record for record in view.state.of_kind("fs.write") if record.file_write.path)
    own = (r for r in changed if r.kind != "integrate" and not r.internal and view.covers(r))
    return sorted(own, key=lambda record: record.id)


def written_by(view: RunView, record: Record) -> Written:
    name = view.state.name_of(record)
    if record.kind == "fs.write":
        return Written(
            name, record.id, [record.file_write.path or record.label or ""], False, _write_diff(view, record)
        )
    subject = view.reader.load(record.request.shown).get("subject", {}) if record.request else {}
    if "path" in subject:
        answer = (record.request and view.reader.load(record.request.answer)) or {}
        edit = answer.get("edited_content")
        diff = None if edit is None else _diff(subject["path"], subject["content"].encode(), edit.encode())
        return Written(name, record.id, [subject["path"]], False, diff)
    return Written(name, record.id, list(record.command.changed), record.command.more_changed, None)


def taken_out(view: RunView) -> Iterator[tuple[str, bool]]:
    """A sentence for each landing that gave way to a later one, and whether it had files that no landing has now."""
    state = view.state
    name_of = outcomes.patch_namer(state)
    standing = {path for record in outcomes.landings(state) for path in record.landing.files}
    for new in filter(view.covers, state.of_kind("integrate")):
        for old in (state.steps[step] for step in new.landing.follows):
            if old.landing.taken_out:
                lost = [path for path in old.landing.files if path not in standing]
                names = [name_of(record.landing.patches[0]) for record in (old, new)]
                rest = f" Its changes to these files are undone, and no patch replaces them: {listed(lost)}."
                sentence = f"The patch {names[0]}, landed before a resume, was taken out when {names[1]} landed."
                yield sentence + rest * bool(lost), bool(lost)


def _changed_files(record: Record) -> bool:
    return outcomes.tree_of(record.memo.before or "") != outcomes.tree_of(record.memo.after or "")


def _write_diff(view: RunView, record: Record) -> str | None:
    if record.status != "done" or not record.file_write.path:
        return None
    kept = record.file_write.overwrote
    old = view.reader.storage.get_blob(kept[-1]) if kept else None
    return _diff(record.file_write.path, old, view.reader.load(record.content)["text"].encode())


def _diff(path: str, old: bytes | None, new: bytes) -> str | None:
    if max(len(old or b""), len(new)) > _LONGEST_COMPARED:
        return None
    before, after = ([line.decode(errors="replace") for line in side.splitlines(True)] for side in (old or b"", new))
    lines = unified_diff(before, after, "/dev/null" if old is None else f"a/{path}", f"b/{path}")
    return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)
