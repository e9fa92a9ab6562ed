"""Who is calling, what they can take, and what they have been shown."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Literal

from weft_engine.hints import AS_WRITTEN, Wording
from weft_engine.reports.status import Progress, RunResult


@dataclass(frozen=True)
class Caller:
    """`patience` is the wait in seconds when none is given, and `room` the bytes that a reply may take."""

    by: Literal["person", "assistant"]
    via: str
    retry_policy: float
    room: int
    shown: set[tuple[str, str]] = field(default_factory=set)
    on_progress: Callable[[Progress], Awaitable[None]] | None = None
    wording: Wording = AS_WRITTEN
    # Words a reply's `next` for a caller that has no MCP tools.
    advise: Callable[[RunResult], str] | None = None
