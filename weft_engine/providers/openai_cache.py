"""Gives the agents of a fan-out one key to OpenAI's prompt cache, for both Codex and `openai`.

Requests share cache entries only if they have the same `prompt_cache_key`. Before GPT-5.6 the key also chooses the
machine that holds the entries, and overflows to others at about 15 requests a minute. So on those models, only a few
conversations use one key at a time.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count

from weft_engine.providers.models import vendor_of
from weft_engine.providers.protocol import AgentRequest
from weft_engine.providers.sharing import FirstRequest, SharedStarts
from weft_engine.util.json_data import digest

_VERSION = re.compile(r"gpt-(\d+)(?:\.(\d+))?")
_CONVERSATIONS_ON_AN_OLDER_KEY = 4


def takes_breakpoints(model: str) -> bool:
    """Return whether `model` is GPT-5.6 or later. Earlier models refuse a cache breakpoint."""
    found = _VERSION.match(model)
    return found is not None and (int(found[1]), int(found[2] or 0)) >= (5, 6)


@dataclass(frozen=True)
class CacheUse:
    """One conversation's cache `key`, and its turn to send a `first` request."""

    key: str
    first: FirstRequest
    _setup: str
    _joined: Counter[str]

    @property
    def is_shared(self) -> bool:
        """Whether another conversation with the same model, tools and schema has been announced."""
        return self._joined[self._setup] > 1


class CacheKeys:
    """Hands out one provider's cache keys. Alike requests get the same key in every run."""

    def __init__(self) -> None:
        self._starts = SharedStarts()
        self._running: Counter[str] = Counter()
        self._joined: Counter[str] = Counter()

    @contextmanager
    def use(self, request: AgentRequest) -> Iterator[CacheUse]:
        """Announce a conversation, which lasts for the block."""
        model = request.model or ""
        setup = digest([model, request.effort, request.schema, request.tools, request.options, request.write is None])
        overflows = vendor_of(model) == "openai" and not takes_breakpoints(model)
        keys = (f"weft-{setup}-{number}" for number in count())
        key = next(key for key in keys if not overflows or self._running[key] < _CONVERSATIONS_ON_AN_OLDER_KEY)
        first = self._starts.join(replace(request, options={"key": key}))  # each key has its own head start
        self._joined[setup] += 1
        self._running[key] += 1
        try:
            yield CacheUse(key, first, setup, self._joined)
        finally:
            self._running[key] -= 1
            first.settle(cached=False)
            first.leave()
