"""Tracks whose account pays for agents.

A run records its credentials by name, gets the same login back when it is woken, and hides keys from the commands that
agents run.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from weft_engine.config.settings import ProviderSettings
from weft_engine.config.user_credentials import is_credential, private_paths, settings_with_credentials
from weft_engine.journal.events import Logins
from weft_engine.providers.protocol import Account
from weft_engine.util.variables import environ

_SHORTEST_KEY = 16
_SECRET = re.compile(r"KEY|SECRET|TOKEN|PASSWORD|CREDENTIAL|CUSTOM_HEADERS", re.IGNORECASE)

_BILLS = {
    "subscription": "your subscription",
    "api_key": "an API account, by the token",
    "cloud": "your cloud account",
    "endpoint": "whatever your own endpoint charges",
    "unknown": "an account of unknown kind",
}


@dataclass(frozen=True)
class Secrets:
    """The variables and files to hide from an agent's shell, besides every variable whose name looks secret.

    `files` may name folders too. `values` are the keys in those files, which are also scrubbed from what a run stores.
    """

    variables: tuple[str, ...] = ()
    files: tuple[Path, ...] = ()
    values: tuple[str, ...] = field(default=(), repr=False)

    def __add__(self, other: Secrets) -> Secrets:
        return Secrets(self.variables + other.variables, self.files + other.files, self.values + other.values)

    def set_variables(self) -> list[str]:
        """Return the names of the variables to hide that are set in the run's environment."""
        return [name for name, value in environ.items() if name in self.variables or is_credential(name, value)]

    def existing_files(self) -> list[str]:
        """Return the real paths of the files to hide that exist."""
        own = (Path(os.path.realpath(path)) for path in self.files if path.exists())
        found = {*own, *private_paths(), *settings_with_credentials()}
        return sorted(str(path) for path in found if found.isdisjoint(path.parents))


def looks_secret(name: str) -> bool:
    """Return whether a variable's name suggests a secret, because it contains KEY, TOKEN or the like."""
    return bool(_SECRET.search(name))


def keys_in(texts: Iterable[object]) -> tuple[str, ...]:
    """The keys in these settings. One may be bare, or end a line such as `Authorization: Bearer ...`."""
    lines = (line.split() for text in texts if isinstance(text, str) for line in text.splitlines())
    return tuple(words[-1] for words in lines if words and len(words[-1]) >= _SHORTEST_KEY)


class Billing(NamedTuple):
    """The kind of account that pays, and the variable or file that determines it."""

    kind: Literal["subscription", "api_key", "cloud", "endpoint", "unknown"]
    source: str

    def __str__(self) -> str:
        return f"{_BILLS[self.kind]} ({self.source})"


def key_billing(key: str, address: str) -> Billing:
    """Return the billing for the key in the variable `key`: a custom endpoint's if the variable `address` is set."""
    return Billing("endpoint", f"{address} with {key}") if environ.get(address) else Billing("api_key", key)


def vendor_keys(accounts: Iterable[Account], endpoints: Iterable[ProviderSettings]) -> list[str]:
    """Return the variables that hold a real key, as opposed to a URL, a switch or a placeholder such as "ollama"."""
    names = [name for account in accounts for name in account.variables if looks_secret(name)]
    names += [endpoint.api_key_env for endpoint in endpoints if endpoint.api_key_env]
    return [name for name in names if len(environ.get(name, "")) >= _SHORTEST_KEY]


def current_environment(accounts: list[Account]) -> Logins:
    """Return which credential variables are set (never their values), and where the vendors keep their config."""
    variables = list(dict.fromkeys(name for account in accounts for name in account.variables))
    locations = ["PATH", *(name for account in accounts for name in account.locations)]
    return {
        "locations": {name: environ.get(name) for name in locations},
        "credentials": [name for name in variables if environ.get(name)],
        "unset": [name for name in variables if not environ.get(name)],
    }


def missing_credentials(recorded: Logins) -> list[str]:
    """Return the credential variables that were set when the run began but are not set now."""
    return [name for name in recorded["credentials"] if not environ.get(name)]


def with_login(variables: Mapping[str, str], recorded: Logins) -> dict[str, str]:
    """Return `variables` with the run's recorded config folders, and without the credentials that it did not have."""
    merged = {**variables, **dict.fromkeys(recorded["unset"]), **recorded["locations"]}
    return {name: value for name, value in merged.items() if value is not None}
