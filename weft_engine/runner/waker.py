"""The waker: one small process for a repository, alive only while a deadline or a schedule is pending."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from weft_engine.engine.alarms import Alarm, anything_pending, pending_alarms, relief_waiting, waker_lock
from weft_engine.engine.schedules import Schedules
from weft_engine.processes.environment import own_module
from weft_engine.values import disk
from weft_engine.values.frozen import frozen

# New alarms and a machine that has slept are both noticed within this time.
_TICK = 0.5
_LONGEST_BACKOFF = 300.0


@frozen
class _Job:
    at: float
    argv: tuple[str, ...]
    alarm: Alarm | None = None


def watch(home: Path, lock: int | None) -> None:
    tried: dict[_Job, tuple[int, float]] = {}
    while lock is not None and not relief_waiting(home):
        jobs = _jobs(home)
        if not jobs:
            os.close(lock)
            # Whoever set an alarm just now found the lock taken, and started no waker.
            lock = waker_lock(home) if anything_pending(home) else None
            continue
        tried = {job: tried.get(job, (0, job.at)) for job in jobs}
        for job, (count, due) in tried.items():
            if due <= time.time() and (job.alarm is None or _unattended(home, job.alarm)):
                subprocess.run(job.argv, check=False)
                tried[job] = count + 1, time.time() + min(2.0 ** min(count, 16), _LONGEST_BACKOFF)
        upcoming = [due - time.time() for _, due in tried.values() if due > time.time()]
        time.sleep(max(0.0, min([_TICK, *upcoming])))


def _jobs(home: Path) -> list[_Job]:
    wakes = [
        _Job(alarm.at, tuple(own_module(__spec__.name, "wake", home, alarm.root, alarm.run_id)), alarm)
        for alarm in pending_alarms(home)
    ]
    return wakes + [
        _Job(schedule.wakes_at, tuple(own_module("weft_engine.runner.firing", home, schedule.id)))
        for schedule in Schedules(home).readable()
    ]


def _unattended(home: Path, alarm: Alarm) -> bool:
    """A run that has a runner keeps its own time."""
    try:
        probe = disk.try_lock(home / "runs" / alarm.run_id / "lock", shared=True)
    except FileNotFoundError:  # the run has been deleted
        (home / "alarms" / alarm.run_id).unlink(missing_ok=True)
        return False
    if probe is not None:
        os.close(probe)
    return probe is not None


def wake(home: str, root: str, run_id: str) -> None:
    """In a process of its own, so that the one that waits all night stays small."""
    import asyncio

    from weft_engine.config.places import Places
    from weft_engine.journal.files import FileStore
    from weft_engine.runner.control import send

    places = Places(Path(root), Path(home))
    asyncio.run(send(places, FileStore(places.runs).open(run_id), {"op": "wake"}))


if __name__ == "__main__":
    os.chdir("/")
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # in the foreground, Ctrl-C ends it without a traceback
    if sys.argv[1] == "wake":
        wake(*sys.argv[2:])
    else:
        watch(Path(sys.argv[1]), int(sys.argv[2]))
