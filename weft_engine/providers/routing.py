"""Chooses the provider, model and effort for each agent step."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial

from weft_engine.errors import UsageError
from weft_engine.journal.events import Logins, Routing
from weft_engine.providers.credentials import missing_credentials
from weft_engine.providers.models import is_foreign, reject_foreign, vendor_of
from weft_engine.providers.protocol import Provider
from weft_engine.providers.registry import OTHER, Providers

# These providers run a step only when it names them.
_NEVER_CHOSEN = ("mock", "host")
# An MCP client's name begins with that of its vendor's provider.
_CLIENTS = ("claude", "codex", "gemini", "opencode")


@dataclass(frozen=True)
class Route:
    """The provider, model and effort chosen for one step."""

    name: str
    provider: Provider
    model: str | None
    effort: str | None
    # True if the step asked for another vendor and none was available. A scripted provider never sets it.
    same_vendor: bool = False
    # The credential variables that the run began with and that this process lacks.
    missing: tuple[str, ...] = ()
    # For a step that asked for another vendor: the route to use if that vendor refuses the account.
    fallback: Route | None = None
    # Gives a caveat if the account that would pay now is not the one that the run announced.
    account_change: Callable[[], str | None] = field(default=lambda: None, compare=False)


@dataclass(frozen=True)
class Defaults:
    """The provider, model and effort that one level asks for: a scope, a workflow or the config."""

    provider: str | None = None
    model: str | None = None
    effort: str | None = None

    def over(self, base: Defaults) -> Defaults:
        """Fill the gaps from `base`. Its model is inherited only if the provider is the same."""
        same = self.provider in (None, base.provider)
        return Defaults(
            self.provider or base.provider,
            self.model or (base.model if same else None),
            self.effort or base.effort,
        )


def require_known(name: str, providers: Providers) -> None:
    """Raise `UsageError` unless `name` is a provider or "other"."""
    if name != OTHER:
        providers.get(name)


def require_login(name: str, providers: Providers, place: str) -> None:
    """Raise `UsageError` if the provider certainly has no credentials. `place` begins the message."""
    if name != OTHER and (provider := providers.get(name)).has_credentials() is False:
        raise UsageError(f"{place}: The provider {name} has no login or key.", provider.account.login)


def run_routing(
    providers: Providers, configured: Defaults, earlier: str | None, client: str | None, named: Iterable[str] = ()
) -> Routing:
    """Decide a run's default provider and its alternatives. The run records them, so that a resume uses the same.

    `earlier` is a provider chosen before, `client` is the name of the calling MCP client, and `named` are the providers
    that the workflow's source names.
    """
    answers = {name: p.has_credentials() for name, p in providers.loaded.items() if name not in _NEVER_CHOSEN}
    sure = [name for name, answer in answers.items() if answer]
    possible = sure + [name for name, answer in answers.items() if answer is None]
    chatting = [name for name in _CLIENTS if (client or "").lower().startswith(name)]
    calling = [name for name in chatting if name in possible]
    name = configured.provider
    if name is None:
        # A key in the environment may be there for another program. A chat never turns to one, even if its own login
        # does not reach Weft. In a shell, a client's login goes before a key that comes without a gateway.
        has_login = any(one in sure and not providers.relies_on_a_key(one) for one in _CLIENTS)
        keyed = filter(providers.has_only_a_key, possible)
        stray = [one for one in keyed if chatting or (has_login and providers.billing(one).kind != "endpoint")]
        usable = calling + [one for one in possible if one not in stray]
        name = _provider_of_model(providers, configured.model, earlier or next(iter(usable), "claude"), sure)
    providers.get(name, "provider in the config")
    # A bare key counts only for the default provider and the chat's own, which the user pays for in any case.
    others = [one for one in sure if one in (name, *calling) or not providers.has_only_a_key(one)]
    return {
        "provider": name,
        "model": configured.model,
        "effort": configured.effort,
        "logged_in": sure,
        "others": others,
        "expected": list(dict.fromkeys([name, _other_than(providers, name, others), *named])),
        "billing": {one: str(providers.billing(one)) for one in possible if not providers.get(one).scripted},
    }


def _other_than(providers: Providers, usual: str, others: list[str]) -> str:
    """Return the first of `others` whose vendor differs from that of `usual`, or else `usual`."""
    provider = providers.get(usual)
    if provider.scripted:  # a scripted run must not switch to a paid provider
        return usual
    return next((name for name in others if providers.get(name).account.vendor != provider.account.vendor), usual)


def _provider_of_model(providers: Providers, model: str | None, inherited: str, logged_in: list[str]) -> str:
    """Return the provider for a model named without one: `inherited`, unless the model is another vendor's."""
    if not is_foreign(model, providers.get(inherited).account.vendor):
        return inherited
    owners = (name for name in logged_in if providers.get(name).account.vendor == vendor_of(model))
    return next(owners, inherited)


class Router:
    """Resolves each step's `Route` from the routing that the run recorded at its start."""

    def __init__(self, providers: Providers, routing: Routing, environment: Logins) -> None:
        self.providers = providers
        self._defaults = Defaults(routing["provider"], routing["model"], routing["effort"])
        self._logged_in: list[str] = routing["logged_in"]
        self._others: list[str] = routing.get("others", self._logged_in)
        self._routes: dict[tuple[Defaults, ...], Route] = {}
        self._announced = routing.get("billing", {})
        self._missing = missing_credentials(environment)

    def route(self, levels: tuple[Defaults, ...]) -> Route:
        """Return the route for `levels`, the workflow's choices, outermost first, on top of the run's defaults."""
        if levels not in self._routes:
            self._routes[levels] = replace(self._choose(levels, self._others), fallback=self._fallback(levels))
        return self._routes[levels]

    def _fallback(self, levels: tuple[Defaults, ...]) -> Route | None:
        """Return the route as if no other vendor were available, or None if a model was named for that vendor."""
        first = next((index for index, level in enumerate(levels) if level.provider == OTHER), None)
        if first is None or any(level.model for level in levels[first:]):
            return None
        route = self._choose(levels, [])
        return None if route.name == self._choose(levels, self._others).name else route

    def _choose(self, levels: tuple[Defaults, ...], others: list[str]) -> Route:
        chosen, same_vendor = self._defaults, False
        name = usual = str(chosen.provider)
        for level in levels:
            if level.provider == OTHER:
                name = _other_than(self.providers, usual, others)
                same_vendor = name == usual and not self.providers.get(name).scripted
            elif level.provider or name != _provider_of_model(self.providers, level.model, name, self._logged_in):
                name = usual = level.provider or _provider_of_model(self.providers, level.model, name, self._logged_in)
                same_vendor = False
            chosen = replace(level, provider=name).over(chosen)
        provider = self.providers.get(name)
        model = chosen.model or self.providers.settings(name).model
        reject_foreign(model, provider.account.vendor, name)
        missing = tuple(variable for variable in self._missing if variable in provider.account.variables)
        return Route(
            name, provider, model, chosen.effort, same_vendor, missing, None, partial(self._account_change, name)
        )

    def _account_change(self, name: str) -> str | None:
        if name not in self._announced or (now := str(self.providers.billing(name))) == self._announced[name]:
            return None
        return f"The login for {name} changed during the run. Its later steps bill {now}."
