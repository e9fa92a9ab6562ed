"""The deadlines of a repository's waiting runs, one small file each, and starting the waker that reads them."""

from __future__ import annotations

import json
import os
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from weft_engine.errors import WeftError
from weft_engine.processes.environment import installation, installed, own_module, start_detached
from weft_engine.schedules.records import Schedules
from weft_engine.util import disk
from weft_engine.util.variables import inherited

if TYPE_CHECKING:  # the reaper and the waker do without pydantic
    from weft_engine.config.places import Places

# Longer than the waker can take over one firing.
_RELIEF_TIMEOUT = 120.0


@dataclass(frozen=True)
class Alarm:
    """`root` is where the working tree was. The run itself finds out where it is now."""

    run_id: str
    at: float
    root: str


def set_alarm(places: Places, run_id: str, at: float | None) -> None:
    """Only the holder of the run's lock calls this."""
    if at is None:
        clear_alarm(places.home, run_id)
    else:
        path = places.home / "alarms" / run_id
        path.parent.mkdir(mode=0o700, exist_ok=True)
        disk.replace_file(path, json.dumps({"at": at, "root": str(places.root)}).encode(), durable=True)


def clear_alarm(home: Path, run_id: str) -> None:
    (home / "alarms" / run_id).unlink(missing_ok=True)


def is_set(home: Path, run_id: str) -> bool:
    return (home / "alarms" / run_id).exists()


def pending_alarms(home: Path) -> list[Alarm]:
    alarms = []
    for path in home.glob("alarms/r-*"):
        with suppress(FileNotFoundError, ValueError, TypeError):
            alarms.append(Alarm(path.name, **json.loads(path.read_bytes())))
    return alarms


def anything_pending(home: Path) -> bool:
    return bool(pending_alarms(home) or Schedules(home).readable())


def waker_lock(home: Path) -> int | None:
    return disk.try_lock(home / "waker.lock")


def waker_alive(home: Path) -> bool:
    """Whether there is a waker, and it can still start what is due."""
    return disk.is_locked(home / "waker.lock") and installed(_posted(home, "installation"))


def waker_variables(home: Path) -> set[str]:
    """The names of the variables that are set in the waker."""
    return set(_posted(home, "variables"))


def ensure_waker(home: Path) -> None:
    """Start the waker, if a deadline or a schedule is pending and none is alive."""
    if anything_pending(home) and installed(installation()):
        if (lock := waker_lock(home)) is not None:
            start_waker(home, lock)
        elif not installed(_posted(home, "installation")):
            start_waker(home, relieve_waker(home))


def start_waker(home: Path, lock: int) -> None:
    try:
        start_detached(_prepare_waker(home, lock), inherited(), keep=[lock], cwd=home)
    finally:
        os.close(lock)


def become_waker(home: Path, lock: int) -> NoReturn:
    """A new program in this process, so that it is as small as any waker."""
    os.set_inheritable(lock, True)
    argv = _prepare_waker(home, lock)
    os.chdir(home)
    os.execv(argv[0], argv)


def relieve_waker(home: Path) -> int:
    """The waker's lock, once any waker that is alive has given way."""
    deadline, request = time.monotonic() + _RELIEF_TIMEOUT, None
    try:
        while (lock := waker_lock(home)) is None:
            if time.monotonic() > deadline:
                raise WeftError("The waker that is running did not give way.", "Try again, or end its process.")
            request = disk.try_lock(home / "waker.relief") if request is None else request
            time.sleep(0.02)
        return lock
    finally:
        if request is not None:
            os.close(request)


def relief_waiting(home: Path) -> bool:
    return disk.is_locked(home / "waker.relief")


def _posted(home: Path, field: str) -> list[str]:
    """What the waker's starter wrote into the lock."""
    try:
        return list(json.loads((home / "waker.lock").read_bytes())[field])
    except (OSError, TypeError, ValueError):
        return []


def _prepare_waker(home: Path, lock: int) -> list[str]:
    with suppress(OSError):  # a full disk must not stop the clock
        os.ftruncate(lock, 0)
        posted = {"variables": list(filter(os.environ.get, os.environ)), "installation": installation()}
        os.pwrite(lock, json.dumps(posted).encode(), 0)
    return own_module("weft_engine.runner.waker", home, lock)
