"""The OpenAI API or any compatible endpoint, with Weft's own file tools."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from weft_engine.config.mcp_servers import WEB
from weft_engine.config.settings import ProviderSettings
from weft_engine.errors import UsageError
from weft_engine.providers.failures import Failures
from weft_engine.providers.imports import load
from weft_engine.providers.openai_cache import CacheKeys
from weft_engine.providers.prices import Prices
from weft_engine.providers.protocol import Account, AgentRequest, Observer, Provider, Session, require_text_options
from weft_engine.util.variables import environ

if TYPE_CHECKING:
    from weft_engine.providers.openai.endpoint import Endpoint
    from weft_engine.providers.openai.session import OpenAISession

_DEFAULT_MODEL = "gpt-6.2-sol"


class OpenAIProvider(Provider):
    """Runs Weft's own agent loop against OpenAI, or against the compatible endpoint that `settings` names."""

    capabilities = frozenset(
        {"structured:tool", "permission_hook", "session_resume", "session_fork", "tools", "media", "cwd"}
    )

    def __init__(self, settings: ProviderSettings | None = None, name: str = "openai") -> None:
        self._settings = settings = settings or ProviderSettings()
        self._name = name
        official = settings.base_url is None
        if not (official or settings.model):
            raise UsageError(f"providers.{name} in your config has no model.", 'Add "model", for steps that name none.')
        # A custom endpoint is never sent OpenAI's key unless the user says so.
        self._key = settings.api_key_env or ("OPENAI_API_KEY" if official else None)
        self._prices = Prices("openai" if official else None, settings.prices)
        self._endpoint: Endpoint | None = None
        self._sessions = 0
        self._keys = CacheKeys()
        variables = tuple(filter(None, (self._key, "OPENAI_BASE_URL" if official else None)))
        login = (
            f"Set {self._key} where Weft starts." if self._key else f"Set providers.{name}.api_key_env in your config."
        )
        self.account = Account(settings.base_url or "openai", variables, (), login)

    def has_credentials(self) -> bool:
        return self._key is None or bool(environ.get(self._key))

    def priced(self, request: AgentRequest) -> bool:
        return self._prices.knows(self._model(request))

    def check(self, request: AgentRequest) -> None:
        require_text_options(self._name, request, ("system_prompt",))
        if WEB in request.tools and self._settings.base_url:
            raise UsageError(f'The endpoint {self._name} has no tool "web".', "Name an MCP server that searches.")

    @asynccontextmanager
    async def open(self, request: AgentRequest, observer: Observer) -> AsyncIterator[Session]:
        failures = Failures(self._name, self.account.login)
        if not self.has_credentials():
            raise failures.of_status(401, "there is none")
        self._sessions += 1
        try:
            async with AsyncExitStack() as stack:
                request = replace(request, model=self._model(request))
                cache = stack.enter_context(self._keys.use(request))
                endpoint_class, session_class = await load(_classes)
                key = environ[self._key] if self._key else None
                self._endpoint = self._endpoint or endpoint_class(self._settings.base_url, key, failures)
                session = session_class(request, observer, self._prices, self._endpoint, cache)
                await session.connect(stack, self._name)
                yield session
        finally:
            self._sessions -= 1

    async def aclose(self) -> None:
        # if sessions remain, another run shares this provider and will close it
        if self._endpoint and not self._sessions:
            endpoint, self._endpoint = self._endpoint, None
            await endpoint.close()

    def _model(self, request: AgentRequest) -> str:
        return request.model or self._settings.model or _DEFAULT_MODEL


def _classes() -> tuple[type[Endpoint], type[OpenAISession]]:
    from weft_engine.providers.openai.endpoint import Endpoint
    from weft_engine.providers.openai.session import OpenAISession

    return Endpoint, OpenAISession
