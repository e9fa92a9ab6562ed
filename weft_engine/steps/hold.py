"""Holding a run's effects back while its execution is unfit to have them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from weft_engine.journal.records import Record
from weft_engine.runtime.lifecycle import LiveStep
from weft_engine.runtime.step import Step
from weft_engine.values.wire import Json


@dataclass(frozen=True)
class Obstacle:
    """With a `reason`, the run parks until it is resumed. With none, it waits a moment for a new execution."""

    reason: str | None = None


class Hold(Step[None]):
    """It ends in the first execution that has no obstacle."""

    kind = "hold"
    aside = True

    def __init__(self, obstacle: Callable[[], Obstacle | None]) -> None:
        self._obstacle = obstacle

    async def run(self, live: LiveStep) -> Json:
        while obstacle := self._obstacle():
            await (live.block(obstacle.reason) if obstacle.reason else live.sleep_until(live.journal.clock.now() + 1))
        return None

    def decode(self, raw: Json, record: Record) -> None:
        return None
