"""Reads the user's Codex directory (`CODEX_HOME`), and finds out which login Codex has."""

from __future__ import annotations

import json
import os
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from weft_engine.config.clients import CODEX_MANAGED, codex_directory, codex_settings
from weft_engine.providers.credentials import Billing, Secrets, key_billing, keys_in, looks_secret
from weft_engine.providers.failures import Failures
from weft_engine.providers.protocol import Account
from weft_engine.util.json_data import JsonObject
from weft_engine.util.variables import environ

_KEYS = ("CODEX_API_KEY", "OPENAI_API_KEY")
_CONFIG = "config.toml"
_KEYRING_SECONDS = 10
FAILURES = Failures("Codex", "Run `codex login`, or set OPENAI_API_KEY where Weft starts.")


@dataclass(frozen=True)
class Home:
    """The user's Codex directory, with its merged config."""

    path: Path
    config: JsonObject
    # The login in the keyring: "ChatGPT", "API key", "" for none, or None if the keyring did not answer.
    in_keyring: str | None = ""

    @classmethod
    def read(cls) -> Home:
        """Read the user's Codex directory and config. If the login may be in the keyring, ask Codex which it is.

        A config that cannot be parsed counts as empty: Codex reports that if a step starts it.
        """
        files = (file for file in codex_settings() if file.path.name != "requirements.toml")
        home = cls(codex_directory(), {key: value for file in files for key, value in file.values.items()})
        if home.config.get("cli_auth_credentials_store") not in ("keyring", "auto") or home._own_provider:
            return home
        variables = frozenset((name, value) for name, value in environ.items() if name not in _KEYS)
        return cls(home.path, home.config, _login_status(variables, time.monotonic() // _KEYRING_SECONDS))

    @property
    def config_file(self) -> Path:
        return self.path / _CONFIG

    @property
    def login_file(self) -> Path:
        return self.path / "auth.json"

    @property
    def keys(self) -> tuple[str, ...]:
        """The variables that Codex takes its key from."""
        if not self._own_provider:
            return () if self.login_file.is_file() or self.in_keyring != "" else _KEYS
        match self.config.get("model_providers"):
            case dict(providers) if isinstance(entry := providers.get(self._own_provider), dict):
                return (str(entry["env_key"]),) if "env_key" in entry else ()
        return ()

    @property
    def api_key(self) -> str | None:
        """The key to log in with, or None if the user has a Codex login or their own model provider."""
        return None if self._own_provider else next(filter(None, map(environ.get, self.keys)), None)

    @property
    def account(self) -> Account:
        endpoint = ("OPENAI_BASE_URL",) if self.keys == _KEYS else ()
        return Account("openai", (*self.keys, *endpoint), ("CODEX_HOME",), FAILURES.login)

    @property
    def secrets(self) -> Secrets:
        """Return the variables, files and keys of the user's Codex login, to hide from agents.

        The config is hidden too, since it may hold the tokens of model providers and of MCP servers.
        """
        keys = [self._login().get("OPENAI_API_KEY")]
        for file in codex_settings():
            for name in file.table("model_providers"):
                keys.append(file.get("model_providers", name, "experimental_bearer_token"))
                sent = (file.table("model_providers", name, table) for table in ("http_headers", "query_params"))
                keys += [value for table in sent for key, value in table.items() if _names_a_key(key)]
        return Secrets(self.keys, (self.login_file, self.config_file), keys_in(keys))

    @property
    def searches_the_web(self) -> bool:
        """Whether Codex offers every model its web tool. The user's own model provider must say that it can."""
        if not self._own_provider:
            return True
        match self.config.get("model_providers"):
            case dict(providers) if isinstance(entry := providers.get(self._own_provider), dict):
                return entry.get("supports_standalone_web_search") is True
        return False

    def rule_files(self) -> list[str]:
        """Return Codex's rule files, which list commands that it may run without asking and outside its sandbox."""
        return [os.path.realpath(path) for home in (self.path, CODEX_MANAGED) for path in home.glob("rules/*.rules")]

    def has_credentials(self) -> bool | None:
        """Return whether Codex has a login or key, or None if it may have one that cannot be seen from here."""
        if self._own_provider or self.login_file.is_file() or self.in_keyring or self.api_key:
            return True
        return None if self.in_keyring is None or CODEX_MANAGED.exists() else False

    def billing(self) -> Billing:
        """Return which account pays: the user's own endpoint, a key in the environment, or Codex's stored login."""
        if self._own_provider:
            return Billing("endpoint", f"model_provider in {_CONFIG}")
        if key := next(filter(environ.get, self.keys), None):
            return key_billing(key, "OPENAI_BASE_URL")
        if self.in_keyring:
            return Billing(
                "subscription" if "ChatGPT" in self.in_keyring else "api_key", "Codex's login in the keyring"
            )
        match self._login():
            case {"auth_mode": "apikey"}:
                return Billing("api_key", "Codex's login")
            case {"tokens": dict()}:
                return Billing("subscription", "Codex's ChatGPT login")
            case {"OPENAI_API_KEY": str()}:
                return Billing("api_key", "Codex's login")
        return Billing("unknown", "Codex's login")

    def _login(self) -> JsonObject:
        with suppress(OSError, ValueError):
            if isinstance(login := json.loads(self.login_file.read_bytes()), dict):
                return login
        return {}

    @property
    def _own_provider(self) -> str | None:
        name = self.config.get("model_provider")
        return name if isinstance(name, str) and name != "openai" else None


def _names_a_key(header: str) -> bool:
    return looks_secret(header) or "auth" in header.lower()


@lru_cache(maxsize=1)
def _login_status(variables: frozenset[tuple[str, str]], period: float) -> str | None:
    """Ask `codex login status` which login is in the keyring. The answer is cached until `period` changes."""
    from codex_cli_bin import bundled_codex_path  # type: ignore[import-untyped]

    try:
        done = subprocess.run(
            [bundled_codex_path(), "login", "status"],
            env=dict(variables),
            cwd="/",  # where no project has a config
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_KEYRING_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired):  # a locked keyring waits for its password
        return None
    return "" if done.returncode else "ChatGPT" if b"ChatGPT" in done.stderr + done.stdout else "API key"
