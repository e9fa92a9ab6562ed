"""Telling whether patches that once landed are still in a tree."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping, Sequence
from io import BytesIO
from typing import Literal, TypeAlias

from weft_engine.git.patches.merging import merge, merge_file, undoing
from weft_engine.git.patches.tree_diff import TreeDiff, unpack
from weft_engine.git.store.object_store import Change, Entry, ObjectStore, blob, mode

Applied: TypeAlias = Literal["present", "absent", "partial"]
_Files: TypeAlias = Mapping[str, Entry]
_HUNK = re.compile(rb"^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@", re.MULTILINE)


def still_applied(store: ObjectStore, tree: str, patches: Sequence[TreeDiff]) -> list[Applied]:
    """One answer for each of `patches`, given in the order in which they landed.

    "partial" also covers a patch whose own lines were edited since.
    """
    unpack(store, patches)
    live = store.around(tree, (path for patch in patches for path in patch.files))
    files: _Files = live
    # Newest first, each is peeled off, so that it does not hide the one that it built on.
    peeled = set()
    for number, patch in reversed(list(enumerate(patches))):
        if _holds(store, files, patch.changes):
            peeled.add(number)
            files = advance(store, files, undoing(patch))
    answers = _replay(store, files, patches, peeled)
    if peeled and "partial" in answers:
        # A patch that takes back part of an earlier one looks present when both are gone.
        plain = _replay(store, live, patches, set())
        if "partial" not in plain:
            return plain
    return answers


def _replay(store: ObjectStore, files: _Files, patches: Sequence[TreeDiff], present: set[int]) -> list[Applied]:
    if len(present) == len(patches):
        return ["present"] * len(patches)
    answers: list[Applied] = []
    for number, patch in enumerate(patches):
        if number in present:
            answers.append("present")
        else:
            answers.append("absent" if _holds(store, files, undoing(patch)) else "partial")
        files = advance(store, files, patch.changes)
    return answers


def advance(store: ObjectStore, files: _Files, changes: Sequence[Change]) -> _Files:
    """`files` with `changes` merged in. A clash leaves no markers: those lines stay as they are in `files`."""
    merged, conflicts = merge(store, files, changes)
    marked = {conflict.path for conflict in conflicts if conflict.marked}
    for change in (change for change in changes if change.path in marked):
        text = _splice(store, change, files.get(change.old_path or "") or files[change.path])
        merged[change.path] = f"{mode(merged[change.path])} {store.write([text])[0]}"
    return merged


def _splice(store: ObjectStore, change: Change, current: Entry) -> bytes:
    """`current` with each edit of `change` whose own lines are intact, whatever became of the next."""
    old, new, now = _lines(store, change, current)
    # The runs of old lines that `current` still has: where each ends and starts, and how far it has moved.
    intact, start, shift = [], 0, 0
    for before, after in _hunks(store, change.old, current):
        if before.start > start:
            intact.append((before.start, start, shift))
        start, shift = before.stop, after.stop - before.stop
    intact.append((len(old), start, shift))
    result, copied = [], 0
    for before, after in _hunks(store, change.old, change.new):
        _, start, shift = intact[bisect_left(intact, (before.stop,))]
        if start <= before.start:
            result += [*now[copied : before.start + shift], *new[after.start : after.stop]]
            copied = before.stop + shift
    return b"".join([*result, *now[copied:]])


def _hunks(store: ObjectStore, old: Entry | None, new: Entry | None) -> list[tuple[range, range]]:
    """The lines that differ, on each side. `difflib` would take minutes over a lock file with many edits."""

    def lines(first: bytes, count: bytes) -> range:
        start = int(first) - (count != b"0")  # an empty range is named after the line before it
        return range(start, start + int(count or 1))

    sides = (blob(entry) if entry else store.write([b""])[0] for entry in (old, new))
    diff = store.raw().run("diff", "--text", "--unified=0", *sides)
    return [(lines(*hunk[:2]), lines(*hunk[2:])) for hunk in _HUNK.findall(diff)]


def _holds(store: ObjectStore, files: _Files, changes: Sequence[Change]) -> bool:
    """Whether making `changes` would add nothing."""
    return all(c.old_path not in files and _file_holds(store, c, files.get(c.path)) for c in changes)


def _file_holds(store: ObjectStore, change: Change, current: Entry | None) -> bool:
    entry, conflict = merge_file(store, change, current)
    if not (conflict and conflict.marked):
        return conflict is None and entry == current
    # Git calls an edit of the next line a conflict, so look for the patch's own lines.
    old, new, now = map(Counter, _lines(store, change, current))
    added, removed = new - old, old - new
    return (
        bool(added or removed)
        and all(now[line] >= new[line] for line in added)
        and all(now[line] <= new[line] for line in removed)
    )


def _lines(store: ObjectStore, change: Change, current: Entry | None) -> list[list[bytes]]:
    entries = (change.old, change.new, current)
    contents = store.read(blob(entry) for entry in entries if entry)
    return [BytesIO(contents[blob(entry)]).readlines() if entry else [] for entry in entries]
