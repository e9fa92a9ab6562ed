"""Looks into, compares and edits git trees, visiting only the directories that matter.

Git's own way to edit a tree goes through an index, which costs as much for one file as for all.
"""

from __future__ import annotations

import hashlib
import re
import stat
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import islice
from typing import TypeAlias

from weft_engine.git.paths import parents
from weft_engine.git.store.object_files import GitObject, ObjectFiles
from weft_engine.git.wrapper import GitError, spell, unspell

Entry: TypeAlias = str
"""A file's mode and content id, as in "100644 e69de29..."."""

PLAIN, EXECUTABLE, LINK, SUBMODULE, DIRECTORY = "100644", "100755", "120000", "160000", "040000"

_Listing: TypeAlias = dict[str, Entry]
"""The entry of each name in a directory."""

_MOST_CACHED = 2000
_READ_AHEAD = 200
# Git keeps paths with such a part out of every index, since they lead out of a working tree or into its `.git`.
_FORBIDDEN = frozenset(("", ".", "..", ".git"))


def mode(entry: Entry) -> str:
    """Return the mode part of an entry, such as "100644"."""
    return entry[:6]


def blob(entry: Entry) -> str:
    """Return the object id part of an entry."""
    return entry[7:]


class Trees:
    """The trees among `files`. A commit's id stands for its tree. Threads may share an instance."""

    def __init__(self, files: ObjectFiles) -> None:
        self._files = files
        self._row = re.compile(rb"([0-7]+) ([^\0]+)\0(.{%d})" % hashlib.new(files.algorithm).digest_size, re.DOTALL)
        self._cache: dict[str, _Listing] = {}
        self.empty = GitObject("tree", b"").name(files.algorithm)

    def is_tree(self, name: str) -> bool:
        """Return whether the object is a tree, and not a commit. Raise `GitError` if it is missing."""
        return self._files.read([name])[name].kind == "tree"

    def around(self, tree: str, paths: Collection[str]) -> dict[str, Entry]:
        """Return the files at or below `paths`, and any file that is where they need a directory."""
        listings, found, below = self._above(tree, paths), {}, {}
        for path in {*paths, *listings} - {""}:
            parent, _, name = path.rpartition("/")
            if (entry := listings[parent].get(name)) and not _is_directory(entry):
                found[path] = entry
            elif entry and path in paths:
                below[f"{path}/"] = self.empty, blob(entry)
        return found | {path: new for path, _, new in self._compare(below) if new and not _is_directory(new)}

    def differences(self, old: str, new: str) -> Iterator[tuple[str, Entry | None, Entry | None]]:
        """Yield each file and directory that differs: its path, its old entry and its new one.

        A file that gives way to a directory, or the reverse, comes as one removal and one addition.
        """
        return self._compare({"": (old, new)})

    def edited(self, tree: str, edits: Mapping[str, Entry | None]) -> str:
        """Store `tree` with some files replaced or added, or removed where the entry is None. Return the new id."""
        edits = {path: entry for path, entry in edits.items() if _FORBIDDEN.isdisjoint(path.lower().split("/"))}
        listings = {path: dict(listing) for path, listing in self._above(tree, edits).items()}
        for path, entry in edits.items():
            parent, _, name = path.rpartition("/")
            if entry:
                listings[parent][name] = entry
            elif not _is_directory(listings[parent].get(name)):
                listings[parent].pop(name, None)
        for path in sorted(listings.keys() - {""}, reverse=True):  # children before parents
            parent, _, name = path.rpartition("/")
            if listings[path] and not edits.get(path):
                listings[parent][name] = f"{DIRECTORY} {self._write(listings[path])}"
            elif _is_directory(listings[parent].get(name)):
                del listings[parent][name]
        return self._write(listings[""])

    def _above(self, tree: str, paths: Iterable[str]) -> dict[str, _Listing]:
        """Return the listing of each directory above `paths`, with the top as "". A missing one is empty."""
        levels: dict[int, list[str]] = {}
        for directory in {parent for path in paths for parent in parents(path)}:
            levels.setdefault(directory.count("/"), []).append(directory)
        listings = {"": self._read([tree])[tree]}
        for _, level in sorted(levels.items()):
            places = {path: path.rpartition("/") for path in level}
            ids = {path: self._below(listings[parent].get(name)) for path, (parent, _, name) in places.items()}
            # The next patch often changes a neighbour, which this start of git can read too.
            beside = (entry for parent in {at[0] for at in places.values()} for entry in listings[parent].values())
            read = self._read(ids.values(), map(blob, filter(_is_directory, beside)))
            listings |= {path: read[name] for path, name in ids.items()}
        return listings

    def _compare(self, level: Mapping[str, tuple[str, str]]) -> Iterator[tuple[str, Entry | None, Entry | None]]:
        """Compare pairs of trees, given by their paths' prefix. It goes level by level, to start git once for each."""
        while level:
            read, deeper = self._read(name for pair in level.values() for name in pair), {}
            for prefix, (first, second) in level.items():
                for name in {name for name, _ in read[first].items() ^ read[second].items()}:
                    old, new = read[first].get(name), read[second].get(name)
                    if _is_directory(old) or _is_directory(new):
                        deeper[f"{prefix}{name}/"] = self._below(old), self._below(new)
                    if old and new and _is_directory(old) != _is_directory(new):
                        yield prefix + name, old, None
                        old = None
                    yield prefix + name, old, new
            level = deeper

    def _below(self, entry: Entry | None) -> str:
        return blob(entry) if entry and _is_directory(entry) else self.empty

    def _read(self, names: Iterable[str], likely: Iterable[str] = ()) -> dict[str, _Listing]:
        """Return these trees' listings, which must not be changed. The `likely` ones may be read for the cache."""
        cached = {name: {} if name == self.empty else self._cache.get(name) for name in names}
        found = {name: listing for name, listing in cached.items() if listing is not None}
        ahead = islice((name for name in likely if name not in cached and name not in self._cache), _READ_AHEAD)
        for name, item in self._files.read(cached.keys() - found.keys(), ahead).items():
            found[name] = self._remember(name, self._parse(name, item))
        return found

    def _parse(self, name: str, item: GitObject) -> _Listing:
        if item.kind == "commit":
            tree = item.content.split(maxsplit=2)[1].decode()
            return self._read([tree])[tree]
        if item.kind != "tree":
            raise GitError(f"{name} is a {item.kind}, and not a tree.")
        return {
            spell(name): f"{_canonical_mode(bits)} {raw.hex()}" for bits, name, raw in self._row.findall(item.content)
        }

    def _write(self, listing: _Listing) -> str:
        # Git sorts a subdirectory as if its name ended in a slash.
        rows = sorted((unspell(name) + b"/" * _is_directory(entry), entry) for name, entry in listing.items())
        content = b"".join(
            b"%b %b\0%b" % (mode(entry).lstrip("0").encode(), name.removesuffix(b"/"), bytes.fromhex(blob(entry)))
            for name, entry in rows
        )
        self._remember(name := self._files.write(GitObject("tree", content)), listing)
        return name

    def _remember(self, name: str, listing: _Listing) -> _Listing:
        if len(self._cache) >= _MOST_CACHED:
            self._cache.clear()
        self._cache[name] = listing
        return listing


def _is_directory(entry: Entry | None) -> bool:
    return entry is not None and entry.startswith(DIRECTORY)


@lru_cache
def _canonical_mode(bits: bytes) -> str:
    """Return a mode as git shows it. Early versions of git stored others, such as 100664."""
    number = int(bits, 8)
    if stat.S_ISREG(number):
        return EXECUTABLE if number & stat.S_IXUSR else PLAIN
    return LINK if stat.S_ISLNK(number) else DIRECTORY if stat.S_ISDIR(number) else SUBMODULE
