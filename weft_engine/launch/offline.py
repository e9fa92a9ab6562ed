"""What can be done to a run without running its code."""

from __future__ import annotations

from pathlib import Path

from weft_engine.journal.state import ENDED
from weft_engine.journal.store import RunStorage, RunStore
from weft_engine.journal.writer import Journal, copy_run
from weft_engine.launch import environments
from weft_engine.reports.stored_files import write_projections
from weft_engine.schedules import alarms


def record_cancel(storage: RunStorage) -> None:
    """The caller holds the lock, so nothing of the run is alive."""
    journal = Journal(storage)
    if journal.state.status not in ENDED:
        journal.append({"type": "run.ended", "status": "cancelled"})
        journal.sync()
        write_projections(journal, "cancelled", storage.stamp())


def clear_waits(home: Path, storage: RunStorage) -> None:
    """Remove what is kept only so that a run can be woken. The caller holds the lock of a run that has ended."""
    alarms.clear_alarm(home, storage.id)
    environments.forget(storage)


def fork(store: RunStore, original: RunStorage) -> RunStorage:
    """A new run with all that `original` has recorded. The original is only read."""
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
