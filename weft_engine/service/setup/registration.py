"""`weft init`: what a client's entry for Weft must say, and putting it there."""

from __future__ import annotations

import os
import re
import stat
from dataclasses import dataclass

from tomlkit.exceptions import TOMLKitError

from weft_engine.config.files import load_config
from weft_engine.config.places import Places
from weft_engine.errors import UsageError
from weft_engine.providers.registry import Providers
from weft_engine.service.setup.clients import SERVER, Client, WantedEntry
from weft_engine.util.disk import replace_file
from weft_engine.util.json_data import JsonObject

# Without these, the server would have another config, state or route to the network than the command line.
_SURROUNDINGS = (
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

    `settings` are those that change, `replaced` names the ones that had a value, and `text` is the new file.
    """

    client: Client
    settings: JsonObject
    replaced: frozenset[str]
    text: str

    def write(self) -> None:
        """Save the new file, if anything changes."""
        if not self.settings:
            return
        path = self.client.config.resolve()  # a link into a dotfiles repository stays a link
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else 0o600
            replace_file(path, self.text.encode(), durable=True, mode=mode)
        except OSError as error:
            raise UsageError(
                f"{path} cannot be written: {error.strerror}.", "`weft init --dry-run` shows what to put there."
            ) from None


def needed_variables(places: Places) -> list[str]:
    """The names of the environment variables that the server needs. Codex passes on only those listed."""
    accounts = [provider.account for provider in Providers({}, load_config(places).providers).loaded.values()]
    logins = [name for account in accounts for name in (*account.variables, *account.locations)]
    families = (*_FAMILIES, *(start for cloud, starts in _CLOUDS.items() if os.environ.get(cloud) for start in starts))
    present = sorted(name for name in os.environ if name.startswith(families) and name != "UV_RUN_RECURSION_DEPTH")
    return list(dict.fromkeys([*logins, *_SURROUNDINGS, *present, *sorted(filter(_OF_THE_NETWORK.search, os.environ))]))


def plan(client: Client, needs: WantedEntry) -> Registration:
    """Work out the change to a client's config, and write nothing. What the user has added to the entry stays."""
    text = client.text()
    entry = client.entry(text)
    if "url" in entry or "httpUrl" in entry:
        raise client.refusal(f'has a remote server that is called "{SERVER}" already')
    settings = {key: value for key, value in client.wanted(entry, needs).items() if entry.get(key) != value}
    try:
        edited = client.syntax.edit(text, client.table, settings)
        sound = client.syntax.parse(edited) == _expected(client, text, entry | settings)
    except (TOMLKitError, ValueError):
        sound = False
    if not sound:
        raise client.refusal(f"is laid out so that {client.table}.{SERVER} cannot be set without changing the rest")
    if isinstance(theirs := entry.get("env"), dict) and "env" in settings:  # their own values may be keys
        settings["env"] = {name: value for name, value in settings["env"].items() if name not in theirs}
    return Registration(client, settings, frozenset(settings.keys() & entry.keys()), edited)


def _expected(client: Client, text: str, entry: JsonObject) -> JsonObject:
    before = client.syntax.parse(text) if text.strip() else {}
    assert isinstance(before, dict)
    return before | {client.table: before.get(client.table, {}) | {SERVER: entry}}
