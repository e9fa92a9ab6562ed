"""The deadlines of a repository's waiting runs, one small file each, for the waker to read."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from weft_engine.config.places import Places
from weft_engine.processes.environment import own_module, start_detached
from weft_engine.values import disk


@dataclass(frozen=True)
class Alarm:
    run_id: str
    at: float
    root: str


def set_alarm(places: Places, run_id: str, at: float | None) -> None:
    """Only the holder of the run's lock calls this."""
    path = places.home / "alarms" / run_id
    if at is None:
        path.unlink(missing_ok=True)
    else:
        path.parent.mkdir(mode=0o700, exist_ok=True)
        disk.replace_file(path, json.dumps({"at": at, "root": str(places.root)}).encode(), durable=True)


def pending_alarms(home: Path) -> list[Alarm]:
    alarms = []
    for path in home.glob("alarms/r-*"):
        with suppress(FileNotFoundError, ValueError, TypeError):
            alarms.append(Alarm(path.name, **json.loads(path.read_bytes())))
    return alarms


def waker_lock(home: Path) -> int | None:
    return disk.try_lock(home / "waker.lock")


def ensure_waker(home: Path) -> None:
    """Start the waker, if a deadline is pending and none is alive."""
    if pending_alarms(home) and (lock := waker_lock(home)) is not None:
        try:
            start_detached(own_module("weft_engine.runner.waker", home, lock), os.environ, keep=[lock])
        finally:
            os.close(lock)
