"""The waker: one small process for each repository, which wakes parked runs and fires schedules when they are due.

It is alive only while a deadline or a schedule is pending. That can be for weeks, so it loads neither the engine nor
an event loop, and starts a short-lived process for each job.
"""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from weft_engine.processes.environment import installation, installed, own_module
from weft_engine.schedules.alarms import (
    Alarm,
    anything_pending,
    clear_alarm,
    pending_alarms,
    relief_waiting,
    waker_lock,
)
from weft_engine.schedules.records import Schedules
from weft_engine.util import disk
from weft_engine.util.paths import Anchor

# New alarms and a machine that has slept are both noticed within this time.
_TICK = 0.5
_LONGEST_BACKOFF = 300.0


@dataclass(frozen=True)
class _Job:
    """A command to run at the time `at`. It has an `alarm` if it wakes a run, and none if it fires a schedule."""

    at: float
    argv: tuple[str, ...]
    alarm: Alarm | None = None


class _Roots:
    """Follows working trees as they move. Git cannot tell us: it misses a `mv` of a linked worktree."""

    def __init__(self) -> None:
        self._anchors: dict[str, Anchor] = {}

    def now(self, root: str) -> Path:
        with suppress(OSError):
            if root not in self._anchors or self._anchors[root].deleted:
                self._anchors[root] = Anchor(Path(root))
        return self._anchors[root].path if root in self._anchors else Path(root)


def watch(home: Path, lock: int | None) -> None:
    """Run each job when it is due, and again with a growing delay for as long as it stays due.

    Return when nothing is pending, when another waker asks to take over, or when Weft's own files have been deleted,
    so that the next host starts a waker that works.
    """
    tried: dict[_Job, tuple[int, float]] = {}
    anchor, roots = Anchor(home), _Roots()
    while lock is not None and not relief_waiting(home := anchor.path) and installed(installation()):
        if anchor.deleted:  # whatever is at that path now has a waker of its own
            return
        jobs = _jobs(home, roots)
        if not jobs:
            os.close(lock)
            # Look once more: someone who set an alarm just now found the lock taken, and so started no waker.
            lock = waker_lock(home) if anything_pending(home) else None
            continue
        tried = {job: tried.get(job, (0, job.at)) for job in jobs}
        for job, (count, due) in tried.items():
            if due <= time.time() and anchor.path == home and (job.alarm is None or _has_no_runner(home, job.alarm)):
                subprocess.run(job.argv, check=False)
                tried[job] = count + 1, time.time() + min(2.0 ** min(count, 16), _LONGEST_BACKOFF)
        upcoming = [due - time.time() for _, due in tried.values() if due > time.time()]
        time.sleep(max(0.0, min([_TICK, *upcoming])))


def _jobs(home: Path, roots: _Roots) -> list[_Job]:
    alarms = []
    for alarm in pending_alarms(home):
        if (home / "runs" / alarm.run_id).exists():
            alarms.append(alarm)
        else:  # the run has been deleted
            clear_alarm(home, alarm.run_id)
    wakes = [
        _Job(alarm.at, tuple(own_module(__spec__.name, "wake", home, roots.now(alarm.root), alarm.run_id)), alarm)
        for alarm in alarms
    ]
    return wakes + [
        _Job(
            schedule.wakes_at,
            tuple(own_module("weft_engine.runner.firing", home, schedule.id, roots.now(schedule.root))),
        )
        for schedule in Schedules(home).readable()
    ]


def _has_no_runner(home: Path, alarm: Alarm) -> bool:
    """Whether the run's lock is free. A runner that is alive meets the run's deadlines itself."""
    try:
        probe = disk.try_lock(home / "runs" / alarm.run_id / "lock", shared=True)
    except FileNotFoundError:  # deleted or moved just now
        return False
    if probe is not None:
        os.close(probe)
    return probe is not None


def wake(home: str, root: str, run_id: str) -> None:
    """Wake one run. This is a job's process, and it makes the imports that the waker itself does without."""
    import anyio

    from weft_engine.config.places import Places
    from weft_engine.journal.files import FileStore
    from weft_engine.runner.control import send
    from weft_engine.runner.messages import Wake

    places = Places(Path(root), Path(home))
    anyio.run(send, places, FileStore(places.runs).open(run_id), Wake(op="wake"))


if __name__ == "__main__":
    here = Path.cwd()  # a waker starts in its home, which may have moved since it was named in the arguments
    os.chdir("/")
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # in the foreground, Ctrl-C ends it without a traceback
    if sys.argv[1] == "wake":
        wake(*sys.argv[2:])
    else:
        watch(here, int(sys.argv[2]))
