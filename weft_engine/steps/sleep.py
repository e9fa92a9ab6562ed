"""Steps that only wait: a durable timer, and the hold on a run that cannot go on in this process."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from weft_engine.journal.records import Record
from weft_engine.replay.internal_steps import InternalStep
from weft_engine.replay.step import LiveStep, Step
from weft_engine.util.durations import format_seconds
from weft_engine.util.json_data import Json


class SleepStep(Step[None]):
    """A timer that counts from the step's recorded start, so that it survives a restart."""

    kind = "sleep"
    outward = False
    positional = True
    waits = True

    def __init__(self, seconds: float) -> None:
        self.content = float(seconds)
        self.label = f"sleep {format_seconds(seconds)}"

    async def run(self, live: LiveStep) -> Json:
        await live.sleep_until(live.record.started_at + self.content)

    def decode(self, raw: Json, record: Record) -> None:
        return None


@dataclass(frozen=True)
class Obstacle:
    """Something that keeps a run's effects from starting in this process.

    With a `reason`, the run parks until it is resumed. With none, it waits briefly for a new execution.
    """

    reason: str | None = None


class Hold(InternalStep):
    """The internal step that holds effects back while there is an obstacle. It ends in an execution that has none."""

    kind = "hold"

    def __init__(self, obstacle: Callable[[], Obstacle | None]) -> None:
        self._obstacle = obstacle

    async def run(self, live: LiveStep) -> Json:
        while obstacle := self._obstacle():
            await (live.block(obstacle.reason) if obstacle.reason else live.sleep_until(live.journal.clock.now() + 1))
        return None
