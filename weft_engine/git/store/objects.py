"""Copies git objects between Weft's own object directory and the user's.

Weft writes only to its own directory, and reads the user's as an alternate. Git does not write an object that an
alternate already has, so a new tree is partly *borrowed*, and the user's `git gc` could delete that part. To *keep* a
tree or a commit is to copy what it borrows into Weft's directory.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from weft_engine.git.wrapper import Git, GitError
from weft_engine.util.threads import Lock

_SUBMODULE = "160000"
# The most commits of unpushed history that are kept along with a commit.
_MOST_COMMITS = 100


@dataclass(frozen=True)
class Objects:
    """Weft's object directory `own`, and the user's, `borrowed`. `raw` and `user` are as in `ObjectStore`."""

    own: Path
    borrowed: Path
    raw: Git
    user: Git

    @property
    def lock(self) -> Lock:
        """The lock to hold while keeping objects, and while deleting unneeded ones."""
        return Lock(self.own.with_name("objects.lock"))

    @property
    def kept(self) -> Path:
        """The folder with an empty file for each tree that borrows nothing. Its time is that of the tree's last use."""
        return self.own.with_name("kept")

    def keep_tree(self, tree: str) -> set[str]:
        """Copy the objects that `tree` borrows from the user's directory into Weft's, and return an empty set.

        If the content of some paths is in neither directory, return those paths. The caller holds `lock`.
        """
        latest = self.own.with_name("latest")
        if not (self.kept / tree).exists():
            base = latest.read_text() if latest.exists() else ""
            if not (self.kept / base).is_file():
                base = self.raw.line("hash-object", "-t", "tree", "--stdin")
            added = self._added(base, tree)
            if missing := self._copy_borrowed([tree, *added.values()]):
                return {path for path, name in added.items() if name in missing}
            latest.unlink(missing_ok=True)  # unlink first, because ext4 flushes a file that is overwritten
            latest.write_text(tree)
        self.kept.mkdir(exist_ok=True)
        (self.kept / tree).touch()
        return set()

    def keep(self, target: str) -> list[str]:
        """Copy what a tree, or a commit with its unpushed history, borrows from the user's directory into Weft's.

        Return the id of that tree, or the ids of those commits. The caller holds `lock`.
        """
        if (self.kept / target).exists() or self.raw.line("cat-file", "-t", target) == "tree":
            if missing := self.keep_tree(target):
                raise GitError(f"The repository no longer holds the content of {min(missing)}.", "Run `git fsck`.")
            return [target]
        unpushed = self.user.text("rev-list", f"--max-count={_MOST_COMMITS}", target, "--not", "--remotes")
        commits = list(dict.fromkeys([target, *unpushed.split()]))
        self._copy_borrowed(self.within(commits))
        return commits

    def within(self, roots: Iterable[str]) -> list[str]:
        """Return the ids of the objects in these trees and commits, without their history or any that are missing."""
        options = ("--objects", "--no-object-names", "--no-walk", "--missing=allow-any", "--ignore-missing")
        return self.raw.run("rev-list", *options, "--stdin", stdin=as_lines(roots)).decode().split()

    def give(self, names: Iterable[str]) -> None:
        """Copy these objects to the user's directory, for a commit or an index that is about to refer to them."""
        if lacking := self._absent(self.borrowed, names):
            pack = self.raw.run("pack-objects", "-q", "--window=0", "--stdout", stdin=as_lines(lacking))
            self.user.run("unpack-objects", "-q", stdin=pack)

    def give_tree(self, base: str, tree: str) -> None:
        """Copy to the user's directory the objects that `tree` adds to `base`, a tree that the user already has."""
        self.give([tree, *self._added(base, tree).values()])

    def give_back(self, commits: Iterable[str]) -> None:
        """Copy back the `commits` that the user's `git gc` has pruned, skipping any whose history is incomplete."""
        both = self.user.with_env(**alternate(self.own))
        for commit in self._absent(self.borrowed, _not_loose(self.borrowed, commits)):
            with suppress(GitError):
                listing = ("--objects", "--no-object-names", "--missing=allow-promisor", commit, "--not", "--all")
                self.give(both.text("rev-list", *listing).split())

    def _added(self, base: str, tree: str) -> dict[str, str]:
        """Return the id of each file and directory that is new or changed in `tree`, by path."""
        fields = self.raw.paths("diff-tree", "-r", "-t", "-z", "--raw", "--no-renames", "--diff-filter=d", base, tree)
        rows = zip(map(str.split, fields[::2]), fields[1::2], strict=True)
        return {path: about[3] for about, path in rows if about[1] != _SUBMODULE}

    def _copy_borrowed(self, names: Iterable[str]) -> set[str]:
        """Copy the borrowed objects among `names` into Weft's directory. Return those that neither directory has."""
        lacking = self._absent(self.own, _not_loose(self.own, names))
        missing = set(self._absent(self.borrowed, lacking))
        if found := [name for name in lacking if name not in missing]:
            self.raw.run("pack-objects", "-q", "--window=0", str(self.own / "pack" / "pack"), stdin=as_lines(found))
        return missing

    def _absent(self, directory: Path, names: Iterable[str]) -> list[str]:
        """Return the objects that `directory` lacks. It uses `raw`, since a partial clone would download them."""
        if not (asked := as_lines(dict.fromkeys(names))):
            return []
        git = self.raw.with_env(GIT_OBJECT_DIRECTORY=str(directory), GIT_ALTERNATE_OBJECT_DIRECTORIES="")
        answers = git.run("cat-file", "--buffer", "--batch-check=%(objectname)", stdin=asked).decode().splitlines()
        return [answer.removesuffix(" missing") for answer in answers if answer.endswith(" missing")]


def object_id(algorithm: str, kind: str, content: bytes) -> str:
    """Return the id that git gives a "blob" or a "tree" with this content."""
    return hashlib.new(algorithm, b"%b %d\0%b" % (kind.encode(), len(content), content)).hexdigest()


def loose_file(directory: Path, name: str) -> str:
    """Return the path that an object has in `directory` if it is not in a pack."""
    return f"{directory}/{name[:2]}/{name[2:]}"


def _not_loose(directory: Path, names: Iterable[str]) -> list[str]:
    return [name for name in names if not os.access(loose_file(directory, name), os.F_OK)]


def alternate(directory: Path) -> dict[str, str]:
    """Return the environment variable that lets git also read objects from `directory`.

    Unlike an `alternates` file, a variable cannot go stale when the repository is moved.
    """
    quoted = str(directory).replace("\\", "\\\\").replace('"', '\\"')  # unquoted, a colon would split the path
    return {"GIT_ALTERNATE_OBJECT_DIRECTORIES": f'"{quoted}"'}


def as_lines(names: Iterable[str]) -> bytes:
    """Encode ids or commands as git's standard input, one on each line."""
    return "".join(f"{name}\n" for name in names).encode()
