"""The clock from which a run reads the time. The test harness replaces it."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable

# The loop's clock stands still while the machine sleeps, so a deadline is checked against the wall this often.
_WALL_CHECK = 15.0


class Clock:
    """The wall clock. Journal stamps, deadlines and `ctx.now()` all come from one, so that they agree."""

    def now(self) -> float:
        """Return the time in seconds since the epoch."""
        return time.time()

    def call_by(self, deadline: float, wake: Callable[[], None]) -> Callable[[], object]:
        """Call `wake` at the deadline or earlier, so the caller must check the time.

        Return a function that cancels it.
        """
        # A delay below zero keeps timers that are overdue together in the order of their deadlines.
        return asyncio.get_running_loop().call_later(min(deadline - self.now(), _WALL_CHECK), wake).cancel

    async def pause(self, seconds: float) -> None:
        """Sleep briefly, as between retries."""
        await asyncio.sleep(seconds)
