"""Tracking a step's family: all the processes that it has started, even those that leave its process group.

A process belongs to a step's family if any of these holds:

- Its environment has the family's mark. macOS hides the environment of most processes, and a process can clear it.
- It was seen below a member. Between two scans, a parent can fork and exit.
- On Linux, it has the mark as its limit on file locks. Every child inherits that, and no daemon resets it.
"""

from __future__ import annotations

import asyncio
import os
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import cache

import psutil

from weft_engine.processes.environment import STEP_MARK
from weft_engine.processes.sweep import Traces, end_all, file_lock_limit, listeners
from weft_engine.util.threads import to_completion
from weft_engine.util.variables import environ

_FIRST_SCAN = 0.02
_LONGEST_PAUSE = 0.5

_LIVE: set[Family] = set()


class Family:
    """The processes of one step.

    Start the first with `variables` in its environment and, if possible, right after `mark_next`. Then `add` its id.
    """

    def __init__(self) -> None:
        mark = f"{secrets.randbits(62):016x}"
        # Weft may itself be running in another step's family.
        self.variables = {STEP_MARK: f"{environ.get(STEP_MARK, '')} {mark}".strip()}
        self._traces = Traces(mark, {})
        # Examining a process is slow. Skip those that are older than the family, belong to another, or were twice found
        # not to belong.
        self._outsiders = set(psutil.pids())
        self._rejected_once: set[int] = set()
        self._following = asyncio.create_task(self._follow())

    def mark_next(self) -> None:
        """Mark the process that is started before the caller next waits, so that even its first child has the mark."""
        own, usual = _own_limit(os.getpid())
        file_lock_limit(own, int(self._traces.mark, 16))
        asyncio.get_running_loop().call_soon(file_lock_limit, own, usual)

    def add(self, pid: int) -> None:
        """Count a process as a member, and so its descendants too."""
        self._outsiders.discard(pid)
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            self._traces.members[pid] = process.create_time()
            file_lock_limit(process, int(self._traces.mark, 16))

    def pids(self) -> set[int]:
        """Return the ids of the members that are alive now."""
        return {process.pid for process in self._scan()}

    async def end(self) -> None:
        """End all processes of the family, and return once none is alive."""
        self._following.cancel()
        if self._scan():
            await to_completion(end_all, self._scan)

    def _scan(self) -> list[psutil.Process]:
        pids = set(psutil.pids())
        taken = (other._traces.members for other in list(_LIVE) if other is not self)
        members = self._traces.find(examined := pids.difference(self._outsiders, *taken))
        others = examined - self._traces.members.keys()
        self._outsiders = (self._outsiders & pids) | (others & self._rejected_once)
        self._rejected_once = others
        return members

    async def _follow(self) -> None:
        pause = _FIRST_SCAN
        while True:
            await asyncio.sleep(pause)
            before = self._traces.members
            self._scan()
            if self._traces.members != before:
                _announce()
            pause = min(pause * 1.3, _LONGEST_PAUSE)


@asynccontextmanager
async def family() -> AsyncIterator[Family]:
    """Track a new family for the block, and end all its processes when the block ends."""
    made = Family()
    _LIVE.add(made)
    _announce()
    try:
        yield made
    finally:
        try:
            await made.end()
        finally:
            _LIVE.discard(made)


@cache
def _own_limit(pid: int) -> tuple[psutil.Process, int | None]:
    """Return this process, whose id is `pid`, and the limit that it had before any step's mark."""
    return (process := psutil.Process(pid)), file_lock_limit(process)


def _announce() -> None:
    for listener in listeners:
        listener([each._traces for each in _LIVE])
