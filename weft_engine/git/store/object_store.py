"""Weft's own store of trees and files, which applies none of the repository's filters or line-ending conversions.

Weft's trees hold the bytes that are on disk, not what `git add` would make of them: a round trip through `autocrlf` or
a filter does not give the same file back. The only switch that overrides `.gitattributes` is `info/attributes`, so Weft
works through a git directory of its own. Its objects are separate too, since they hold untracked and decrypted files,
which no push or clone of the user's repository should take along.
"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from pathlib import Path

from weft_engine.git.paths import remove
from weft_engine.git.store.object_files import GitObject, ObjectFiles
from weft_engine.git.store.objects import Objects, alternate
from weft_engine.git.store.pins import LIST_OLD_REFS, Pins
from weft_engine.git.store.trees import DIRECTORY, Entry, Trees, mode
from weft_engine.git.wrapper import Git, native, nul_separated, unspell
from weft_engine.util.disk import replace_file
from weft_engine.util.threads import Lock
from weft_engine.util.variables import environ

RAW_ATTRIBUTES = b"* -text -filter -ident !eol !working-tree-encoding !diff !merge\n"

_RAW_CONFIG = b"""\
[core]
	bare = false
	autocrlf = false
	fileMode = true
	symlinks = true
	protectNTFS = false
[index]
	version = 4
"""
IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "Weft"), ("EMAIL", "weft@localhost"))
}


@dataclass(frozen=True)
class Change:
    """One file's entry before and after a change, or None where there is no file.

    In a rename, `old` is the entry that was at `old_path`.
    """

    path: str
    old: Entry | None
    new: Entry | None
    old_path: str | None = None

    def reversed(self) -> Change:
        """Return the change that undoes this one."""
        return Change(self.old_path or self.path, self.new, self.old, self.old_path and self.path)


def parse_changes(output: Iterable[str]) -> list[Change]:
    """Parse the fields of a diff that was given `--raw -z`, stopping where another format, like `--numstat`, begins."""
    fields, changes = iter(output), []
    for about in takewhile(lambda field: field.startswith(":"), fields):
        old_mode, new_mode, old_id, new_id, status = about[1:].split()
        old_path = next(fields) if status.startswith("R") else None
        before = None if status == "A" else f"{old_mode} {old_id}"
        after = None if status == "D" else f"{new_mode} {new_id}"
        changes.append(Change(next(fields), before, after, old_path))
    return changes


@dataclass(frozen=True)
class ObjectStore:
    """Reads and writes Weft's trees and files for the working tree `root`. Open it once and share it between threads.

    `home` is Weft's home, `user_objects` is the user's object directory, and `algorithm` is "sha1" or "sha256".
    """

    root: Path
    home: Path
    user_objects: Path
    algorithm: str
    _commits: dict[str, bytes] = field(default_factory=dict, init=False, repr=False, compare=False)

    @classmethod
    def open(cls, root: Path, home: Path) -> ObjectStore:
        """Open the store, creating its git directory on first use and converting any pins of Weft 0.1."""
        git = Git(root)
        asked = ("--show-object-format", *LIST_OLD_REFS, "--path-format=absolute", "--git-path", "objects")
        algorithm, *rows = os.fsdecode(git.run("rev-parse", *asked)).removesuffix("\n").split("\n")
        old_refs = list(takewhile(lambda row: row.startswith("refs/"), rows))
        objects = "\n".join(rows[len(old_refs) :])
        store = cls(root, home, Path(objects), algorithm)
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        with Lock(home / "raw.lock"):
            attributes = store.git_dir / "info" / "attributes"
            if not attributes.exists():  # it is written last, so if it exists, the rest is complete
                remove(store.git_dir)
                # Worktrees copy this config and get their refs as plain files, whatever the user's default format is.
                init = ("init", "--bare", "--template=", f"--object-format={algorithm}", str(store.git_dir))
                git.run(*init, env={"GIT_DEFAULT_REF_FORMAT": "files"})
                config = store.git_dir / "config"
                replace_file(config, config.read_bytes() + _RAW_CONFIG, durable=True)
                attributes.parent.mkdir()
                replace_file(attributes, RAW_ATTRIBUTES, durable=True)
            if old_refs:
                store.pins.migrate(old_refs)
        return store

    @staticmethod
    def was_used(root: Path, home: Path) -> bool:
        """Return whether Weft ever opened a store in this repository, without creating one."""
        return (home / "raw.git").exists() or bool(Git(root).run("rev-parse", *LIST_OLD_REFS, ok_codes=(0, 128)))

    @property
    def git_dir(self) -> Path:
        return self.home / "raw.git"

    @cached_property
    def objects(self) -> Objects:
        return Objects(self._files.own, self.user_objects, self.raw(), self.user, self._trees)

    @cached_property
    def pins(self) -> Pins:
        return Pins(self.home / "pins", self.objects)

    @cached_property
    def user_git_dir(self) -> Path:
        """The `own_directory` of the user's working tree."""
        return self.user.own_directory()

    @cached_property
    def personal_ignore_file(self) -> Path:
        """The user's own ignore file, which applies in all their repositories. It need not exist."""
        configured = self.user.run("config", "-z", "--path", "core.excludesFile", ok_codes=(0, 1))[:-1]
        default = Path(environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "git" / "ignore"
        return self.root / os.fsdecode(configured) if configured else default

    @cached_property
    def _files(self) -> ObjectFiles:
        return ObjectFiles(self.git_dir / "objects", self.user_objects, self.algorithm, self.raw())

    @cached_property
    def _trees(self) -> Trees:
        return Trees(self._files)

    @property
    def user(self) -> Git:
        """Git with the user's own index, refs and config."""
        return Git(self.root)

    def raw(self, directory: Path | None = None, index: Path | None = None) -> Git:
        """Return git on Weft's own git directory, which converts no content and reads none of the user's config.

        It sees no working files unless `directory` is given.
        """
        directory = directory or self.git_dir
        return Git(directory).with_env(
            GIT_DIR=str(self.git_dir),
            GIT_WORK_TREE=str(directory),
            GIT_INDEX_FILE=str(index or self.git_dir / "index"),
            GIT_OBJECT_DIRECTORY=str(self.git_dir / "objects"),
            GIT_CONFIG_GLOBAL=os.devnull,
            GIT_CONFIG_NOSYSTEM="1",
            XDG_CONFIG_HOME=str(self.git_dir),
            **alternate(self.user_objects),
            **IDENTITY,
        )

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Provide a temporary directory that is deleted after the block."""
        with tempfile.TemporaryDirectory(prefix="weft-") as directory:
            yield Path(directory)

    def entries(self, tree: str) -> dict[str, Entry]:
        """Return the entry of every file in `tree`, by path."""
        return {change.path: change.new for change in self.changes(self._trees.empty, tree) if change.new}

    def around(self, tree: str, paths: Iterable[str]) -> dict[str, Entry]:
        """Return the entries at or below `paths`, and any file that is where they need a directory.

        This is all that a merge of those paths needs.
        """
        return self._trees.around(tree, wanted) if (wanted := set(paths)) else {}

    def changes(self, old: str, new: str, *, renames: bool = False) -> list[Change]:
        """Return the file changes that turn the tree `old` into `new`, in git's order."""
        if renames:
            return parse_changes(self.raw().paths("diff-tree", "-r", "-z", "--raw", "--find-renames", old, new))
        found = (Change(*row) for row in self._trees.differences(old, new))
        files = (change for change in found if mode(change.old or change.new or "") != DIRECTORY)
        return sorted(files, key=lambda change: unspell(change.path))

    def edited(self, tree: str, edits: Mapping[str, Entry | None]) -> str:
        """Return the id of `tree` with some files replaced or added, or removed where the entry is None."""
        return self._trees.edited(tree, edits) if edits else tree

    def stage(self, git: Git, edits: Mapping[str, Entry | None]) -> None:
        """Put `edits` in the index that `git` uses."""
        if not edits:
            return
        nothing = "0 " + "0" * (40 if self.algorithm == "sha1" else 64)
        removals_first = sorted(edits.items(), key=lambda edit: edit[1] is not None)
        rows = (f"{entry or nothing}\t{path}" for path, entry in removals_first)
        git.run("update-index", "-z", "--index-info", stdin=nul_separated(rows))

    def read(self, blobs: Iterable[str]) -> dict[str, bytes]:
        """Return the content of each blob, by id. Raise `GitError` if one is missing."""
        return {name: item.content for name, item in self._files.read(blobs).items()}

    def read_commit(self, name: str) -> bytes:
        """Return the content of a commit. It is remembered, since every worktree starts from the same one."""
        if name not in self._commits:
            self._commits.update(self.read([name]))
        return self._commits[name]

    def read_available(self, blobs: Iterable[str], largest: int) -> dict[str, bytes]:
        """Like `read`, but leave out the blobs that are missing or have more than `largest` bytes."""
        asked = "\n".join(blobs).encode()
        listing = self.raw().run("cat-file", "--batch-check=%(objectname) %(objectsize)", stdin=asked) if asked else b""
        rows = (line.split() for line in listing.decode().splitlines())
        return self.read(name for name, size in rows if size.isdigit() and int(size) <= largest)

    def write(self, contents: Sequence[bytes]) -> list[str]:
        """Store each content as a blob, and return their ids in the same order."""
        return [self._files.write(GitObject("blob", content)) for content in contents]

    def as_checked_out(self, revision: str, path: str, entry: Entry) -> Entry:
        """Store a file of `revision` as the user's filters and line endings would write it, and return that entry."""
        (name,) = self.write([self.user.run("cat-file", "--filters", f"{revision}:{native(path)}")])
        return f"{mode(entry)} {name}"

    def tree_of(self, revision: str) -> str:
        """Return the id of a commit's tree, as git stores it."""
        return self.raw().line("rev-parse", "--verify", f"{revision}^{{tree}}")

    def commit(self, tree: str, parent: str | None, message: str) -> str:
        """Create a commit of `tree` in Weft's store, on no branch, and return its id."""
        return self.raw().line("commit-tree", "-m", message, *(("-p", parent) if parent else ()), tree)

    def pin(self, group: str, target: str, name: str | None = None) -> None:
        """Protect a tree or commit from `git gc` and `weft gc` until its group, usually a run, is unpinned."""
        self.pins.add(group, name or target, target)

    def pinned(self) -> set[str]:
        """Return the groups that have pins."""
        return self.pins.groups()

    def unpin(self, group: str, name: str = "") -> None:
        """Remove one pin, or all pins of the group if no name is given."""
        self.pins.remove(group, name)
