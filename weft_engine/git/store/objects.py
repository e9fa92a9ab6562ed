"""Copies git objects between Weft's own object directory and the user's.

Weft writes only to its own directory, and reads the user's as an alternate. Git does not write an object that an
alternate already has, so a new tree is partly *borrowed*, and the user's `git gc` could delete that part. To *keep* a
tree or a commit is to copy what it borrows into Weft's directory.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from weft_engine.git.store.object_files import as_lines, loose_file, no_longer_held
from weft_engine.git.store.trees import DIRECTORY, SUBMODULE, Entry, Trees, blob, mode
from weft_engine.git.wrapper import Git, GitError
from weft_engine.util.threads import Lock

# The most commits of unpushed history that are kept along with a commit.
_MOST_COMMITS = 100


@dataclass(frozen=True)
class Objects:
    """Weft's object directory `own`, and the user's, `borrowed`. `raw` and `user` are as in `ObjectStore`."""

    own: Path
    borrowed: Path
    raw: Git
    user: Git
    trees: Trees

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
                base = self.trees.empty
            added = self._added(base, tree)
            if missing := self._copy_borrowed([tree, *map(blob, added.values())]):
                lost = {path: entry for path, entry in added.items() if blob(entry) in missing}
                if tree in missing or DIRECTORY in map(mode, lost.values()):
                    raise no_longer_held(f"all of the tree {tree}")
                return set(lost)
            with open(os.open(latest, os.O_WRONLY | os.O_CREAT, 0o666), "w") as file:  # noqa: PTH123
                file.write(tree)  # in place, because ext4 flushes a file that is truncated or replaced
        self.kept.mkdir(exist_ok=True)
        (self.kept / tree).touch()
        return set()

    def keep(self, target: str) -> list[str]:
        """Copy what a tree, or a commit with its unpushed history, borrows from the user's directory into Weft's.

        Return the id of that tree, or the ids of those commits. The caller holds `lock`.
        """
        if (self.kept / target).exists() or self.trees.is_tree(target):
            if missing := self.keep_tree(target):
                raise no_longer_held(f"the content of {min(missing)}")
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
        self.give([tree, *map(blob, self._added(base, tree).values())])

    def give_back(self, commits: Iterable[str]) -> None:
        """Copy back the `commits` that the user's `git gc` has pruned, skipping any whose history is incomplete."""
        both = self.user.with_env(**alternate(self.own))
        for commit in self._absent(self.borrowed, _not_loose(self.borrowed, commits)):
            with suppress(GitError):
                listing = ("--objects", "--no-object-names", "--missing=allow-promisor", commit, "--not", "--all")
                self.give(both.text("rev-list", *listing).split())

    def _added(self, base: str, tree: str) -> dict[str, Entry]:
        """Return the entry of each file and directory that is new or changed in `tree`, by path."""
        return {path: new for path, _, new in self.trees.differences(base, tree) if new and mode(new) != SUBMODULE}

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


def _not_loose(directory: Path, names: Iterable[str]) -> list[str]:
    return [name for name in names if not os.access(loose_file(directory, name), os.F_OK)]


def alternate(directory: Path) -> dict[str, str]:
    """Return the environment variable that lets git also read objects from `directory`.

    Unlike an `alternates` file, a variable cannot go stale when the repository is moved.
    """
    quoted = str(directory).replace("\\", "\\\\").replace('"', '\\"')  # unquoted, a colon would split the path
    return {"GIT_ALTERNATE_OBJECT_DIRECTORIES": f'"{quoted}"'}
