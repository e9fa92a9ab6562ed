"""Telling whether patches that once landed are still in a tree."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher
from typing import Literal, TypeAlias

from weft_engine.workspace.merging import merge, merge_file, undoing
from weft_engine.workspace.patches import Patch, unpack
from weft_engine.workspace.store import Change, Entry, Store, blob, mode

Presence: TypeAlias = Literal["present", "absent", "partial"]
_Files: TypeAlias = Mapping[str, Entry]


def presence(store: Store, tree: str, patches: Sequence[Patch]) -> list[Presence]:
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
            files = _advance(store, files, undoing(patch))
    answers = _replay(store, files, patches, peeled)
    if peeled and "partial" in answers:
        # A patch that takes back part of an earlier one looks present when both are gone.
        plain = _replay(store, live, patches, set())
        if "partial" not in plain:
            return plain
    return answers


def _replay(store: Store, files: _Files, patches: Sequence[Patch], present: set[int]) -> list[Presence]:
    if len(present) == len(patches):
        return ["present"] * len(patches)
    answers: list[Presence] = []
    for number, patch in enumerate(patches):
        if number in present:
            answers.append("present")
        else:
            answers.append("absent" if _holds(store, files, undoing(patch)) else "partial")
        files = _advance(store, files, patch.changes)
    return answers


def _advance(store: Store, files: _Files, changes: Sequence[Change]) -> _Files:
    merged, conflicts = merge(store, files, changes)
    marked = {conflict.path for conflict in conflicts if conflict.marked}
    for change in (change for change in changes if change.path in marked):
        text = _splice(*_lines(store, change, files.get(change.old_path or "") or files[change.path]))
        merged[change.path] = f"{mode(merged[change.path])} {store.write([text])[0]}"
    return merged


def _splice(old: list[bytes], new: list[bytes], now: list[bytes]) -> bytes:
    """`now` with each edit from `old` to `new` whose own lines are intact, whatever became of the next."""
    blocks = SequenceMatcher(None, old, now).get_matching_blocks()
    result = list(now)
    for kind, start, end, new_start, new_end in reversed(SequenceMatcher(None, old, new).get_opcodes()):
        shift = next((b - a for a, b, size in blocks if a <= start and end <= a + size), None)
        if kind != "equal" and shift is not None:
            result[start + shift : end + shift] = new[new_start:new_end]
    return b"".join(result)


def _holds(store: Store, files: _Files, changes: Sequence[Change]) -> bool:
    """Whether making `changes` would add nothing."""
    return all(c.old_path not in files and _file_holds(store, c, files.get(c.path)) for c in changes)


def _file_holds(store: Store, change: Change, current: Entry | None) -> bool:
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


def _lines(store: Store, change: Change, current: Entry | None) -> list[list[bytes]]:
    entries = (change.old, change.new, current)
    contents = store.read(blob(entry) for entry in entries if entry)
    return [contents[blob(entry)].splitlines(keepends=True) if entry else [] for entry in entries]
