"""Deletes pooled worktrees that nobody has used for a while."""

from __future__ import annotations

import math
import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from weft_engine.git.patches.landing import tree_lock
from weft_engine.git.paths import is_directory, remove, size_of
from weft_engine.git.store.object_store import ObjectStore
from weft_engine.git.writes.hook_checkout import place_of
from weft_engine.util.threads import Lock
from weft_engine.worktrees.copying import prune_shared
from weft_engine.worktrees.mirror import Mirror
from weft_engine.worktrees.pool import Pool
from weft_engine.worktrees.slots import Slot, outer_folder, private_folder

THROUGH_LINK = "it is behind a symbolic link"


@dataclass(frozen=True)
class Pruned:
    """What pruning did with one worktree: `kept` is why it is still there, or None if `size` bytes were freed."""

    path: Path
    kept: str | None
    size: int = 0


def prune(pool: Pool, used_before: float, freed: Collection[Path], *, dry_run: bool) -> Iterator[Pruned]:
    """Delete the free worktrees last used before the time `used_before`, and yield the outcome for every worktree.

    Those in `freed` are deleted whatever their age. A dry run assumes that their leases have been released.
    """
    for slot in pool.slots():
        path, lock = slot.index.directory, Lock(slot.file("lock"))
        with pool.allocating():  # after this block, the slot's own lock keeps it from being leased
            if path in freed:
                reason = None if dry_run else _reason_to_keep(slot, lock, math.inf)
            else:
                reason = _reason_to_keep(slot, lock, used_before)
        try:
            size = 0 if reason else _own_size(path) + _own_size(private_folder(path))
            if not (reason or dry_run):
                _remove(slot)
        except OSError as error:
            reason, size = f"it could not be removed: {error}", 0
        finally:
            lock.release()
        yield Pruned(path, reason, size)
    if is_directory(pool.shared):
        with Mirror.lock(pool.shared):
            size = prune_shared(pool.shared, dry_run=dry_run)
        if size:
            yield Pruned(pool.shared, None, size)
    yield from _prune_checkout(pool.store, dry_run=dry_run)


def _own_size(worktree: Path) -> int:
    """The bytes that its removal frees. Files that it shares go with the last worktree that has them."""
    files = (Path(folder, name).lstat() for folder, _, names in os.walk(worktree) for name in names)
    return sum(status.st_size for status in files if status.st_nlink == 1)


def _prune_checkout(store: ObjectStore, *, dry_run: bool) -> Iterator[Pruned]:
    """Delete the temporary copy of the working tree, if a crash during a commit hook left it behind."""
    path, lock = place_of(store), tree_lock(store)
    if is_directory(path) and lock.try_acquire():
        try:
            size = size_of(path)
            if not dry_run:
                remove(path)
        finally:
            lock.release()
        yield Pruned(path, None, size)


def _reason_to_keep(slot: Slot, lock: Lock, used_before: float) -> str | None:
    """Return why the slot must stay, or None if it can go. This may acquire `lock`, which the caller releases."""
    worktree = slot.index.directory
    if any(path.is_symlink() for path in (worktree, outer_folder(worktree), slot.pool.directory, slot.pool.records)):
        return THROUGH_LINK
    if owner := slot.load().owner:
        return f"it is leased to {owner.partition('/')[0]}"
    if not lock.try_acquire():
        return "a step is using it"
    return "it is recent" if slot.file("json").stat().st_mtime > used_before else None


def _remove(slot: Slot) -> None:
    """Delete a slot. Its record is emptied first and deleted last, so what a crash leaves is not trusted."""
    slot.clear()
    slot.mirror.drop_shared()
    for file in slot.pool.records.glob(f"{slot.number}.*"):
        if file not in (slot.file("lock"), slot.file("json")):
            remove(file)
    remove(outer_folder(slot.index.directory))
    remove(private_folder(slot.index.directory))
    slot.pool.store.unpin("pool", str(slot.number))
    slot.file("json").unlink()
