"""A private index over a directory, which remembers the files that need no hashing again."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from weft_engine.values import limits
from weft_engine.workspace.git import Git, GitError, nul_separated, on_disk
from weft_engine.workspace.paths import obstacle
from weft_engine.workspace.store import Store

T = TypeVar("T")


@dataclass(frozen=True)
class Sorting:
    """Paths by what is there: files and links to record, those too large, and those that cannot be read."""

    files: set[str]
    large: set[str]
    unreadable: set[str]


@dataclass(frozen=True)
class Index:
    """Only one thread or process may use a `file` at a time."""

    store: Store
    directory: Path
    file: Path

    @property
    def git(self) -> Git:
        return self.store.raw(self.directory, self.file)

    def names(self) -> set[str]:
        return set(self.git.paths("ls-files", "-z"))

    def touched(self) -> set[str]:
        """The recorded paths that may differ on disk."""
        return set(self.git.paths("diff-files", "-z", "--name-only"))

    def touched_beside(self, work: Callable[[], T]) -> tuple[set[str], T]:
        """`touched`, and meanwhile `work`: each of them walks the whole directory."""
        with ThreadPoolExecutor(1) as thread:
            touched = thread.submit(self.touched)
            result = work()
            return touched.result(), result

    def sort(self, paths: Iterable[str]) -> Sorting:
        """What is missing, or is no file, or lies behind a link, is in none of the sets."""
        found = Sorting(set(), set(), set())
        reachable: dict[str, bool] = {}
        for path in paths:
            parent, place = path.rpartition("/")[0], on_disk(self.directory, path)
            try:
                if parent not in reachable:
                    reachable[parent] = obstacle(self.directory, path) is None
                status = place.lstat()
            except PermissionError:
                found.unreadable.add(path)
                continue
            except OSError:
                continue
            if reachable[parent] and stat.S_ISLNK(status.st_mode):
                found.files.add(path)
            elif reachable[parent] and stat.S_ISREG(status.st_mode):
                readable = found.large if status.st_size > limits.FILE else found.files
                (readable if os.access(place, os.R_OK) else found.unreadable).add(path)
        return found

    def record(self, files: Collection[str], gone: Collection[str]) -> str:
        """The tree, once `files` are read from disk and `gone` is forgotten."""
        if gone:
            self.git.run("update-index", "--force-remove", "-z", "--stdin", stdin=nul_separated(gone))
        if files:
            # `--remove` is for a file that vanishes just now. Git inserts fastest in order.
            options = ("--add", "--replace", "--remove", "-z", "--stdin")
            self.git.run("update-index", *options, stdin=nul_separated(sorted(files)))
        return self.git.line("write-tree")

    def mending(self, work: Callable[[], T]) -> T:
        """Do `work`, afresh if need be: a crash can tear the index, and `git gc` prune what it names."""
        self.file.with_name(f"{self.file.name}.lock").unlink(missing_ok=True)
        try:
            return work()
        except GitError:
            self.file.unlink(missing_ok=True)
            return work()
