"""Weft's own git objects, and the copying between them and the user's.

Weft writes only to its own object directory, and reads the user's as an alternate. Git does not write an object
that an alternate has, so a new tree is partly *borrowed*, and the user's `git gc` could take that part away. To
*keep* a tree or a commit is to copy what it borrows.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from weft_engine.git.wrapper import Git, GitError
from weft_engine.util.threads import Lock

_SUBMODULE = "160000"
# Of a commit's unpushed history, this many commits are kept with it.
_MOST_COMMITS = 100


@dataclass(frozen=True)
class Objects:
    """The object directory `own`, which borrows from `borrowed`. `raw` and `user` are as in `Store`."""

    own: Path
    borrowed: Path
    raw: Git
    user: Git

    @property
    def lock(self) -> Lock:
        """Held while objects are kept, and while unneeded ones are removed."""
        return Lock(self.own.with_name("objects.lock"))

    @property
    def kept(self) -> Path:
        """Has an empty file named after each tree that is known to borrow nothing, dated at its last use."""
        return self.own.with_name("kept")

    def keep_tree(self, tree: str) -> set[str]:
        """Keep `tree`, or else give the paths in it whose content is in neither directory. Hold the lock."""
        latest = self.own.with_name("latest")
        if not (self.kept / tree).exists():
            base = latest.read_text() if latest.exists() else ""
            if not (self.kept / base).is_file():
                base = self.raw.line("hash-object", "-t", "tree", "--stdin")
            added = self._added(base, tree)
            if missing := self._take([tree, *added.values()]):
                return {path for path, name in added.items() if name in missing}
            latest.unlink(missing_ok=True)  # ext4 flushes a file that is overwritten
            latest.write_text(tree)
        self.kept.mkdir(exist_ok=True)
        (self.kept / tree).touch()
        return set()

    def keep(self, target: str) -> list[str]:
        """Keep a tree or a commit, and give all the trees or commits that were kept for it. Hold the lock."""
        if (self.kept / target).exists() or self.raw.line("cat-file", "-t", target) == "tree":
            if missing := self.keep_tree(target):
                raise GitError(f"The repository no longer holds the content of {min(missing)}.", "Run `git fsck`.")
            return [target]
        unpushed = self.user.text("rev-list", f"--max-count={_MOST_COMMITS}", target, "--not", "--remotes")
        commits = list(dict.fromkeys([target, *unpushed.split()]))
        self._take(self.within(commits))
        return commits

    def within(self, roots: Iterable[str]) -> list[str]:
        """The objects that make up these trees and commits, without their history and without those that are gone."""
        options = ("--objects", "--no-object-names", "--no-walk", "--missing=allow-any", "--ignore-missing")
        return self.raw.run("rev-list", *options, "--stdin", stdin=as_lines(roots)).decode().split()

    def give(self, names: Iterable[str]) -> None:
        """Copy these objects to the user's directory, for a commit or an index that is about to name them."""
        if lacking := self._absent(self.borrowed, names):
            pack = self.raw.run("pack-objects", "-q", "--window=0", "--stdout", stdin=as_lines(lacking))
            self.user.run("unpack-objects", "-q", stdin=pack)

    def give_tree(self, base: str, tree: str) -> None:
        """Give the user what `tree` has beyond `base`, which is a tree of theirs."""
        self.give([tree, *self._added(base, tree).values()])

    def give_back(self, commits: Iterable[str]) -> None:
        """Return to the user those of `commits` that their `git gc` has pruned, where the history is still whole."""
        both = self.user.with_env(**alternate(self.own))
        for commit in self._absent(self.borrowed, commits):
            with suppress(GitError):
                listing = ("--objects", "--no-object-names", "--missing=allow-promisor", commit, "--not", "--all")
                self.give(both.text("rev-list", *listing).split())

    def _added(self, base: str, tree: str) -> dict[str, str]:
        """The id of each file and directory that is new or changed in `tree`, by its path."""
        fields = self.raw.paths("diff-tree", "-r", "-t", "-z", "--raw", "--no-renames", "--diff-filter=d", base, tree)
        rows = zip(map(str.split, fields[::2]), fields[1::2], strict=True)
        return {path: about[3] for about, path in rows if about[1] != _SUBMODULE}

    def _take(self, names: Iterable[str]) -> set[str]:
        """Copy those of the objects that are borrowed, and give those that are nowhere."""
        not_loose = (name for name in names if not os.access(f"{self.own}/{name[:2]}/{name[2:]}", os.F_OK))
        lacking = self._absent(self.own, not_loose)
        missing = set(self._absent(self.borrowed, lacking))
        if found := [name for name in lacking if name not in missing]:
            self.raw.run("pack-objects", "-q", "--window=0", str(self.own / "pack" / "pack"), stdin=as_lines(found))
        return missing

    def _absent(self, directory: Path, names: Iterable[str]) -> list[str]:
        """Raw git asks, since the user's would download what a partial clone lacks."""
        if not (asked := as_lines(dict.fromkeys(names))):
            return []
        git = self.raw.with_env(GIT_OBJECT_DIRECTORY=str(directory), GIT_ALTERNATE_OBJECT_DIRECTORIES="")
        answers = git.run("cat-file", "--buffer", "--batch-check=%(objectname)", stdin=asked).decode().splitlines()
        return [answer.removesuffix(" missing") for answer in answers if answer.endswith(" missing")]


def alternate(directory: Path) -> dict[str, str]:
    """The variable that lets git read `directory` too. Unlike an `alternates` file, it cannot outlive a move."""
    quoted = str(directory).replace("\\", "\\\\").replace('"', '\\"')  # or a colon would split it
    return {"GIT_ALTERNATE_OBJECT_DIRECTORIES": f'"{quoted}"'}


def as_lines(names: Iterable[str]) -> bytes:
    return "".join(f"{name}\n" for name in names).encode()
