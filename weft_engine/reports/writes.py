"""Changes to the user's files that are not a patch landing: direct writes, and landings that were taken out again."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from difflib import unified_diff

from pydantic_core import from_json

from weft_engine.journal import outcomes
from weft_engine.journal.records import Record
from weft_engine.journal.state import UNDO
from weft_engine.reports.view import RunView
from weft_engine.util import limits
from weft_engine.util.text import listed
from weft_engine.values.reviews import DELETED


@dataclass(frozen=True)
class Written:
    """What one step changed. `diffs` has the diff of each file, by path, if the run kept what is needed for one.

    `more` says that the step changed other files besides `files`.
    """

    step: str
    step_id: int
    files: list[str]
    more: bool
    diffs: dict[str, str]
    how: str = "written"

    @property
    def diff(self) -> str:
        """All of its diffs as one text."""
        return "".join(self.diffs.values())

    @property
    def not_compared(self) -> list[str]:
        """The files for which there is no diff."""
        return [path for path in self.files if path not in self.diffs]


def direct_writers(view: RunView) -> list[Record]:
    """The writes, commands, checks and edited reviews during which the files changed, whether still in use or not."""
    changed = {record for record in view.state.tree_changes if _changed_files(record)}
    changed.update(record for record in view.state.of_kind("fs.write") if record.file_write.path)
    changed.update(record for record in view.state.of_kind("check") if record.command.changed)
    own = (r for r in changed if r.kind != "integrate" and not r.internal and view.covers(r))
    return sorted(own, key=lambda record: record.id)


def written_by(view: RunView, record: Record) -> Written:
    """What one of the `direct_writers` changed."""
    name = view.state.name_of(record)
    if record.kind == "fs.write":
        path = record.file_write.path or record.label or ""
        how = "written" if record.status == "done" else "write not finished"
        return Written(name, record.id, [path], False, _write_diff(view, record), how)
    subject = view.reader.load(record.request.shown).get("subject", {}) if record.request else {}
    if "path" in subject:
        answer = (record.request and view.reader.load(record.request.answer)) or {}
        edit = answer.get("edited_content")
        old = _replaced_text(view, record, answer.get("base_sha256"), subject["content"].encode())
        diffs = {} if edit is None else _diff(subject["path"], old, edit.encode())
        return Written(name, record.id, [subject["path"]], False, diffs)
    memo, diffs = record.command, {}
    for path, sides in from_json(view.reader.storage.get_blob(memo.texts)).items() if memo.texts else ():
        diffs |= _diff(path, *(None if text is None else text.encode() for text in sides))
    return Written(name, record.id, list(memo.changed), memo.more_changed, diffs, "changed while it ran")


def taken_out(view: RunView) -> Iterator[tuple[str, bool]]:
    """Yield a sentence for each landed patch that a later one replaced, and whether changes were lost by that.

    They were lost if some of its files are in no landed patch now.
    """
    state = view.state
    name_of = outcomes.patch_namer(state)
    standing = {path for record in outcomes.landings(state) for path in record.landing.files}
    for new in filter(view.covers, state.of_kind("integrate")):
        for old in (state.steps[step] for step in new.landing.follows):
            if old.landing.taken_out:
                lost = [path for path in old.landing.files if path not in standing]
                names = [name_of(record.landing.patches[0]) for record in (old, new)]
                rest = f" Its changes to these files are undone, and no patch replaces them: {listed(lost)}."
                successor = "its new version" if names[0] == names[1] else names[1]
                sentence = f"The patch {names[0]}, landed before a resume, was taken out when {successor} landed."
                yield sentence + rest * bool(lost), bool(lost)


def undos(view: RunView) -> Iterator[str]:
    """A few sentences for each undo that has ended: what it took out of the files, and what it left."""
    if not (every := view.state.of_kind(UNDO)):
        return
    state, name_of = view.state, outcomes.patch_namer(view.state)

    def names(records: list[Record]) -> str:
        return listed([name_of(record.landing.patches[0]) for record in records])

    for undo in (undo for undo in every if undo.status != "running"):
        order = view.reader.load(undo.content)
        asked = [record for step in order["landings"] if view.covers(record := state.steps[step])]
        if not (done := [record for record in asked if record.landing.undone == undo.id]):
            if asked and undo is every[-1]:
                yield f"Nothing was undone. {undo.error['message'] if undo.error else 'The undo was cancelled.'}"
            continue
        files = listed(list(dict.fromkeys(path for record in done for path in record.landing.files)))
        told = f"The {order['by']} undid {names(done)}, in {files}."
        if state.on_branch:
            told += f" That changed only the branch {state.on_branch}, not one that it was merged into."
        if left := [record for record in asked if record.landing.landed and not record.landing.undone]:
            told += f" That left out {names(left)}, which had clashed with later edits or was gone already."
        if undo.landing.markers:
            told += f" It left conflict markers in {listed(undo.landing.markers)}."
        if any(r.git_write.sha and not r.git_write.branch and r.id < undo.id for r in state.of_kind("git.commit")):
            told += " The run's commits stay as they are."
        if again := [record for record in done if record.landing.redone]:
            told += f" Someone has since agreed to land the changes of {names(again)} again."
        elif state.resumes[-1] > undo.id:
            told += " The run has been resumed since, which did not bring that back."
        yield told


def _changed_files(record: Record) -> bool:
    return outcomes.tree_of(record.memo.before or "") != outcomes.tree_of(record.memo.after or "")


def _replaced_text(view: RunView, review: Record, base: str | None, opened: bytes) -> bytes | None:
    """What a reviewed edit replaced: the file as it was opened, or the later version that the answer names."""
    if base == DELETED:
        return None
    later = [version["ref"] for version in review.request_memo.versions if version["sha256"] == base]
    return view.reader.storage.get_blob(later[0]) if later else opened


def _write_diff(view: RunView, record: Record) -> dict[str, str]:
    if record.status != "done" or not record.file_write.path:
        return {}
    kept = record.file_write.overwrote
    old = view.reader.storage.get_blob(kept[-1]) if kept else None
    return _diff(record.file_write.path, old, view.reader.load(record.content)["text"].encode())


def _diff(path: str, old: bytes | None, new: bytes | None) -> dict[str, str]:
    """Return `{path: diff}` for a file's old and new content, or `{}` if they are the same or too long to compare."""
    sides = old or b"", new or b""
    if max(map(len, sides)) > limits.COMPARED:
        return {}
    before, after = ([line.decode(errors="replace") for line in side.splitlines(True)] for side in sides)
    names = "/dev/null" if old is None else f"a/{path}", "/dev/null" if new is None else f"b/{path}"
    lines = unified_diff(before, after, *names)
    diff = "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)
    return {path: diff} if diff else {}
