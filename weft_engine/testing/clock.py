"""Time that passes only when it is told to."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from functools import partial

from weft_engine.values.clock import Clock


class VirtualClock(Clock):
    def __init__(self, start: float) -> None:
        self._now = start
        self._timers: dict[Callable[[], None], float] = {}

    def now(self) -> float:
        return self._now

    def call_by(self, deadline: float, wake: Callable[[], None]) -> Callable[[], object]:
        if deadline <= self._now:
            return asyncio.get_running_loop().call_soon(wake).cancel
        self._timers[wake] = deadline
        return partial(self._timers.pop, wake, None)

    async def pause(self, seconds: float) -> None:
        until = self._now + seconds
        await asyncio.sleep(0)  # so that pauses which begin together overlap
        self.advance_to(until)

    def advance_to(self, moment: float) -> None:
        self._now = max(self._now, moment)
        for wake in sorted((w for w, due in self._timers.items() if due <= moment), key=self._timers.__getitem__):
            del self._timers[wake]
            wake()
