"""Bringing a pooled worktree to a given tree, whatever was done in it before."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from wcmatch import glob

from weft_engine.workspace.git import nul_separated
from weft_engine.workspace.indexes import Index
from weft_engine.workspace.paths import is_directory, open_up, remove
from weft_engine.workspace.store import RAW_ATTRIBUTES, Store, parse_changes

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


def reset_files(index: Index, tree: str, keep: Sequence[str]) -> None:
    if not is_directory(index.directory):
        remove(index.directory)
        index.directory.mkdir()
    kept = glob.compile([_as_glob(pattern).encode() for pattern in keep], flags=glob.GLOBSTAR | glob.DOTGLOB)

    def reset() -> None:
        # `read-tree --reset -u` would visit every file on one core; this costs little beyond what changed.
        git = index.git
        if not index.file.exists():
            git.run("read-tree", tree)
        elif changes := parse_changes(git.paths("diff-index", "--cached", "-z", "--raw", tree)):
            index.store.stage(git, {change.path: change.old for change in changes})
            git.run("write-tree")  # renews the index's cache of trees, which keeps the next diff quick
        known = set(git.run("ls-files", "-z").split(b"\0"))
        _sweep(os.fsencode(index.directory), b"", known, kept)
        if touched := index.touched():
            git.run("checkout-index", "--force", "-u", "-z", "--stdin", stdin=nul_separated(sorted(touched)))

    index.mending(reset)


def ignore_rules(store: Store) -> bytes:
    """The user's ignore rules that are not in the tree, weakest first."""
    configured = store.user.run("config", "-z", "--path", "core.excludesFile", ok_codes=(0, 1))[:-1]
    default = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "git" / "ignore"
    personal = store.root / os.fsdecode(configured) if configured else default
    files = (personal, store.home.parent / "info" / "exclude")
    return b"".join(file.read_bytes() + b"\n" for file in files if file.is_file())


def build_repository(index: Index, tree: str, ignored: bytes) -> None:
    """Give the worktree a new `.git`, for the agent alone: Weft never reads it.

    It borrows the user's objects and has copies of their refs. The user's uncommitted work is a commit on
    top, so that `git diff` shows the agent's own changes and `git stash` takes only those.
    """
    store = index.store
    refs = store.user.run(
        "for-each-ref", "--format=%(objectname) %(refname)", "refs/heads", "refs/tags", "refs/remotes"
    )
    contents = {
        "HEAD": b"ref: " + _BRANCH + b"\n",
        _BRANCH.decode(): _starting_commit(store, tree).encode() + b"\n",
        "packed-refs": refs,
        "config": (store.git_dir / "config").read_bytes() + _CONFIG,
        "objects/info/alternates": os.fsencode(store.objects) + b"\n",
        "info/attributes": RAW_ATTRIBUTES,
        "info/exclude": ignored,
    }
    if (shallow := store.home.parent / "shallow").exists():
        contents["shallow"] = shallow.read_bytes()
    git_dir = index.directory / ".git"
    for name, content in contents.items():
        (git_dir / name).parent.mkdir(parents=True, exist_ok=True)
        (git_dir / name).write_bytes(content)
    shutil.copy2(index.file, git_dir / "index")  # with its time, by which git knows which entries to distrust


def _starting_commit(store: Store, tree: str) -> str:
    found = store.user.run("cat-file", "--batch-check=%(objectname)", stdin=b"HEAD\nHEAD^{tree}\n")
    head, head_tree = (None if "missing" in line else line for line in found.decode().splitlines())
    if head and head_tree == tree:
        return head
    return store.commit(tree, head, "Uncommitted work, as Weft found it")


def _as_glob(pattern: str) -> str:
    """As in `.gitignore`, a name without a slash inside it matches at any depth."""
    name = pattern.rstrip("/")
    return name.lstrip("/") if "/" in name else f"**/{name}"


def _sweep(directory: bytes, prefix: bytes, known: set[bytes], kept: glob.WcMatcher[bytes]) -> bool:
    """Remove all that is neither known nor kept, and say whether anything is left.

    `git clean` would leave nested `.git` directories, sockets and whatever is read-only.
    """
    open_up(os.fsdecode(directory))
    with os.scandir(directory) as listing:
        entries = list(listing)
    others = [e for e in entries if prefix + e.name not in known or e.is_dir(follow_symlinks=False)]
    left = len(others) < len(entries)
    for entry in others:
        path = prefix + entry.name
        spared = entry.name != b".git" and not entry.is_symlink()
        if spared and (kept.match(path) or (entry.is_dir() and _sweep(entry.path, path + b"/", known, kept))):
            left = True
        else:
            remove(Path(os.fsdecode(entry.path)))
    return left
