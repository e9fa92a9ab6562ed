"""What the user's Codex directory says, read without starting Codex."""

from __future__ import annotations

import json
import os
import tomllib
from pathlib import Path

from weft_engine.providers.credentials import Billing, Secrets, key_billing
from weft_engine.providers.failures import Failures
from weft_engine.providers.protocol import Account
from weft_engine.values.frozen import frozen
from weft_engine.values.variables import environ
from weft_engine.values.wire import JsonObject

_KEYS = ("CODEX_API_KEY", "OPENAI_API_KEY")
_CONFIG = "config.toml"
_SYSTEM = Path("/etc/codex")
FAILURES = Failures("Codex", "Run `codex login`, or set OPENAI_API_KEY where Weft starts.")


@frozen
class Home:
    path: Path
    config: JsonObject

    @classmethod
    def read(cls) -> Home:
        path = Path(environ.get("CODEX_HOME") or Path.home() / ".codex").absolute()
        try:
            return cls(path, tomllib.loads((path / _CONFIG).read_text(encoding="utf-8")))
        except (OSError, ValueError):  # Codex says what is wrong with it, if a step ever starts Codex
            return cls(path, {})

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
            return () if self.login_file.is_file() else _KEYS
        match self.config.get("model_providers"):
            case dict(providers) if isinstance(entry := providers.get(self._own_provider), dict):
                return (str(entry["env_key"]),) if "env_key" in entry else ()
        return ()

    @property
    def api_key(self) -> str | None:
        """The key to log in with. The user's own login or model provider goes before it."""
        return None if self._own_provider else next(filter(None, map(environ.get, self.keys)), None)

    @property
    def account(self) -> Account:
        endpoint = ("OPENAI_BASE_URL",) if self.keys == _KEYS else ()
        return Account("openai", (*self.keys, *endpoint), ("CODEX_HOME",), FAILURES.login)

    @property
    def secrets(self) -> Secrets:
        return Secrets(self.keys, (self.login_file,))

    def rule_files(self) -> list[str]:
        """They list commands that Codex may run without asking, and without its sandbox."""
        return [os.path.realpath(path) for home in (self.path, _SYSTEM) for path in home.glob("rules/*.rules")]

    def has_credentials(self) -> bool | None:
        if self._own_provider or self.login_file.is_file() or self.api_key:
            return True
        in_keyring = self.config.get("cli_auth_credentials_store") in ("keyring", "auto")
        return None if in_keyring or _SYSTEM.exists() else False

    def billing(self) -> Billing:
        if self._own_provider:
            return Billing("endpoint", f"model_provider in {_CONFIG}")
        if key := next(filter(environ.get, self.keys), None):
            return key_billing(key, "OPENAI_BASE_URL")
        try:
            login = json.loads(self.login_file.read_bytes())
        except (OSError, ValueError):
            login = None
        match login:
            case {"auth_mode": "apikey"}:
                return Billing("api_key", "Codex's login")
            case {"tokens": dict()}:
                return Billing("subscription", "Codex's ChatGPT login")
            case {"OPENAI_API_KEY": str()}:
                return Billing("api_key", "Codex's login")
        return Billing("unknown", "Codex's login")

    @property
    def _own_provider(self) -> str | None:
        name = self.config.get("model_provider")
        return name if isinstance(name, str) and name != "openai" else None
