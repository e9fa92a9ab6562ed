"""Cancels or forks a stored run without loading its code."""

from __future__ import annotations

from pathlib import Path

from weft_engine.config.files import user_config
from weft_engine.config.places import Places
from weft_engine.journal.outcomes import unfinished_jobs
from weft_engine.journal.reader import Reader
from weft_engine.journal.state import ENDED
from weft_engine.journal.store import RunStorage, RunStore
from weft_engine.journal.writer import Journal, copy_run
from weft_engine.launch import environments
from weft_engine.reports.stored_files import write_projections
from weft_engine.schedules import alarms
from weft_engine.worktrees.run_checkout import RunCheckout


def record_cancel(places: Places, storage: RunStorage) -> None:
    """Journal a run as cancelled, unless it has ended. The caller must hold its lock, so nothing of it is running."""
    journal = Journal(storage)
    if (state := journal.state).status in ENDED:
        return
    if state.on_branch and (checkout := RunCheckout(places, state)).is_open:  # its runner was killed
        checkout.close(journal, complete=False)
    if state.undo:  # That gives the run its earlier status back, which may be an end.
        journal.append({"type": "step.ended", "step": state.undo.id, "status": "stopped"})
    if state.status not in ENDED:
        journal.append({"type": "run.ended", "status": "cancelled"})
    journal.sync()
    write_projections(journal, state.status, storage.stamp())


async def close_jobs(storage: RunStorage) -> None:
    """Have workers end the jobs that a cancelled run's runner has left with them, if it was killed."""
    reader = Reader(storage)
    reader.refresh()
    if jobs := unfinished_jobs(reader.state.steps.values()):
        from weft_engine.workers import upkeep

        await upkeep.close_jobs(user_config().workers, jobs)


def clear_waits(home: Path, storage: RunStorage) -> None:
    """Remove the alarm and the saved environment of a run that has ended. The caller must hold its lock."""
    alarms.clear_alarm(home, storage.id)
    environments.forget(storage)


def fork(store: RunStore, original: RunStorage) -> RunStorage:
    """Create a new run with a copy of all that `original` has recorded. The original is only read."""
    copy = store.create()
    try:
        copy_run(original, copy)
        journal = Journal(copy)
        journal.append({"type": "run.forked", "parent": original.id})
        journal.sync()
    except BaseException:
        copy.discard()
        raise
    finally:
        copy.release()
    return copy
