"""A temporary copy of the working tree, in which a commit's hooks run.

Its tracked files are those of the commit, so a hook that stages or formats files never sees the user's other edits, and
a crash leaves nothing of theirs to restore. Its `.git` is a link to the user's. Their untracked files are copied in,
and their ignored directories, such as `node_modules`, become directories of links. What lies around the working tree is
linked too.
"""

from __future__ import annotations

import os
import shutil
import stat
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from weft_engine.config.places import state_directory
from weft_engine.git.patches import landing, working_files
from weft_engine.git.patches.applied import advance
from weft_engine.git.paths import is_directory, mode_of, obstacle, remove
from weft_engine.git.store.indexes import Index
from weft_engine.git.store.object_store import Change, ObjectStore
from weft_engine.git.store.trees import SUBMODULE, Entry, mode
from weft_engine.git.store.untracked import environments
from weft_engine.git.surroundings import place_within, surround
from weft_engine.git.wrapper import Git, nul_separated, on_disk
from weft_engine.util import limits
from weft_engine.util.json_data import digest, printable


@dataclass
class HookCheckout:
    """The copy of the working tree for one commit.

    Attributes:
        git: Runs as the user, on the copy's files and a private index.
        files: Weft's own index of the copy, which notices what the hooks change.
        recorded: The tree of the copy's files when they were last read.
        own: The paths that the commit changes.
        edited: The tracked paths that have other content in the user's working tree.
        linked: The tracked paths that are only links to the user's: large files and submodules.
    """

    store: ObjectStore
    git: Git
    files: Index
    recorded: str
    own: set[str]
    edited: set[str]
    linked: set[str]

    def guard(self, tree: str) -> str:
        """Unstage the user's own files and edits, if a hook staged them on top of `tree`. Return the staged tree."""
        changes = self.store.changes(tree, self.git.line("write-tree"))
        self.store.stage(self.git, {change.path: change.old for change in changes if self._is_the_users(change)})
        if suspects := {change.path for change in changes if change.new} & self.edited:
            # A hook that reaches the real working tree by its absolute path stages the user's version of the file.
            there = self.store.user.with_env(GIT_INDEX_FILE=self.git.env["GIT_INDEX_FILE"])
            self.stage(suspects - set(there.paths("diff", "-z", "--name-only", "--no-renames", "--no-ext-diff")))
        return self.git.line("write-tree")

    def stage(self, paths: Iterable[str]) -> None:
        """Stage these paths from the copy, skipping those that are missing or only links to the user's."""
        if present := self.files.sort(paths).files - self.linked:
            self.git.run("update-index", "--add", "-z", "--stdin", stdin=nul_separated(present))

    def look(self) -> str:
        """Return the copy's current files as a tree, including those that the hooks have added."""
        listed = self.git.paths("ls-files", "-z", "--cached", "--others", "--exclude-standard")
        known = self.store.entries(self.recorded)
        new = (path for path in listed if path not in known and not os.path.lexists(on_disk(self.store.root, path)))
        return self.files.record(self.files.touched() | self.files.sort(new).files, ())

    def carry_back(self, committed: Collection[str]) -> None:
        """Apply the hooks' changes to the user's working tree. Where they conflict, the user's version stays."""
        before, self.recorded = self.recorded, self.look()
        changes = [c for c in self.store.changes(before, self.recorded) if c.new or c.path in committed]
        while merged := [change for c in changes if (change := self._merged(c, c.path in committed))]:
            taken = set(working_files.blocked(self.store, merged))
            possible = tuple(change for change in merged if change.path not in taken)
            if not landing.write(self.store, landing.Intent(before, self.recorded, possible)):
                break

    def _merged(self, change: Change, committed: bool) -> Change | None:
        """Return how to change the user's file so that it includes a hook's `change`, or None to leave it alone."""
        now = working_files.current(self.store, change.path)
        wanted: Entry | None = change.new
        if now != change.old:
            if not (now and change.old and committed and change.path in self.own | self.edited):
                return None
            self.store.write([working_files.content(self.store, change.path)])
            wanted = advance(self.store, {change.path: now}, [change]).get(change.path)
        return Change(change.path, now, wanted) if wanted != now else None

    def _is_the_users(self, change: Change) -> bool:
        untracked = change.old is None and os.path.lexists(on_disk(self.store.root, change.path))
        return untracked or change.path in self.linked


def place_of(store: ObjectStore) -> Path:
    """Return the folder for the copy. It is not under `.git`, because linters and formatters skip that."""
    return state_directory() / "commits" / digest(printable(str(store.home)))


@contextmanager
def checkout(store: ObjectStore, git: Git, tree: str, own: Collection[str]) -> Iterator[HookCheckout]:
    """Create a copy with the tracked files of `tree`, and delete it afterwards.

    `own` are the paths that the commit changes. The index of `git` must hold `tree`, and the caller `tree_lock`.
    """
    place = place_of(store)
    remove(place)  # in case a crash left it behind
    place.mkdir(mode=0o700, parents=True)
    try:
        yield _populate(store, git, tree, own, place)
    finally:
        with suppress(OSError):  # a daemon that a hook started may still be writing there
            remove(place)


def _populate(store: ObjectStore, user: Git, tree: str, own: Collection[str], place: Path) -> HookCheckout:
    surround(store.root, place / "tree", within := place_within(store.root))
    (directory := place / "tree" / within).mkdir()
    (directory / ".git").symlink_to(user.own_directory())
    git = replace(user, root=directory).with_env(PWD=str(directory))
    if user.has_own_setting("core", "worktree"):  # as in a submodule
        git = git.with_env(GIT_WORK_TREE=str(directory))
    entries, files = store.entries(tree), Index(store, directory, place / "index")
    found = replace(files, directory=store.root).sort(entries)
    submodules = {path for path, entry in entries.items() if mode(entry) == SUBMODULE}
    large = found.large - submodules - set(own)
    for path in (found.files | found.large) - submodules:
        _mirror(store.root, directory, path, copy=path not in large)
    if large:
        git.run("update-index", "--assume-unchanged", "-z", "--stdin", stdin=nul_separated(large))
    git.run("update-index", "-q", "--ignore-submodules", "--refresh")
    if edited := set(git.paths("diff-files", "-z", "--name-only", "--ignore-submodules")):
        git.run("checkout-index", "--force", "-u", "-z", "--stdin", stdin=nul_separated(edited))
    for path in submodules:
        _mirror(store.root, directory, path, copy=False)
    _mirror_untracked(store, user, directory)
    copied = files.sort(entries.keys() - large - submodules)
    recorded = replace(files, stored=frozenset({*own, *edited})).record(copied.files | copied.large, ())
    return HookCheckout(store, git, files, recorded, set(own), edited, large | submodules)


def _mirror_untracked(store: ObjectStore, user: Git, directory: Path) -> None:
    """Copy or link everything in the user's working tree that is not in the index of `user`."""
    listing = ("ls-files", "-z", "--others", "--exclude-standard")
    untracked = user.paths(*listing)
    packages = {head + name for head, name, _ in (path.partition("node_modules/") for path in untracked) if name}
    tools = (*environments(untracked), *(path for path in packages if f"/{path}".endswith("/node_modules/")))
    ignored = user.paths(*listing, "--ignored", "--directory")
    for path in (*tools, *ignored, *(path for path in untracked if not path.startswith(tools))):
        _mirror(store.root, directory, path.removesuffix("/"), copy=_is_small(on_disk(store.root, path)))


def _is_small(file: Path) -> bool:
    with suppress(OSError):
        return stat.S_ISREG(mode_of(file)) and file.stat().st_size <= limits.FILE
    return False


def _mirror(root: Path, directory: Path, path: str, *, copy: bool) -> None:
    """Put the user's `path` into `directory`, unless something is already there.

    A file becomes a link, or a copy if `copy` is true. A directory becomes a directory of links.
    """
    source, target = on_disk(root, path), on_disk(directory, path)
    if obstacle(directory, path) or os.path.lexists(target):
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileNotFoundError, PermissionError):
        if is_directory(source):
            target.mkdir()  # a pattern such as `node_modules/` does not match a link
            for child in source.iterdir():
                if child.name == ".gitignore":  # git does not follow a link to one
                    shutil.copy2(child, target)
                elif child.name != ".git":
                    (target / child.name).symlink_to(child)
        elif copy:
            shutil.copy2(source, target, follow_symlinks=False)
        else:
            target.symlink_to(source)
