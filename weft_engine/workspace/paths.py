"""Looking at and removing paths without ever following a symbolic link."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from weft_engine.workspace.git import on_disk


def parents(path: str) -> Iterator[str]:
    """The directories above `path`, outermost first."""
    end = path.find("/")
    while end != -1:
        yield path[:end]
        end = path.find("/", end + 1)


def mode_of(path: Path) -> int:
    """0 if nothing is there."""
    try:
        return path.lstat().st_mode
    except (FileNotFoundError, NotADirectoryError):
        return 0


def is_directory(path: Path) -> bool:
    return stat.S_ISDIR(mode_of(path))


def obstacle(root: Path, path: str) -> str | None:
    """The file or link that stands where `path` needs a directory."""
    for parent in parents(path):
        mode = mode_of(on_disk(root, parent))
        if not stat.S_ISDIR(mode):
            return parent if mode else None
    return None


def open_up(directory: Path | str) -> bool:
    """Say whether it was closed. Tools leave read-only directories behind: Go's module cache, for one."""
    closed = not os.access(directory, os.R_OK | os.W_OK | os.X_OK)
    if closed:
        Path(directory).chmod(0o700)
    return closed


def size_of(path: Path) -> int:
    """The bytes in the files under a directory."""
    return sum(Path(folder, name).lstat().st_size for folder, _, names in os.walk(path) for name in names)


def remove(path: Path) -> None:
    if is_directory(path):
        open_up(path)
        for child in list(path.iterdir()):
            remove(child)
        path.rmdir()
    else:
        path.unlink(missing_ok=True)
