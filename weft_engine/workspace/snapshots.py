"""The user's live files, dirty and untracked ones included, as a git tree."""

from __future__ import annotations

from dataclasses import dataclass

from weft_engine.values.wire import digest, printable
from weft_engine.workspace.git import Git, nul_separated, on_disk
from weft_engine.workspace.includes import environments, included
from weft_engine.workspace.indexes import Index
from weft_engine.workspace.locks import Lock
from weft_engine.workspace.paths import is_directory, obstacle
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
    known = index.names()
    settled = known - index.touched()
    tracked, untracked = _listing(index, "", settled)
    apart = (*environments(untracked), *(path for path in untracked if path.endswith("/")))
    untracked = {path for path in untracked if not path.startswith(apart)}
    untracked -= included(index.store, untracked)

    found = index.sort((tracked - settled) | untracked)
    large = (found.large & untracked) | _filtered(index.store, found.large - untracked)
    files = (found.files | found.large) - large
    tree = index.record(files - settled, gone=known - (tracked & settled) - files)
    return Snapshot(tree, tuple(sorted({*apart, *large, *found.unreadable})))


def _listing(index: Index, prefix: str, settled: set[str]) -> tuple[set[str], set[str]]:
    """The tracked and the untracked paths. A submodule counts as the files in it, so agents see them."""
    git = Git(on_disk(index.directory, prefix))
    rows = git.paths("ls-files", "-z", "-t", "--cached", "--others", "--exclude-standard")
    tracked = {prefix + row[2:] for row in rows if row[0] != "?"}
    untracked = {prefix + row[2:] for row in rows if row[0] == "?"}
    for path in tracked - settled:
        place = on_disk(index.directory, path)
        if is_directory(place) and (place / ".git").exists() and not obstacle(index.directory, path):
            inner_tracked, inner_untracked = _listing(index, f"{path}/", settled)
            tracked |= inner_tracked
            untracked |= inner_untracked
    return tracked, untracked


def _filtered(store: Store, paths: set[str]) -> set[str]:
    """Those that a filter such as LFS keeps out of `.git`."""
    if not paths:
        return set()
    fields = store.user.paths("check-attr", "-z", "--stdin", "filter", stdin=nul_separated(paths))
    answers = zip(fields[::3], fields[2::3], strict=True)
    return {path for path, value in answers if value not in ("unspecified", "unset")}
