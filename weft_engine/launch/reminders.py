"""Notifications about a run that no process holds any longer: its runner has died, or `Engine` has parked it."""

from __future__ import annotations

import atexit
import json
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from weft_engine.errors import JournalError, WeftError
from weft_engine.journal.files import FileRun
from weft_engine.journal.reader import Reader
from weft_engine.journal.writer import Journal
from weft_engine.launch.notices import deliver, title_of, untold_requests, waiting_notice
from weft_engine.launch.run import Run
from weft_engine.processes.environment import own_module

# The longest that a notice holds up a program's exit.
_AT_EXIT = 30.0
# Held while a thread has a run's lock only to journal a notice, so that `Engine` does not take the run to be running.
NOTICE_LOCK = threading.Lock()

_reminders: dict[str, threading.Timer] = {}


def notify_about(directory: Path, urls: Sequence[str]) -> None:
    """Notify `urls` that a run without a process is interrupted, or has requests not yet announced. This blocks."""
    with _holding(directory) as journal:
        if journal is None:
            return
        state, requests = journal.state, untold_requests(journal.state)
        if state.status == "running":
            what, lines = "was interrupted", ["Its process died.", f"weft resume {state.run_id}"]
            kind, requests = "failure", []
        elif state.status == "waiting" and requests:
            (what, lines), kind = waiting_notice(journal, requests), "warning"
        else:
            return
        try:
            journal.append({"type": "run.notified", "requests": [request.id for request in requests]})
            journal.sync()
        except JournalError:
            if requests:  # a replay would tell of them again. A full disk must not hide an interruption
                raise
    if not deliver(urls, title_of(state, Path(state.cwd), what), lines, kind):
        with _holding(directory) as journal:
            if journal:
                journal.append({"type": "run.notified", "requests": [], "failed": True})


def remind(run: Run) -> None:
    """Tell of the requests of a run that `Engine` has parked, if they are still open after `limits.linger`.

    If the program exits sooner, they are told then. A thread keeps the time, since the event loop may be gone.
    """
    storage, untold = run.journal.storage, untold_requests(run.state)
    if earlier := _reminders.pop(storage.id, None):
        earlier.cancel()
    if run.config.notify and untold and isinstance(storage, FileRun):
        delay = untold[0].opened_at + run.config.linger - time.time()
        timer = threading.Timer(delay, _try_to_notify, (storage.directory, run.config.notify))
        timer.daemon, _reminders[storage.id] = True, timer
        timer.start()


@atexit.register
def _remind_now() -> None:
    for timer in list(_reminders.values()):
        timer.cancel()
        timer.join()
        directory, urls = timer.args
        with suppress(WeftError, OSError, subprocess.TimeoutExpired):
            reader = Reader(FileRun(directory))
            reader.refresh()
            if untold_requests(reader.state):
                # Apprise needs threads, which a program that is exiting cannot start.
                subprocess.run(own_module(__name__, directory), input=json.dumps(urls), text=True, timeout=_AT_EXIT)


def _try_to_notify(directory: Path, urls: Sequence[str]) -> None:
    with suppress(WeftError):  # the run may have been removed
        notify_about(directory, urls)


@contextmanager
def _holding(directory: Path) -> Iterator[Journal | None]:
    """Hold a run's lock, and give its journal. Give `None` if someone else has the run."""
    storage = FileRun(directory)
    with NOTICE_LOCK:
        try:
            yield Journal(storage) if storage.acquire() else None
        finally:
            storage.release()


if __name__ == "__main__":
    _try_to_notify(Path(sys.argv[1]), json.load(sys.stdin))
