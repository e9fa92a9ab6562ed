"""Whether Claude Code has a login, as far as files, settings and variables tell."""

from __future__ import annotations

import json
import sys
from contextlib import suppress
from pathlib import Path

from weft_engine.config.clients import CLAUDE_MANAGED, claude_directory, claude_settings
from weft_engine.providers.claude.settings import variables
from weft_engine.providers.credentials import SHORTEST_KEY, Billing, Secrets, looks_secret
from weft_engine.providers.failures import Failures
from weft_engine.providers.protocol import Account
from weft_engine.util.variables import environ

_KEYS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
_SUBSCRIPTION = "CLAUDE_CODE_OAUTH_TOKEN"
_CLOUDS = ("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_FOUNDRY", "CLAUDE_CODE_USE_VERTEX")
_LOGINS = (*_KEYS, _SUBSCRIPTION, *_CLOUDS)
ACCOUNT = Account(
    "anthropic",
    (*_LOGINS, "ANTHROPIC_BASE_URL"),
    ("CLAUDE_CONFIG_DIR",),
    "Run `claude` and /login, or set ANTHROPIC_API_KEY where Weft starts. Claude Code keeps "
    "CLAUDE_CODE_OAUTH_TOKEN from MCP servers: if that is your login, run `weft` in a terminal, or use the provider "
    '"host", with which the assistant does the steps.',
)
FAILURES = Failures("Claude", ACCOUNT.login)


def secrets() -> Secrets:
    """The login file, and the settings files that hold a key or, in a helper's command, may."""
    keyed = [f.path for f in claude_settings() if f.get("apiKeyHelper") or any(map(looks_secret, f.table("env")))]
    return Secrets(files=(_login_file(), *keyed))


def keys_in_settings() -> list[str]:
    """The values of the keys that Claude Code is given by the user's settings, and not by the run's variables."""
    given = variables(claude_settings())
    return [given[name] for name in (*_KEYS, _SUBSCRIPTION) if len(given.get(name, "")) >= SHORTEST_KEY]


def state_file() -> Path:
    """It holds the user's MCP servers too."""
    return Path(environ.get("CLAUDE_CONFIG_DIR") or Path.home(), ".claude.json")


def _login_file() -> Path:
    return claude_directory() / ".credentials.json"


def _mentions(path: Path, key: str) -> bool:
    with suppress(OSError):
        return f'"{key}"'.encode() in path.read_bytes()
    return False


def billing() -> Billing:
    """A cloud goes before a key, and a key or its helper before a subscription."""
    files = claude_settings()
    given = {**environ, **variables(files)}
    if cloud := next(filter(given.get, _CLOUDS), None):
        return Billing("cloud", cloud)
    helper = "apiKeyHelper" if any(file.get("apiKeyHelper") for file in files) else None
    if key := next(filter(given.get, _KEYS), helper):
        gateway = given.get("ANTHROPIC_BASE_URL")
        return Billing("endpoint", f"ANTHROPIC_BASE_URL with {key}") if gateway else Billing("api_key", key)
    if given.get(_SUBSCRIPTION):
        return Billing("subscription", _SUBSCRIPTION)
    if _mentions(state_file(), "primaryApiKey"):
        return Billing("api_key", "Claude Code's Console login")
    subscribed = _mentions(_login_file(), "claudeAiOauth") or _mentions(state_file(), "oauthAccount")
    return Billing("subscription" if subscribed else "unknown", "Claude Code's login")


def is_set_up() -> bool:
    """Whether the user has given Claude Code a login, as opposed to having an API key in the environment."""
    if any(map(environ.get, (_SUBSCRIPTION, *_CLOUDS))) or _login_file().is_file():
        return True
    files = claude_settings()
    if any(file.get("apiKeyHelper") for file in files) or any(map(variables(files).get, _LOGINS)):
        return True
    return _mentions(state_file(), "oauthAccount") or _mentions(state_file(), "primaryApiKey") or _key_is_approved()


def _key_is_approved() -> bool:
    """Claude Code asks before it uses ANTHROPIC_API_KEY, and keeps the end of a key that the user agreed to."""
    with suppress(OSError, ValueError):
        match json.loads(state_file().read_bytes()):
            case {"customApiKeyResponses": {"approved": list(endings)}}:
                return environ.get("ANTHROPIC_API_KEY", "")[-20:] in endings
    return False


def imports_approved(project: str) -> bool:
    """Whether the user has told Claude Code that this project's instructions may bring in files from outside it."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        return json.loads(state_file().read_bytes())["projects"][project]["hasClaudeMdExternalIncludesApproved"] is True
    return False


def has_credentials() -> bool | None:
    if any(map(environ.get, _KEYS)) or is_set_up():
        return True
    # The keychain, a profile or an administrator's policy may hold one, and asking them takes a process.
    unseen = (Path.home() / ".config" / "anthropic", CLAUDE_MANAGED)
    return None if sys.platform == "darwin" or any(path.exists() for path in unseen) else False
