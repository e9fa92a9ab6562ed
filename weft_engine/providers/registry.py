"""The providers that a run can name."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from weft_engine.config.files import user_mcp_servers
from weft_engine.config.mcp_servers import find_servers
from weft_engine.config.places import user_directory
from weft_engine.config.settings import ProviderSettings
from weft_engine.errors import UsageError, reject_unknown
from weft_engine.providers.acp import KNOWN_NAMES, AcpProvider, programs
from weft_engine.providers.claude import ClaudeProvider
from weft_engine.providers.claude import account as claude_account
from weft_engine.providers.codex import CodexProvider
from weft_engine.providers.codex.home import Home
from weft_engine.providers.credentials import Billing, Secrets, key_billing
from weft_engine.providers.host import HOST, HostProvider
from weft_engine.providers.mock import MockProvider
from weft_engine.providers.openai import OpenAIProvider
from weft_engine.providers.protocol import AgentRequest, Provider
from weft_engine.util.json_data import digest
from weft_engine.util.secrets import Scrubber
from weft_engine.util.variables import environ

if TYPE_CHECKING:
    from importlib.metadata import EntryPoints

OTHER = "other"
ENTRY_POINTS = "weft.providers"

_NO_ENDPOINT = ("claude", "codex", "mock", "host", OTHER)


class Providers:
    """Looks providers up by name.

    `loaded` has the built-in ones, the user's endpoints, ACP agents and `extra`, in order of preference. Installed
    plug-ins are added to it when they are first named. `hidden` are further secrets to keep from agents.
    """

    def __init__(
        self, extra: Mapping[str, Provider], settings: Mapping[str, ProviderSettings], hidden: Secrets | None = None
    ) -> None:
        self._settings = settings
        keys = tuple(entry.api_key_env for entry in settings.values() if entry.api_key_env)
        secrets = Secrets(keys) + (hidden or Secrets()) + claude_account.secrets() + Home.read().secrets
        if any(entry.env or entry.headers for entry in user_mcp_servers().values()):  # they may hold tokens
            secrets += Secrets(files=(user_directory() / "config.json",))
        # A plug-in keeps its name, unless the config gives that name a command.
        agents = [one for one in programs(settings) if one.settings.acp or one.name not in _installed().names]
        for agent in agents:
            secrets += agent.secrets()
        self.secrets = secrets
        self.loaded: dict[str, Provider] = {
            "claude": ClaudeProvider(self.settings("claude"), secrets),
            "codex": CodexProvider(self.settings("codex"), secrets),
            "openai": OpenAIProvider(self.settings("openai")),
            "mock": MockProvider(),
            HOST: HostProvider(),
        }
        for name, entry in settings.items():
            if name in _NO_ENDPOINT and entry != replace(entry, base_url=None, api_key_env=None):
                raise UsageError(
                    f"providers.{name} in your config cannot have base_url or api_key_env.",
                    "Give an OpenAI-compatible endpoint a name of its own.",
                )
            if entry.acp and (name in _NO_ENDPOINT or name == "openai"):
                raise UsageError(f"providers.{name} in your config cannot have acp.", "Give it a name of its own.")
            if (entry.write or entry.env) and name not in (agent.name for agent in agents):
                raise UsageError(f"providers.{name} in your config has write or env, which only an ACP agent takes.")
            if entry.base_url and name not in self.loaded:
                self.loaded[name] = OpenAIProvider(entry, name)
        self.loaded.update({agent.name: AcpProvider(agent, secrets) for agent in agents})
        self.loaded.update(extra)
        for name in settings:
            self.get(name, "provider in your config")

    def hide_keys(self, secrets: Scrubber) -> None:
        """Have `secrets` scrub the keys in the clients' files, and from now on those that an `apiKeyHelper` prints."""
        secrets.hide(self.secrets.values)
        for provider in self.loaded.values():
            if isinstance(provider, ClaudeProvider):
                provider.helper_keys.hide = secrets.hide

    def settings(self, name: str) -> ProviderSettings:
        """Return the user's settings for a provider, or the defaults."""
        return self._settings.get(name) or ProviderSettings()

    def get(self, name: str, what: str = "provider") -> Provider:
        """Return a provider, loading a plug-in if needed. `what` describes the name in the error for an unknown one."""
        if name not in self.loaded:
            self.loaded[name] = self._plug_in(name, what)
        return self.loaded[name]

    def require_tools(self, request: AgentRequest, name: str) -> None:
        """Raise `UsageError` unless the user has every tool that a request to the provider `name` asks for."""
        find_servers(request.tools, request.project or request.cwd, name)

    def billing(self, name: str) -> Billing:
        """Return which kind of account pays for that provider's agents."""
        match provider := self.get(name):
            case ClaudeProvider():
                return claude_account.billing()
            case CodexProvider():
                return provider.home.billing()
            case AcpProvider():
                return provider.program.billing()
            case OpenAIProvider() if self.settings(name).base_url:
                return Billing("endpoint", f"providers.{name}.base_url")
            case OpenAIProvider():
                return key_billing(provider.account.variables[0], "OPENAI_BASE_URL")
        return Billing("unknown", "a plug-in")

    def account_id(self, name: str) -> str:
        """Return a digest that is the same in all runs that use this provider with the same login and address."""
        account, settings = self.get(name).account, self.settings(name)
        names = (*account.variables, *account.locations, settings.api_key_env or "")
        return digest(ascii([name, settings.base_url, *(environ.get(variable) for variable in names)]))

    def has_only_a_key(self, name: str) -> bool:
        """Return whether the only sign of this provider is a key in the environment, maybe another program's."""
        return name not in self._settings and self.relies_on_a_key(name)

    def relies_on_a_key(self, name: str) -> bool:
        """Whether this is a built-in provider that has no login, and would use a key from the environment."""
        match self.get(name):
            case ClaudeProvider():
                return not claude_account.is_set_up()
            case CodexProvider():
                return Home.read().api_key is not None
            case AcpProvider(program=program):
                return not (program.settings.acp or program.is_set_up())
            case provider:
                return isinstance(provider, OpenAIProvider) and name == "openai"

    async def aclose(self) -> None:
        """Close every provider. A failure is only logged, so that it cannot keep a run from ending."""
        closing = [provider.aclose() for provider in self.loaded.values()]
        for outcome in await asyncio.gather(*closing, return_exceptions=True):
            if outcome is not None:
                logging.getLogger(__name__).warning("A provider did not close.", exc_info=outcome)

    def _plug_in(self, name: str, what: str) -> Provider:
        installed = _installed()
        if name in KNOWN_NAMES and name not in installed.names:
            raise UsageError(
                f"The provider {name} cannot run, since {name} is not on PATH.",
                f"Install it, or give its command as providers.{name}.acp in your config.",
            )
        reject_unknown(what, [name], [*self.loaded, *sorted(installed.names - set(self.loaded))])
        try:
            provider: Provider = installed[name].load()(self.settings(name))
        except Exception as error:
            raise UsageError(
                f'The provider "{name}" ({installed[name].value}) cannot be loaded: {error!r}.',
                "Repair or remove the package that installs it.",
            ) from error
        return provider


def _installed() -> EntryPoints:
    from importlib.metadata import entry_points  # scanning every distribution is slow

    return entry_points(group=ENTRY_POINTS)
