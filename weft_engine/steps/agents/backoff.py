"""How an agent step waits out a usage limit or an outage of its provider, and when it gives up.

After a short failure the step *pauses* for some seconds. If the failures go on, it *parks*: it waits for minutes, as a
sleep does, so that the run needs no process meanwhile.
"""

from __future__ import annotations

from weft_engine.errors import TransientError, UsageLimitError
from weft_engine.journal.memos import AgentMemo
from weft_engine.replay.step import LiveStep
from weft_engine.steps.agents.provider_limits import Vendor

# The pauses, in seconds, between attempts that fail in a row. After the last one, the step parks.
_PAUSES = (1.0, 2.0, 4.0, 8.0, 16.0)
_LONGEST_PAUSE = 30.0
_FIRST_PARK = 60.0
_LONGEST_PARK = 3600.0
# A broken reply is billed, so retries must end: after about seven hours of an outage, or this many failures.
_MOST_PARKS = 12
_MOST_FAILURES = 50
_MOST_RESTARTS = 3


class Backoff:
    """Tracks the temporary failures of one step in one execution. Only how often it has parked is journaled."""

    def __init__(self, live: LiveStep, vendor: Vendor) -> None:
        # The step makes no attempt before this time.
        self.until = 0.0
        self.failures = 0
        # After what may be an isolated failure, the step retries without queueing behind the other lanes.
        self.keeps_place = False
        self._live = live
        self.vendor = vendor
        self._restarts = 0
        self._in_a_row = 0
        self._narrowings = 0
        # How many requests the vendor had answered when this step last failed.
        self._answers = vendor.answers

    def begin(self) -> None:
        """Note that an attempt begins."""
        self._narrowings, self.keeps_place = self.vendor.throttle.narrowings, False

    def answered(self) -> None:
        """Note that a request has succeeded, so that a later failure starts again from the shortest pause."""
        self.vendor.answered()
        self._in_a_row = 0
        if self._live.record.agent.outages:
            self._live.save_now(AgentMemo(outages=0))

    def limited(self, error: UsageLimitError) -> None:
        """Hold all agents of the provider until its limit resets.

        If that time is unknown, wait twice as long each time.
        """
        live, now = self._live, self._live.journal.clock.now()
        times = live.record.agent.limited
        live.save_now(AgentMemo(limited=times + 1))
        self.vendor.throttle.narrow(self._narrowings)
        # A reset time in the past must not cause a tight loop.
        until = now + _park(times) if error.resets_at is None else max(error.resets_at, now + min(2**times, 60))
        self.vendor.limited(until, error.message)

    async def recover(self, error: TransientError) -> None:
        """Pause briefly, or set `until` for a longer wait. Raise `error` if waiting is unlikely to help."""
        live, vendor, now = self._live, self.vendor, self._live.journal.clock.now()
        outages = live.record.agent.outages
        self.failures += 1
        self._restarts += error.cause == "stopped"
        if (
            self._restarts > _MOST_RESTARTS
            or self.failures > _MOST_FAILURES
            or outages >= _MOST_PARKS
            or vendor.never_reached(error)
        ):
            live.save_now(AgentMemo(outages=0))  # Let a resume start counting from zero.
            raise error
        live.attempted(error.message)
        if error.cause == "stopped":
            self.keeps_place = True
            await live.pause(_PAUSES[0] * (self._restarts - 1))
            return
        first_of_its_burst = vendor.throttle.narrow(self._narrowings)
        serves_others, self._answers = vendor.answers > self._answers, vendor.answers
        asked = (error.retry_at or now) - now
        if not outages and self._in_a_row < len(_PAUSES) and asked <= _LONGEST_PAUSE:
            spread = 1 - live.record.id * 0.618 % 1 / 2  # so that lanes which failed together do not return together
            self.keeps_place = first_of_its_burst and not self._in_a_row
            self._in_a_row += 1
            await live.pause(max(asked, _PAUSES[self._in_a_row - 1] * spread))
            return
        live.save_now(AgentMemo(outages=outages + 1))
        self.until, self._in_a_row = now + max(min(asked, _LONGEST_PARK), _park(outages)), 0
        if not serves_others:  # If the provider answers other steps, only this one waits.
            vendor.hold(self.until, error.message, error.message)


def _park(times: int) -> float:
    return min(_FIRST_PARK * 2.0 ** min(times, 10), _LONGEST_PARK)
