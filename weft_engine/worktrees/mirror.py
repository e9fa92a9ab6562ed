"""A worktree's copy of the checkout's ignored files: dependencies, build output, generated code and `.env`.

Each lease compares both sides with a manifest, and copies only what differs. So a worktree follows the user's next
install or build, and forgets what the step before wrote. Paths are spelled as the OS gives them.
"""

from __future__ import annotations

import filecmp
import json
import os
import stat
import time
from collections.abc import Callable, Collection
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import starmap
from pathlib import Path

from weft_engine.git.paths import is_directory, mode_of, parents, remove
from weft_engine.util.disk import replace_file
from weft_engine.util.threads import Lock
from weft_engine.worktrees.copying import (
    Copier,
    content_stamp,
    in_package,
    is_packaged,
    last_linked,
    linking,
    mark_written,
    prune_shared,
    version_of,
)
from weft_engine.worktrees.ignored_listing import Entries, Listing, walk

_SECOND = 10**9
# A file that changed so lately could change again within the same tick of the clock, unseen.
_SETTLING = _SECOND // 50


@dataclass
class _Manifest:
    """The saved record of which ignored files were copied into a worktree.

    `files` has, for each copy, the version of its original, its own stamp, and whether it is shared. `own` are the
    ignored paths of which the worktree keeps its own version. `newest` is the latest modification time that a copy may
    have, which is older than all of the worktree's sources.
    """

    roots: list[str] = field(default_factory=list)
    own: list[str] = field(default_factory=list)
    too_large: list[str] = field(default_factory=list)
    newest: int | None = None
    files: dict[str, tuple[str, str, bool]] = field(default_factory=dict)


@dataclass
class Mirror:
    """Keeps a `worktree` supplied with copies of the ignored files in the user's checkout.

    `file` holds the record of what was copied, and `shared` the copies that worktrees share.
    """

    checkout: Path
    worktree: Path
    shared: Path
    file: Path

    @cached_property
    def _manifest(self) -> _Manifest:
        try:
            return _Manifest(**json.loads(self.file.read_bytes()))
        except (FileNotFoundError, ValueError):
            return _Manifest()

    @property
    def roots(self) -> list[str]:
        """The outermost paths that were copied."""
        return self._manifest.roots

    @property
    def own(self) -> list[str]:
        """The ignored paths that are not copied, and that stay in the worktree from step to step."""
        return self._manifest.own

    @property
    def too_large(self) -> list[str]:
        """The ignored paths that were left out for their size."""
        return self._manifest.too_large

    @property
    def files(self) -> Collection[str]:
        """The files and links that were copied."""
        return self._manifest.files.keys()

    def update(self, listing: Listing, tracked: Collection[str], own: Collection[str]) -> None:
        """Add, replace and remove the worktree's copies of ignored files, so that they match `listing`.

        The `tracked` files, and everything at or below the paths in `own`, are left alone.
        """
        old, wanted = self._manifest, listing.entries
        roots = [root for root in listing.roots if root not in own]
        if len(roots) < len(listing.roots):
            below = tuple(f"{root}/" for root in own)
            wanted = {path: status for path, status in wanted.items() if not (path in own or path.startswith(below))}
        new = _Manifest(roots, sorted(own), sorted(set(listing.too_large).difference(own)), old.newest)
        if visited := {*roots, *old.roots, *old.own}.difference(own):
            self.shared.mkdir(exist_ok=True)
            with self.lock(self.shared):
                missing = self._remove_outdated(visited, wanted, set(tracked), new)
                self._copy(missing, tracked, new, listing.began_ns)
                outdated = (was for path, (was, _, shared) in old.files.items() if shared and path not in wanted)
                if any(outdated) or any(_was_replaced(old, path, status) for path, status in missing.items()):
                    prune_shared(self.shared)
        if new != old:
            self._save(new)

    def restore(self, listing: Listing, tracked: Collection[str]) -> None:
        """Copy the files of `listing` that the worktree has lost, except `tracked` ones. Remove nothing."""
        manifest = self._manifest
        inside = tuple(f"{root}/" for root in manifest.roots)
        wanted = ((p, status) for p, status in listing.entries.items() if f"{p}/".startswith(inside))
        if missing := {path: status for path, status in wanted if not mode_of(self.worktree / path)}:
            with self.lock(self.shared):
                self._copy(missing, tracked, manifest, listing.began_ns)
            self._save(manifest)

    def unshare(self) -> None:
        """Give the worktree its own copy of each shared file, so that no other step sees or changes what it has."""
        if not (paths := self._shared_files()):
            return
        files = self._manifest.files
        copier = Copier(self.checkout, self.worktree, self.shared, self._manifest.newest or 0)
        self.drop_shared()
        for path in paths:
            with suppress(FileNotFoundError):
                copier.copy(path, (self.checkout / path).lstat(), share=False)
            files[path] = ("", "", False)  # so that the next lease shares it again
        self._save(self._manifest)

    def drop_shared(self) -> None:
        """Remove the worktree's links to shared files. Any other way of removing them counts as a step's write."""
        if (paths := self._shared_files()) and is_directory(self.shared):
            with self.lock(self.shared), linking(self.shared):
                for path in filter(self._is_reachable, paths):
                    remove(self.worktree / path)

    def withhold(self, is_denied: Callable[[str], bool]) -> None:
        """Remove the copies that `is_denied` is true of. Installed packages are not searched."""
        for path in self.files:
            if not in_package(path) and self._is_reachable(path) and is_denied(path):
                remove(self.worktree / path)

    def is_faithful(self, path: str) -> bool:
        """Whether `path` is a copy that nobody has edited."""
        with suppress(OSError, KeyError):
            _, stamp, shared = self._manifest.files[path]
            copy = self.worktree / path
            return _stamp(copy.lstat(), shared) == stamp or filecmp.cmp(self.checkout / path, copy, shallow=False)
        return False

    def written_while_shared(self) -> list[str]:
        """The files that were written in place, here or in another worktree that has them too."""
        if self._shared_files():
            with self.lock(self.shared):
                mark_written(self.shared)
        found, prefix = [], f"{self.worktree}/"
        for path, (_, stamp, shared) in self._manifest.files.items():
            with suppress(OSError):
                # A file that was replaced has another inode, and is this worktree's alone.
                if (
                    shared
                    and (now := _stamp(os.lstat(prefix + path), shared)) != stamp
                    and _inode(now) == _inode(stamp)
                ):
                    found.append(path)
        return found

    @staticmethod
    def lock(shared: Path) -> Lock:
        """Return the lock to hold while making or removing copies in the folder `shared`."""
        return Lock(shared.with_name(f"{shared.name}.lock"))

    def _shared_files(self) -> list[str]:
        return [path for path, (_, _, shared) in self._manifest.files.items() if shared]

    def _remove_outdated(self, roots: set[str], wanted: Entries, tracked: set[str], new: _Manifest) -> Entries:
        """Note the copies that are still good in `new`, remove all else, and return what is then missing."""
        known, missing = self._manifest.files, dict(wanted)
        outermost = [root for root in roots if roots.isdisjoint(parents(root)) and self._is_reachable(root)]
        spare_folders, outdated, linked = [], [], last_linked(self.shared)
        for path, status in walk(self.worktree, outermost):
            original = wanted.get(path)
            if path in tracked:
                missing.pop(path, None)
            elif stat.S_ISDIR(status.st_mode):
                if original and stat.S_ISDIR(original.st_mode):
                    missing.pop(path, None)
                else:
                    spare_folders.append(path)
            elif original and (was := known.get(path)) and _is_current(was, original, status, linked):
                new.files[path] = was
                del missing[path]
            else:
                outdated.append(path)
        with linking(self.shared) if any(known[path][2] for path in outdated if path in known) else nullcontext():
            for path in outdated:
                (self.worktree / path).unlink(missing_ok=True)
        for path in reversed(spare_folders):
            with suppress(OSError):  # it holds a tracked file
                (self.worktree / path).rmdir()
        return missing

    def _copy(self, missing: Entries, tracked: Collection[str], manifest: _Manifest, listed_at: int) -> None:
        if missing:
            with linking(self.shared) if any(starmap(is_packaged, missing.items())) else nullcontext():
                self._copy_each(missing, tracked, manifest, listed_at)

    def _copy_each(self, missing: Entries, tracked: Collection[str], manifest: _Manifest, listed_at: int) -> None:
        if manifest.newest is None:
            sources = (status.st_mtime_ns for _, status in walk(self.worktree, tracked))
            manifest.newest = min(sources, default=time.time_ns()) - 2 * _SECOND
        copier = Copier(self.checkout, self.worktree, self.shared, manifest.newest)
        ready: dict[str, bool] = {"": True}

        def has_folder(folder: str) -> bool:
            """Create `folder` in the worktree if it is missing. Return False if a file or a link is in the way."""
            if folder not in ready:
                if (above := has_folder(folder.rpartition("/")[0])) and not mode_of(self.worktree / folder):
                    (self.worktree / folder).mkdir()
                ready[folder] = above and is_directory(self.worktree / folder)
            return ready[folder]

        for path, status in missing.items():
            target = f"{self.worktree}/{path}"
            if stat.S_ISDIR(status.st_mode):
                has_folder(path)
            elif stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFLNK):
                if not has_folder(path.rpartition("/")[0]) or os.path.lexists(target):
                    continue
                settled = listed_at - status.st_ctime_ns > _SETTLING
                with suppress(FileNotFoundError, PermissionError):  # an install is under way, or it is not the user's
                    shared = copier.copy(path, status, share=settled)
                    manifest.files[path] = (version_of(status) * settled, _stamp(os.lstat(target), shared), shared)

    def _is_reachable(self, path: str) -> bool:
        return all(is_directory(self.worktree / parent) for parent in parents(path))

    def _save(self, manifest: _Manifest) -> None:
        """Write the manifest to disk. Without it, a capture would take the user's `.env` for the agent's work."""
        replace_file(self.file, json.dumps(vars(manifest)).encode(), durable=True)
        self._manifest = manifest


def _stamp(status: os.stat_result, shared: bool) -> str:
    """Return a string that changes when a copy is edited or replaced.

    For a `shared` copy it omits the change time, which moves whenever another worktree links to the file.
    """
    return f"{status.st_ino}-{content_stamp(status)}" if shared else version_of(status)


def _inode(stamp: str) -> str:
    return stamp.partition("-")[0]


def _is_current(record: tuple[str, str, bool], original: os.stat_result, copy: os.stat_result, linked: int) -> bool:
    version, stamp, shared = record
    unwritten = not shared or copy.st_ctime_ns <= linked
    return unwritten and version == version_of(original) and stamp == _stamp(copy, shared)


def _was_replaced(manifest: _Manifest, path: str, original: os.stat_result) -> bool:
    was = manifest.files.get(path)
    return was is not None and was[2] and was[0] != version_of(original)
