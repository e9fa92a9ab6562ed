"""Runs `git merge` and `git revert` so that each either ends in a commit, or leaves the repository as it was."""

from __future__ import annotations

import os
from dataclasses import replace

from weft_engine.errors import StepError
from weft_engine.git.assumptions import staged_changes
from weft_engine.git.head import Head
from weft_engine.git.wrapper import Git, GitError, on_disk
from weft_engine.util.text import listed

_STAGED = "Commit or stash what is staged, then resume."


def merge(user: Git, git: Git, ref: str, options: list[str]) -> None:
    """Merge `ref` into the current branch. `user` reads the repository, and `git` runs as the user, with hooks."""
    commit = _require_commit(user, ref)
    base = user.line("merge-base", "HEAD", commit, ok_codes=(0, 1, 128))
    if base:  # Without one, git refuses the merge itself.
        _require_room(user, base, commit)
    # Git refuses a real merge over staged changes, and as it backs out, it drops edits outside a sparse checkout.
    forward = base == commit or (base == user.resolve("HEAD") and "--no-ff" not in options)
    if staged_changes(user):
        if not forward:
            raise StepError(f"{ref} was not merged, because changes are staged.", _STAGED)
        options = [*options, "--ff-only"]
    # These options overrule any config that would stash the user's edits, or stop short of a commit.
    fixed = ["--no-edit", "--no-autostash", "--no-squash", "--commit", "--no-overwrite-ignore"]
    _whole_or_not_at_all(user, git, "merge", [*fixed, *options], ref)


def revert(user: Git, git: Git, ref: str, mainline: int | None) -> None:
    """Commit the reverse of the commit `ref`. For a merge, `mainline` numbers the parent to go back to."""
    commit = _require_commit(user, ref)
    if staged_changes(user):
        raise StepError(f"{ref} was not reverted, because changes are staged.", _STAGED)
    if mainline is None and user.resolve(f"{commit}^2"):
        raise StepError(f"{ref} is a merge.", "Pass mainline=1 to take back what it brought into its first parent.")
    if parent := user.resolve(f"{commit}^{mainline or 1}"):
        _require_room(user, commit, parent)
    options = [] if mainline is None else [f"--mainline={mainline}"]
    _whole_or_not_at_all(user, git, "revert", ["--no-edit", *options], commit)


def _require_commit(user: Git, ref: str) -> str:
    commit = user.resolve(ref)
    if commit is None or not commit.isalnum():  # Git resolves a range to several lines.
        raise StepError(f"{ref} does not name one commit.", "Give a branch, a tag or a commit id. Fetch it if need be.")
    return commit


def _require_room(user: Git, old: str, new: str) -> None:
    """Raise if a file that `new` adds to `old` would replace an ignored one, which git does without a word."""
    added = user.paths("diff-tree", "-r", "-z", "--name-only", "--no-renames", "--diff-filter=A", old, new)
    if present := [path for path in added if os.path.lexists(on_disk(user.root, path))]:
        tracked = set(user.paths("ls-files", "-z"))
        folders = {path.rpartition("/")[0] for path in tracked}
        if untracked := [path for path in present if path not in tracked and path not in folders]:
            raise StepError(
                f"Git would overwrite files that it does not track: {listed(untracked)}. Nothing was changed.",
                "Move them away, then resume.",
            )


def _whole_or_not_at_all(user: Git, git: Git, verb: str, options: list[str], ref: str) -> None:
    """Run `git <verb> <options> <ref>`. If a conflict or a hook stops it half way, abort it and raise `StepError`."""
    head = Head(user.root)
    earlier = head.operation()
    try:
        git.run(verb, *options, ref)
    except StepError as error:
        if earlier or not head.operation():  # One that was half finished before is the user's own.
            raise
        clashing = user.paths("diff", "-z", "--name-only", "--diff-filter=U")
        try:
            replace(git, timeout=None).run(verb, "--abort")
        except GitError as stuck:
            raise StepError(
                f"{error.message}\nThe {verb} is half finished: {stuck.message}", "Finish or abort it, then resume."
            ) from error
        if not clashing:
            raise
        raise StepError(
            f"The {verb} of {ref} conflicts in {listed(clashing)}, so it was aborted. Nothing was changed.",
            f'Do that {verb} by hand, or catch this error, whose code is "conflict".',
            code="conflict",
        ) from error
