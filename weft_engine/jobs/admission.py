"""Who may run now: the run's slots, which agents, commands and checks share, and the limits on agents.

An agent also needs a place on the machine, which all runs share, and one within its provider's limit.
"""

from __future__ import annotations

import asyncio
import math
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Protocol, TypeAlias

from weft_engine.jobs.machine import MachinePlaces

# How a step waits for a future. It gives up its slot meanwhile.
Wait: TypeAlias = Callable[[asyncio.Future[None]], Awaitable[None]]


class ProviderLimit(Protocol):
    """How many agents may call one provider at once."""

    # How often `narrow` has lowered the limit.
    narrowings: int

    def place(self, wait: Wait, *, first: bool, at_once: bool) -> AbstractAsyncContextManager[bool]:
        """Wait until one more agent may call the provider, and count it as active during the `async with` block.

        It yields True if the agent had to queue, which it does by calling `wait`. `first` puts it at the front of the
        queue: that is for a step that has begun, whose conversation is still in the vendor's cache. `at_once` skips the
        queue, even if that exceeds the limit.
        """

    def narrow(self, seen: int) -> bool:
        """Lower the limit because the provider refused an attempt. Return whether it was lowered.

        `seen` is the value of `narrowings` when that attempt began. If it has changed since, nothing happens, so that
        many agents that meet one overload lower the limit only once.
        """

    def widen(self) -> None:
        """Raise a lowered limit a little, because the provider has answered a request."""


class Admission(Protocol):
    """Decides when the jobs of one execution may start."""

    async def acquire(self, *, agent: bool) -> None:
        """Wait for one of the run's slots and, for an `agent`, for a place on the machine."""

    def release(self, *, agent: bool) -> None:
        """Give back what `acquire` took."""

    def close(self) -> None:
        """Hear that the execution is over."""

    def limit_for(self, provider: str) -> ProviderLimit:
        """The limit that the agents on that provider share."""


class RunAdmission(Admission):
    """Admits `concurrency` jobs of one run at a time. Without a `machine`, it does so whatever other runs do."""

    def __init__(self, concurrency: int, machine: MachinePlaces | None = None) -> None:
        self._machine = machine
        self._concurrency = concurrency
        self._slots = asyncio.Semaphore(concurrency)
        self._throttles: dict[str, Throttle] = {}

    async def acquire(self, *, agent: bool) -> None:
        await self._slots.acquire()
        try:
            if agent and self._machine:
                await self._machine.acquire()
        except BaseException:
            self._slots.release()
            raise

    def release(self, *, agent: bool) -> None:
        self._slots.release()
        if agent and self._machine:
            self._machine.release()

    def close(self) -> None:
        if self._machine:
            self._machine.close()

    def limit_for(self, provider: str) -> ProviderLimit:
        return self._throttles.setdefault(provider, Throttle(self._concurrency))


class Throttle(ProviderLimit):
    """Limits the agents on one provider. The limit halves when it is overloaded, and creeps back as it answers."""

    def __init__(self, most: int, limit: float = math.inf) -> None:
        self.narrowings = 0
        self._most = most
        self._limit = limit
        self._active = 0
        self._queue: deque[asyncio.Future[None]] = deque()

    @asynccontextmanager
    async def place(self, wait: Wait, *, first: bool, at_once: bool) -> AsyncIterator[bool]:
        turn = None
        if at_once or (not self._queue and self._active + 1 <= self._limit):
            self._active += 1
        else:
            turn = asyncio.get_running_loop().create_future()
            (self._queue.appendleft if first else self._queue.append)(turn)
            self._let_in()
        try:
            if turn and not turn.done():
                await wait(turn)
                yield True
            else:
                yield False
        finally:
            if not (turn and turn.cancel()):
                self._active -= 1
                self._let_in()

    def narrow(self, seen: int) -> bool:
        if seen != self.narrowings:
            return False
        self.narrowings += 1
        self._limit = max(1.0, min(self._limit, self._active, self._most) / 2)
        return True

    def widen(self) -> None:
        if self._limit == math.inf:
            return
        self._limit += 1 / self._limit
        if self._limit >= self._most:
            self._limit = math.inf
        self._let_in()

    def _let_in(self) -> None:
        while self._queue and self._active + 1 <= self._limit:
            if not (turn := self._queue.popleft()).cancelled():
                self._active += 1
                turn.set_result(None)
