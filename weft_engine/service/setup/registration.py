"""`weft init`: what a client's entry for Weft must say, putting it there, and taking it out again."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from tomlkit.exceptions import TOMLKitError

from weft_engine.config.files import load_config
from weft_engine.config.mcp_servers import starts_weft
from weft_engine.config.places import Places
from weft_engine.config.settings import Config
from weft_engine.errors import UsageError
from weft_engine.providers.registry import Providers
from weft_engine.service.setup.clients import CODEX_WAIT, CODEX_WAIT_MS, Client, WantedEntry
from weft_engine.service.setup.config_edits import SERVER, with_marked_line, without_marked_line
from weft_engine.util.disk import replace_file
from weft_engine.util.json_data import JsonObject
from weft_engine.util.text import listed

# Without these, the server would have another config, state or route to the network than the command line.
SURROUNDINGS = (
    *("XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME", "SSH_AUTH_SOCK"),
    *("DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR"),  # the way to the keyring
    *("HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY", "NO_PROXY", "https_proxy", "http_proxy", "all_proxy", "no_proxy"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "CODEX_CA_CERTIFICATE", "REQUESTS_CA_BUNDLE"),
    *("CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "CLAUDE_CODE_CERT_STORE", "CLAUDE_CODE_CLIENT_CERT"),
    *("CLAUDE_CODE_CLIENT_KEY", "CLAUDE_CODE_CLIENT_KEY_PASSPHRASE"),
)
# Too many to list, so those that are set now: uvx's own, the exporter's, and those of Claude on a cloud.
_FAMILIES = ("UV_", "OTEL_", "ANTHROPIC_")
# And those of any other tool for a proxy or a certificate.
_OF_THE_NETWORK = re.compile(r"PROXY|(^|_)(SSL|TLS|CA|CAFILE|CERTS?)(_|$)", re.IGNORECASE)
_CLOUDS = {
    "CLAUDE_CODE_USE_BEDROCK": ("AWS_",),
    "CLAUDE_CODE_USE_VERTEX": ("GOOGLE_", "CLOUD_ML_"),
    "CLAUDE_CODE_USE_FOUNDRY": ("AZURE_",),
}


@dataclass(frozen=True)
class Registration:
    """A planned change to one client's config.

    `settings` are those that change, with `None` for one that goes. `replaced` names the ones that had a value, and
    `text` is the new file.
    """

    client: Client
    settings: JsonObject
    replaced: frozenset[str]
    text: str

    def write(self) -> None:
        """Save the new file, if anything changes."""
        if self.settings:
            _save(self.client, self.text)


@dataclass(frozen=True)
class Removal:
    """What `weft init --remove` is to take out of one client's config.

    `removed` names what goes, and `text` is the new file. `foreign` says that a server which is not Weft has its name.
    """

    client: Client
    removed: tuple[str, ...]
    text: str
    foreign: bool

    def write(self) -> None:
        """Save the new file, if anything changes."""
        if self.removed:
            _save(self.client, self.text)


def _save(client: Client, text: str) -> None:
    """Write a client's config, or delete it if nothing is left in it."""
    path = client.config.resolve()  # a link into a dotfiles repository stays a link
    try:
        if text.strip() in ("", "{}") and not client.config.is_symlink():
            path.unlink()
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else 0o600
        replace_file(path, text.encode(), durable=True, mode=mode)
    except OSError as error:
        raise UsageError(
            f"{path} cannot be written: {error.strerror}.", "With --dry-run, `weft init` shows what to change there."
        ) from None


def login_variables(config: Config) -> list[str]:
    """The names of the environment variables that say which account each provider uses."""
    accounts = [provider.account for provider in Providers({}, config.providers).loaded.values()]
    return list(dict.fromkeys(name for account in accounts for name in (*account.variables, *account.locations)))


def needed_variables(places: Places) -> list[str]:
    """The names of the environment variables that the server needs. Codex passes on only those listed."""
    logins = login_variables(load_config(places))
    families = (*_FAMILIES, *(start for cloud, starts in _CLOUDS.items() if os.environ.get(cloud) for start in starts))
    present = sorted(name for name in os.environ if name.startswith(families) and name != "UV_RUN_RECURSION_DEPTH")
    return list(dict.fromkeys([*logins, *SURROUNDINGS, *present, *sorted(filter(_OF_THE_NETWORK.search, os.environ))]))


def plan(client: Client, needs: WantedEntry) -> Registration:
    """Work out the change to a client's config, and write nothing. What the user has added to the entry stays."""
    text = client.text()
    entry = client.entry(text)
    if "url" in entry or "httpUrl" in entry:
        raise client.refusal(f'has a remote server that is called "{SERVER}" already')
    settings = {key: value for key, value in client.wanted(entry, needs).items() if entry.get(key) != value}
    wanted = {key: value for key, value in (entry | settings).items() if key not in settings or value is not None}
    edited = _checked(client, text, lambda: client.syntax.edit(text, client.table, settings), wanted)
    if client.name == "codex" and CODEX_WAIT not in client.document(text):
        edited = with_marked_line(edited, CODEX_WAIT, CODEX_WAIT_MS)
        settings[CODEX_WAIT] = CODEX_WAIT_MS
    if isinstance(theirs := entry.get("env"), dict) and "env" in settings:  # their own values may be keys
        settings["env"] = {name: value for name, value in settings["env"].items() if name not in theirs}
    return Registration(client, settings, frozenset(settings.keys() & entry.keys()), edited)


def plan_removal(client: Client, *, force: bool) -> Removal:
    """Work out how to take back what `weft init` wrote in a client's config, and write nothing.

    An entry cannot stay without its command. So if the user has added settings to it, which may hold keys, this raises
    `UsageError`, unless `force` says that they are to go too.
    """
    text = edited = client.text()
    entry, removed = client.entry(text), []
    if ours := _starts_weft(entry):
        if (theirs := _additions(client, entry)) and not force:
            raise UsageError(
                f"You have added {listed(theirs)} to Weft's entry in {client.config}, so nothing was removed.",
                "Copy what you want to keep, then pass --force to remove the whole entry.",
            )
        edited = _checked(client, text, lambda: client.syntax.remove(text, client.table), None)
        removed.append(f"{client.table}.{SERVER}")
    if client.name == "codex" and (shorter := without_marked_line(edited, CODEX_WAIT, CODEX_WAIT_MS)) != edited:
        edited = shorter
        removed.append(CODEX_WAIT)
    return Removal(client, tuple(removed), edited, foreign=bool(entry) and not ours)


def _starts_weft(entry: JsonObject) -> bool:
    parts = (entry.get("command", ""), entry.get("args", []))  # OpenCode's command is a list
    argv = [str(word) for part in parts for word in (part if isinstance(part, list) else [part])] or [""]
    return starts_weft(argv[0], argv[1:])


def _additions(client: Client, entry: JsonObject) -> list[str]:
    """The names of the entry's settings that `weft init` never writes."""
    written = client.wanted(entry, WantedEntry([""], [], approve_tools=True)).keys()
    variables = entry["env"] if "env" in written and isinstance(entry.get("env"), dict) else {}
    own = [key for key, value in entry.items() if key not in written and value not in ({}, [])]
    return [*own, *(f"env.{name}" for name, value in variables.items() if value != f"${name}")]


def _checked(client: Client, text: str, edit: Callable[[], str], entry: JsonObject | None) -> str:
    """Return what `edit` makes of `text`, if Weft's entry is then `entry` and all else is the same."""

    def rest(document: JsonObject) -> JsonObject:
        return document | {client.table: {**document.get(client.table, {}), SERVER: None}}

    with suppress(TOMLKitError, ValueError, UsageError):
        edited = edit()
        if client.entry(edited) == (entry or {}) and rest(client.document(edited)) == rest(client.document(text)):
            return edited
    raise client.refusal(f"is laid out so that {client.table}.{SERVER} cannot be changed without changing the rest")
