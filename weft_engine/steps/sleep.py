"""A durable timer. It keeps the deadline that it had when it first began."""

from __future__ import annotations

from weft_engine.journal.records import Record
from weft_engine.runtime.lifecycle import LiveStep
from weft_engine.runtime.step import Step
from weft_engine.values.durations import format_seconds
from weft_engine.values.wire import Json


class SleepStep(Step[None]):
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
