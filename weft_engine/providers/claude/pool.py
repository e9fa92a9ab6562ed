"""Keeps the Claude Code processes of finished steps for the next steps, since starting one costs more than a turn."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from weft_engine.providers.claude.process import ClaudeProcess

IDLE_SECONDS = 3.0
# How many idle processes stay when another has to be started. Agents of two kinds may be taking turns.
SPARE = 3
# The longest that other processes wait to start, while the first one does.
_FIRST_START_SECONDS = 1.0


@dataclass(eq=False)
class _Idle:
    """A process that waits for a step with the same `setup`. `worktree` is where it writes, or None for a reader's."""

    process: ClaudeProcess
    setup: str
    worktree: str | None
    expiry: asyncio.TimerHandle


class ProcessPool:
    """One provider's idle processes. Each is ended after `IDLE_SECONDS`, or to make room for another."""

    def __init__(self) -> None:
        self._idle: list[_Idle] = []
        self._closing: set[asyncio.Task[None]] = set()
        self._starting = 0
        self._first_started = asyncio.Event()

    def put(self, process: ClaudeProcess, setup: str, worktree: str | None) -> None:
        """Keep a process whose conversation is over."""
        expiry = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._end, lambda idle: idle.process is process)
        self._idle.append(_Idle(process, setup, worktree, expiry))

    def take(self, setup: str, worktree: str | None) -> ClaudeProcess | None:
        """Return an idle process with this setup. If there is none, make room for the one that the caller starts."""
        if idle := self._remove(lambda idle: idle.setup == setup):
            return idle.process
        if len(self._idle) > SPARE:  # not one in another worktree, which the next writer there can use
            self._end(lambda idle: idle.worktree in (None, worktree))
        return None

    async def release(self, session_id: str) -> None:
        """End the idle process that last had this conversation, so that another can open it."""
        self._end(lambda idle: idle.process.session_id == session_id)
        await self._closed()

    @asynccontextmanager
    async def starting(self) -> AsyncIterator[None]:
        """Start a process in this block. The first of several starts alone, so that its request is not held up."""
        if first := not self._starting:
            self._first_started = asyncio.Event()
        started = self._first_started
        self._starting += 1
        try:
            if not first:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_FIRST_START_SECONDS):
                        await started.wait()
            yield
        finally:
            self._starting -= 1
            started.set()

    async def aclose(self) -> None:
        """End all idle processes, and return once they are gone."""
        while self._idle:
            self._end(lambda idle: True)
        await self._closed()

    def _remove(self, fits: Callable[[_Idle], bool]) -> _Idle | None:
        if idle := next(filter(fits, self._idle), None):
            self._idle.remove(idle)
            idle.expiry.cancel()
        return idle

    def _end(self, fits: Callable[[_Idle], bool]) -> None:
        """Begin to end the oldest idle process that fits, if there is one."""
        if idle := self._remove(fits):
            self._closing.add(task := asyncio.create_task(idle.process.close()))
            task.add_done_callback(self._closing.discard)

    async def _closed(self) -> None:
        if self._closing:
            await asyncio.wait(self._closing)
