"""Finds out which login Claude Code has, from its files, its settings and the environment."""

from __future__ import annotations

import json
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Literal

from weft_engine.config.clients import CLAUDE_MANAGED, claude_directory, claude_settings, claude_state_file
from weft_engine.providers.claude.key_helper import pipes_folder
from weft_engine.providers.claude.settings import variables
from weft_engine.providers.credentials import Billing, Secrets, keys_in, looks_secret
from weft_engine.providers.failures import Failures
from weft_engine.providers.protocol import Account
from weft_engine.util.json_data import JsonObject
from weft_engine.util.variables import environ

# If both are set, Claude Code authorizes with the first.
_KEYS = ("ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY")
_SUBSCRIPTION = "CLAUDE_CODE_OAUTH_TOKEN"
_CLOUDS = ("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_FOUNDRY", "CLAUDE_CODE_USE_VERTEX")
_LOGINS = (*_KEYS, _SUBSCRIPTION, *_CLOUDS)
# Other secrets in the settings are not scrubbed: a test database's password may well be in the project's files too.
_VENDOR_SECRET = re.compile(r"(ANTHROPIC|AWS|CLAUDE_CODE)_\w*(KEY|TOKEN|HEADERS|BEDROCK)")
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
    """Return the files to hide: the login, the state file and its backups, and settings with a key or its helper."""
    files = claude_settings()
    keyed = [f.path for f in files if f.get("apiKeyHelper") or any(map(looks_secret, f.table("env")))]
    keyed += [pipes_folder()] if has_helper() else []
    state = (claude_state_file(), Path(f"{claude_state_file()}.backup"), claude_directory() / "backups")
    keys = [value for name, value in variables(files).items() if _VENDOR_SECRET.fullmatch(name)]
    return Secrets(files=(_login_file(), *state, *keyed), values=keys_in([*keys, _state().get("primaryApiKey")]))


def has_helper() -> bool:
    """Return whether the user's or the managed settings name a command that prints the key."""
    return any(file.get("apiKeyHelper") for file in claude_settings())


def managed_helper() -> str | None:
    """Return the `apiKeyHelper` that an administrator has put on this machine.

    One that came from a server is left out, since Claude Code runs that only with the user's consent.
    """
    files = (file for file in claude_settings() if file.scope == "managed" and file.path.parent != claude_directory())
    return next(reversed([helper for file in files for helper in file.strings("apiKeyHelper")]), None)


def helper_variables() -> dict[str, str]:
    """Return the environment in which Claude Code runs an `apiKeyHelper`."""
    return {**environ, **variables(claude_settings())}


def _state() -> JsonObject:
    with suppress(OSError, ValueError):
        if isinstance(state := json.loads(claude_state_file().read_bytes()), dict):
            return state
    return {}


def _login_file() -> Path:
    return claude_directory() / ".credentials.json"


def _mentions(path: Path, key: str) -> bool:
    with suppress(OSError):
        return f'"{key}"'.encode() in path.read_bytes()
    return False


def billing() -> Billing:
    """Return which account pays. A cloud comes first, then a key or its helper, then a subscription."""
    files = claude_settings()
    given = {**environ, **variables(files), **declined_key()}
    if cloud := next(filter(given.get, _CLOUDS), None):
        return Billing("cloud", cloud)
    helper = "apiKeyHelper" if has_helper() else None
    if key := next(filter(given.get, _KEYS), helper):
        gateway = given.get("ANTHROPIC_BASE_URL")
        return Billing("endpoint", f"ANTHROPIC_BASE_URL with {key}") if gateway else Billing("api_key", key)
    if given.get(_SUBSCRIPTION):
        return Billing("subscription", _SUBSCRIPTION)
    if _mentions(claude_state_file(), "primaryApiKey"):
        return Billing("api_key", "Claude Code's Console login")
    subscribed = _mentions(_login_file(), "claudeAiOauth") or _mentions(claude_state_file(), "oauthAccount")
    return Billing("subscription" if subscribed else "unknown", "Claude Code's login")


def login_state() -> str:
    """Return a text that changes when the user logs in anew, or another account comes to pay."""
    with suppress(OSError):
        return repr([billing(), _login_file().stat().st_mtime_ns])
    return repr([billing(), _state().get("primaryApiKey"), _state().get("oauthAccount")])


def is_set_up() -> bool:
    """Return whether the user has given Claude Code a login, as opposed to just having a key in the environment."""
    if any(map(environ.get, (_SUBSCRIPTION, *_CLOUDS))) or _login_file().is_file():
        return True
    if has_helper() or any(map(variables(claude_settings()).get, _LOGINS)):
        return True
    return (
        _mentions(claude_state_file(), "oauthAccount")
        or _mentions(claude_state_file(), "primaryApiKey")
        or _key_is("approved")
    )


def declined_key() -> dict[str, str]:
    """Return variables that turn off an ANTHROPIC_API_KEY that the user told Claude Code not to use.

    This applies only if there is a login to use instead. A chat respects the user's answer, but without a terminal,
    Claude Code would bill the key all the same.
    """
    logged_in = _login_file().is_file() or _mentions(claude_state_file(), "oauthAccount") or environ.get(_SUBSCRIPTION)
    return {"ANTHROPIC_API_KEY": ""} if logged_in and _key_is("rejected") and not _key_is("approved") else {}


def _key_is(answer: Literal["approved", "rejected"]) -> bool:
    """Return whether the user gave this `answer` when Claude Code asked whether to use ANTHROPIC_API_KEY.

    Claude Code stores the key's last 20 characters under the answer.
    """
    key = variables(claude_settings()).get("ANTHROPIC_API_KEY", environ.get("ANTHROPIC_API_KEY", "")).strip()
    with suppress(LookupError, TypeError):
        return bool(key) and key[-20:] in _state()["customApiKeyResponses"][answer]
    return False


def imports_approved(project: str) -> bool:
    """Return whether the user told Claude Code that this project's instructions may import files from outside it."""
    with suppress(LookupError, TypeError):
        return _state()["projects"][project]["hasClaudeMdExternalIncludesApproved"] is True
    return False


def has_credentials() -> bool | None:
    """Return whether Claude Code has a login or key, or None if it may have one that cannot be seen from here."""
    if any(map(environ.get, _KEYS)) or is_set_up():
        return True
    # The keychain, a profile or an administrator's policy may hold one, and checking those needs a process.
    unseen = (Path.home() / ".config" / "anthropic", CLAUDE_MANAGED)
    return None if sys.platform == "darwin" or any(path.exists() for path in unseen) else False
