"""Handles the untracked files that stay out of every tree: those in `.worktreeinclude`, and virtual environments."""

from __future__ import annotations

import shutil
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from weft_engine.git.paths import is_directory, obstacle, parents, remove
from weft_engine.git.store.object_store import ObjectStore
from weft_engine.git.wrapper import native, nul_separated, on_disk
from weft_engine.util.worktree_variables import ENVIRONMENT_MARK

INCLUDE_LIST = ".worktreeinclude"


def included(store: ObjectStore, untracked: Collection[str]) -> set[str]:
    """Return the `untracked` paths that `.worktreeinclude` names, whether or not `.gitignore` names them too."""
    patterns = store.root / INCLUDE_LIST
    if not untracked or not patterns.is_file():
        return set()
    with store.scratch() as empty:
        git = store.raw(empty)
        git = replace(git, settings=(*git.settings, f"core.excludesFile={patterns}"))
        # The "./" keeps a leading colon from being read as pathspec magic.
        names = nul_separated(f"./{path}" for path in untracked)
        found = git.paths("check-ignore", "--no-index", "-z", "--stdin", stdin=names, ok_codes=(0, 1))
    return {path.removeprefix("./") for path in found}


def environments(untracked: Collection[str]) -> tuple[str, ...]:
    """Return the folders among `untracked` that are virtual environments, each with a final slash."""
    marks = (path for path in untracked if path.endswith(f"/{ENVIRONMENT_MARK}"))
    return tuple(path.removesuffix(ENVIRONMENT_MARK) for path in marks)


def copy_included(store: ObjectStore, worktree: Path, present: Collection[str]) -> list[str]:
    """Copy the files that `.worktreeinclude` names into `worktree`, except those `present`. Return their paths."""
    patterns, named = store.root / INCLUDE_LIST, []
    if patterns.is_file():
        named = store.user.paths("ls-files", "-z", "--others", "--ignored", f"--exclude-from={patterns}")
    copied = []
    for path in (path for path in named if native(path) not in present):
        source, target = on_disk(store.root, path), on_disk(worktree, path)
        # Skip virtual environments: a copy would import the user's checkout instead of this worktree.
        foreign = any((on_disk(store.root, parent) / ENVIRONMENT_MARK).exists() for parent in parents(path))
        if foreign or not source.is_file() or obstacle(worktree, path) or is_directory(target):
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        remove(target)
        shutil.copy2(source, target)
        copied.append(path)
    return copied
