"""Resets a pooled worktree to a given tree, builds its `.git`, and puts an agent's earlier work back into it."""

from __future__ import annotations

import os
import shutil
import stat
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

from weft_engine.git.patches.merging import apply
from weft_engine.git.patches.tree_diff import TreeDiff
from weft_engine.git.paths import is_directory, mode_of, remove
from weft_engine.git.store.indexes import Index
from weft_engine.git.store.object_files import GitObject, loose_file
from weft_engine.git.store.object_store import RAW_ATTRIBUTES, ObjectStore, parse_changes
from weft_engine.git.wrapper import Git, native, nul_separated, on_disk
from weft_engine.util.threads import both
from weft_engine.worktrees.sweep import Outline, ResetNotes, Sweep, kept_by, settled_before, stamp

T = TypeVar("T")

_BRANCH = b"refs/heads/weft-worktree"
_CONFIG = b"""\
[user]
	name = Weft
	email = weft@localhost
[commit]
	gpgSign = false
[gc]
	auto = 0
"""


def reset_files(index: Index, tree: str, keep: Sequence[str], spared: set[str], meanwhile: Callable[[], T]) -> T:
    """Make the worktree's files match `tree`, except for what `keep` matches and the paths in `spared`.

    `meanwhile` is other work to do in parallel, once the scan for changed files is over and a core is free. Its
    result is returned. It runs twice if the index turns out to be damaged and the reset starts again.
    """
    if not is_directory(index.directory):
        remove(index.directory)
        index.directory.mkdir()
    return index.mending(lambda: _reset(index, tree, list(keep), spared, meanwhile))


def _reset(index: Index, tree: str, keep: list[str], spared: set[str], meanwhile: Callable[[], T]) -> T:
    # `read-tree --reset -u` would visit every file on one core. This costs little more than one scan of the files.
    if not index.file.exists():
        index.git.run("read-tree", tree)

    # `touched` may read the index before or after the staging. Either will do, because the two differ only in the
    # `changed` paths, which are restored anyway.
    touched, moved = both(index.touched, lambda: _stage_and_sweep(index, tree, keep, spared))
    changed, sweep = moved
    if sweep.disturbed:
        touched = index.touched()

    def restore() -> None:
        if stale := sorted(path for path in touched | changed if sweep.after.knows(native(path))):
            index.git.run("checkout-index", "--force", "-u", "-z", "--stdin", stdin=nul_separated(stale))
        # Git reads every file that is as new as the index again, at each scan. All are now known to match it.
        os.utime(index.file)
        ResetNotes(tree, keep, sweep.after).save(index.file)

    return both(meanwhile, restore)[0]


def _stage_and_sweep(index: Index, tree: str, keep: list[str], spared: set[str]) -> tuple[set[str], Sweep]:
    """Make the index hold `tree`, and delete all other files. Return the changed index paths and the sweep."""
    notes = ResetNotes.load(index.file)
    if notes and notes.keep == keep:
        changes, outline = index.store.changes(tree, notes.tree), notes.outline
    else:
        changes = parse_changes(index.git.paths("diff-index", "--cached", "-z", "--raw", tree))
        outline = Outline.of(index)
    # The changes lead from `tree` to the index, so the `old` side of each is the one to restore.
    added = [native(change.path) for change in changes if not change.new]
    removed = {native(change.path) for change in changes if not change.old}
    sweep = Sweep(outline.edited(added, removed), keep, spared)
    wanted = {change.path: change.old for change in changes}
    both(lambda: index.store.stage(index.git, wanted), lambda: sweep.visit(str(index.directory)))
    return set(wanted), sweep


def ignore_rules(store: ObjectStore) -> bytes:
    """Return the user's ignore rules from outside the tree: the global ignore file, then `info/exclude`."""
    files = (store.personal_ignore_file, store.home.parent / "info" / "exclude")
    return b"".join(file.read_bytes() + b"\n" for file in files if file.is_file())


def repository_files(store: ObjectStore, tree: str, ignored: bytes) -> dict[str, bytes]:
    """Return the files of a worktree's `.git`, by path. That repository is for the agent: Weft runs no git in it.

    It borrows Weft's objects and the user's, and has copies of the user's refs. The user's uncommitted work is a commit
    on top, so that `git diff` shows the agent's own changes and `git stash` takes only those.
    """
    start, commits = _starting_commits(store, tree)
    contents = {
        **commits,
        "HEAD": b"ref: " + _BRANCH + b"\n",
        _BRANCH.decode(): start.encode() + b"\n",
        "packed-refs": _user_refs(store),
        "config": (store.git_dir / "config").read_bytes() + _CONFIG,
        "objects/info/alternates": alternates(store),
        "info/attributes": RAW_ATTRIBUTES,
        "info/exclude": ignored,
    }
    if (shallow := store.home.parent / "shallow").exists():
        contents["shallow"] = shallow.read_bytes()
    return contents


def _user_refs(store: ObjectStore) -> bytes:
    """Return the user's refs as a `packed-refs` file. Git is asked again only if the places that hold them changed."""
    common = store.home.parent
    places = [common / "packed-refs", common / "reftable", *(Path(folder) for folder, _, _ in os.walk(common / "refs"))]
    found = []
    for place in places:
        with suppress(FileNotFoundError):
            found.append(place.stat())
    settled = bool(found) and max(status.st_ctime_ns for status in found) < settled_before()
    return _list_refs(store.user, tuple(map(stamp, found)) if settled else object())


@lru_cache(maxsize=1)
def _list_refs(git: Git, _version: object) -> bytes:
    return git.run("for-each-ref", "--format=%(objectname) %(refname)", "refs/heads", "refs/tags", "refs/remotes")


def build_repository(index: Index, contents: Mapping[str, bytes]) -> None:
    """Write the worktree's `.git` from the result of `repository_files`, with a copy of the slot's index."""
    git_dir = index.directory / ".git"
    for name, content in contents.items():
        (git_dir / name).parent.mkdir(parents=True, exist_ok=True)
        (git_dir / name).write_bytes(content)
    # Keep the modification time: git uses it to tell which index entries may be out of date.
    shutil.copy2(index.file, git_dir / "index")


def alternates(store: ObjectStore) -> bytes:
    """Return the content of a worktree's `objects/info/alternates`: Weft's object directory and the user's."""
    return b"".join(os.fsencode(directory) + b"\n" for directory in (store.objects.own, store.user_objects))


def _starting_commits(store: ObjectStore, tree: str) -> tuple[str, dict[str, bytes]]:
    """Return the id of a commit of `tree`, and the loose object files of that commit and of HEAD.

    The files go into the worktree's own `.git`, where garbage collection in other repositories cannot remove them.
    """
    head = store.user.resolve("HEAD")
    commits = [store.read_commit(head)] if head else []
    if not (commits and commits[0].startswith(b"tree %b\n" % tree.encode())):
        parent = f"parent {head}\n" if head else ""
        who = f"Weft <weft@localhost> {int(time.time())} +0000"
        text = f"tree {tree}\n{parent}author {who}\ncommitter {who}\n\nUncommitted work, as Weft found it\n"
        commits.append(text.encode())
    named = {item.name(store.algorithm): item for item in (GitObject("commit", commit) for commit in commits)}
    return list(named)[-1], {loose_file("objects", name): item.compressed() for name, item in named.items()}


def write_patch(patch: TreeDiff, index: Index) -> None:
    """Make the worktree's files what they were when `patch` was captured."""
    store = index.store
    changes = store.changes(index.git.line("write-tree"), apply(store, patch.base, [patch]).tree)
    for change in changes:
        if change.old:
            remove(on_disk(index.directory, change.path))
    if written := {change.path: change.new for change in changes if change.new}:
        with store.scratch() as scratch:
            git = replace(index, file=scratch / "index").git
            store.stage(git, written)
            git.run("checkout-index", "--force", "--all")


def copy_worktree(source: Path, keep: Sequence[str], index: Index) -> None:
    """Replace the worktree with a copy of `source`, including its `.git`, but not what `keep` matches."""
    is_kept = kept_by(keep)

    def left_behind(folder: str, names: list[str]) -> list[str]:
        paths = (Path(folder, name) for name in names)
        return [path.name for path in paths if is_kept(str(path.relative_to(source))) or _is_special(path)]

    remove(index.directory)
    shutil.copytree(source, index.directory, symlinks=True, ignore=left_behind)


def _is_special(path: Path) -> bool:
    return stat.S_IFMT(mode_of(path)) not in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)
