"""Which provider runs a step, and under which login."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace

from weft_engine.config.providers import ProviderSettings
from weft_engine.providers.claude import ClaudeProvider
from weft_engine.providers.mock import MockProvider
from weft_engine.providers.protocol import Provider
from weft_engine.values.errors import reject_unknown
from weft_engine.values.wire import JsonObject

OTHER = "other"

# The variables that decide whose account pays. A run records which were set, never their values.
_CREDENTIALS = {
    "claude": (
        "ANTHROPIC_API_KEY",
        "ANTHROPIC_AUTH_TOKEN",
        "ANTHROPIC_BASE_URL",
        "CLAUDE_CODE_OAUTH_TOKEN",
        "CLAUDE_CODE_USE_BEDROCK",
        "CLAUDE_CODE_USE_FOUNDRY",
        "CLAUDE_CODE_USE_VERTEX",
    ),
}
_LOCATIONS = ("PATH", "CLAUDE_CONFIG_DIR")


@dataclass(frozen=True)
class Route:
    name: str
    provider: Provider
    model: str | None
    effort: str | None
    # True when the step asked for another vendor, and there was none.
    same_vendor: bool = False
    # Credentials that the run began with, and this process lacks.
    missing: tuple[str, ...] = ()


def available(extra: Mapping[str, Provider], settings: Mapping[str, ProviderSettings]) -> dict[str, Provider]:
    return {"claude": ClaudeProvider(settings.get("claude")), "mock": MockProvider(), **extra}


def require_known(name: str, providers: Mapping[str, Provider]) -> None:
    reject_unknown("provider", [name], [*providers, OTHER])


@dataclass(frozen=True)
class Defaults:
    """One level of routing: a scope's, a workflow's or the config's."""

    provider: str | None = None
    model: str | None = None
    effort: str | None = None

    def over(self, base: Defaults) -> Defaults:
        """A model is inherited only together with its provider: no vendor knows another's names."""
        same = self.provider in (None, base.provider)
        return Defaults(
            self.provider or base.provider,
            self.model or (base.model if same else None),
            self.effort or base.effort,
        )


class Router:
    def __init__(self, providers: Mapping[str, Provider], routing: JsonObject, environment: JsonObject) -> None:
        self.providers = providers
        self._defaults = Defaults(**routing)
        self._routes: dict[tuple[Defaults, ...], Route] = {}
        self._missing = [name for name in environment["credentials"] if not os.environ.get(name)]

    def route(self, levels: tuple[Defaults, ...]) -> Route:
        """`levels` are what the workflow asks for, widest first. The run's own defaults lie under them."""
        if levels not in self._routes:
            self._routes[levels] = self._choose(levels)
        return self._routes[levels]

    def _choose(self, levels: tuple[Defaults, ...]) -> Route:
        chosen, same_vendor = self._defaults, False
        for level in levels:
            if level.provider:
                require_known(level.provider, self.providers)
                same_vendor = level.provider == OTHER
            other = replace(level, provider=self._defaults.provider)
            chosen = (other if level.provider == OTHER else level).over(chosen)
        assert chosen.provider is not None
        missing = tuple(name for name in self._missing if name in _CREDENTIALS.get(chosen.provider, ()))
        provider = self.providers[chosen.provider]
        return Route(chosen.provider, provider, chosen.model, chosen.effort, same_vendor, missing)


def current_environment() -> JsonObject:
    return {
        "locations": {name: os.environ.get(name) for name in _LOCATIONS},
        "credentials": [name for names in _CREDENTIALS.values() for name in names if os.environ.get(name)],
    }


def adopt_environment(recorded: JsonObject) -> None:
    """Make this process use the run's own login, whoever woke it."""
    unwanted = {name: None for names in _CREDENTIALS.values() for name in names}
    for name, value in (unwanted | recorded["locations"]).items():
        if value is not None:
            os.environ[name] = value
        elif name not in recorded["credentials"]:
            os.environ.pop(name, None)
