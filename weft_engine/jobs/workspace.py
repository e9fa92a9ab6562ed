"""A worktree on this machine, as an agent's step sees it: where it is, and what the agent has left in it."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from weft_engine.config.places import origin_of
from weft_engine.git.patches.tree_diff import TreeDiff, between
from weft_engine.git.paths import remove
from weft_engine.git.store.object_store import ObjectStore
from weft_engine.git.wrapper import GitError, on_disk
from weft_engine.jobs.protocol import Work
from weft_engine.util import limits
from weft_engine.util.disk import disk_fault, sync_path
from weft_engine.util.globs import out_of_scope
from weft_engine.util.variables import environ
from weft_engine.util.worktree_variables import redirected, repointed
from weft_engine.worktrees import ignored
from weft_engine.worktrees.pool import Pool, Worktree
from weft_engine.worktrees.side_work import side_work

_MOST_NAMED = 200


def for_checkout(root: Path, argv: Sequence[str] = ()) -> dict[str, str]:
    """Return the variables that make the command `argv` use the code in `root`.

    There are some if that is the checkout of an `on_branch` run, or if its virtual environment was made elsewhere.
    """
    return repointed(environ, root, argv) if (origin := origin_of(root)) == root else redirected(environ, origin, root)


class LocalWorkspace:
    """A `Workspace` from this machine's pool. Its methods are described there."""

    def __init__(self, pool: Pool, worktree: Worktree) -> None:
        self.worktree = worktree
        self.path = worktree.path
        self.base = worktree.base
        self.owner = worktree.owner
        self.resumed = worktree.resumed
        self._pool = pool

    @classmethod
    def held(cls, pool: Pool, run_id: str) -> list[LocalWorkspace]:
        """Return the worktrees in `pool` that the steps of a run have not released."""
        return [cls(pool, worktree) for worktree in pool.held(f"{run_id}/")]

    def environment(self) -> dict[str, str]:
        root = self._pool.store.root
        variables = for_checkout(root)
        return variables | redirected({**environ, **variables}, root, self.path)

    def collect(self, scope: Sequence[str], since: str | None = None) -> Work:
        capture = self.worktree.capture(since)
        in_scope = set(capture.ignored).difference(out_of_scope(scope, capture.ignored))
        loose = sorted({*capture.unfit, *ignored.sources(self.path, in_scope, scope)})
        side = list(_side_patches(self._pool.store, self.worktree, capture.patch.tree, scope))
        unkept = [path for path in capture.left_out if path not in loose]
        return Work(capture.patch, loose, side, unkept, frozenset(capture.private))

    def keep_loose(self, work: Work, run_id: str, name: str) -> tuple[Path, TreeDiff]:
        folder = self._pool.kept(run_id) / name
        _link(self.path, work.loose, folder)
        public = [path for path in work.loose if path not in work.private]
        return folder, self.worktree.patch_adding(_small(self.path, public))

    def release(self) -> None:
        self.worktree.release()


def _side_patches(
    store: ObjectStore, worktree: Worktree, tree: str, scope: Sequence[str]
) -> Iterator[tuple[str, TreeDiff]]:
    try:
        found = side_work(store, worktree.path, worktree.base)
    except GitError as error:
        if disk_fault(error):
            raise
        return  # the agent has damaged its own repository, which must not cost it its files
    for work in found:
        present, before = store.around(tree, work.edits), store.around(work.base, work.edits)
        wanted = {*before, *ignored.sources(worktree.path, work.edits, scope)}
        if edits := {path: new for path, new in work.edits.items() if path in wanted and present.get(path) != new}:
            yield work.place, between(store, work.base, store.edited(work.base, edits))


def _link(root: Path, paths: Sequence[str], folder: Path) -> None:
    """Replace `folder` with hard links to the `paths` under `root`. A link costs no space, however large the file."""
    remove(folder)
    for path in paths:
        target = on_disk(folder, path)
        target.parent.mkdir(parents=True, exist_ok=True)
        os.link(on_disk(root, path), target, follow_symlinks=False)
        if not target.is_symlink() and os.access(target, os.R_OK):
            sync_path(target)


def _small(root: Path, paths: Sequence[str]) -> list[str]:
    """Return those of the first `paths` under `root` that together are small enough to show in a report."""
    room, small = limits.FILE, []
    for path in paths[:_MOST_NAMED]:
        if (size := on_disk(root, path).lstat().st_size) <= room:
            room -= size
            small.append(path)
    return small
