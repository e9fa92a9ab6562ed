"""Finds work that an agent left in its worktree's repository but not in its files: stashes, branches, commits.

The agent controls that repository, so git is never run in it. Its refs are read as plain files, and its objects through
Weft's own git directory.
"""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from weft_engine.git.paths import is_directory, mode_of, obstacle
from weft_engine.git.store.object_store import ObjectStore, parse_changes
from weft_engine.git.store.objects import alternate
from weft_engine.git.store.trees import SUBMODULE, Entry, blob, mode
from weft_engine.git.wrapper import Git
from weft_engine.util.json_data import printable

_ID = r"[0-9a-f]{40}(?:[0-9a-f]{24})?"
_LONGEST_HISTORY = 1000
_STASH = "a stash"


@dataclass(frozen=True)
class SideWork:
    """One stash, branch or detached commit, as `edits` to the tree `base`.

    `place` says where it was left, in words for a message, such as "a stash" or "the branch side".
    """

    place: str
    base: str
    edits: dict[str, Entry | None]


def side_work(store: ObjectStore, worktree: Path, start: str) -> list[SideWork]:
    """Return the work that is not part of the checked-out commit, and copy its file contents into `store`.

    `start` is the tree that the worktree started from.
    """
    git_dir = worktree / ".git"
    if obstacle(worktree, ".git/objects/info") or not is_directory(git_dir / "logs"):  # no ref has moved
        return []
    own = store.raw()
    git = own.with_env(**{name: f"{own.env[name]}:{more}" for name, more in alternate(git_dir / "objects").items()})
    refs = _refs(git_dir)
    tips = dict(_tips(git_dir, refs))
    histories = {tip: _new_history(own, git, tip, start) for tip in _of_kind(git, "commit", _unknown(own, [*tips]))}
    head = _text(git_dir / "HEAD").strip()
    head = refs.get(head.removeprefix("ref: "), head)
    # A commit that a branch builds on is reported as part of that branch. A stash holds only uncommitted changes, so it
    # does not cover the commits below it.
    covered = {head, *(commit for tip, found in histories.items() if tips[tip] != _STASH for commit in found[1:])}
    work = []
    for tip, history in histories.items():
        if tip not in covered and (tips[tip] == _STASH or _tree(git, tip) != start):
            base = history[1] if tips[tip] == _STASH else history[-1]
            edits = _edits(git, base, tip)
            if tips[tip] == _STASH and (untracked := git.resolve(f"{tip}^3")):
                edits |= _edits(git, own.line("hash-object", "-t", "tree", os.devnull), untracked)
            if names := "".join(f"{blob(entry)}\n" for entry in edits.values() if entry):
                own.run("unpack-objects", "-q", stdin=git.run("pack-objects", "-q", "--stdout", stdin=names.encode()))
            work.append(SideWork(tips[tip], _tree(git, history[-1]), edits))
    return work


def _refs(git_dir: Path) -> dict[str, str]:
    refs = {name: tip for tip, name in re.findall(rf"^({_ID}) (\S+)$", _text(git_dir / "packed-refs"), re.MULTILINE)}
    for folder, _, names in os.walk(git_dir / "refs") if is_directory(git_dir / "refs") else ():
        for file in (Path(folder, name) for name in names):
            if found := re.match(_ID, _text(file)):
                refs[str(file.relative_to(git_dir))] = found[0]
    return refs


def _tips(git_dir: Path, refs: dict[str, str]) -> Iterator[tuple[str, str]]:
    """Yield each commit that may hold work, with where it is. If one comes twice, the later description is better."""
    moves = _text(git_dir / "logs" / "HEAD")
    for tip in re.findall(rf"\tcheckout: moving from ({_ID}) to ", moves) + re.findall(_ID, _text(git_dir / "HEAD")):
        yield tip, "a detached commit"
    for name, tip in refs.items():
        yield tip, _STASH if name == "refs/stash" else printable(f"the branch {name.removeprefix('refs/heads/')}")
    for tip in re.findall(rf"^{_ID} ({_ID}) ", _text(git_dir / "logs" / "refs" / "stash"), re.MULTILINE):
        yield tip, _STASH


def _new_history(own: Git, git: Git, tip: str, start: str) -> list[str]:
    """Return the commits from `tip` back to the nearest one that the agent did not make.

    An orphan branch has no such commit, so its list ends with the empty tree.
    """
    history = [tip]
    while len(history) < _LONGEST_HISTORY and (parent := git.resolve(f"{history[-1]}^")):
        history.append(parent)
        if _tree(git, parent) == start or not _unknown(own, [parent]):
            return history
    return [*history, own.line("hash-object", "-w", "-t", "tree", os.devnull)]


def _tree(git: Git, commit: str) -> str:
    return git.line("rev-parse", f"{commit}^{{tree}}")


def _edits(git: Git, old: str, new: str) -> dict[str, Entry | None]:
    changes = parse_changes(git.paths("diff-tree", "-r", "-z", "--raw", "--no-renames", old, new))
    return {c.path: c.new for c in changes if SUBMODULE not in (mode(c.old or ""), mode(c.new or ""))}


def _unknown(git: Git, names: list[str]) -> list[str]:
    return _of_kind(git, "missing", names)


def _of_kind(git: Git, kind: str, names: list[str]) -> list[str]:
    listing = git.run("cat-file", "--batch-check=%(objectname) %(objecttype)", stdin="\n".join(names).encode())
    return [row.split()[0] for row in listing.decode().splitlines() if row.endswith(f" {kind}")]


def _text(file: Path) -> str:
    """Return the text of a regular file, or "" for anything else, such as a link or a pipe."""
    return os.fsdecode(file.read_bytes()) if stat.S_ISREG(mode_of(file)) else ""
