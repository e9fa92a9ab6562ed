"""Scripted agents for workflow tests: whichever provider a step names, it gets the test's mock."""

from __future__ import annotations

from contextlib import AbstractAsyncContextManager
from dataclasses import replace

from weft_engine.errors import UsageError
from weft_engine.hints import Hint
from weft_engine.providers.credentials import Secrets
from weft_engine.providers.mock import MockProvider, fixture_hint
from weft_engine.providers.protocol import AgentRequest, Observer, Provider, Session
from weft_engine.providers.registry import Providers
from weft_engine.testing.fixtures import FixtureError


def mock() -> MockProvider:
    """Create scripted agents: `mock().on("review:*", value)`. The first glob that matches a step's key wins."""
    return MockProvider()


class OnlyMock(Providers):
    """A registry in which every name is the mock. It loads no real provider or plug-in, so it reads no login."""

    def __init__(self, provider: MockProvider) -> None:
        self._mock = provider
        self._settings = {}
        self.loaded = {}
        self.secrets = Secrets()

    def get(self, name: str, what: str = "provider") -> Provider:
        return self.loaded.setdefault(name, _Alias(self._mock, own_options=name == "mock"))

    def require_tools(self, request: AgentRequest, name: str) -> None:
        """Take any name: a test reads none of the user's config, and starts no server."""


class _Alias(Provider):
    """The test's mock under one provider's name. A step that has no script raises `FixtureError`."""

    account = MockProvider.account
    capabilities = MockProvider.capabilities
    scripted = True

    def __init__(self, provider: MockProvider, *, own_options: bool) -> None:
        self._mock = provider
        self._own_options = own_options

    def priced(self, request: AgentRequest) -> bool:
        return True

    def check(self, request: AgentRequest) -> None:
        self._mock.check(self._for_mock(request))

    def open(self, request: AgentRequest, observer: Observer) -> AbstractAsyncContextManager[Session]:
        try:
            return self._mock.open(self._for_mock(request), observer)
        except UsageError as error:
            unscripted = error.hint == Hint.SCRIPT_MOCK
            raise FixtureError(f"{error.message} {fixture_hint(request)}" if unscripted else str(error)) from None

    def _for_mock(self, request: AgentRequest) -> AgentRequest:
        """Drop the options that were meant for another provider, which the mock would refuse."""
        return request if self._own_options else replace(request, options={})
