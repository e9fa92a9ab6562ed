"""Tells whether patches that once landed are still in a tree."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping, Sequence
from io import BytesIO
from typing import Literal, TypeAlias

from weft_engine.git.patches.merging import merge, merge_file, undoing
from weft_engine.git.patches.tree_diff import TreeDiff, unpack
from weft_engine.git.store.object_store import Change, ObjectStore
from weft_engine.git.store.trees import Entry, blob, mode

Applied: TypeAlias = Literal["present", "absent", "partial"]
_Files: TypeAlias = Mapping[str, Entry]
_HUNK = re.compile(rb"^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@", re.MULTILINE)


def still_applied(store: ObjectStore, tree: str, patches: Sequence[TreeDiff]) -> list[Applied]:
    """Return whether each patch is "present" in `tree`, "absent" or "partial". Give them in the order they landed.

    "partial" also covers a patch whose own lines were edited since.
    """
    unpack(store, patches)
    live = store.around(tree, (path for patch in patches for path in patch.files))
    files: _Files = live
    # Revert each present patch, newest first, so that it does not hide an earlier patch that it built on.
    reverted = set()
    for number, patch in reversed(list(enumerate(patches))):
        if _contains(store, files, patch.changes):
            reverted.add(number)
            files = advance(store, files, undoing(patch))
    answers = _classify(store, files, patches, reverted)
    if reverted and "partial" in answers:
        # A patch that reverts part of an earlier one looks present when both are gone, so try that reading too.
        plain = _classify(store, live, patches, set())
        if "partial" not in plain:
            return plain
    return answers


def _classify(store: ObjectStore, files: _Files, patches: Sequence[TreeDiff], present: set[int]) -> list[Applied]:
    """Apply the patches to `files` in order, and classify each one whose number is not in `present`."""
    if len(present) == len(patches):
        return ["present"] * len(patches)
    answers: list[Applied] = []
    for number, patch in enumerate(patches):
        if number in present:
            answers.append("present")
        else:
            answers.append("absent" if _contains(store, files, undoing(patch)) else "partial")
        files = advance(store, files, patch.changes)
    return answers


def advance(store: ObjectStore, files: _Files, changes: Sequence[Change]) -> _Files:
    """Return `files` with `changes` merged in. Conflicting lines get no markers, and stay as they are in `files`."""
    merged, conflicts = merge(store, files, changes)
    marked = {conflict.path for conflict in conflicts if conflict.marked}
    for change in (change for change in changes if change.path in marked):
        text = _splice(store, change, files.get(change.old_path or "") or files[change.path])
        merged[change.path] = f"{mode(merged[change.path])} {store.write([text])[0]}"
    return merged


def _splice(store: ObjectStore, change: Change, current: Entry) -> bytes:
    """Apply to `current` each hunk of `change` whose own lines are intact, even if neighbouring lines changed."""
    old, new, now = _lines(store, change, current)
    # The ranges of old lines that `current` still has, as (end, start, how far the range has moved).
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
    """Return each differing range of lines, old and new. `difflib` would take minutes on a much-edited lock file."""

    def lines(first: bytes, count: bytes) -> range:
        start = int(first) - (count != b"0")  # an empty range is named after the line before it
        return range(start, start + int(count or 1))

    sides = (blob(entry) if entry else store.write([b""])[0] for entry in (old, new))
    diff = store.raw().run("diff", "--text", "--unified=0", *sides)
    return [(lines(*hunk[:2]), lines(*hunk[2:])) for hunk in _HUNK.findall(diff)]


def _contains(store: ObjectStore, files: _Files, changes: Sequence[Change]) -> bool:
    """Return whether `files` already contain all of `changes`."""
    return all(c.old_path not in files and _file_contains(store, c, files.get(c.path)) for c in changes)


def _file_contains(store: ObjectStore, change: Change, current: Entry | None) -> bool:
    entry, conflict = merge_file(store, change, current)
    if not (conflict and conflict.marked):
        return conflict is None and entry == current
    # Git also reports a conflict when only a neighbouring line was edited, so look for the patch's own lines.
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
