"""Makes commits of exactly the files or patches asked for, and leaves the rest of the user's index as it is."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from weft_engine.errors import StepError
from weft_engine.git.discovery import locate
from weft_engine.git.patches.applied import still_applied
from weft_engine.git.patches.merging import Merge, apply_changes, undoing
from weft_engine.git.patches.tree_diff import TreeDiff, paths_of, unpack
from weft_engine.git.paths import parents
from weft_engine.git.store.object_store import IDENTITY, Change, ObjectStore
from weft_engine.git.store.objects import alternate
from weft_engine.git.store.trees import EXECUTABLE, PLAIN, SUBMODULE, Entry, mode
from weft_engine.git.wrapper import Git, GitError, as_text, nul_separated
from weft_engine.git.writes.hooks import Hooks
from weft_engine.git.writes.tree_commits import commit_elsewhere, commit_tree, head_tree, staged

_UNFINISHED = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD")
_ATTRIBUTES = ".gitattributes"


def stand_in_identity(git: Git) -> dict[str, str]:
    """Return the variables that make a commit Weft's own if git has not been told who its user is, and else none."""
    try:
        git.run("var", "GIT_AUTHOR_IDENT")
        git.run("var", "GIT_COMMITTER_IDENT")
    except GitError:
        return IDENTITY
    return {}


def _hooks(store: ObjectStore, git: Git | None) -> Hooks:
    """Find the repository's hooks, to run at its root with the variables and the timeout of `git`."""
    return Hooks.find(replace(git or store.user.as_user(), root=store.root))


def commit_paths(git: Git, message: str, pathspecs: Sequence[str]) -> None:
    """Commit the files that `pathspecs` name, or else what is staged."""
    # `git commit <paths>` accepts only files that are in the index, so add the new ones first.
    new = pathspecs and git.paths("ls-files", "-z", "--others", "--exclude-standard", "--", *pathspecs)
    listed = nul_separated(f":(literal){path}" for path in new)
    if new:
        git.run("add", "--intent-to-add", "--pathspec-from-file=-", "--pathspec-file-nul", stdin=listed)
    before = git.resolve("HEAD") if new else None
    try:
        if (hooks := Hooks.find(git)).watch_commits:
            store = ObjectStore.open(git.root, locate(git.root).home)
            commit_tree(store, hooks, hooks.tree_to_commit(pathspecs), message, whole_files=True)
        else:
            git.run("commit", "--file=-", "--", *pathspecs, stdin=message.encode())
    except StepError:
        if new and git.resolve("HEAD") == before:
            git.run("update-index", "--force-remove", "-z", "--stdin", stdin=nul_separated(new))
        raise


def commit_patches(
    store: ObjectStore,
    message: str,
    patches: Sequence[TreeDiff],
    earlier: Sequence[TreeDiff] = (),
    as_user: Git | None = None,
) -> None:
    """Commit `patches` on top of HEAD, and none of the user's other edits, staged or not.

    `earlier` are the patches that these replace. Those that HEAD contains are reverted in the same commit, as they
    already were in the working tree.
    """
    if any((store.user_git_dir / name).exists() for name in _UNFINISHED):
        raise StepError("A merge, cherry-pick or revert is under way.", "Finish or abort it, then commit.")
    head = head_tree(store)
    merged = _tree_with(store, head, patches, earlier)
    if merged.conflicts:
        raise StepError(
            f"The patch builds on uncommitted edits in {', '.join(c.path for c in merged.conflicts)}.",
            "Commit those first, or pass paths= to commit the whole files.",
        )
    if merged.tree == head:  # nothing to commit, as when a replacement patch makes the same change
        return
    store.objects.give_tree(head, merged.tree)
    commit_tree(store, _hooks(store, as_user), merged.tree, message)


@dataclass(frozen=True)
class BranchSoFar:
    """A run's commits on a branch: its `patches` lead from the commit `start` to `tip`, apart from what hooks did."""

    start: str
    tip: str
    patches: Sequence[TreeDiff]


def commit_on_branch(
    store: ObjectStore,
    branch: str,
    message: str,
    patches: Sequence[TreeDiff],
    earlier: Sequence[TreeDiff] = (),
    as_user: Git | None = None,
    so_far: Callable[[], BranchSoFar | None] = lambda: None,
) -> None:
    """Act as `commit_patches`, but on `branch`, which is created at HEAD if it is missing. No checkout changes."""
    git, ref = store.user, f"refs/heads/{branch}"
    if branch in ("HEAD", "@") or git.attempt("check-ref-format", ref)[0]:
        raise StepError(f"{branch!r} cannot be the name of a branch.", 'Give a plain name, such as "fix/typo".')
    if _in_use(git, ref):
        raise StepError(
            f"The branch {branch} is checked out, so a commit on it would change that checkout.",
            "Name another branch, or integrate the patch and commit it without branch=.",
        )
    tip = git.resolve(ref)
    start = tip or git.resolve("HEAD")
    base = git.line("rev-parse", f"{start}^{{tree}}") if start else head_tree(store)
    merged = _tree_with(store, base, patches, earlier)
    if merged.conflicts and not earlier and (own := so_far()) and own.tip == tip:
        merged = _before_hooks(store, own, base, patches) or merged
    if merged.conflicts:
        raise StepError(
            f"The patch does not apply to {branch if tip else 'HEAD'}: it builds on lines of "
            f"{', '.join(c.path for c in merged.conflicts)} that are not committed there.",
            "Commit those first, or name another branch.",
            code="conflict",
        )
    if start and not tip:
        git.run("update-ref", "-m", "branch: Created from HEAD", ref, start, "")
    try:
        if merged.tree != base:
            store.objects.give_tree(base, merged.tree)
            commit_elsewhere(store, _hooks(store, as_user), ref, base, merged.tree, message)
    except StepError:
        if start and not tip and git.resolve(ref) == start:
            git.run("update-ref", "-d", ref, start)
        raise


def _before_hooks(store: ObjectStore, own: BranchSoFar, base: str, patches: Sequence[TreeDiff]) -> Merge | None:
    """Merge `patches` into `base` when a hook has reformatted lines of an earlier patch that they build on.

    Their files are taken as the patches alone make them, for the hook to format again.
    """
    unformatted = _tree_with(store, store.user.line("rev-parse", f"{own.start}^{{tree}}"), [*own.patches, *patches], ())
    if unformatted.conflicts:
        return None
    paths = {path for patch in patches for path in patch.files}
    files = store.around(unformatted.tree, paths)
    return Merge(store.edited(base, {path: files.get(path) for path in paths}), ())


def _in_use(git: Git, ref: str) -> bool:
    """Return True if any working tree of the repository has the branch `ref` checked out, or is rebasing it."""
    common = git.common_directory()
    rebased = [*common.glob("rebase-*/head-name"), *common.glob("worktrees/*/rebase-*/head-name")]
    return f"branch {ref}" in git.text("worktree", "list", "--porcelain").splitlines() or any(
        as_text(file.read_bytes()).strip() == ref for file in rebased
    )


def _tree_with(store: ObjectStore, head: str, patches: Sequence[TreeDiff], earlier: Sequence[TreeDiff]) -> Merge:
    """Merge `patches` into the committed tree `head`, after reverting those of `earlier` that it contains."""
    unpack(store, [*earlier, *patches])
    paths = {path for patch in (*earlier, *patches) for path in patch.files}
    committed = store.around(head, paths | _attribute_files(paths))
    _refuse_submodules(committed, patches)
    converted = [patch for batch in _batches([*earlier, *patches]) for patch in _as_committed(store, committed, batch)]
    old, new = converted[: len(earlier)], converted[len(earlier) :]
    states = still_applied(store, head, old) if old else []

    def steps(old: Sequence[TreeDiff], new: Sequence[TreeDiff]) -> list[Sequence[Change]]:
        undo = [undoing(patch) for patch, state in zip(old, states, strict=True) if state == "present"]
        return [*reversed(undo), *(patch.changes for patch in new)]

    merged = apply_changes(store, head, steps(old, new))
    if merged.conflicts:
        merged = _merged_as_on_disk(store, head, committed, steps(earlier, patches)) or merged
    return merged


def snapshot_commit(store: ObjectStore, run: str) -> str:
    """Return a commit of the tracked files as they are now, on no branch, or HEAD itself if nothing has changed."""
    with store.scratch() as scratch:
        if (index := store.user_git_dir / "index").exists():
            shutil.copy2(index, scratch / "index")
        git = store.user.with_env(GIT_INDEX_FILE=str(scratch / "index"))
        git.run("add", "--update")
        tree = git.line("write-tree")
    head = store.user.resolve("HEAD")
    commit = head if head and tree == head_tree(store) else store.commit(tree, head, "Weft snapshot")
    # copy it to the user's repository, as `git stash create` does, so that commands can name it
    store.objects.give([commit])
    store.pin(run, commit)
    return commit


def _refuse_submodules(files: Mapping[str, Entry], patches: Sequence[TreeDiff]) -> None:
    for path in (path for patch in patches for path in patch.files):
        for parent in parents(path):
            if mode(files.get(parent, "")) == SUBMODULE:
                raise StepError(f"{path} is in the submodule {parent}.", "Commit it inside the submodule.")


def _attribute_files(paths: Iterable[str]) -> set[str]:
    return {_ATTRIBUTES, *(f"{parent}/{_ATTRIBUTES}" for path in paths for parent in parents(path))}


def _batches(patches: Iterable[TreeDiff]) -> Iterator[list[TreeDiff]]:
    """Group consecutive patches that can be checked out in one directory.

    No two patches in a group use the same path, and one that changes a `.gitattributes` is in a group of its own.
    """
    batch: list[TreeDiff] = []
    files: set[str] = set()
    directories: set[str] = set()
    closed = False
    for patch in patches:
        own = set(patch.files)
        above = {parent for path in own for parent in parents(path)}
        alone = any(path.rpartition("/")[2] == _ATTRIBUTES for path in own)
        if batch and (alone or closed or own & files or own & directories or above & files):
            yield batch
            batch, files, directories = [], set(), set()
        batch.append(patch)
        files |= own
        directories |= above
        closed = alone
    yield batch


def _as_committed(store: ObjectStore, head: Mapping[str, Entry], batch: Sequence[TreeDiff]) -> Iterator[TreeDiff]:
    """Convert the patches to what `git add` would store: Weft's trees skip line-ending conversion and filters."""
    changes = [change for patch in batch for change in patch.changes]
    paths = paths_of(changes)
    near = {path: head[path] for path in paths | _attribute_files(paths) if path in head}
    old = _after_git_add(store, near, dict.fromkeys(paths) | {c.old_path or c.path: c.old for c in changes})
    new = _after_git_add(store, near, dict.fromkeys(paths) | {c.path: c.new for c in changes})
    for patch in batch:
        own = (replace(c, old=old.get(c.old_path or c.path), new=new.get(c.path)) for c in patch.changes)
        yield replace(patch, changes=tuple(c for c in own if c.old_path or c.old != c.new))


def _merged_as_on_disk(
    store: ObjectStore, head: str, near: Mapping[str, Entry], steps: Sequence[Sequence[Change]]
) -> Merge | None:
    """Merge with HEAD's files in their checked-out form, or return None if that conflicts too.

    This is for filters such as git-crypt, whose stored form cannot be merged.
    """
    paths = paths_of(chain(*steps))
    files = [path for path in paths if mode(near.get(path, "")) in (PLAIN, EXECUTABLE)]
    smudged = store.edited(head, {path: store.as_checked_out(head, path, near[path]) for path in files})
    merged = apply_changes(store, smudged, steps)
    if merged.conflicts:
        return None
    changed = {change.path: change.new for change in store.changes(smudged, merged.tree)}
    added = _after_git_add(store, near, changed)
    return Merge(store.edited(head, {path: added.get(path) for path in changed}), ())


def _after_git_add(
    store: ObjectStore, head: Mapping[str, Entry], files: Mapping[str, Entry | None]
) -> dict[str, Entry]:
    """Return the index entries that the user's `git add` would make of `files`, with its filters applied."""
    with store.scratch() as scratch:
        (directory := scratch / "files").mkdir()
        raw = store.raw(directory, scratch / "raw")
        store.stage(raw, files)
        raw.run("checkout-index", "--all")
        git = Git(directory).with_env(
            GIT_DIR=str(store.user_git_dir),
            GIT_WORK_TREE=str(directory),
            GIT_INDEX_FILE=str(scratch / "index"),
            GIT_OBJECT_DIRECTORY=str(store.objects.own),
            **alternate(store.user_objects),
        )
        store.stage(git, {**head, **{path: None for path, entry in files.items() if entry is None}})
        present = nul_separated(path for path, entry in files.items() if entry)
        git.run("update-index", "--add", "--replace", "-z", "--stdin", stdin=present)
        return staged(git)
