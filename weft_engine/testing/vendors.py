"""A provider registry in which every name means the test's mock."""

from __future__ import annotations

from contextlib import AbstractAsyncContextManager
from dataclasses import replace

from weft_engine.errors import UsageError
from weft_engine.hints import Hint
from weft_engine.providers.mock import MockProvider, fixture_hint
from weft_engine.providers.protocol import AgentRequest, Observer, Provider, Session
from weft_engine.providers.registry import Providers
from weft_engine.testing.fixtures import FixtureError


def mock() -> MockProvider:
    """Scripted agents: `mock().on("review:*", value)`, where the first glob that matches a step's key wins."""
    return MockProvider()


class OnlyMock(Providers):
    """It builds no real provider and loads no plug-in, so it reads no vendor's login either."""

    def __init__(self, provider: MockProvider) -> None:
        self._mock = provider
        self._settings = {}
        self.loaded = {}

    def get(self, name: str, what: str = "provider") -> Provider:
        return self.loaded.setdefault(name, _Alias(self._mock, own_options=name == "mock"))


class _Alias(Provider):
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
        """Another vendor's options would be unknown to the mock."""
        return request if self._own_options else replace(request, options={})
