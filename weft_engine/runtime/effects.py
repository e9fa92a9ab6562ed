"""Where a step touches the world: the one place at which something else can stand in for it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from weft_engine.journal.records import Record
from weft_engine.values.schemas import Schema


@dataclass(frozen=True)
class Effect:
    """What a step is about to do. The step judges and records the result, wherever that comes from."""

    kind: str
    arguments: tuple[Any, ...]
    perform: Callable[[], Awaitable[Any]]
    # The type of a read's result.
    result: Schema[Any] | None = None


World: TypeAlias = Callable[[Effect, Record], Awaitable[Any]]


def real_world(effect: Effect, record: Record) -> Awaitable[Any]:
    return effect.perform()
