"""Keeping a path inside a directory, and following a directory through `mv`."""

from __future__ import annotations

import fcntl
import os
import sys
import weakref
from contextlib import suppress
from pathlib import Path


def within(root: str | Path, path: str) -> Path | None:
    """Where `path` leads, unless that is outside `root`."""
    if "\0" in path:
        return None
    base = os.path.realpath(root)
    target = Path(os.path.realpath(Path(base, path)))
    return target if target.is_relative_to(base) else None


def project_path(root: str | Path, path: str) -> Path | None:
    """As `within`, and not in a `.git`: Weft runs git with no sandbox, so whoever writes there can run anything."""
    target = within(root, path)
    return (
        None if target is None or ".git" in map(str.lower, target.relative_to(os.path.realpath(root)).parts) else target
    )


class Anchor:
    """An open directory, which is the same directory whatever it is called later."""

    def __init__(self, path: Path) -> None:
        self._first = self._last = path
        self._descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        weakref.finalize(self, os.close, self._descriptor)

    @property
    def path(self) -> Path:
        """Where it is now. If it has been deleted, where it was last seen."""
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
