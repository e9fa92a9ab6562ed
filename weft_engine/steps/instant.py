"""Steps that are over as soon as they are recorded: the time, chance, notes, and marks."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from weft_engine.journal.memos import DiscardMemo
from weft_engine.journal.records import Record
from weft_engine.runtime.lifecycle import LiveStep
from weft_engine.runtime.step import Step
from weft_engine.values.wire import Json

T = TypeVar("T")


class Instant(Step[T]):
    outward = False
    positional = True

    def __init__(self, kind: str, content: Json, draw: Callable[[], Json], read: Callable[[Json], T]) -> None:
        self.kind = kind
        self.content = content
        self._draw = draw
        self._read = read

    async def run(self, live: LiveStep) -> Json:
        return self._draw()

    def decode(self, raw: Json, record: Record) -> T:
        return self._read(raw)


def entry(kind: str, content: Json) -> Instant[None]:
    """Something to be put on record, with no result."""
    return Instant(kind, content, lambda: None, lambda _: None)


class Discard(Instant[None]):
    def __init__(self, patches: list[str]) -> None:
        super().__init__("discard", patches, lambda: None, lambda _: None)

    async def run(self, live: LiveStep) -> Json:
        live.save_at_end(DiscardMemo(discarded=self.content))
