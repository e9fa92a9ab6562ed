"""Reads and writes single git objects.

Starting git takes a hundred times as long as reading or writing one small object. So this module handles *loose*
objects itself, which are one compressed file each, and starts git only to read those that are in a pack.
"""

from __future__ import annotations

import hashlib
import os
import zlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from weft_engine.git.wrapper import Git, GitError
from weft_engine.util.disk import replace_file
from weft_engine.util.json_data import printable


class GitObject(NamedTuple):
    """The `content` of an object whose `kind` is "blob", "tree", "commit" or "tag"."""

    kind: str
    content: bytes

    def name(self, algorithm: str) -> str:
        """Return the id that git gives this object."""
        return hashlib.new(algorithm, self._with_header(), usedforsecurity=False).hexdigest()

    def compressed(self) -> bytes:
        """Return the bytes of its loose file."""
        return zlib.compress(self._with_header(), zlib.Z_BEST_SPEED)

    def _with_header(self) -> bytes:
        return b"%b %d\0%b" % (self.kind.encode(), len(self.content), self.content)


@dataclass(frozen=True)
class ObjectFiles:
    """The objects in Weft's directory `own`, and in the user's, `borrowed`. `raw` is git on both."""

    own: Path
    borrowed: Path
    algorithm: str
    raw: Git

    def read(self, names: Iterable[str], also: Iterable[str] = ()) -> dict[str, GitObject]:
        """Return the objects with these ids. Raise `GitError` if one is missing.

        If git has to be started, it is asked for those in `also` too, which may be missing.
        """
        loose = {name: self._loose(name) for name in dict.fromkeys(names)}
        found = {name: item for name, item in loose.items() if item}
        if rest := [name for name in loose if name not in found]:
            found |= self._ask_git([*rest, *also])
        if missing := [name for name in rest if name not in found]:
            raise no_longer_held(missing[0])
        return found

    def write(self, item: GitObject) -> str:
        """Store an object in Weft's directory, and return its id. Like git, it does not sync the file."""
        name = item.name(self.algorithm)
        file = loose_file(self.own, name)
        with suppress(OSError):
            os.utime(file)  # it is there already, and the new time keeps it from collection
            return name
        try:
            Path(file).parent.mkdir(exist_ok=True)
            replace_file(Path(file), item.compressed(), durable=False, mode=0o444)
        except OSError as error:
            raise GitError(printable(f"A git object could not be stored: {error}.")) from error
        return name

    def _loose(self, name: str) -> GitObject | None:
        for directory in (self.own, self.borrowed):
            # Git is left to say what is wrong with a damaged file.
            with suppress(OSError, zlib.error), open(loose_file(directory, name), "rb") as file:  # noqa: PTH123
                header, _, content = zlib.decompress(file.read()).partition(b"\0")
                return GitObject(header.partition(b" ")[0].decode(), content)
        return None

    def _ask_git(self, names: list[str]) -> dict[str, GitObject]:
        output = self.raw.run("cat-file", "--batch", "--buffer", stdin=as_lines(names))
        found, position = {}, 0
        for name in names:
            start = output.index(b"\n", position) + 1
            *about, size = output[position:start].split()
            position = start
            if size.isdigit():
                found[name] = GitObject(about[1].decode(), output[start : start + int(size)])
                position += int(size) + 1
        return found


def no_longer_held(what: str) -> GitError:
    """Return the error for an object that neither Weft nor the user's repository has."""
    return GitError(f"The repository no longer holds {what}.", "Run `git fsck`.")


def loose_file(directory: Path | str, name: str) -> str:
    """Return the path that an object has in `directory` if it is not in a pack."""
    return f"{directory}/{name[:2]}/{name[2:]}"


def as_lines(names: Iterable[str]) -> bytes:
    """Encode ids or commands as git's standard input, one on each line."""
    return "".join(f"{name}\n" for name in names).encode()
