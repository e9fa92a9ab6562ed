"""Finding and removing what a worktree holds beyond its known files, and remembering those for the next reset."""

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

from wcmatch import glob

from weft_engine.git.paths import open_up, remove


@dataclass(frozen=True)
class ResetNotes:
    """The index holds `tree`, and `outline` is from a sweep that spared `keep`."""

    tree: str
    keep: list[str]
    outline: Outline

    @classmethod
    def load(cls, index: Path) -> ResetNotes | None:
        with suppress(FileNotFoundError, ValueError):
            line, names = index.with_suffix(".notes").read_bytes().split(b"\n", 1)
            index_stamp, checksum, tree, keep, tidy = json.loads(line)
            if (index_stamp, checksum) == (stamp(index.stat()), zlib.crc32(names)):
                return cls(tree, keep, Outline(os.fsdecode(names).split("\0") if names else [], tidy))
        return None

    def save(self, index: Path) -> None:
        names = os.fsencode("\0".join(self.outline.known))
        line = json.dumps([stamp(index.stat()), zlib.crc32(names), self.tree, self.keep, self.outline.tidy])
        # Torn notes fail to load, so they need no rename, for which ext4 would flush them.
        file = index.with_suffix(".notes")
        file.unlink(missing_ok=True)
        file.write_bytes(line.encode() + b"\n" + names)


# Timestamps are coarse, two seconds at worst: a directory changed so lately could change again unseen.
_SETTLING_NS = 2_100_000_000

_Tidy: TypeAlias = tuple[str, bool, list[str]]
"""A directory in which every file is known: its stamp, whether it has files, and its directories."""


def stamp(status: os.stat_result) -> str:
    """No program can put the change time back."""
    return f"{status.st_ino} {status.st_ctime_ns} {status.st_mtime_ns}"


@dataclass(frozen=True)
class Outline:
    """`known` is sorted. The keys of `tidy` are prefixes: "", "src/" and so on."""

    known: list[str]
    tidy: dict[str, _Tidy]

    def knows(self, path: str) -> bool:
        return self._first_from(path) == path

    def edited(self, added: Collection[str], removed: Collection[str]) -> Outline:
        if not (added or removed):
            return self
        # A file that is removed has just become a stray.
        untidy = {path[: path.rfind("/") + 1] for path in removed}
        known = sorted([*(path for path in self.known if path not in removed), *added])
        return Outline(known, {prefix: tidy for prefix, tidy in self.tidy.items() if prefix not in untidy})

    def strays(self, place: str, prefix: str = "") -> Iterator[str]:
        """The paths at or below which all unknown files lie."""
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

    def respelled(self, strays: Iterable[str]) -> list[str]:
        """Those that are a known file or directory in another letter case."""
        folded = Outline(sorted(map(str.casefold, self.known)), {})
        return [path for path in strays if folded.knows(name := path.casefold()) or folded._has_below(f"{name}/")]

    def still_tidy(self, prefix: str, status: os.stat_result) -> _Tidy | None:
        tidy = self.tidy.get(prefix)
        return tidy if tidy and tidy[0] == stamp(status) else None

    def look_in(self, place: str, prefix: str) -> tuple[bool, list[os.DirEntry[str]]]:
        """Whether a directory has known files, and all else in it."""
        with os.scandir(place) as listing:
            entries = list(listing)
        others = [e for e in entries if e.is_dir(follow_symlinks=False) or not self.knows(prefix + e.name)]
        return len(others) < len(entries), others

    def _has_below(self, prefix: str) -> bool:
        return self._first_from(prefix).startswith(prefix)

    def _first_from(self, path: str) -> str:
        position = bisect_left(self.known, path)
        return self.known[position] if position < len(self.known) else ""


class Sweep:
    """One cleaning of a worktree. `git clean` would leave nested `.git`s, sockets and what is read-only.

    `disturbed` says that it may have changed what a walk of the known files finds.
    """

    def __init__(self, before: Outline, keep: Sequence[str]) -> None:
        self.after = Outline(before.known, {})
        self.disturbed = False
        self._before = before
        self._is_kept = kept_by(keep)
        self._settled = time.time_ns() - _SETTLING_NS

    def visit(self, place: str, prefix: str = "") -> bool:
        """Remove all that is neither known nor kept, and say whether anything is left."""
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
        self.disturbed |= open_up(place)
        left, others = self._before.look_in(place, prefix)
        directories = []
        for entry in others:
            spared = entry.name != ".git" and not entry.is_symlink()
            if spared and self._is_kept(prefix + entry.name):
                left = True
            elif spared and entry.is_dir():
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
    """Tells whether one of the `.gitignore` patterns `keep` names a path."""
    matcher = glob.compile([os.fsencode(_as_glob(pattern)) for pattern in keep], flags=glob.GLOBSTAR | glob.DOTGLOB)
    return lambda path: matcher.match(os.fsencode(path))


def _as_glob(pattern: str) -> str:
    """As in `.gitignore`, a name without a slash inside it matches at any depth."""
    name = pattern.rstrip("/")
    return name.lstrip("/") if "/" in name else f"**/{name}"
