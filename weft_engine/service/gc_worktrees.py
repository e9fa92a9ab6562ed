"""For `weft gc`: freeing the worktrees that ended or interrupted runs still hold."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from weft_engine.config.files import load_config
from weft_engine.config.places import Places
from weft_engine.errors import WeftError
from weft_engine.git.store import pins
from weft_engine.jobs.workspace import LocalWorkspace
from weft_engine.journal.files import FileRun
from weft_engine.journal.reader import Reader
from weft_engine.journal.records import Record
from weft_engine.journal.state import ENDED
from weft_engine.journal.writer import Journal
from weft_engine.loading.bundle import Bundle
from weft_engine.loading.source_checks import named_secrets
from weft_engine.reports.status import observe
from weft_engine.steps.agents import saving
from weft_engine.steps.repository import RunRepository
from weft_engine.worktrees.pool import Pool
from weft_engine.worktrees.slots import owners_in


@dataclass(frozen=True)
class Freed:
    """A worktree that was freed. `saved` says that it had edits, which are now stored with its run."""

    path: Path
    run_id: str
    saved: bool


def free_worktrees(places: Places, pool: Pool, before: float, *, dry_run: bool) -> list[Freed]:
    """Free the worktrees of stopped runs.

    One with no edits is freed at any age. One with edits is freed only if its run has not moved since `before`, and
    after the edits are saved.
    """
    freed: list[Freed] = []
    for run_id in sorted({owner.partition("/")[0] for owner in owners_in(places.home)}):
        run = FileRun(places.runs / run_id)
        with suppress(WeftError, OSError):  # what cannot be saved stays leased, and is reported so
            if not run.directory.exists():
                freed += _of_a_lost_run(places, pool, run_id, dry_run)
            elif not run.directory.is_symlink() and observe(Reader(run)) in (*ENDED, "interrupted") and run.acquire():
                try:
                    freed += _of_a_run(RunRepository(places, load_config(places), Journal(run)), before, dry_run)
                finally:
                    run.release()
    return freed


def _of_a_run(trees: RunRepository, before: float, dry_run: bool) -> Iterator[Freed]:
    journal, state = trees.journal, trees.state
    if state.status == "waiting":
        return
    old = state.updated_at <= before
    for worktree in LocalWorkspace.held(trees.pool, state.run_id):
        record = saving.holder(state, worktree)
        # The calling assistant may still be at work for a run that was only interrupted.
        if record is None or (record.request and record.status == "running" and state.status not in ENDED):
            continue
        work = None if record.status == "done" else saving.survey(record, worktree)
        edited = work is not None and (not work.empty or bool(record.memo.result))
        if edited and not (old and _knows_secrets(journal, record)):
            continue
        if not dry_run:
            # Writing to the journal would make the run recent, and a run that is about to be removed needs no record.
            needs_note = edited or not (old and state.status in ENDED)
            if work and needs_note and (memos := saving.save_unfinished(trees, record, worktree, work)):
                journal.save_memo(record, *memos)
            journal.sync()
            worktree.release()
        yield Freed(worktree.path, state.run_id, edited)


def _knows_secrets(journal: Journal, record: Record) -> bool:
    """Register the run's secrets for masking, and return whether all of them are set in this process.

    A secret whose value is unknown here could not be kept out of a saved patch.
    """
    state, lease = journal.state, record.agent.lease
    named = {name for source in state.sources.values() for name in named_secrets(Bundle(**journal.load(source)))}
    noted = set(lease["secrets"] if lease else ())
    journal.secrets.watch(named | noted)
    # No agent is shown a vendor's key, and a shell need not have it.
    return all(map(os.environ.get, named | noted.difference(state.environment.get("credentials", ()))))


def _of_a_lost_run(places: Places, pool: Pool, run_id: str, dry_run: bool) -> Iterator[Freed]:
    """Free the clean worktrees of a run that is gone. Edited ones stay, as there is no journal to save them in."""
    worktrees = [] if pins.gone_since(places.home, run_id) is None else LocalWorkspace.held(pool, run_id)
    for worktree in worktrees:
        if saving.survey(None, worktree).empty:
            if not dry_run:
                worktree.release()
            yield Freed(worktree.path, run_id, saved=False)
