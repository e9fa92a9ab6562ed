"""The user's live files, dirty and untracked ones included, as a git tree."""

from __future__ import annotations

import os
from dataclasses import dataclass

from weft_engine.values.wire import digest, printable
from weft_engine.workspace.git import Git, nul_separated, on_disk
from weft_engine.workspace.includes import environments, included
from weft_engine.workspace.indexes import Index
from weft_engine.workspace.locks import Lock
from weft_engine.workspace.paths import obstacle
from weft_engine.workspace.store import Store


@dataclass(frozen=True)
class Snapshot:
    """`left_out` names what git does not ignore and the tree still lacks.

    That is large untracked or LFS files, unreadable files, virtual environments and untracked repositories.
    """

    tree: str
    left_out: tuple[str, ...]


def scan(store: Store) -> Snapshot:
    """The live tree, unpinned: good for comparing, but `git gc` may take its content."""
    name = f"live-{digest(printable(str(store.root)))}"
    index = Index(store, store.root, store.home / f"{name}.index")
    with Lock(store.home / f"{name}.lock"):
        return index.mending(lambda: _scan(index))


def snapshot(store: Store, run: str) -> Snapshot:
    """The live tree, kept until `store.unpin(run)`."""
    live = scan(store)
    store.pin(run, live.tree)
    return live


def changed_paths(store: Store, old: str, new: str) -> list[str]:
    return [change.path for change in store.changes(old, new)]


def _scan(index: Index) -> Snapshot:
    touched, (known, (tracked, untracked)) = index.touched_beside(lambda: (index.names(), _listing(index, "")))
    settled = known - touched
    unsettled = list(tracked - settled)
    for path in unsettled:
        # A submodule counts as the files in it, so that agents see them.
        if _is_submodule(index, path):
            inner_tracked, inner_untracked = _listing(index, f"{path}/")
            tracked |= inner_tracked
            untracked |= inner_untracked
            unsettled += inner_tracked - settled
    apart = (*environments(untracked), *(path for path in untracked if path.endswith("/")))
    untracked = {path for path in untracked if not path.startswith(apart)}
    untracked -= included(index.store, untracked)

    found = index.sort({*unsettled, *untracked})
    large = (found.large & untracked) | _filtered(index.store, found.large - untracked)
    files = (found.files | found.large) - large
    tree = index.record(files - settled, gone=((settled - tracked) | touched) - files)
    return Snapshot(tree, tuple(sorted({*apart, *large, *found.unreadable})))


def _listing(index: Index, prefix: str) -> tuple[set[str], set[str]]:
    """The tracked and the untracked paths of the repository at `prefix`."""
    git = Git(on_disk(index.directory, prefix))
    rows = git.paths("ls-files", "-z", "-t", "--cached", "--others", "--exclude-standard")
    return {prefix + row[2:] for row in rows if row[0] != "?"}, {prefix + row[2:] for row in rows if row[0] == "?"}


def _is_submodule(index: Index, path: str) -> bool:
    place = on_disk(index.directory, path)
    return os.path.lexists(place / ".git") and not obstacle(index.directory, f"{path}/.git")


def _filtered(store: Store, paths: set[str]) -> set[str]:
    """Those that a filter such as LFS keeps out of `.git`."""
    if not paths:
        return set()
    fields = store.user.paths("check-attr", "-z", "--stdin", "filter", stdin=nul_separated(paths))
    answers = zip(fields[::3], fields[2::3], strict=True)
    return {path for path, value in answers if value not in ("unspecified", "unset")}
