"""Putting an agent's earlier work in a worktree that has just been reset. The index goes on describing the base."""

from __future__ import annotations

import shutil
import stat
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from weft_engine.workspace.git import on_disk
from weft_engine.workspace.indexes import Index
from weft_engine.workspace.merging import apply
from weft_engine.workspace.patches import Patch
from weft_engine.workspace.paths import mode_of, remove
from weft_engine.workspace.sweeping import kept_by


def write_patch(patch: Patch, index: Index) -> None:
    """Make the files what they were when `patch` was captured."""
    store = index.store
    changes = store.changes(index.git.line("write-tree"), apply(store, patch.base, [patch]).tree)
    for change in changes:
        if change.old:
            remove(on_disk(index.directory, change.path))
    if written := {change.path: change.new for change in changes if change.new}:
        with store.scratch() as scratch:
            git = replace(index, file=scratch / "index").git
            store.stage(git, written)
            git.run("checkout-index", "--force", "--all")


def copy_worktree(source: Path, keep: Sequence[str], index: Index) -> None:
    """Make it a copy of another worktree, with that one's own repository. Installed packages are not copied."""
    is_kept = kept_by(keep)

    def left_behind(folder: str, names: list[str]) -> list[str]:
        paths = (Path(folder, name) for name in names)
        return [path.name for path in paths if is_kept(str(path.relative_to(source))) or _is_special(path)]

    remove(index.directory)
    shutil.copytree(source, index.directory, symlinks=True, ignore=left_behind)


def _is_special(path: Path) -> bool:
    return stat.S_IFMT(mode_of(path)) not in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)
