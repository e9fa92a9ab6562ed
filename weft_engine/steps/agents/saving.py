"""Saves all that an agent has left in its worktree. An agent's worktree is never released before this is done."""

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
    """Return the step that a worktree of this run is leased to."""
    return state.steps.get(int((worktree.owner or "").rpartition("/")[2]))


def survey(record: Record | None, worktree: Workspace, since: str | None = None) -> Work:
    """Collect the work in a worktree, within the paths that the step `record` may write. This blocks.

    The patch is against the tree `since`, or else the worktree's base.
    """
    lease = record and record.agent.lease
    return worktree.collect((lease and lease["scope"]) or ["**"], since)


def set_aside(repo: RunRepository, record: Record, worktree: Workspace, work: Work) -> list[AgentMemo]:
    """Keep the work that an agent left outside its patch. Return the memos that say where it is, if that is news.

    Loose files, such as ignored ones, go to a folder that outlasts the worktree. Stashes, branches and commits that the
    agent made are stored as patches of their own. The caller saves the memos. This blocks.
    """
    lease = record.agent.lease
    number = lease["number"] if lease else 0
    extras = [extra for extra in record.agent.set_aside if extra["lease"] != number]
    if work.loose:
        folder, shown = worktree.keep_loose(work, repo.state.run_id, f"{record.id}-{number}")
        ref = repo.save(shown) if shown.changes else None
        files = work.loose[:_MOST_NAMED]
        extras.append(ExtraWork(lease=number, place=None, files=files, ref=ref, folder=printable(str(folder))))
    for place, patch in work.side:
        files = patch.files[:_MOST_NAMED]
        extras.append(ExtraWork(lease=number, place=place, files=files, ref=repo.save(patch), folder=None))
    return [] if extras == list(record.agent.set_aside) else [AgentMemo(set_aside=extras)]


def save_unfinished(repo: RunRepository, record: Record, worktree: Workspace, work: Work) -> list[AgentMemo]:
    """Store the work of an agent that did not get as far as a patch. Return the memos to save. This blocks."""
    memos = set_aside(repo, record, worktree, work)
    ref = repo.save(work.patch) if work.patch.changes else None
    if ref and ref not in (salvaged := record.agent.salvaged):
        memos.append(AgentMemo(salvaged=[*salvaged, ref]))
    saved = SavedWorktree(ref=ref, final=bool(record.memo.result), run=repo.state.run_id)
    return memos if saved == record.agent.saved else [*memos, AgentMemo(saved=saved)]


async def salvage(repo: RunRepository, record: Record, worktree: Workspace) -> None:
    """Save what an agent had written when it was stopped, so that a report can show it and a resume can use it."""

    def keep() -> list[AgentMemo]:
        return save_unfinished(repo, record, worktree, survey(record, worktree))

    with suppress(WorktreeGone), halting(worktree):
        if memos := await to_completion(keep):
            repo.journal.save_memo(record, *memos)


async def release(repo: RunRepository, worktree: Workspace) -> None:
    """Sync the journal and then release the worktree. The next lease wipes it, so its work must be on disk first."""
    await repo.journal.durable()
    await to_completion(worktree.release)


@contextmanager
def halting(worktree: Workspace) -> Iterator[None]:
    """Halt the run if saving work fails in the block.

    That is not the agent's failure, so a resume continues its step.
    """
    try:
        yield
    except (GitError, OSError) as error:
        raise HaltError(
            printable(f"The agent's work could not be saved, and is still in {worktree.path}: {error}"),
            "Fix that, then resume. The agent is not paid again for what it has finished.",
        ) from error
