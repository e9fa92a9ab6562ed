"""Finds and deletes a worktree's untracked files, and caches what it saw to speed up the next reset.

A file is "known" if the worktree's index lists it, and a "stray" if not. A directory is "tidy" if all files directly in
it are known. A tidy directory is not listed again until its timestamps change.
"""

from __future__ import annotations

import json
import os
import time
import zlib
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from weft_engine.git.paths import open_up, remove
from weft_engine.git.store.indexes import Index
from weft_engine.util.globs import from_gitignore

# Timestamps are coarse, two seconds at worst. A directory that changed more recently than this could change again and
# keep its timestamp, so it is not cached as tidy.
_SETTLING_NS = 2_100_000_000

_Tidy: TypeAlias = tuple[str, bool, list[str]]
"""What is cached about a tidy directory: its `stamp`, whether it has files, and its subdirectories."""


def stamp(status: os.stat_result) -> str:
    """Return a string that changes when the file or directory does. It includes ctime, which no program can reset."""
    return f"{status.st_ino} {status.st_ctime_ns} {status.st_mtime_ns}"


def settled_before() -> int:
    """Return the time, in nanoseconds, before which a directory must have changed for its `stamp` to be trusted."""
    return time.time_ns() - _SETTLING_NS


@dataclass(frozen=True)
class Outline:
    """What a worktree is known to hold, so that a reset need not list every directory.

    `known` has the files in its index, sorted. `tidy` has the directories with no other file directly in them, by
    prefix: "", "src/" and so on.
    """

    known: list[str]
    tidy: dict[str, _Tidy]

    @classmethod
    def of(cls, index: Index) -> Outline:
        """Return the outline of the files that `index` lists, with no directory cached as tidy yet."""
        return cls(sorted(os.fsdecode(index.names()).split("\0")[:-1]), {})

    def knows(self, path: str) -> bool:
        """Return whether `path` is a known file."""
        return self._first_from(path) == path

    def edited(self, added: Collection[str], removed: Collection[str]) -> Outline:
        """Return the outline after these paths were added to the index and removed from it."""
        if not (added or removed):
            return self
        # A file that leaves the index is still on disk, so its directory is no longer tidy.
        untidy = {path[: path.rfind("/") + 1] for path in removed}
        known = sorted([*(path for path in self.known if path not in removed), *added])
        return Outline(known, {prefix: tidy for prefix, tidy in self.tidy.items() if prefix not in untidy})

    def strays(self, place: str, prefix: str = "") -> Iterator[str]:
        """Yield each unknown file, and each directory with no known file in it, below the directory `place`."""
        try:
            if tidy := self.still_tidy(prefix, os.lstat(place)):
                directories = tidy[2]
            else:
                directories = []
                for entry in self.look_in(place, prefix)[1]:
                    if entry.is_dir(follow_symlinks=False) and self._has_below(f"{prefix}{entry.name}/"):
                        directories.append(entry.name)
                    elif entry.name != ".git":
                        yield prefix + entry.name
        except OSError:
            yield prefix or "."
            return
        for name in directories:
            yield from self.strays(f"{place}/{name}", f"{prefix}{name}/")

    def respelled(self, paths: Iterable[str]) -> dict[str, str]:
        """Return the known file that each of these paths names in another letter case, if there is one."""
        folded = {path.casefold(): path for path in self.known}
        return {path: known for path in paths if (known := folded.get(path.casefold(), path)) != path}

    def still_tidy(self, prefix: str, status: os.stat_result) -> _Tidy | None:
        """Return the cached entry of a tidy directory, if the directory has not changed since."""
        tidy = self.tidy.get(prefix)
        return tidy if tidy and tidy[0] == stamp(status) else None

    def look_in(self, place: str, prefix: str) -> tuple[bool, list[os.DirEntry[str]]]:
        """List a directory. Return whether it has known files, and all of its other entries."""
        with os.scandir(place) as listing:
            entries = list(listing)
        others = [e for e in entries if e.is_dir(follow_symlinks=False) or not self.knows(prefix + e.name)]
        return len(others) < len(entries), others

    def _has_below(self, prefix: str) -> bool:
        return self._first_from(prefix).startswith(prefix)

    def _first_from(self, path: str) -> str:
        position = bisect_left(self.known, path)
        return self.known[position] if position < len(self.known) else ""


@dataclass(frozen=True)
class ResetNotes:
    """The cache that a reset leaves beside the index.

    `tree` is what the index holds, and `outline` is the result of a sweep that spared the patterns in `keep`.
    """

    tree: str
    keep: list[str]
    outline: Outline

    @classmethod
    def load(cls, index: Path) -> ResetNotes | None:
        """Return the notes for this index file, or None if they are missing, damaged or about an older index."""
        with suppress(FileNotFoundError, ValueError):
            line, names = index.with_suffix(".notes").read_bytes().split(b"\n", 1)
            index_stamp, checksum, tree, keep, tidy = json.loads(line)
            if (index_stamp, checksum) == (stamp(index.stat()), zlib.crc32(names)):
                return cls(tree, keep, Outline(os.fsdecode(names).split("\0") if names else [], tidy))
        return None

    def save(self, index: Path) -> None:
        names = os.fsencode("\0".join(self.outline.known))
        line = json.dumps([stamp(index.stat()), zlib.crc32(names), self.tree, self.keep, self.outline.tidy])
        # Half-written notes fail to load, so there is no need for an atomic rename, which makes ext4 flush them.
        file = index.with_suffix(".notes")
        file.unlink(missing_ok=True)
        file.write_bytes(line.encode() + b"\n" + names)


class Sweep:
    """One pass that deletes the files in a worktree that its index does not list.

    It leaves what the patterns in `keep` match, and the paths in `spared`. `git clean` would also leave nested `.git`s,
    sockets and read-only files.

    `after` is the outline for the next sweep. `disturbed` is true if the sweep may have affected a listed file, so that
    the caller must scan for changed files again.
    """

    def __init__(self, before: Outline, keep: Sequence[str], spared: Collection[str]) -> None:
        self.after = Outline(before.known, {})
        self.disturbed = False
        self._before = before
        self._is_kept = kept_by(keep)
        self._spared = spared
        self._settled = settled_before()

    def visit(self, place: str, prefix: str = "") -> bool:
        """Delete everything below `place` that is neither known nor kept. Return whether anything is left."""
        status = os.lstat(place)
        if tidy := self._before.still_tidy(prefix, status):
            _, left, directories = self.after.tidy[prefix] = tidy
        else:
            left, directories = self._clean(place, prefix, status)
        for name in directories:
            if self.visit(f"{place}/{name}", f"{prefix}{name}/"):
                left = True
            else:
                self._remove(place, name)
        return left

    def _clean(self, place: str, prefix: str, status: os.stat_result) -> tuple[bool, list[str]]:
        """Delete the strays directly in one directory. Return whether files remain, and the subdirectories to visit."""
        self.disturbed |= open_up(place)
        left, others = self._before.look_in(place, prefix)
        directories = []
        for entry in others:
            plain = entry.name != ".git" and not entry.is_symlink()
            if prefix + entry.name in self._spared or (plain and self._is_kept(prefix + entry.name)):
                left = True
            elif plain and entry.is_dir():
                directories.append(entry.name)
            else:
                self._remove(place, entry.name)
        if len(directories) == len(others) and status.st_ctime_ns < self._settled:
            self.after.tidy[prefix] = (stamp(status), left, directories)
        return left, directories

    def _remove(self, place: str, name: str) -> None:
        # Where names ignore case or Unicode form, this may be a known file under another spelling.
        if name != ".git" and (not name.isascii() or os.path.lexists(f"{place}/{name.swapcase()}")):
            self.disturbed = True
        remove(Path(place, name))


def kept_by(keep: Sequence[str]) -> Callable[[str], bool]:
    """Return a function that tells whether a path matches one of the `.gitignore` patterns in `keep`."""
    from wcmatch import glob  # slow to import, and many runs have no worktree

    matcher = glob.compile(
        [os.fsencode(from_gitignore(pattern)) for pattern in keep], flags=glob.GLOBSTAR | glob.DOTGLOB
    )
    return lambda path: matcher.match(os.fsencode(path))
