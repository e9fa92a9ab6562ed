"""Records the user's working tree as a git tree, uncommitted edits and untracked files included: the "live tree"."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from weft_engine.git.store.indexes import Index
from weft_engine.git.store.object_store import ObjectStore
from weft_engine.git.store.trees import EXECUTABLE, PLAIN, SUBMODULE, Entry, mode
from weft_engine.git.store.untracked import environments, included
from weft_engine.git.wrapper import Git, nul_separated, on_disk, spell
from weft_engine.util.json_data import digest, printable
from weft_engine.util.threads import Lock, both

# A scan reads this many changed files and bytes itself, at every scan, before it has git put them in the index.
_FEW_FILES, _FEW_BYTES = 16, 256 * 1024
# Caches the paths and the tree of the index that was scanned last, by the index's checksum.
_last_scan: dict[bytes, tuple[bytes, str]] = {}


@dataclass(frozen=True)
class Scan:
    """The `tree` of the user's files on disk, and the paths that are `left_out` although git does not ignore them.

    Those are large untracked or LFS files, unreadable files, virtual environments and untracked repositories.
    `sparse` says that git keeps some tracked files off the disk.
    """

    tree: str
    left_out: tuple[str, ...]
    sparse: bool


def as_committed(store: ObjectStore, commit: str) -> str:
    """Return the live tree with each file as a checkout of `commit` would write it, and with no other files.

    The commit's own tree lacks what filters and line endings make of a file, and the files of submodules. Those
    stay as the user has them.
    """
    git, live, committed = store.user, scan(store).tree, store.entries(store.tree_of(commit))
    submodules = tuple(f"{path}/" for path, entry in committed.items() if mode(entry) == SUBMODULE)
    extra = (path for path in store.entries(live).keys() - committed.keys() if not path.startswith(submodules))
    edits: dict[str, Entry | None] = dict.fromkeys(extra)
    # Unlike --name-only, --numstat leaves out files that were only touched.
    for row in git.paths("diff", "-z", "--numstat", "--no-renames", "--ignore-submodules", commit, "--"):
        path = row.split("\t", 2)[2]
        if (entry := committed.get(path)) and mode(entry) in (PLAIN, EXECUTABLE):
            entry = store.as_checked_out(commit, path, entry)
        edits[path] = entry
    return store.edited(live, edits)


def scan(store: ObjectStore) -> Scan:
    """Store the user's files as they are on disk now, and return their tree and the paths left out of it.

    The tree is kept while this run is running. Pin it to keep it longer.
    """
    with _live_index(store, None) as index:
        return index.mending(lambda: _with_content(index, _scan(index)))


def fingerprint(store: ObjectStore, stored: Iterable[str] = ()) -> str:
    """Return the tree id that `scan` would, for comparing. Only the content of the paths in `stored` is saved."""
    with _live_index(store, frozenset(stored)) as index:
        return index.mending(lambda: _scan(index)).tree


def forget_live_index(home: Path, root: Path) -> None:
    """Delete what is cached about the working tree `root`, which has been removed."""
    for file in home.glob(f"{_index_name(root)}.*"):
        file.unlink(missing_ok=True)


def _index_name(root: Path) -> str:
    return f"live-{digest(printable(str(root)))}"


@contextmanager
def _live_index(store: ObjectStore, stored: frozenset[str] | None) -> Iterator[Index]:
    name = _index_name(store.root)
    with Lock(store.home / f"{name}.lock"):
        yield Index(store, store.root, store.home / f"{name}.index", split=True, stored=stored)


def _with_content(index: Index, snapshot: Scan) -> Scan:
    """Make sure that the store has the content of every file in the tree, reading files again where it does not.

    The index can name content that was only hashed, or that garbage collection has removed since.
    """
    objects = index.store.objects
    with objects.lock:
        if missing := objects.keep_tree(snapshot.tree):
            index.record(missing, gone=missing)
            snapshot = _scan(index)
            objects.keep(snapshot.tree)
    return snapshot


@dataclass(frozen=True)
class _Comparison:
    """How Weft's index differs from the user's.

    `unknown` paths are tracked but not in Weft's index. `spare` paths are in Weft's index but not tracked.
    """

    unknown: frozenset[str]
    spare: frozenset[str]
    untracked: frozenset[str]


def _scan(index: Index) -> Scan:
    known, tree = _last_scan.get(index.checksum(), (b"", ""))
    touched, listed = both(index.touched, lambda: (_listing(index, ""), known or index.names()))
    rows, names = listed
    listings = {"": rows}
    while True:
        paths = _compare(names, tuple(listings.items()))
        apart = (*environments(paths.untracked), *(path for path in paths.untracked if path.endswith("/")))
        untracked = {path for path in paths.untracked if not path.startswith(apart)}
        untracked -= included(index.store, untracked)
        found = index.sort(paths.unknown | (touched - paths.spare) | untracked)
        # A submodule is recorded as the files in it, so that agents see them.
        inner = {f"{path}/" for path in found.directories if _is_repository(index, path)} - listings.keys()
        if not inner:
            break
        listings |= {prefix: _listing(index, prefix) for prefix in sorted(inner)}
    large = (found.large & untracked) | _filtered(index.store, found.large - untracked)
    files = (found.files | found.large) - large
    stale, gone = files - (paths.spare - touched), (paths.spare | touched) - files
    whole = (index.store.objects.kept / tree).is_file()  # otherwise git writes it again, if it has been removed
    if whole and _few(index, stale | gone):
        tree = index.edited(tree, stale, gone)
    elif gone or stale - touched:
        tree = index.record(stale, gone)
    else:
        tree = index.reread(stale)
        _last_scan.clear()
        _last_scan[index.checksum()] = names, tree
    sparse = rows.startswith(b"S") or b"\0S" in rows
    return Scan(tree, tuple(sorted({*apart, *large, *found.unreadable})), sparse)


def _few(index: Index, paths: set[str]) -> bool:
    """Return whether to read these files is quicker than to start git."""
    if len(paths) > _FEW_FILES:
        return False
    size = 0
    for path in paths:
        with suppress(OSError):
            size += on_disk(index.directory, path).lstat().st_size
    return size <= _FEW_BYTES


def _listing(index: Index, prefix: str) -> bytes:
    """List the tracked and untracked paths of the repository at `prefix`, each after its `ls-files -t` letter."""
    git = Git(on_disk(index.directory, prefix))
    return git.run("ls-files", "-z", "-t", "--cached", "--others", "--exclude-standard")


@lru_cache(maxsize=3)  # from one scan to the next, the names are mostly the same
def _compare(names: bytes, listings: tuple[tuple[str, bytes], ...]) -> _Comparison:
    tracked: set[str] = set()
    untracked: set[str] = set()
    for prefix, rows in listings:
        for row in spell(rows).split("\0")[:-1]:
            (untracked if row[0] == "?" else tracked).add(prefix + row[2:])
    known = frozenset(spell(names).split("\0")[:-1])
    return _Comparison(frozenset(tracked - known), known - tracked, frozenset(untracked))


def _is_repository(index: Index, path: str) -> bool:
    return os.path.lexists(on_disk(index.directory, path) / ".git")


def _filtered(store: ObjectStore, paths: set[str]) -> set[str]:
    """Return the paths that have a filter, such as LFS, which keeps their content out of `.git`."""
    if not paths:
        return set()
    fields = store.user.paths("check-attr", "-z", "--stdin", "filter", stdin=nul_separated(paths))
    answers = zip(fields[::3], fields[2::3], strict=True)
    return {path for path, value in answers if value not in ("unspecified", "unset")}
