"""Tells which branch is checked out and whether a git operation is half finished, and switches branch safely.

Both answers are read from git's own files, as gitrepository-layout(5) describes them. The branch is checked before
every agent, and starting git would take several times as long as the rest of the step.
"""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from weft_engine.git.wrapper import Git, GitError, as_text, git_directory

# Stands in for a branch name, followed by the commit id. It cannot be a real name, since those have no spaces.
DETACHED_AT = "a detached HEAD at "

# What the HEAD file holds in a repository that stores its refs in a reftable.
_IN_A_REFTABLE = "ref: refs/heads/.invalid"
_OPERATIONS = {
    "rebase-merge": "rebase",
    "rebase-apply/applying": "am",
    "rebase-apply": "rebase",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "sequencer": "cherry-pick or revert",
}


class Head:
    """Reads the HEAD of one working tree. Outside a repository, every method returns ""."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._directory = git_directory(root) or root / ".git"
        self._file = str(self._directory / "HEAD")

    def branch(self) -> str:
        """Return the name of the current branch, or `DETACHED_AT` followed by the commit id."""
        try:
            descriptor = os.open(self._file, os.O_RDONLY)
        except (OSError, ValueError):
            return ""
        try:
            content = as_text(os.read(descriptor, 4096)).rstrip()
        finally:
            os.close(descriptor)
        if content == _IN_A_REFTABLE:
            git = Git(self._root)
            name = git.line("symbolic-ref", "--quiet", "HEAD", ok_codes=(0, 1))
            content = f"ref: {name}" if name else git.resolve("HEAD") or ""
        return content.removeprefix("ref: refs/heads/") if content.startswith("ref: ") else DETACHED_AT + content

    def stamp(self) -> str:
        """Return a value that changes whenever the index or HEAD's commit does.

        It is the modification time of the git directory, in which git creates a lock file for either change.
        """
        with suppress(OSError):
            return str(self._directory.stat().st_mtime_ns)
        return ""

    def operation(self) -> str:
        """Return the half-finished operation, such as "merge 1700000000", or "" if there is none.

        The number is a modification time, which tells one merge from the next.
        """
        for file, name in _OPERATIONS.items():
            with suppress(OSError):
                return f"{name} {(self._directory / file).stat().st_mtime_ns}"
        return ""


def still_on(git: Git, expected: str, found: str) -> bool:
    """Return whether `found` is the branch `expected`. A detached HEAD still counts if it only gained commits."""
    if expected == found or not (expected.startswith(DETACHED_AT) and found.startswith(DETACHED_AT)):
        return expected == found
    return git.attempt("merge-base", "--is-ancestor", revision(expected), "HEAD", ok_codes=(0, 1, 128))[0] == 0


def same_files(git: Git, expected: str) -> bool:
    """Return whether HEAD has the same files as the branch `expected`, as it does after `git switch -c`."""
    return git.attempt("diff-tree", "--quiet", revision(expected), "HEAD", "--", ok_codes=(0, 1, 128))[0] == 0


def switch(git: Git, branch: str) -> None:
    """Check out `branch`. Raise `GitError` if that would lose an edit or a commit."""
    if would_orphan(git, revision(branch)):
        raise GitError("HEAD has commits that are on no branch. Give them one first.")
    target = ["--detach", revision(branch)] if branch.startswith(DETACHED_AT) else ["--no-guess", branch]
    git.as_user().run("switch", "--no-overwrite-ignore", *target)


def would_orphan(git: Git, destination: str) -> bool:
    """Return whether HEAD has commits that are neither in `destination` nor on any branch or tag."""
    others = ("--branches", "--tags", "--remotes", destination)
    return bool(git.line("rev-list", "-1", "--ignore-missing", "HEAD", "--not", *others))


def revision(branch: str) -> str:
    """Convert a value from `Head.branch` to a revision that git accepts."""
    return branch.removeprefix(DETACHED_AT) if branch.startswith(DETACHED_AT) else f"refs/heads/{branch}"


def branch_name(branch: str) -> str:
    """Format a value from `Head.branch` for a message, with a commit id shortened."""
    return branch[: len(DETACHED_AT) + 12] if branch.startswith(DETACHED_AT) else branch or "no branch"
