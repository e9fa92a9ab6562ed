"""Pins say which of Weft's objects `weft gc` must leave. Each is a file, `<group>/<name>`, with an id on each line.

Weft 0.1 kept its pins as refs in the user's repository, where `git push --mirror` published them. They are moved
here when the store is opened.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from weft_engine.values.disk import replace_file, sync_path
from weft_engine.workspace.git import GitError
from weft_engine.workspace.objects import Objects, as_lines
from weft_engine.workspace.paths import remove

# Makes `git rev-parse` list the pins of 0.1, loose or packed.
LIST_OLD_REFS = ("--symbolic-full-name", "--glob=refs/weft/*/*")


@dataclass(frozen=True)
class Pins:
    directory: Path
    objects: Objects

    def add(self, group: str, name: str, target: str, *, durable: bool = False) -> None:
        file = self.directory / group / name
        with self.objects.lock:
            if durable or _read(file)[:1] != [target]:
                roots = self.objects.keep(target)
                file.parent.mkdir(parents=True, exist_ok=True)
                replace_file(file, as_lines(roots), durable=durable)

    def remove(self, group: str, name: str = "") -> None:
        with self.objects.lock:
            remove(self.directory / group / name)

    def groups(self) -> set[str]:
        return {file.parent.name for file in self._files()}

    def names(self, group: str) -> set[str]:
        return {file.name for file in self._files() if file.parent.name == group}

    def roots(self, without: Iterable[str] = ()) -> set[str]:
        """The pinned trees and commits. `without` has pins to pass over, as "group" or "group/name"."""
        places = {self.directory / name for name in without}
        return {root for file in self._files() if places.isdisjoint((file, file.parent)) for root in _read(file)}

    def migrate(self, refs: Sequence[str]) -> None:
        """A ref goes only once its pin is on disk, so after a crash the next call finishes the work."""
        user = self.objects.user
        moved = []
        listing = user.text("for-each-ref", "--format=%(refname) %(objectname)", "refs/weft/")
        for ref, target in (row for row in map(str.split, listing.splitlines()) if row[0] in refs):
            _, _, group, name = ref.split("/", 3)
            with suppress(GitError):  # it stays a ref, and the next call tries again
                self.add(group, name.replace("/", "-"), target, durable=True)
                moved.append(f"delete {ref} {target}")
        if moved:
            sync_path(self.directory)
            sync_path(self.directory.parent)
            with suppress(GitError):  # the user's git holds a lock
                replace(user, settings=("core.hooksPath=/dev/null",)).run(
                    "update-ref", "--stdin", stdin=as_lines(moved)
                )

    def _files(self) -> Iterable[Path]:
        return self.directory.glob("*/[!.]*")


def _read(file: Path) -> list[str]:
    try:
        return file.read_text().strip("\0").split()  # a power cut can leave zeros
    except FileNotFoundError:
        return []
