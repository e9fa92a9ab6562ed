"""A private git index over a directory, which remembers unchanged files so that they are not hashed again."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from weft_engine.git.paths import mode_of, obstacle
from weft_engine.git.store.object_files import GitObject
from weft_engine.git.store.object_store import ObjectStore
from weft_engine.git.store.trees import EXECUTABLE, LINK, PLAIN, Entry
from weft_engine.git.wrapper import Git, GitError, nul_separated, on_disk, unspell
from weft_engine.util import limits

T = TypeVar("T")

# Most of a split index is in a shared file that is seldom written. If that file expires, `Index.mending` rebuilds the
# index.
_SPLIT = ("core.splitIndex=true", "splitIndex.sharedIndexExpire=1.day.ago")


@dataclass(frozen=True)
class Sorting:
    """Paths grouped by what is on disk. `files` are the readable files within the size limit, and links."""

    files: set[str]
    large: set[str]
    unreadable: set[str]
    directories: set[str]


def content_at(place: Path) -> bytes:
    """Return the bytes of a file, or the target if it is a link."""
    if place.is_symlink():
        return os.readlink(os.fsencode(place))  # noqa: PTH115 (a Path would tidy "./a/" into "a")
    return place.read_bytes()


def entry_at(store: ObjectStore, place: Path, *, save: bool = False) -> Entry | None:
    """Return the entry of the file or link at `place`, or None if there is none. With `save`, store its content."""
    found = mode_of(place)
    if not (stat.S_ISLNK(found) or stat.S_ISREG(found)):
        return None
    try:
        content = content_at(place)
    except FileNotFoundError:
        return None
    kind = LINK if stat.S_ISLNK(found) else EXECUTABLE if found & stat.S_IXUSR else PLAIN
    return f"{kind} {store.write([content])[0] if save else GitObject('blob', content).name(store.algorithm)}"


@dataclass(frozen=True)
class Index:
    """The index `file`, which describes the files in `directory`. Only one thread or process may use it at a time.

    A `split` index is quicker to write, but cannot be copied to another repository. If `stored` is given, only those
    paths have their content saved in the store, and other files are just hashed.
    """

    store: ObjectStore
    directory: Path
    file: Path
    split: bool = False
    stored: frozenset[str] | None = None

    @property
    def git(self) -> Git:
        """Git set up to use this index and directory, without the user's config or filters."""
        git = self.store.raw(self.directory, self.file)
        return replace(git, settings=(*git.settings, *_SPLIT)) if self.split else git

    def names(self) -> bytes:
        """Return the paths in the index, each followed by a NUL."""
        return self.git.run("ls-files", "-z")

    def touched(self) -> set[str]:
        """Return the paths in the index whose files may have changed on disk."""
        return set(self.git.paths("diff-files", "-z", "--name-only"))

    def sort(self, paths: Iterable[str]) -> Sorting:
        """Group `paths` by what is on disk. Missing paths, special files and paths behind a link are left out."""
        found = Sorting(set(), set(), set(), set())
        reachable: dict[str, bool] = {}
        root = os.fsencode(self.directory) + b"/"  # a `Path` for each file would cost more than its `lstat`
        for path in paths:
            parent, place = path.rpartition("/")[0], root + unspell(path)
            try:
                if parent not in reachable:
                    reachable[parent] = obstacle(self.directory, path) is None
                status = os.lstat(place)
            except PermissionError:
                found.unreadable.add(path)
                continue
            except OSError:
                continue
            if not reachable[parent]:
                continue
            if stat.S_ISLNK(status.st_mode):
                found.files.add(path)
            elif stat.S_ISDIR(status.st_mode):
                found.directories.add(path)
            elif stat.S_ISREG(status.st_mode):
                readable = found.large if status.st_size > limits.FILE else found.files
                (readable if os.access(place, os.R_OK) else found.unreadable).add(path)
        return found

    def edited(self, tree: str, files: Collection[str], gone: Collection[str]) -> str:
        """Return `tree` without the paths `gone`, and with `files` as they are on disk. The index is not changed."""
        saved = files if self.stored is None else self.stored
        read = {path: entry_at(self.store, on_disk(self.directory, path), save=path in saved) for path in files}
        return self.store.edited(tree, dict.fromkeys(gone) | read)

    def add(self, files: Collection[str]) -> None:
        """Add `files` to the index as they are on disk."""
        self._update(files, "--add", "--replace", "--remove")  # `--remove` is for a file that vanishes just now

    def _update(self, files: Collection[str], *options: str) -> None:
        hashed = set() if self.stored is None else set(files) - self.stored
        for paths, how in ((set(files) - hashed, ()), (hashed, ("--info-only",))):
            if paths:  # git inserts fastest in order
                self.git.run("update-index", *options, *how, "-z", "--stdin", stdin=nul_separated(sorted(paths)))

    def reread(self, files: Collection[str]) -> str:
        """Read `files` again and return the tree. Git refuses if that would add a path to the index or remove one."""
        self._update(files)
        return self.git.line("write-tree", "--missing-ok")

    def checksum(self) -> bytes:
        """Return the end of the index file, where git puts a hash of all the rest."""
        return self.file.read_bytes()[-32:] if self.file.exists() else b""

    def record(self, files: Collection[str], gone: Collection[str]) -> str:
        """Drop `gone` from the index, read `files` from disk, and return the resulting tree."""
        if gone:
            self.git.run("update-index", "--force-remove", "-z", "--stdin", stdin=nul_separated(gone))
        self.add(files)
        return self.git.line("write-tree", "--missing-ok")

    def mending(self, work: Callable[[], T]) -> T:
        """Call `work`, and if git fails, delete the index and call it once more.

        A crash can damage the index, and garbage collection can remove the objects that it names.
        """
        self.file.with_name(f"{self.file.name}.lock").unlink(missing_ok=True)
        try:
            return work()
        except GitError:
            self.file.unlink(missing_ok=True)
            return work()
