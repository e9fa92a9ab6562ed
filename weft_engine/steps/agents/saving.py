"""Saving all that an agent has left in its worktree. No worktree of an agent is released before this."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from weft_engine.errors import HaltError
from weft_engine.git.wrapper import GitError
from weft_engine.jobs.protocol import Work, Workspace
from weft_engine.journal.memos import AgentMemo, ExtraWork, SavedWorktree
from weft_engine.journal.records import Record
from weft_engine.journal.state import RunState
from weft_engine.steps.repository import RunRepository
from weft_engine.util.json_data import printable
from weft_engine.util.threads import to_completion
from weft_engine.worktrees.pool import WorktreeGone

_MOST_NAMED = 200


def holder(state: RunState, worktree: Workspace) -> Record | None:
    """The step that a worktree of this run is leased to."""
    return state.steps.get(int((worktree.owner or "").rpartition("/")[2]))


def survey(record: Record | None, worktree: Workspace, since: str | None = None) -> Work:
    """Collect the work in a worktree, within the scope that `record` had. It blocks."""
    lease = record and record.agent.lease
    return worktree.collect((lease and lease["scope"]) or ["**"], since)


def set_aside(trees: RunRepository, record: Record, worktree: Workspace, work: Work) -> list[AgentMemo]:
    """Store what the patch lacks, and return what its memo must gain. It blocks."""
    lease = record.agent.lease
    number = lease["number"] if lease else 0
    extras = [extra for extra in record.agent.set_aside if extra["lease"] != number]
    if work.loose:
        folder, shown = worktree.keep_loose(work, trees.state.run_id, f"{record.id}-{number}")
        ref = trees.save(shown) if shown.changes else None
        files = work.loose[:_MOST_NAMED]
        extras.append(ExtraWork(lease=number, place=None, files=files, ref=ref, folder=printable(str(folder))))
    for place, patch in work.side:
        files = patch.files[:_MOST_NAMED]
        extras.append(ExtraWork(lease=number, place=place, files=files, ref=trees.save(patch), folder=None))
    return [] if extras == list(record.agent.set_aside) else [AgentMemo(set_aside=extras)]


def save_unfinished(trees: RunRepository, record: Record, worktree: Workspace, work: Work) -> list[AgentMemo]:
    """Store the work of an agent whose step has no patch, and return what its memo must gain. It blocks."""
    memos = set_aside(trees, record, worktree, work)
    ref = trees.save(work.patch) if work.patch.changes else None
    if ref and ref not in (salvaged := record.agent.salvaged):
        memos.append(AgentMemo(salvaged=[*salvaged, ref]))
    saved = SavedWorktree(ref=ref, final=bool(record.memo.result), run=trees.state.run_id)
    return memos if saved == record.agent.saved else [*memos, AgentMemo(saved=saved)]


async def salvage(trees: RunRepository, record: Record, worktree: Workspace) -> None:
    """Keep what an agent had written when it was stopped, where `weft.report` shows it and a resume finds it."""

    def keep() -> list[AgentMemo]:
        return save_unfinished(trees, record, worktree, survey(record, worktree))

    with suppress(WorktreeGone), halting(worktree):
        if memos := await to_completion(keep):
            trees.journal.save_memo(record, *memos)


async def release(trees: RunRepository, worktree: Workspace) -> None:
    """Give the worktree up once all that names its work is on disk, since the next lease wipes it."""
    await trees.journal.durable()
    await to_completion(worktree.release)


@contextmanager
def halting(worktree: Workspace) -> Iterator[None]:
    """Around the saving of work. Trouble there is no failure of the agent, whose step goes on at the next resume."""
    try:
        yield
    except (GitError, OSError) as error:
        raise HaltError(
            printable(f"The agent's work could not be saved, and is still in {worktree.path}: {error}"),
            "Fix that, then resume. The agent is not paid again for what it has finished.",
        ) from error
