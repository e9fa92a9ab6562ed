"""Inspects and deletes paths without ever following a symbolic link, and finds those a sparse checkout hides."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

from weft_engine.git.wrapper import MOST_PATHSPECS, Git, native, on_disk


def parents(path: str) -> Iterator[str]:
    """Yield the directories above `path`, outermost first: "a" and "a/b" for "a/b/c"."""
    end = path.find("/")
    while end != -1:
        yield path[:end]
        end = path.find("/", end + 1)


def mode_of(path: Path) -> int:
    """Return the `st_mode` of `path` itself, or 0 if nothing is there."""
    try:
        return path.lstat().st_mode
    except (FileNotFoundError, NotADirectoryError):
        return 0


def is_directory(path: Path) -> bool:
    """Return whether `path` is a real directory. A link to one is not."""
    return stat.S_ISDIR(mode_of(path))


def obstacle(root: Path, path: str) -> str | None:
    """Return the file or link that stands where `path` needs a parent directory, if there is one."""
    for parent in parents(path):
        mode = mode_of(on_disk(root, parent))
        if not stat.S_ISDIR(mode):
            return parent if mode else None
    return None


def open_up(directory: Path | str) -> bool:
    """Make a directory readable and writable, and return whether that was needed.

    Tools leave read-only directories behind, such as Go's module cache.
    """
    closed = not os.access(directory, os.R_OK | os.W_OK | os.X_OK)
    if closed:
        Path(directory).chmod(0o700)
    return closed


def size_of(path: Path) -> int:
    """Return the total bytes of the files under a directory."""
    return sum(Path(folder, name).lstat().st_size for folder, _, names in os.walk(path) for name in names)


def remove(path: Path) -> None:
    """Delete a file, a link or a whole directory, even a read-only one. A missing path is not an error."""
    if is_directory(path):
        open_up(path)
        for child in list(path.iterdir()):
            remove(child)
        path.rmdir()
    else:
        path.unlink(missing_ok=True)


def outside_sparse_checkout(git: Git, paths: Sequence[str]) -> list[str]:
    """Return the new `paths` that collide with a tracked file which a sparse checkout keeps off the disk.

    A path collides if that file is at the path, above it or below it.
    """
    hidden = _sparse_files_near(git, paths) if paths else set()
    folders = {parent for path in hidden for parent in parents(path)}
    return [path for path in paths if path in hidden or path in folders or not hidden.isdisjoint(parents(path))]


def _sparse_files_near(git: Git, paths: Sequence[str]) -> set[str]:
    """Return the files that the sparse checkout hides at or below the outermost missing part of each path."""

    def missing(path: str) -> bool:
        return not os.path.lexists(on_disk(git.root, path))

    tops = {next(filter(missing, parents(path)), path) for path in paths}
    near = [f":(literal){native(top)}" for top in tops] if len(tops) <= MOST_PATHSPECS else []
    return {row[2:] for row in git.paths("ls-files", "-z", "-t", "--", *near) if row[0] == "S" and missing(row[2:])}
