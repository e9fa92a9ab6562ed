"""Copying one ignored file from the checkout to a worktree, so that no write there can reach the original.

Where the file system has clones, every file is a clone. Elsewhere Weft makes one copy of each file of an installed
package, and the worktrees share it through hard links. All other files are plain copies. Nothing is ever linked to
the user's own file.
"""

from __future__ import annotations

import ctypes
import fcntl
import os
import re
import shutil
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from pathlib import Path

from weft_engine.worktrees.ignored_listing import PACKAGES

_FICLONE = 0x40049409
_LARGEST_TEXT = 2**20
# Yarn's map of packages, which may be large, and has paths that lead out of the checkout to its cache.
_YARN_MAPS = (".pnp.cjs", ".pnp.data.json")
_YARN_LOCATION = re.compile(rb'(?<="packageLocation": ")(?:(\./[^"]*?/)__virtual__/([^/"]+)/(\d+)/)?([^"]*)')


@cache
def can_clone(checkout: Path, pool: Path) -> bool:
    """Return whether files of `checkout` can be cloned (copied on write) into `pool`, by trying it with one.

    Both folders must be on one file system, and that must support clones.
    """
    probe = pool / f"clone-{os.getpid()}-{time.monotonic_ns()}"
    sample = checkout / ".git" if (checkout / ".git").is_file() else checkout / ".git" / "HEAD"
    try:
        _clone(str(sample), str(probe))
    except OSError:
        return False
    finally:
        probe.unlink(missing_ok=True)
    return True


def in_package(path: str) -> bool:
    """Whether a file is part of an installed package. Tools write their own files in `node_modules/.cache` and such."""
    _, found, rest = f"/{path}".rpartition(f"/{PACKAGES}/")
    return bool(found) and not rest.startswith(".")


def is_packaged(path: str, status: os.stat_result) -> bool:
    """Whether worktrees share a file if they can: it is part of a package, or is large and lies among the packages."""
    return in_package(path) or (status.st_size > _LARGEST_TEXT and f"/{PACKAGES}/" in f"/{path}")


def version_of(status: os.stat_result) -> str:
    """Return a string that changes whenever the file is written to or replaced."""
    return f"{status.st_ino}-{status.st_ctime_ns}-{status.st_size}"


def content_stamp(status: os.stat_result) -> str:
    """Return a string that changes with the file's content or mode, but not when it gets another hard link."""
    return f"{status.st_mtime_ns}-{status.st_size}-{status.st_mode}"


def prune_shared(shared: Path, *, dry_run: bool = False) -> int:
    """Remove the shared copies that no worktree has, and return their size."""
    size = 0
    for file in shared.glob("*"):
        if (status := file.lstat()).st_nlink == 1:
            size += status.st_size
            if not dry_run:
                file.unlink()
    return size


@contextmanager
def linking(shared: Path) -> Iterator[None]:
    """Enter this to make or remove links to the `shared` copies, which moves their change times. Hold their lock."""
    mark_written(shared)
    try:
        yield
    finally:
        shared.with_suffix(".linked").touch()


def last_linked(shared: Path) -> int:
    """Return the time at which `linking` last ended."""
    with suppress(FileNotFoundError):
        return shared.with_suffix(".linked").stat().st_ctime_ns
    return 0


def mark_written(shared: Path) -> None:
    """Give a new modification time to each of the `shared` copies that a step has changed. Hold their lock.

    No program can set a change time back, so this also brings to light a write that was undone or disguised.
    """
    linked = last_linked(shared)
    with os.scandir(shared) as copies:
        for copy in copies:
            if copy.stat().st_ctime_ns > linked:
                os.utime(copy)


class Copier:
    """Copies from `checkout` to `worktree`. Hold the lock of `shared`, the folder of shared copies, meanwhile.

    No copy is dated later than `newest`, so that a build tool takes none for newer than the worktree's sources.
    """

    def __init__(self, checkout: Path, worktree: Path, shared: Path, newest: int) -> None:
        self._checkout, self._worktree, self._shared, self._newest = checkout, worktree, shared, newest
        self._clones = can_clone(checkout, worktree.parent)

    def copy(self, path: str, status: os.stat_result, *, share: bool) -> bool:
        """Copy the file or link at `path` into the worktree. `status` is that of the original.

        With `share`, a file of an installed package may become a hard link to a copy that all worktrees share. Return
        True if it did.
        """
        source, target = f"{self._checkout}/{path}", f"{self._worktree}/{path}"
        if stat.S_ISLNK(status.st_mode):
            os.symlink(self._link_target(path), target)  # noqa: PTH211
            return False
        large, packaged = status.st_size > _LARGEST_TEXT, is_packaged(path, status)
        if packaged and share and not self._clones and self._link_shared(source, target, status):
            return True
        yarn_map = path.endswith(_YARN_MAPS)
        if (yarn_map or not (packaged or large)) and (text := self._moved_text(path, yarn_map=yarn_map)):
            Path(target).write_bytes(text)
        elif self._clones:
            try:
                _clone(source, target)
            except OSError:  # this folder is a mount of its own
                shutil.copyfile(source, target)
        else:
            shutil.copyfile(source, target)
        _finish(target, status, min(status.st_mtime_ns, self._newest))
        return False

    def _link_shared(self, source: str, target: str, status: os.stat_result) -> bool:
        """Make `target` a hard link to the shared copy of `source`, which is created if missing, and return True.

        Return False if that copy was written to. It then stays, to mark a file that each worktree needs its own of.
        """
        shared = f"{self._shared}/{status.st_dev}-{version_of(status)}"
        try:
            if content_stamp(os.lstat(shared)) != content_stamp(status):
                return False
            os.link(shared, target)
        except FileNotFoundError:
            shutil.copyfile(source, target)
            _finish(target, status, status.st_mtime_ns)
            os.link(target, shared)
        return True

    def _link_target(self, path: str) -> str:
        """Return the target to give the worktree's copy of the symbolic link at `path`.

        A link into the checkout leads into the worktree instead. Any other leads where it did.
        """
        source = self._checkout / path
        text = os.readlink(source)  # noqa: PTH115
        place = Path(os.path.normpath(source.parent / text))
        if not text.startswith("/") and not os.path.normpath(Path(path).parent / text).startswith(".."):
            return text
        with suppress(OSError, RuntimeError):  # the checkout may be spelled through a link, as /tmp is on macOS
            place = place if place.is_relative_to(self._checkout) else place.parent.resolve() / place.name
        if place.is_relative_to(self._checkout):
            return os.path.relpath(place, source.parent)
        return str(place)

    def _moved_text(self, path: str, *, yarn_map: bool) -> bytes | None:
        """Return the content of a text file, with the checkout's path in it replaced by the worktree's.

        Return None if the file is binary or does not name the checkout. `yarn_map` says that the file is Yarn's map of
        packages, whose relative paths are adjusted instead.
        """
        content = (self._checkout / path).read_bytes()
        if b"\0" in content or not (yarn_map or os.fsencode(self._checkout) in content):
            return None
        if yarn_map:
            return _YARN_LOCATION.sub(lambda found: self._yarn_location(Path(path).parent, found), content)
        return self._checkout_path.sub(lambda _: os.fsencode(self._worktree), content)

    def _yarn_location(self, project: Path, found: re.Match[bytes]) -> bytes:
        """Return a package's location from Yarn's map, adjusted for the worktree if it lies outside the checkout.

        `project` is the map's folder. Yarn's virtual paths have a number where others have `../` that many times.
        """
        base, name, depth, rest = (os.fsdecode(part or b"") for part in found.groups())
        path = os.path.normpath(project / base / ("../" * int(depth or 0)) / rest)
        if not path.startswith("../"):
            return found[0]
        moved = os.path.relpath(self._checkout / path, self._worktree / project / base) + "/"
        if name:
            moved = f"{base}__virtual__/{name}/{moved.count('../')}/{moved.replace('../', '')}"
        return os.fsencode(moved)

    @cached_property
    def _checkout_path(self) -> re.Pattern[bytes]:
        """A pattern that finds the checkout's absolute path in a file's text.

        A short path such as `/app` may also be a web route, so it matches only if one of its own entries follows.
        """
        after = rb"(?![\w.@+-])"
        if len(self._checkout.parts) <= 2:
            names = b"|".join(re.escape(os.fsencode(child.name)) for child in self._checkout.iterdir())
            after = rb"(?=/(?:%b)%b)" % (names, after)
        return re.compile(rb"(?:(?<![\w.~-])|(?<=\s-[IL]))" + re.escape(os.fsencode(self._checkout)) + after)


def _finish(target: str, status: os.stat_result, modified: int) -> None:
    os.chmod(target, stat.S_IMODE(status.st_mode))  # noqa: PTH101
    os.utime(target, ns=(modified, modified))


def _clone(source: str, target: str) -> None:
    if sys.platform == "darwin":
        if _system_library().clonefile(os.fsencode(source), os.fsencode(target), 0):
            raise OSError(ctypes.get_errno(), "Cannot clone", source)
    else:
        with open(source, "rb") as original, open(target, "wb") as clone:  # noqa: PTH123
            fcntl.ioctl(clone, _FICLONE, original.fileno())


@cache
def _system_library() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)
