"""Saving all that an agent has left in its worktree. No worktree of an agent is released before this."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from weft_engine.errors import HaltError
from weft_engine.git.patches.tree_diff import TreeDiff, between
from weft_engine.git.paths import remove
from weft_engine.git.store.object_store import ObjectStore
from weft_engine.git.wrapper import GitError, on_disk
from weft_engine.journal.memos import AgentMemo, ExtraWork, SavedWorktree
from weft_engine.journal.records import Record
from weft_engine.journal.state import RunState
from weft_engine.steps.repository import RunRepository
from weft_engine.util import limits
from weft_engine.util.disk import disk_fault, sync_path
from weft_engine.util.globs import out_of_scope
from weft_engine.util.json_data import printable
from weft_engine.util.threads import to_completion
from weft_engine.worktrees import ignored
from weft_engine.worktrees.pool import Worktree, WorktreeGone
from weft_engine.worktrees.side_work import side_work

_MOST_NAMED = 200


@dataclass(frozen=True)
class Work:
    """`loose` files and the `side` patches, by where they were left, are what `patch` lacks and is worth keeping.

    `unkept` names the rest of what it lacks, which has no content of its own. No report shows the `private` files.
    """

    patch: TreeDiff
    loose: list[str]
    side: list[tuple[str, TreeDiff]]
    unkept: list[str]
    private: frozenset[str]

    @property
    def empty(self) -> bool:
        return not (self.patch.changes or self.loose or self.side)


def holder(state: RunState, worktree: Worktree) -> Record | None:
    """The step that a worktree of this run is leased to."""
    return state.steps.get(int((worktree.owner or "").rpartition("/")[2]))


def survey(store: ObjectStore, record: Record | None, worktree: Worktree, since: str | None = None) -> Work:
    """It blocks."""
    lease = record and record.agent.lease
    scope = (lease and lease["scope"]) or ["**"]
    capture = worktree.capture(since)
    in_scope = set(capture.ignored).difference(out_of_scope(scope, capture.ignored))
    loose = sorted({*capture.unfit, *ignored.sources(worktree.path, in_scope, scope)})
    side = list(_side_patches(store, worktree, capture.patch.tree, scope))
    unkept = [path for path in capture.left_out if path not in loose]
    return Work(capture.patch, loose, side, unkept, frozenset(capture.private))


def _side_patches(
    store: ObjectStore, worktree: Worktree, tree: str, scope: Sequence[str]
) -> Iterator[tuple[str, TreeDiff]]:
    try:
        found = side_work(store, worktree.path, worktree.base)
    except GitError as error:
        if disk_fault(error):
            raise
        return  # the agent has damaged its own repository, which must not cost it its files
    for work in found:
        present, before = store.around(tree, work.edits), store.around(work.base, work.edits)
        wanted = {*before, *ignored.sources(worktree.path, work.edits, scope)}
        if edits := {path: new for path, new in work.edits.items() if path in wanted and present.get(path) != new}:
            yield work.place, between(store, work.base, store.edited(work.base, edits))


def set_aside(trees: RunRepository, record: Record, worktree: Worktree, work: Work) -> list[AgentMemo]:
    """Store what the patch lacks, and return what its memo must gain. It blocks."""
    lease = record.agent.lease
    number = lease["number"] if lease else 0
    extras = [extra for extra in record.agent.set_aside if extra["lease"] != number]
    if work.loose:
        folder = trees.pool.kept(trees.state.run_id) / f"{record.id}-{number}"
        _link(worktree.path, work.loose, folder)
        shown = worktree.patch_adding(_small(worktree.path, [path for path in work.loose if path not in work.private]))
        ref = trees.save(shown) if shown.changes else None
        files = work.loose[:_MOST_NAMED]
        extras.append(ExtraWork(lease=number, place=None, files=files, ref=ref, folder=printable(str(folder))))
    for place, patch in work.side:
        files = patch.files[:_MOST_NAMED]
        extras.append(ExtraWork(lease=number, place=place, files=files, ref=trees.save(patch), folder=None))
    return [] if extras == list(record.agent.set_aside) else [AgentMemo(set_aside=extras)]


def save_unfinished(trees: RunRepository, record: Record, worktree: Worktree, work: Work) -> list[AgentMemo]:
    """Store the work of an agent whose step has no patch, and return what its memo must gain. It blocks."""
    memos = set_aside(trees, record, worktree, work)
    ref = trees.save(work.patch) if work.patch.changes else None
    if ref and ref not in (salvaged := record.agent.salvaged):
        memos.append(AgentMemo(salvaged=[*salvaged, ref]))
    saved = SavedWorktree(ref=ref, final=bool(record.memo.result), run=trees.state.run_id)
    return memos if saved == record.agent.saved else [*memos, AgentMemo(saved=saved)]


async def salvage(trees: RunRepository, record: Record, worktree: Worktree) -> None:
    """Keep what an agent had written when it was stopped, where `weft.report` shows it and a resume finds it."""

    def keep() -> list[AgentMemo]:
        return save_unfinished(trees, record, worktree, survey(trees.store, record, worktree))

    with suppress(WorktreeGone), halting(worktree):
        if memos := await to_completion(keep):
            trees.journal.save_memo(record, *memos)


async def release(trees: RunRepository, worktree: Worktree) -> None:
    """Give the worktree up once all that names its work is on disk, since the next lease wipes it."""
    await trees.journal.durable()
    await to_completion(worktree.release)


@contextmanager
def halting(worktree: Worktree) -> Iterator[None]:
    """Around the saving of work. Trouble there is no failure of the agent, whose step goes on at the next resume."""
    try:
        yield
    except (GitError, OSError) as error:
        raise HaltError(
            printable(f"The agent's work could not be saved, and is still in {worktree.path}: {error}"),
            "Fix that, then resume. The agent is not paid again for what it has finished.",
        ) from error


def _link(root: Path, paths: Sequence[str], folder: Path) -> None:
    """A second name costs no space, however large the file is."""
    remove(folder)
    for path in paths:
        target = on_disk(folder, path)
        target.parent.mkdir(parents=True, exist_ok=True)
        os.link(on_disk(root, path), target, follow_symlinks=False)
        if not target.is_symlink() and os.access(target, os.R_OK):
            sync_path(target)


def _small(root: Path, paths: Sequence[str]) -> list[str]:
    """As many as are worth showing in a report."""
    room, small = limits.FILE, []
    for path in paths[:_MOST_NAMED]:
        if (size := on_disk(root, path).lstat().st_size) <= room:
            room -= size
            small.append(path)
    return small
