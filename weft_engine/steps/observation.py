"""A look at the files, git or the environment, which changes nothing and can always be taken again."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import TypeVar

from typing_extensions import TypeForm

from weft_engine.journal.records import Record
from weft_engine.runtime.lifecycle import LiveStep
from weft_engine.runtime.step import Step
from weft_engine.values.schemas import schema_of
from weft_engine.values.wire import Json, shorten

T = TypeVar("T")


class Observation(Step[T]):
    outward = False

    def __init__(self, kind: str, result: TypeForm[T], look: Callable[[], T], *arguments: Json) -> None:
        self.kind = kind
        self.content = arguments
        self.label = shorten(" ".join([kind, *(str(given) for given in arguments if given)]), 100)
        self._result = schema_of(result)
        self._look = look

    async def run(self, live: LiveStep) -> Json:
        return self._result.dump(await asyncio.to_thread(self._look))

    def decode(self, raw: Json, record: Record) -> T:
        return self._result.parse(raw)
