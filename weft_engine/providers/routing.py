"""Which provider runs a step."""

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

# They run only the steps that are sent to them by name.
_NEVER_CHOSEN = ("mock", "host")
# An MCP client's name begins with that of its vendor's provider.
_CLIENTS = ("claude", "codex")


@dataclass(frozen=True)
class Route:
    name: str
    provider: Provider
    model: str | None
    effort: str | None
    # True when the step asked for another vendor, and there was none. A script is no vendor's.
    same_vendor: bool = False
    # Credentials that the run began with, and this process lacks.
    missing: tuple[str, ...] = ()
    # For a step that asked for another vendor: where it goes if that one refuses the account.
    fallback: Route | None = None
    # Gives a caveat if the account that would pay now is not the one that the run announced.
    account_change: Callable[[], str | None] = field(default=lambda: None, compare=False)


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


def require_known(name: str, providers: Providers) -> None:
    if name != OTHER:
        providers.get(name)


def require_login(name: str, providers: Providers, place: str) -> None:
    """Refuse a provider that is sure to have no credentials."""
    if name != OTHER and (provider := providers.get(name)).has_credentials() is False:
        raise UsageError(f"{place}: The provider {name} has no login or key.", provider.account.login)


def run_routing(
    providers: Providers, configured: Defaults, earlier: str | None, client: str | None, named: Iterable[str] = ()
) -> Routing:
    """The choices that a run records when it starts, so that no wake makes them differently.

    `named` are the providers that the workflow's source names.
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
        name = _owner(providers, configured.model, earlier or next(iter(usable), "claude"), sure)
    providers.get(name, "provider in the config")
    # The user pays for the default and for the chat in any case.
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
    provider = providers.get(usual)
    if provider.scripted:  # a rehearsal must not start to pay
        return usual
    return next((name for name in others if providers.get(name).account.vendor != provider.account.vendor), usual)


def _owner(providers: Providers, model: str | None, inherited: str, logged_in: list[str]) -> str:
    """Who runs a model that was named without a provider."""
    if not is_foreign(model, providers.get(inherited).account.vendor):
        return inherited
    owners = (name for name in logged_in if providers.get(name).account.vendor == vendor_of(model))
    return next(owners, inherited)


class Router:
    def __init__(self, providers: Providers, routing: Routing, environment: Logins) -> None:
        self.providers = providers
        self._defaults = Defaults(routing["provider"], routing["model"], routing["effort"])
        self._logged_in: list[str] = routing["logged_in"]
        self._others: list[str] = routing.get("others", self._logged_in)
        self._routes: dict[tuple[Defaults, ...], Route] = {}
        self._announced = routing.get("billing", {})
        self._missing = missing_credentials(environment)

    def route(self, levels: tuple[Defaults, ...]) -> Route:
        """`levels` are what the workflow asks for, widest first. The run's own defaults lie under them."""
        if levels not in self._routes:
            self._routes[levels] = replace(self._choose(levels, self._others), fallback=self._fallback(levels))
        return self._routes[levels]

    def _fallback(self, levels: tuple[Defaults, ...]) -> Route | None:
        """The route as if there were no other vendor. A model that is named for the other one rules that out."""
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
            elif level.provider or name != _owner(self.providers, level.model, name, self._logged_in):
                name = usual = level.provider or _owner(self.providers, level.model, name, self._logged_in)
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
