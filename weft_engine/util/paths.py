"""Confines paths to a directory, and keeps track of a directory that is moved or renamed."""

from __future__ import annotations

import fcntl
import os
import sys
import weakref
from contextlib import suppress
from pathlib import Path


def within(root: str | Path, path: str) -> Path | None:
    """Resolve `path` from `root`, following links. Return `None` if it leads outside `root`."""
    if "\0" in path:
        return None
    base = os.path.realpath(root)
    target = Path(os.path.realpath(Path(base, path)))
    return target if target.is_relative_to(base) else None


def project_path(root: str | Path, path: str) -> Path | None:
    """Act as `within`, but also refuse a path in `.git`: whoever writes there can make git run anything,
    unsandboxed.
    """
    target = within(root, path)
    return (
        None if target is None or ".git" in map(str.lower, target.relative_to(os.path.realpath(root)).parts) else target
    )


class Anchor:
    """Holds a directory open, so that its path can be found again after it has been moved or renamed."""

    def __init__(self, path: Path) -> None:
        self._first = self._last = path
        self._descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        weakref.finalize(self, os.close, self._descriptor)

    @property
    def path(self) -> Path:
        """The directory's current path or, if it has been deleted, its last known one."""
        if not self._is_at(self._last):
            with suppress(OSError):
                if self._is_at(found := _path_of(self._descriptor)):
                    self._last = found
        return self._last

    @property
    def moved(self) -> bool:
        """Whether it has left the place where it was opened, by a move or by deletion."""
        return not self._is_at(self._first)

    @property
    def deleted(self) -> bool:
        return not (self._is_at(self.path) or self._is_at(self.path))  # twice, since it may be moving just now

    def _is_at(self, path: Path) -> bool:
        try:
            return os.path.samestat(path.stat(), os.fstat(self._descriptor))
        except OSError:
            return False


def _path_of(descriptor: int) -> Path:
    if sys.platform == "darwin":
        return Path(os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).rstrip(b"\0")))
    return Path(f"/proc/self/fd/{descriptor}").readlink()
