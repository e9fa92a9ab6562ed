"""Codex, through `openai-codex` and the user's Codex login or key."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from weft_engine.config.mcp_servers import WEB
from weft_engine.config.settings import ProviderSettings
from weft_engine.errors import UsageError
from weft_engine.processes.families import family
from weft_engine.providers.briefing import WEB_FEES
from weft_engine.providers.codex.home import Home
from weft_engine.providers.credentials import Secrets
from weft_engine.providers.imports import load
from weft_engine.providers.openai_cache import CacheKeys
from weft_engine.providers.prices import Prices
from weft_engine.providers.protocol import AgentRequest, Observer, Provider, Session, require_text_options

if TYPE_CHECKING:
    from weft_engine.providers.codex.server import Server
    from weft_engine.providers.codex.session import CodexSession

_NO_WEB = (
    "Codex may have had no web search: its current models get none from a model_provider of your own that lacks "
    "supports_standalone_web_search."
)


class CodexProvider(Provider):
    """Runs each step as a thread of one shared Codex app-server. `hidden` are other providers' secrets."""

    capabilities = frozenset({"structured:native", "session_resume", "session_fork", "tools", "media", "cwd"})

    def __init__(self, settings: ProviderSettings | None = None, hidden: Secrets | None = None) -> None:
        self._settings = settings or ProviderSettings()
        self._prices = Prices("openai", self._settings.prices)
        self.home = Home.read()
        self.account = self.home.account
        self._secrets = self.home.secrets + (hidden or Secrets())
        self._server: Server | None = None
        self._sessions = 0
        self._keys = CacheKeys()

    def has_credentials(self) -> bool | None:
        return self.home.has_credentials()

    def priced(self, request: AgentRequest) -> bool:
        model = request.model or self.home.config.get("model")
        return model is None or self._prices.knows(str(model))

    def check(self, request: AgentRequest) -> None:
        require_text_options("codex", request, ("system_prompt",))

    @asynccontextmanager
    async def open(self, request: AgentRequest, observer: Observer) -> AsyncIterator[Session]:
        if other := next((one for one in request.media if not one.is_image), None):
            raise UsageError(f"Codex takes images and text, and {other.path} is a PDF.", "Use claude or openai for it.")
        if WEB in request.tools:
            observer.caveat(WEB_FEES if self.home.searches_the_web else _NO_WEB)
        self._sessions += 1
        try:
            # Codex sets no cache breakpoints, so it does not matter where the prompts begin to differ.
            alike = replace(request, prompt="", model=request.model or self.home.config.get("model"))
            with self._keys.use(alike) as cache:
                session_class = await load(_session_class)
                async with family() as processes:
                    request = replace(request, environment=request.environment | processes.variables)
                    sandboxed = self._settings.sandbox
                    session = session_class(request, observer, self._prices, sandboxed, self._ensure_server, cache)
                    try:
                        await session.connect()
                        yield session
                    finally:
                        await session.close()
        finally:
            self._sessions -= 1

    async def aclose(self) -> None:
        # if sessions remain, another run shares this provider and will close it
        if self._server and not self._sessions:
            server, self._server = self._server, None
            await server.close()

    async def _ensure_server(self) -> Server:
        from weft_engine.providers.codex.server import Server

        earlier = self._server
        server = self._server = earlier if earlier and earlier.alive else Server(self.home, self._secrets)
        if earlier and earlier is not server:
            await earlier.close()
        await asyncio.shield(server.started)  # shielded, because other steps wait for it too
        return server


def _session_class() -> type[CodexSession]:
    from weft_engine.providers.codex.session import CodexSession

    return CodexSession
