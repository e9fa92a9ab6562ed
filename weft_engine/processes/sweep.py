"""Ending every process that a runner or a command left behind."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import psutil

from weft_engine.processes.environment import DETACHED, MARK, STEP_MARK

_GRACE = 1.0
_GIVE_UP_AFTER = 10.0

# Called with the traces of all running steps whenever those change. A runner passes them on to its reaper.
listeners: list[Callable[[list[Traces]], object]] = []


@dataclass
class Traces:
    """How the processes of one step are recognized. See `families`.

    `descriptor` is the number of the inherited descriptor and its target in /proc, such as "7 pipe:[1234]".
    `members` maps each known process id to its start time, since ids are reused.
    """

    mark: str
    descriptor: str
    members: dict[int, float]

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
        number, target = self.descriptor.split()
        with suppress(OSError):
            # A child of this process has all of its descriptors, for the moment between fork and exec.
            if os.readlink(f"/proc/{process.pid}/fd/{number}") == target and process.ppid() != os.getpid():  # noqa: PTH115
                return True
        return self.mark in _variable(process, STEP_MARK)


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
