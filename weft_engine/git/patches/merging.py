"""Three-way merges of patches into trees. Nothing here touches a working tree."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from weft_engine.git.patches.tree_diff import TreeDiff, paths_of, unpack
from weft_engine.git.paths import parents
from weft_engine.git.store.object_store import Change, ObjectStore
from weft_engine.git.store.trees import EXECUTABLE, PLAIN, Entry, blob, mode

_OURS, _THEIRS = "current", "weft-patch"
_MARKER = re.compile(rb"^(<{7}|={7}|>{7})(?: |\r?$)", re.MULTILINE)
_CONTEXT = 3
_BINARY_PROBE = 8000  # how far git looks for a NUL


@dataclass(frozen=True)
class Conflict:
    """A path that could not be merged, and why.

    If `marked`, the file has conflict markers. Otherwise it is unchanged, and the patch's version is not in the tree.
    """

    path: str
    reason: str
    marked: bool = False


@dataclass(frozen=True)
class Merge:
    """The result of a merge. With conflicts, `tree` has everything that did merge, and markers where text did not."""

    tree: str
    conflicts: tuple[Conflict, ...]


def apply(store: ObjectStore, tree: str, patches: Sequence[TreeDiff], *, revert: Sequence[TreeDiff] = ()) -> Merge:
    """Revert the patches `revert` in `tree`, then apply `patches`. Both are given oldest first."""
    unpack(store, [*revert, *patches])
    steps = [*(undoing(patch) for patch in reversed(revert)), *(patch.changes for patch in patches)]
    return apply_changes(store, tree, steps)


def undoing(patch: TreeDiff) -> list[Change]:
    """Return the changes that revert a patch."""
    return [change.reversed() for change in patch.changes]


def apply_changes(store: ObjectStore, tree: str, steps: Sequence[Sequence[Change]]) -> Merge:
    """Merge each list of changes into `tree` in turn. For each path, the first conflict is the one reported."""
    before = files = store.around(tree, paths_of(chain(*steps)))
    conflicts: dict[str, Conflict] = {}
    for changes in steps:
        files, found = merge(store, files, changes)
        conflicts = {conflict.path: conflict for conflict in found} | conflicts
    return Merge(store.edited(tree, edits(before, files)), tuple(conflicts[path] for path in sorted(conflicts)))


def edits(before: Mapping[str, Entry], after: Mapping[str, Entry]) -> dict[str, Entry | None]:
    """Return the new entry of each path that differs between two listings, or None for a deleted one."""
    return {path: after.get(path) for path, _ in before.items() ^ after.items()}


def merge(
    store: ObjectStore, before: Mapping[str, Entry], changes: Sequence[Change]
) -> tuple[dict[str, Entry], list[Conflict]]:
    """Merge one patch's `changes` into the entries `before`. Return the new entries and the conflicts."""
    files, conflicts = dict(before), []
    moved_from = {}
    for change in changes:
        current = before.get(change.path)
        if change.old_path and change.old_path in before:
            if current is not None:
                conflicts.append(Conflict(change.path, f"{change.old_path} is renamed to a path that exists"))
                continue
            current = files.pop(change.old_path)
            moved_from[change.path] = change.old_path
        entry, conflict = merge_file(store, change, current)
        if entry is None:
            files.pop(change.path, None)
        else:
            files[change.path] = entry
        if conflict:
            conflicts.append(conflict)
    for path in _misplaced(files, files.keys() - before.keys()):
        del files[path]
        conflicts.append(Conflict(path, "a file and a directory want the same path"))
        if source := moved_from.get(path):
            files[source] = before[source]
    return files, conflicts


def merge_file(store: ObjectStore, change: Change, current: Entry | None) -> tuple[Entry | None, Conflict | None]:
    """Merge one change into a file's `current` entry. Return the new entry (None for no file) and any conflict."""
    old, new = change.old, change.new
    if current in (old, new):
        return new, None
    if current is None or new is None:
        return current, Conflict(change.path, "deleted on one side and changed on the other")
    if any(mode(entry) not in (PLAIN, EXECUTABLE) for entry in (old, current, new) if entry):
        if old == new:
            return current, None
        return current, Conflict(change.path, "a symbolic link changed on both sides")
    merged_mode = mode(current) if old and mode(old) == mode(new) else mode(new)
    base = blob(old) if old else None
    if blob(current) in (base, blob(new)):
        return f"{merged_mode} {blob(new)}", None
    if blob(new) == base:
        return f"{merged_mode} {blob(current)}", None

    contents = store.read(blob(entry) for entry in (old, current, new) if entry)
    if any(b"\0" in content[:_BINARY_PROBE] for content in contents.values()):
        return current, Conflict(change.path, "a binary file changed on both sides")
    text, clean = _merge_text(store, contents[blob(current)], contents[base] if base else b"", contents[blob(new)])
    conflict = None if clean else Conflict(change.path, "the same lines changed on both sides", marked=True)
    return f"{merged_mode} {store.write([text])[0]}", conflict


def leftover_markers(store: ObjectStore, marked: str, resolved: str, paths: Sequence[str]) -> list[str]:
    """Return the `paths` in which the tree `resolved` still has conflict markers from the tree `marked`.

    Lines that only look like markers, such as a heading's underline, were there before and do not count.
    """
    before, after = store.around(marked, paths), store.around(resolved, paths)
    pairs = {path: (blob(before[path]), blob(after[path])) for path in paths if path in before and path in after}
    contents = store.read(name for pair in pairs.values() for name in pair)
    left = []
    for path, (old, new) in pairs.items():
        ours = contents[old].count(f">>>>>>> {_THEIRS}".encode())
        lookalikes = Counter({kind: n - ours for kind, n in Counter(_MARKER.findall(contents[old])).items()})
        if Counter(_MARKER.findall(contents[new])) - +lookalikes:
            left.append(path)
    return left


def clashing_lines(store: ObjectStore, marked: str, paths: Sequence[str]) -> dict[str, str]:
    """Return an excerpt of each of `paths` in the tree `marked`: its conflicts, with a few lines of context."""
    entries = store.around(marked, paths)
    contents = store.read(blob(entries[path]) for path in paths if path in entries)
    return {path: _clashes(contents[blob(entries[path])].decode(errors="replace")) for path in paths if path in entries}


def _clashes(text: str) -> str:
    lines = [line.removesuffix("\r") for line in text.removesuffix("\n").split("\n")]
    starts = [number for number, line in enumerate(lines) if line == f"<<<<<<< {_OURS}"]
    ends = [number for number, line in enumerate(lines) if line == f">>>>>>> {_THEIRS}"]
    shown: list[str] = []
    reached = 0
    for start, end in zip(starts, ends, strict=False):
        first = max(reached, start - _CONTEXT)
        shown += ["…"] * (first > reached) + lines[first : end + 1 + _CONTEXT]
        reached = end + 1 + _CONTEXT
    return "\n".join([*shown, *["…"] * (reached < len(lines))]) + "\n"


def _misplaced(files: Mapping[str, Entry], added: set[str]) -> list[str]:
    """Return the added paths that are a directory of other files, or that lie below a file."""
    if not added:
        return []
    deepest = {path[: path.rfind("/") + 1] for path in files}
    directories = {parent for directory in deepest for parent in parents(directory)}
    return [path for path in sorted(added) if path in directories or any(p in files for p in parents(path))]


def _merge_text(store: ObjectStore, current: bytes, base: bytes, new: bytes) -> tuple[bytes, bool]:
    with store.scratch() as scratch:
        sides = {_OURS: current, "base": base, _THEIRS: new}
        for name, content in sides.items():
            (scratch / name).write_bytes(content)
        # The file names become the markers' labels, and the exit code counts the conflicts.
        code, text = store.raw(scratch).attempt("merge-file", "--stdout", *sides, ok_codes=range(128))
    return text, code == 0
