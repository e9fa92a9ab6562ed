"""Lets the agents of a fan-out pay once for what their first requests have in common.

Anthropic and OpenAI cache a request up to each of its breakpoints, and an entry can be read once its reply has begun.
So this module finds the start that an agent's prompt shares with others, for the session to end with a breakpoint. The
first agent with that start sends its request at once, and the others wait a few seconds at most for its reply to begin.
"""

from __future__ import annotations

import asyncio
import json
import time
from bisect import bisect_left
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from weft_engine.providers.protocol import AgentRequest

HEAD_START_SECONDS = 5.0
# How long the API keeps an entry that is not read, at the least.
_ENTRY_SECONDS = 300.0
# How many of the latest prompts and entries are remembered.
_REMEMBERED = 64
# The characters by which a shared start must exceed what is cached, to be worth a breakpoint and a head start.
_WORTHWHILE = 1_000
# Carries the breakpoint if the prompts share no start. What Claude Code puts before it, such as git status, is shared.
HEADING = "Your task:\n"


@dataclass(eq=False)
class _Entry:
    """A cache entry that an agent has written, or is writing. It ends with `start`, the beginning of a prompt."""

    setup: str
    start: str
    users: int = 0
    sent_at: float = field(default_factory=time.monotonic)
    used_at: float = field(default_factory=time.monotonic)
    settled: asyncio.Event = field(default_factory=asyncio.Event)


@dataclass(frozen=True, eq=False)
class _Prompt:
    """An agent's prompt. `setup` stands for all that comes before it in a request: the model, tools and system text."""

    setup: str
    text: str


class SharedStarts:
    """What one provider knows of its agents' latest prompts, and of the cache entries that they wrote."""

    def __init__(self) -> None:
        self.prompts: deque[_Prompt] = deque(maxlen=_REMEMBERED)
        self.entries: deque[_Entry] = deque(maxlen=_REMEMBERED)
        # Whether the endpoint has refused a request for its breakpoints. Weft then sets no more.
        self.refused = False

    def join(self, request: AgentRequest) -> FirstRequest:
        """Announce a new conversation. Do so before its process starts, so that the others' prompts can be compared."""
        setup = [request.model, request.effort, request.schema, request.tools, request.options, request.write is None]
        prompt = _Prompt(json.dumps(setup), request.prompt)
        self.prompts.append(prompt)
        return FirstRequest(self, prompt)


class FirstRequest:
    """Decides when one conversation's first request is sent, and where its shared start ends."""

    def __init__(self, shared: SharedStarts, prompt: _Prompt) -> None:
        self._shared = shared
        self._prompt = prompt
        self._using: _Entry | None = None
        self._writing: _Entry | None = None

    async def wait(self, checkpoint: Callable[[], None]) -> str:
        """Wait for the agent that is caching this prompt's start, if there is one, and return that start.

        That is `HEADING` if the other agents' prompts begin differently, or are not known yet.
        `checkpoint` is called after a wait, since the run may have been paused or spent its budget meanwhile.
        """
        prompt, now = self._prompt, time.monotonic()
        fresh = (e for e in self._shared.entries if e.setup == prompt.setup and now - e.used_at < _ENTRY_SECONDS)
        head = prompt.text.rstrip()[:-1]  # some text must follow the start, since the API refuses a blank block
        entry = max((e for e in fresh if head.startswith(e.start)), key=lambda e: len(e.start), default=None)
        others = [other.text for other in self._shared.prompts if other.setup == prompt.setup and other is not prompt]
        start = _best_start(prompt.text, others, _WORTHWHILE + (len(entry.start) if entry else 0))
        if start or not entry:
            entry = _Entry(prompt.setup, start)
            self._shared.entries.append(entry)
        self._using, entry.used_at = entry, now
        entry.users += 1
        if entry.users == 1:
            # It is new, or the agents that used it have all ended. Git's status may have changed since, and so its key.
            self._writing, entry.sent_at, entry.settled = entry, now, asyncio.Event()
        elif not entry.settled.is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout(entry.sent_at + HEAD_START_SECONDS - now):
                    await entry.settled.wait()
            checkpoint()
        return entry.start or HEADING

    def leave(self) -> None:
        """Note that the conversation is over."""
        if entry := self._using:
            self._using = None
            entry.users -= 1

    @property
    def is_alone(self) -> bool:
        """Whether the provider has had no other conversation so far."""
        return len(self._shared.prompts) == 1

    @property
    def may_set_breakpoint(self) -> bool:
        """Whether the endpoint has accepted Weft's breakpoints so far."""
        return not self._shared.refused

    def refused(self) -> None:
        """Spare the other agents a request that the endpoint would refuse for its breakpoints, as it has this one."""
        self._shared.refused = True

    def settle(self, *, cached: bool) -> None:
        """Let the waiting agents go, because the reply has begun or the request has failed. The first call counts."""
        if entry := self._writing:
            self._writing = None
            entry.settled.set()
            if not cached and entry in self._shared.entries:
                self._shared.entries.remove(entry)


def _best_start(text: str, others: list[str], shortest: int) -> str:
    """Return the start of `text` that saves most: its length times the `others` that have it. It may be ""."""
    ends = sorted((_break_before(text, _common_length(text, other)) for other in others), reverse=True)
    savings = [(end * count, end) for count, end in enumerate(ends, 1) if end >= shortest]
    start = text[: max(savings, default=(0, 0))[1]]
    return start if start.strip() else ""


def _common_length(one: str, other: str) -> int:
    return bisect_left(range(len(one)), True, key=lambda index: not other.startswith(one[: index + 1]))


def _break_before(text: str, limit: int) -> int:
    """Return where the last line ends before `limit`, or the last sentence of a long line. Some text follows it."""
    limit = min(limit, len(text.rstrip()) - 1)
    line = text.rfind("\n", 0, max(limit, 0)) + 1
    sentence = text.rfind(". ", line + _WORTHWHILE, max(limit, 0))
    return line if sentence < 0 else sentence + 2
