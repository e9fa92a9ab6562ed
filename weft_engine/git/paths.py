"""Looking at and removing paths without ever following a symbolic link."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

from weft_engine.git.wrapper import MOST_PATHSPECS, Git, native, on_disk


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


def outside_sparse_checkout(git: Git, paths: Sequence[str]) -> list[str]:
    """Those of the new `paths` at, above or below which git has such a file."""
    hidden = _hidden(git, paths) if paths else set()
    folders = {parent for path in hidden for parent in parents(path)}
    return [path for path in paths if path in hidden or path in folders or not hidden.isdisjoint(parents(path))]


def _hidden(git: Git, paths: Sequence[str]) -> set[str]:
    """Near `paths`: at or below the outermost part of each that is missing on disk."""

    def missing(path: str) -> bool:
        return not os.path.lexists(on_disk(git.root, path))

    tops = {next(filter(missing, parents(path)), path) for path in paths}
    near = [f":(literal){native(top)}" for top in tops] if len(tops) <= MOST_PATHSPECS else []
    return {row[2:] for row in git.paths("ls-files", "-z", "-t", "--", *near) if row[0] == "S" and missing(row[2:])}
