"""Claude, through `claude-agent-sdk` and the user's Claude Code login or key."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib import import_module

from weft_engine.config.providers import ProviderSettings
from weft_engine.providers.protocol import AgentRequest, Observer, Session
from weft_engine.values.errors import reject_unknown, require_text

_OPTIONS = ("system_prompt", "fallback_model")


class ClaudeProvider:
    scripted = False

    def __init__(self, settings: ProviderSettings | None = None) -> None:
        self._settings = settings or ProviderSettings()

    def check(self, request: AgentRequest) -> None:
        reject_unknown("claude option", request.options, _OPTIONS)
        for name, value in request.options.items():
            require_text(f"The claude option {name}", value)

    @asynccontextmanager
    async def open(self, request: AgentRequest, observer: Observer) -> AsyncIterator[Session]:
        # The SDK takes most of a second to import: not on a replay, and not while answers wait on the loop.
        module = await asyncio.to_thread(import_module, "weft_engine.providers.claude.session")
        session = module.ClaudeSession(request, observer, self._settings)
        try:
            await session.connect()
            yield session
        finally:
            await session.close()
