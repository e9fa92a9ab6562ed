"""OpenCode's switches and quirks.

It keeps its sessions and its login where it always does. A variable holds the config that goes on top of the user's.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path
from secrets import token_hex

from weft_engine.config.acp_agents import OPENCODE_INLINE, opencode_directory, opencode_settings
from weft_engine.config.clients import read_settings
from weft_engine.config.mcp_servers import WEB
from weft_engine.errors import HaltError
from weft_engine.providers.acp.program import Launch, Program
from weft_engine.providers.credentials import Billing, Secrets, keys_in
from weft_engine.providers.models import vendor_of
from weft_engine.providers.protocol import Account, AgentRequest
from weft_engine.util import jsonc
from weft_engine.util.json_data import Json, JsonObject
from weft_engine.util.variables import environ
from weft_engine.values.budgets import Usage

_KEYS = (
    *("OPENCODE_API_KEY", "ANTHROPIC_API_KEY", "OPENAI_API_KEY", "OPENROUTER_API_KEY", "GEMINI_API_KEY"),
    *("GOOGLE_GENERATIVE_AI_API_KEY", "XAI_API_KEY", "GROQ_API_KEY", "MISTRAL_API_KEY", "DEEPSEEK_API_KEY"),
)
_LOCATIONS = ("OPENCODE_CONFIG", "OPENCODE_CONFIG_DIR", "XDG_DATA_HOME")
_DATA = ("XDG_DATA_HOME", ".local/share")
_AGENT = "weft-step"
_FIXED: JsonObject = {
    # Formatters and language servers run the project's own programs.
    **dict.fromkeys(("formatter", "lsp", "snapshot", "autoupdate"), False),
    "share": "disabled",
    "default_agent": _AGENT,
}
_SWITCHES = ("OPENCODE_PURE", "OPENCODE_DISABLE_PROJECT_CONFIG", "OPENCODE_DISABLE_AUTOUPDATE")
_COUNTS = ("tokens.input", "tokens.output", "tokens.reasoning", "tokens.cache.read", "tokens.cache.write", "cost")
_TOTALS = "SELECT {} FROM message WHERE session_id = ?".format(
    ", ".join(f"sum(json_extract(data, '$.{count}'))" for count in _COUNTS)
)


class OpenCode(Program):
    """OpenCode."""

    capabilities = Program.capabilities | {"session_resume", "permission_hook"}
    known = reports_dollars = reports_last_request = thoughts_apart = forks_in_place = True

    def account(self) -> Account:
        model = self.settings.model or _last("model")
        service, _, name = str(model or "").rpartition("/")
        vendor = vendor_of(name) or ("google" if name.startswith("gemini-") else service or self.name)
        return Account(vendor, _KEYS, _LOCATIONS, "Run `opencode auth login`.")

    def is_set_up(self) -> bool:
        return bool(_logins() or _last("provider") or _last("model"))

    def billing(self) -> Billing:
        service = str(self.settings.model or _last("model") or "").partition("/")[0]
        if any(file.get("provider", service, "options", "baseURL") for file in opencode_settings()):
            return Billing("endpoint", f"provider.{service} in OpenCode's config")
        match _logins().get(service):
            case {"type": "oauth"}:
                return Billing("subscription", f"OpenCode's login to {service}")
            case {"type": "api"}:
                return Billing("api_key", f"OpenCode's key for {service}")
        keys = [name for name in _KEYS if environ.get(name) and name.startswith(service.upper())]
        # With no model named, a saved login may go before a key.
        if keys and (service or not _logins()):
            return Billing("api_key", " or ".join(keys))
        return super().billing()

    def secrets(self) -> Secrets:
        files = opencode_settings()
        inline = [file.get("provider", name, "options", "apiKey") for file in files for name in file.table("provider")]
        saved = [login.get("key") for login in _logins().values() if isinstance(login, dict)]
        keys = keys_in(key for key in (*inline, *saved) if not str(key).startswith("{"))  # not {env:NAME}
        return super().secrets() + Secrets(files=tuple(file.path for file in files), values=keys)

    def launch(self, request: AgentRequest, *, shell: bool) -> Launch:
        files = opencode_settings()
        if broken := next((file for file in files if file.problem), None):  # its MCP servers could not be turned off
            raise HaltError(f"{broken.path} cannot be parsed: {broken.problem}.", "Correct it, then resume the run.")
        given = jsonc.loads(environ.get(OPENCODE_INLINE, ""))
        servers = {name: {"enabled": False} for file in files for name in file.table("mcp")}
        agent = {"mode": "primary", "permission": _permissions(request, shell=shell)}
        config = given | _FIXED | {"mcp": servers, "agent": {_AGENT: agent, "title": {"disable": True}}}
        config["experimental"] = {"continue_loop_on_deny": True}  # or one refusal would end the turn
        if any(file.get("shell") for file in files):
            config["shell"] = "bash"  # by PATH, where the confined one goes first
        variables = dict.fromkeys(_SWITCHES, "1") | {OPENCODE_INLINE: json.dumps(config)}
        # It serves its whole API on a port of the machine's loopback.
        variables["OPENCODE_SERVER_PASSWORD"] = self._password
        if WEB in request.tools:
            variables["OPENCODE_ENABLE_EXA"] = "1"
        state = (opencode_directory(*_DATA), opencode_directory("XDG_STATE_HOME", ".local/state"))
        # It makes these when it first starts, and fails if it cannot.
        for folder in (opencode_directory(), opencode_directory("XDG_CACHE_HOME", ".cache") / "bin", *state):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with suppress(FileExistsError), (opencode_directory() / ".gitignore").open("x") as ignored:
            ignored.write("node_modules\npackage.json\npackage-lock.json\nbun.lock\n.gitignore")
        named = [name for file in files for name in re.findall(r"\{env:(\w+)\}", json.dumps(file.table("provider")))]
        return Launch(
            variables=variables,
            keys=(*named, OPENCODE_INLINE, "OPENCODE_AUTH_CONTENT"),
            readable=(opencode_directory(), *(file.path for file in files)),
            writable=state,
            hidden=tuple(_plugin_sources(request)),
        )

    def totals(self, session: str) -> Usage | None:
        """Read its database, since it reports only at the end of a turn, and only the tokens of the last request."""
        import sqlite3  # most runs never need it

        file = opencode_directory(*_DATA) / (environ.get("OPENCODE_DB") or "opencode.db")
        with suppress(sqlite3.Error), closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", 0.2, uri=True)) as database:
            if None not in (row := database.execute(_TOTALS, [session]).fetchone()):
                given, said, thought, read, written, dollars = row
                return Usage(given, said + thought, read, written, dollars)
        return None

    @cached_property
    def _password(self) -> str:
        return token_hex(16)


def _last(key: str) -> Json:
    return next((value for file in reversed(opencode_settings()) if (value := file.get(key))), None)


def _logins() -> JsonObject:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads((opencode_directory(*_DATA) / "auth.json").read_bytes()))
    return {}


def _plugin_sources(request: AgentRequest) -> Iterator[Path]:
    """Yield the folders and the project's config files with plugins. One of its loaders ignores the switches."""
    root, start = Path(os.path.realpath(request.cwd)), Path(os.path.realpath(request.start))
    above = [folder for folder in (start, *start.parents) if folder.is_relative_to(root)]
    own = [folder / ".opencode" for folder in above]
    folders = (folder / name for folder in (*own, opencode_directory()) for name in ("plugin", "plugins"))
    yield from filter(Path.exists, folders)
    configs = (folder / name for folder in (*above, *own) for name in ("opencode.json", "opencode.jsonc"))
    for file in read_settings(dict.fromkeys(configs, "project"), jsonc.loads):
        if file.problem or file.get("plugin") or file.get("plugins"):
            yield file.path


def _permissions(request: AgentRequest, *, shell: bool) -> JsonObject:
    """Return the rules under which it asks before each call, and keeps to what the user denies. The last holds."""
    asked = ["read", "glob", "grep", "list", "external_directory", "skill", "todowrite"]
    asked += ["edit"] * (request.write is not None) + ["bash"] * shell
    asked += ["webfetch", "websearch"] * (WEB in request.tools)
    asked += [f"{re.sub(r'[^A-Za-z0-9_-]', '_', name)}_*" for name in request.tools if name != WEB]
    rules: JsonObject = {"*": "deny"} | dict.fromkeys(asked, "ask") | {"skill": "allow", "todowrite": "allow"}
    for tool, rule in (item for file in opencode_settings() for item in file.table("permission").items()):
        if tool in asked and isinstance(rule, dict):
            rules[tool] = {"*": "ask"} | {glob: "deny" if mode == "deny" else "ask" for glob, mode in rule.items()}
        elif tool != "*" and rule == "deny":
            rules[tool] = "deny"
    return rules
