"""Who is calling, what they can take, and what they have been shown."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from weft_engine.git.wrapper import Git
from weft_engine.hints import AS_WRITTEN, Wording
from weft_engine.service.replies import RunStanding, StepCounts


@dataclass(frozen=True)
class Caller:
    """Who makes a call, and how they want the reply.

    `default_wait` is how many seconds a call waits if it names no `wait`, and `room` is the most bytes that a reply may
    take. `shown` remembers the requests and deadlines that this caller has been told of, so that a wait does not return
    for them again.
    """

    by: Literal["person", "assistant"]
    via: str
    default_wait: float
    room: int
    shown: set[tuple[str, str]] = field(default_factory=set)
    on_progress: Callable[[StepCounts], Awaitable[None]] | None = None
    wording: Wording = AS_WRITTEN
    # Words a reply's `next` for a caller that has no MCP tools.
    advise: Callable[[RunStanding], str] | None = None


def preferred_editor(directory: Path) -> str:
    """The shell line that starts the person's editor, as git would choose it in `directory`."""
    return Git(directory).line("var", "GIT_EDITOR")
