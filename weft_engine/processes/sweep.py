"""Ending every process that a runner or a command left behind."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import psutil

from weft_engine.processes.environment import DETACHED, MARK, STEP_MARK

_GRACE = 1.0
_GIVE_UP_AFTER = 10.0

# Called with the traces of all running steps whenever those change. A runner passes them on to its reaper.
listeners: list[Callable[[list[Traces]], object]] = []


@dataclass
class Traces:
    """How the processes of one step are recognized. See `families`.

    `mark` is a number in hexadecimal. `members` maps each known process id to its start time, since ids are reused.
    """

    mark: str
    members: dict[int, float]

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Traces:
        return cls(fields["mark"], {int(pid): began for pid, began in fields["members"].items()})

    def find(self, pids: Iterable[int]) -> list[psutil.Process]:
        """Return the living members among `pids`, and remember them in `members`."""
        found: dict[int, psutil.Process] = {}
        children: dict[int, list[psutil.Process]] = {}
        for pid in pids:
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                if self.members.get(pid) == process.create_time() or self._is_marked(process):
                    found[pid] = process
                else:
                    children.setdefault(process.ppid(), []).append(process)
        members, waiting = [], list(found.values())
        while waiting:
            if _alive(process := waiting.pop()) and not _detached(process):
                members.append(process)
                waiting += children.pop(process.pid, ())
        self.members = {process.pid: process.create_time() for process in members}
        return members

    def _is_marked(self, process: psutil.Process) -> bool:
        if self.mark in _variable(process, STEP_MARK):
            return True
        if file_lock_limit(process) != int(self.mark, 16):
            return False
        # What another thread starts at the same moment has the limit too. So has a run that the step starts.
        return not any(parent.pid == os.getpid() or _detached(parent) for parent in process.parents())


def file_lock_limit(process: psutil.Process, new: int | None = None) -> int | None:
    """Return a process's limit on file locks, which Linux ignores but passes on to children. With `new`, set it too.

    Return None on other systems, and for another user's process.
    """
    if sys.platform == "linux":
        with suppress(psutil.Error, OSError, ValueError):
            soft, hard = process.rlimit(psutil.RLIMIT_LOCKS)
            if new is not None:
                process.rlimit(psutil.RLIMIT_LOCKS, (new, hard))
            return soft
    return None


def sweep(session: int, mark: str, families: Sequence[Traces]) -> None:
    """End every process that is in `session`, has `mark` in its environment, or belongs to one of `families`.

    It returns once none of them is alive.
    """
    end_all(lambda: _find(session, mark) + [each for traces in families for each in traces.find(psutil.pids())])


def end_family(pid: int) -> None:
    """End the process `pid` and all its descendants, and return once none is alive."""
    with suppress(psutil.NoSuchProcess):
        head = psutil.Process(pid)
        family = [head, *head.children(recursive=True)]
        end_all(lambda: [process for process in family if _alive(process)])


def end_all(find: Callable[[], list[psutil.Process]]) -> None:
    """End the processes that `find` returns, until it returns none.

    They get SIGTERM first and SIGKILL later, so that a vendor's CLI can end its commands and git can remove its locks.
    """
    began, asked = time.monotonic(), set()
    while (strays := find()) and (waited := time.monotonic() - began) < _GIVE_UP_AFTER:
        for process in strays:
            with suppress(psutil.Error):
                if waited > _GRACE:
                    process.kill()
                elif process not in asked:
                    asked.add(process)
                    process.terminate()
        time.sleep(0.02)


def _find(session: int, mark: str) -> list[psutil.Process]:
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            ours = os.getsid(process.pid) == session or _variable(process, MARK) == mark
            if ours and _alive(process):
                found.append(process)
    return found


def _variable(process: psutil.Process, name: str) -> str:
    try:
        return str(process.environ().get(name, ""))
    except (psutil.Error, OSError):
        return ""


def _detached(process: psutil.Process) -> bool:
    """Whether it is a background process of Weft's. A command may start a run, which is meant to outlive it."""
    try:
        return DETACHED in process.cmdline()[1:2]
    except psutil.Error:
        return False


def _alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
