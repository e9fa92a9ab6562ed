"""Stores the deadlines of waiting runs, and starts the waker.

An *alarm* is a small file that says when a parked run must be woken. The *waker* is a background process, one for each
repository, that sleeps until the next alarm or schedule is due. `home` is where that repository keeps its runs.
"""

from __future__ import annotations

import json
import os
import time
from collections.abc import Mapping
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
_WAKER = "weft_engine.runner.waker"


@dataclass(frozen=True)
class Alarm:
    """The time `at` which to wake a run. `root` is where its working tree was; the run finds it if it has moved."""

    run_id: str
    at: float
    root: str


def set_alarm(places: Places, run_id: str, at: float | None) -> None:
    """Set a run's alarm or, with `None`, remove it. The caller must hold the run's lock."""
    if at is None:
        clear_alarm(places.home, run_id)
    else:
        path = places.home / "alarms" / run_id
        path.parent.mkdir(mode=0o700, exist_ok=True)
        disk.replace_file(path, json.dumps({"at": at, "root": str(places.root)}).encode(), durable=True)


def clear_alarm(home: Path, run_id: str) -> None:
    """Remove a run's alarm, if it has one."""
    (home / "alarms" / run_id).unlink(missing_ok=True)


def is_set(home: Path, run_id: str) -> bool:
    """Return True if the run has an alarm."""
    return (home / "alarms" / run_id).exists()


def pending_alarms(home: Path) -> list[Alarm]:
    """Return all alarms, whether due or not. Files that vanish or cannot be parsed are skipped."""
    alarms = []
    for path in home.glob("alarms/r-*"):
        with suppress(FileNotFoundError, ValueError, TypeError):
            alarms.append(Alarm(path.name, **json.loads(path.read_bytes())))
    return alarms


def anything_pending(home: Path) -> bool:
    """Return True if there is an alarm or a schedule, and so a need for the waker."""
    return bool(pending_alarms(home) or Schedules(home).readable())


def waker_lock(home: Path) -> int | None:
    """Try to take the lock that the waker holds. Return its descriptor, or `None` if a waker is running."""
    return disk.try_lock(home / "waker.lock")


def waker_alive(home: Path) -> bool:
    """Return True if a waker is running, and the installation of Weft that it would start runs from still exists."""
    return disk.is_locked(home / "waker.lock") and installed(_waker_info(home, "installation"))


def waker_variables(home: Path) -> set[str]:
    """Return the names of the environment variables that are set in the waker."""
    return set(_waker_info(home, "variables"))


def ensure_waker(home: Path) -> None:
    """Start the waker, if a deadline or a schedule is pending and none that can meet it is alive."""
    if anything_pending(home) and installed(installation()):
        if (lock := waker_lock(home)) is not None:
            start_waker(home, lock)
        elif not installed(_waker_info(home, "installation")):
            start_waker(home, relieve_waker(home))
        elif variables := _environment_of_old_waker(home):
            start_waker(home, relieve_waker(home), variables)


def start_waker(home: Path, lock: int, variables: Mapping[str, str] | None = None) -> None:
    """Start the waker as a detached process, and hand `lock` over to it. By default it gets this one's variables."""
    try:
        variables = variables or inherited()
        start_detached(_prepare_waker(home, lock, variables), variables, keep=[lock], cwd=home)
    finally:
        os.close(lock)


def become_waker(home: Path, lock: int) -> NoReturn:
    """Replace this process with the waker. Using `exec` frees the memory of all that this process has imported."""
    os.set_inheritable(lock, True)
    argv = _prepare_waker(home, lock, os.environ)
    os.chdir(home)
    os.execv(argv[0], argv)


def relieve_waker(home: Path) -> int:
    """Ask any running waker to exit, wait until it has, and return its lock."""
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
    """Return True if another process is waiting in `relieve_waker` for this waker to exit."""
    return disk.is_locked(home / "waker.relief")


def _waker_info(home: Path, field: str) -> list[str]:
    """Read a field of the JSON that was written into the lock file when the waker was started."""
    try:
        return list(json.loads((home / "waker.lock").read_bytes())[field])
    except (OSError, TypeError, ValueError):
        return []


def _environment_of_old_waker(home: Path) -> dict[str, str] | None:
    """If the running waker is that of Weft 0.1, return its variables.

    It cannot read today's schedules and runs, so it has to be replaced. The schedules and runs of 0.1 get their keys
    from it, so its successor needs the same variables.
    """
    if not (home / "waker.lock").read_bytes().startswith(b"["):  # 0.1 wrote a list of names
        return None
    import psutil

    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.cmdline()[-3:-1] == [_WAKER, str(home)]:
                return process.environ()
    return None


def _prepare_waker(home: Path, lock: int, variables: Mapping[str, str]) -> list[str]:
    with suppress(OSError):  # A full disk must not keep the waker from starting.
        os.ftruncate(lock, 0)
        info = {"variables": list(filter(variables.get, variables)), "installation": installation()}
        os.pwrite(lock, json.dumps(info).encode(), 0)
    return own_module(_WAKER, home, lock)
