"""Whether Claude Code has a login, as far as files and variables tell."""

from __future__ import annotations

import json
import sys
from contextlib import suppress
from pathlib import Path

from weft_engine.providers.credentials import Billing, Secrets, key_billing
from weft_engine.providers.failures import Failures
from weft_engine.providers.protocol import Account
from weft_engine.values.variables import environ

_KEYS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
_SUBSCRIPTION = "CLAUDE_CODE_OAUTH_TOKEN"
_CLOUDS = ("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_FOUNDRY", "CLAUDE_CODE_USE_VERTEX")
_LOGINS = (*_KEYS, _SUBSCRIPTION, *_CLOUDS)
ACCOUNT = Account(
    "anthropic",
    (*_LOGINS, "ANTHROPIC_BASE_URL"),
    ("CLAUDE_CONFIG_DIR",),
    "Run `claude` and /login, or set ANTHROPIC_API_KEY where Weft starts.",
)
FAILURES = Failures("Claude", ACCOUNT.login)


def secrets() -> Secrets:
    return Secrets(files=(_login_file(),))


def directory() -> Path:
    return Path(environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")


def state_file() -> Path:
    """It holds the user's MCP servers too."""
    return Path(environ.get("CLAUDE_CONFIG_DIR") or Path.home(), ".claude.json")


def _login_file() -> Path:
    return directory() / ".credentials.json"


def _mentions(path: Path, key: str) -> bool:
    with suppress(OSError):
        return f'"{key}"'.encode() in path.read_bytes()
    return False


def billing() -> Billing:
    """A cloud goes before a key, and a key before a subscription."""
    if cloud := next(filter(environ.get, _CLOUDS), None):
        return Billing("cloud", cloud)
    if key := next(filter(environ.get, _KEYS), None):
        return key_billing(key, "ANTHROPIC_BASE_URL")
    if environ.get(_SUBSCRIPTION):
        return Billing("subscription", _SUBSCRIPTION)
    if _mentions(state_file(), "primaryApiKey"):
        return Billing("api_key", "Claude Code's Console login")
    subscribed = _mentions(_login_file(), "claudeAiOauth") or _mentions(state_file(), "oauthAccount")
    return Billing("subscription" if subscribed else "unknown", "Claude Code's login")


def is_set_up() -> bool:
    """Whether the user has given Claude Code a login, as opposed to having an API key in the environment."""
    if any(map(environ.get, (_SUBSCRIPTION, *_CLOUDS))) or _login_file().is_file():
        return True
    return _mentions(state_file(), "oauthAccount") or _mentions(state_file(), "primaryApiKey") or _key_is_approved()


def _key_is_approved() -> bool:
    """Claude Code asks before it uses ANTHROPIC_API_KEY, and keeps the end of a key that the user agreed to."""
    with suppress(OSError, ValueError):
        match json.loads(state_file().read_bytes()):
            case {"customApiKeyResponses": {"approved": list(endings)}}:
                return environ.get("ANTHROPIC_API_KEY", "")[-20:] in endings
    return False


def has_credentials() -> bool | None:
    if any(map(environ.get, _KEYS)) or is_set_up():
        return True
    # The keychain, a profile or an administrator's key helper may hold one, and asking them takes a process.
    unseen = (Path.home() / ".config" / "anthropic", Path("/etc/claude-code"))
    return None if sys.platform == "darwin" or any(path.exists() for path in unseen) else False
