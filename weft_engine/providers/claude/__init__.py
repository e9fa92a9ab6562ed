"""Claude, through `claude-agent-sdk` and the user's Claude Code login or key."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from weft_engine.config.settings import ProviderSettings
from weft_engine.providers.claude import account
from weft_engine.providers.claude.key_helper import HelperKeys
from weft_engine.providers.claude.pool import ProcessPool
from weft_engine.providers.credentials import Secrets
from weft_engine.providers.imports import load
from weft_engine.providers.models import reject_foreign, vendor_of
from weft_engine.providers.prices import Prices
from weft_engine.providers.protocol import AgentRequest, Observer, Provider, Session, require_text_options
from weft_engine.providers.sharing import SharedStarts

if TYPE_CHECKING:
    from weft_engine.providers.claude.session import ClaudeSession


class ClaudeProvider(Provider):
    """Runs each step in a new Claude Code conversation. `hidden` are other providers' secrets, to keep from agents."""

    account = account.ACCOUNT
    capabilities = frozenset(
        {"structured:tool", "permission_hook", "session_resume", "session_fork", "tools", "media", "cwd"}
    )

    def __init__(self, settings: ProviderSettings | None = None, hidden: Secrets | None = None) -> None:
        self._settings = settings or ProviderSettings()
        self._secrets = account.secrets() + (hidden or Secrets())
        self._prices = Prices("anthropic", self._settings.prices)
        self._shared = SharedStarts()
        self._pool = ProcessPool()
        self.helper_keys = HelperKeys()

    def has_credentials(self) -> bool | None:
        return account.has_credentials()

    def priced(self, request: AgentRequest) -> bool:
        """Return whether the request's cost will be known: its model is one of Claude Code's own, or has a price."""
        return request.model is None or vendor_of(request.model) == "anthropic" or self._prices.knows(request.model)

    def check(self, request: AgentRequest) -> None:
        require_text_options("claude", request, ("system_prompt", "fallback_model"))
        reject_foreign(request.options.get("fallback_model"), "anthropic", "claude")

    @asynccontextmanager
    async def open(self, request: AgentRequest, observer: Observer) -> AsyncIterator[Session]:
        if account.has_helper():
            request = replace(request, environment=request.environment | self.helper_keys.listen())
        if helper := account.managed_helper():
            await self.helper_keys.ask(helper, account.helper_variables())
        first = self._shared.join(request)
        session_class = await load(_session_class)
        session = session_class(request, observer, self._prices, self._pool, first)
        try:
            await session.connect(self._settings.sandbox, self._secrets)
            yield session
            session.hand_back()
        finally:
            first.leave()
            await session.close()

    async def aclose(self) -> None:
        await self._pool.aclose()
        self.helper_keys.close()


def _session_class() -> type[ClaudeSession]:
    from weft_engine.providers.claude.session import ClaudeSession

    return ClaudeSession
