"""Commits a given tree through a private index, then updates the user's index and files to match the commit."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from weft_engine.errors import StepError
from weft_engine.git.facts import current_branch
from weft_engine.git.patches.applied import advance
from weft_engine.git.patches.merging import edits, merge
from weft_engine.git.paths import remove
from weft_engine.git.store.object_store import ObjectStore
from weft_engine.git.store.trees import SUBMODULE, Entry, blob, mode
from weft_engine.git.wrapper import Git, nul_separated, on_disk
from weft_engine.git.writes.hook_checkout import HookCheckout, checkout
from weft_engine.git.writes.hooks import Hooks

# One formatter's output may give another something to change, so `pre-commit` gets this many tries for as long as it
# keeps changing files.
_MOST_TRIES = 4
# Editors run git in the background, and each call may lock the index for a moment.
_LOCK_WAIT, _LOCK_POLL = 1.0, 0.02


def commit_tree(store: ObjectStore, hooks: Hooks, tree: str, message: str, *, whole_files: bool = False) -> None:
    """Commit `tree` on top of HEAD, with any changes that the hooks make. The user's repository must have its objects.

    With `whole_files`, each committed file replaces its staged version in the user's index. Otherwise the committed
    changes are merged with the staged ones.
    """
    _require_unlocked_index(store)
    place, head = _branch_and_commit(store), head_tree(store)
    own = {change.path for change in store.changes(head, tree)}
    with store.scratch() as scratch:
        git = hooks.git.with_env(GIT_INDEX_FILE=str(scratch / "index"))
        _fill_index(store, git, tree, own)

        def catch_up() -> None:
            _update_user_index(store, head, tree, whole_files=whole_files)

        if not hooks.watch_commits:
            with _once_committed(store, git, catch_up):
                git.run("commit", "--file=-", stdin=message.encode())
            return
        with checkout(store, git, tree, own) as copy:
            hooks = hooks.moved(copy.git)
            checked = _pass_pre_commit(hooks, copy, tree)
            if _branch_and_commit(store) != place:
                raise StepError("HEAD moved while the hooks ran, so nothing was committed.", "Resume to try again.")
            _require_unlocked_index(store)

            def follow(index: Callable[[], None]) -> None:
                index()
                copy.carry_back({change.path for change in store.changes(head, head_tree(store))})

            with _once_committed(store, git, lambda: follow(catch_up)):
                hooks.commit(message)
            if "post-commit" in hooks.files:  # which may amend the commit
                with _once_committed(store, git, lambda: follow(lambda: _update_user_index(store, checked, checked))):
                    hooks.post_commit()


def commit_elsewhere(store: ObjectStore, hooks: Hooks, ref: str, base: str, tree: str, message: str) -> None:
    """Commit `tree` on the branch `ref`, whose tree is `base`. The user's files, index and HEAD are not involved.

    Git gets a directory like that of a linked worktree: a HEAD and an index of its own, and all else shared. It is not
    registered as one, so that a crash cannot leave the branch marked as checked out.
    """
    common = store.user.common_directory()
    directory = store.user_git_dir / "weft-branch"
    remove(directory)  # in case a crash left it behind
    (directory / "reftable").mkdir(parents=True)  # where HEAD goes, in a repository that has its refs in that format
    try:
        (directory / "commondir").write_bytes(os.fsencode(f"{common}\n"))
        (directory / "HEAD").write_text("ref: refs/heads/.invalid\n")
        git = hooks.git.with_env(GIT_DIR=str(directory), GIT_INDEX_FILE=str(directory / "index"))
        if store.user.line("rev-parse", "--show-ref-format") == "reftable":
            git.run("symbolic-ref", "HEAD", ref)
        else:
            (directory / "HEAD").write_bytes(os.fsencode(f"ref: {ref}\n"))
        own = {change.path for change in store.changes(base, tree)}
        _fill_index(store, git, tree, own)
        if not hooks.watch_commits:
            replace(hooks, git=git).commit(message)
            return
        tip = store.user.resolve(ref)
        with checkout(store, git, tree, own) as copy:
            hooks = hooks.moved(copy.git)
            _pass_pre_commit(hooks, copy, tree)
            if store.user.resolve(ref) != tip:
                raise StepError(f"{ref} moved while the hooks ran, so nothing was committed.", "Resume to try again.")
            hooks.commit(message)
            hooks.post_commit()
    finally:
        remove(directory)


def head_tree(store: ObjectStore) -> str:
    """Return the id of HEAD's tree, or of the empty tree if there is no commit yet."""
    found = store.user.line("rev-parse", "--verify", "--quiet", "HEAD^{tree}", ok_codes=(0, 1))
    return found or store.raw().line("mktree")


def staged(git: Git) -> dict[str, Entry]:
    """Return every entry in the index that `git` uses, by path."""
    rows = (row.split("\t", 1) for row in git.paths("ls-files", "-z", "--stage"))
    return {path: about[:-2] for about, path in rows}


def _fill_index(store: ObjectStore, git: Git, tree: str, own: set[str]) -> None:
    """Put `tree` in the private index of `git`. `own` are the paths that the commit changes."""
    git.run("read-tree", tree)
    # Keep files outside a sparse checkout off the disk, so that a partial clone does not download them.
    if absent := {p for p in _flagged(store.user, "Ss") - own if not os.path.lexists(on_disk(store.root, p))}:
        _flag(git, "--skip-worktree", absent & staged(git).keys())


def _await_index(store: ObjectStore) -> Path | None:
    """Wait briefly for another git process to unlock the user's index. Return the lock file if it is still there."""
    lock, deadline = store.user_git_dir / "index.lock", time.monotonic() + _LOCK_WAIT
    while lock.exists():
        if time.monotonic() > deadline:
            return lock
        time.sleep(_LOCK_POLL)
    return None


def _require_unlocked_index(store: ObjectStore) -> None:
    """Refuse to commit while the user's index is locked.

    An index that cannot be updated would show the commit as reverted, and the user's next commit would undo it.
    """
    if lock := _await_index(store):
        raise StepError(
            f"Another git process holds {lock}, so nothing was committed.",
            "Let it finish, or remove that file if no git is running. Then resume.",
        )


def _branch_and_commit(store: ObjectStore) -> tuple[str, str | None]:
    return current_branch(store.user), store.user.resolve("HEAD")


def _pass_pre_commit(hooks: Hooks, copy: HookCheckout, tree: str) -> str:
    """Run `pre-commit` until it passes, and return the tree that it accepted.

    If it fails but has changed files, as a formatter does, the commit's files are staged again for another try.
    """
    seen = {(tree, copy.recorded)}
    while refusal := hooks.pre_commit():
        copy.stage(copy.own)
        state = copy.guard(tree), copy.look()
        removed = any(c.new is None and c.path in copy.own for c in copy.store.changes(tree, state[0]))
        if removed or state in seen or len(seen) == _MOST_TRIES:
            raise refusal
        seen.add(state)
    return copy.guard(tree)


@contextmanager
def _once_committed(store: ObjectStore, git: Git, then: Callable[[], None]) -> Iterator[None]:
    """After the block, call `then` if the commit was made, that is, if HEAD matches the index of `git`.

    This also happens when the block fails, because a hook may time out after the commit is made.
    """
    try:
        yield
    finally:
        if git.run("write-tree", ok_codes=(0, 128)).decode().strip() == head_tree(store):
            try:
                then()
            except StepError as error:
                hint = "Run `git reset` on the committed files; do not commit again."
                raise StepError(f"The commit was made, but the index is behind it: {error.message}", hint) from error


def _update_user_index(store: ObjectStore, head: str, tree: str, *, whole_files: bool = False) -> None:
    """Stage the changes from `head` to `tree`, and the hooks' changes on top, in the user's index.

    Without this, the index would show the new commit as reverted.
    """
    _await_index(store)
    before = staged(store.user)
    if whole_files:
        wanted = {**before, **{change.path: change.new for change in store.changes(head, tree)}}
    else:
        merged, conflicts = merge(store, before, store.changes(head, tree, renames=True))
        wanted = {**merged, **{conflict.path: before.get(conflict.path) for conflict in conflicts}}
    files = {path: entry for path, entry in wanted.items() if entry}
    by_hooks = [c for c in store.changes(tree, head_tree(store)) if c.old or c.path not in files]
    _stage(store, edits(before, advance(store, files, by_hooks)))


def _stage(store: ObjectStore, entries: Mapping[str, Entry | None]) -> None:
    """Put `entries` in the user's index, and set again the flags that git drops when it replaces an entry."""
    if not entries:
        return
    present = {path: entry for path, entry in entries.items() if entry}
    flags = {"--skip-worktree": _flagged(store.user, "Ss"), "--assume-unchanged": _flagged(store.user, "hs")}
    store.objects.give(blob(entry) for entry in present.values() if mode(entry) != SUBMODULE)
    store.stage(store.user, entries)
    for option, paths in flags.items():
        _flag(store.user, option, paths & present.keys())


def _flagged(git: Git, tags: str) -> set[str]:
    """Return the paths that `git ls-files -v` marks with one of the letters in `tags`."""
    return {row[2:] for row in git.paths("ls-files", "-z", "-v") if row[0] in tags}


def _flag(git: Git, option: str, paths: set[str]) -> None:
    if paths:
        git.run("update-index", option, "-z", "--stdin", stdin=nul_separated(paths))
