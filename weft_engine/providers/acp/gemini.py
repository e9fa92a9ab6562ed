"""Gemini CLI's switches and quirks.

It has no switch for the user's hooks and MCP servers, so it gets a home of Weft's own, with the user's login and those
settings that start nothing. A project's `.gemini` is loaded only if the folder is trusted. So it is not, unless the
step has MCP servers, which need that. The sandbox then hides `.gemini`.
"""

from __future__ import annotations

import json
import os
import re
from contextlib import suppress
from pathlib import Path

import tomlkit

from weft_engine.config.acp_agents import gemini_directory, gemini_settings
from weft_engine.config.mcp_servers import WEB
from weft_engine.config.places import state_directory
from weft_engine.errors import HaltError
from weft_engine.providers.acp.program import Launch, Program
from weft_engine.providers.credentials import Billing, Secrets, key_billing, keys_in, looks_secret
from weft_engine.providers.protocol import Account, AgentRequest
from weft_engine.util.disk import replace_file
from weft_engine.util.json_data import JsonObject, digest
from weft_engine.util.variables import environ

_VARIABLES = (
    *("GEMINI_API_KEY", "GOOGLE_API_KEY", "GOOGLE_GEMINI_BASE_URL", "GEMINI_CLI_CUSTOM_HEADERS"),
    *("GOOGLE_GENAI_USE_VERTEXAI", "GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_LOCATION"),
)
_LOGINS = ("oauth_creds.json", "gemini-credentials.json", "google_accounts.json")
_SHARED = (*_LOGINS, "installation_id", "GEMINI.md")
_KEPT = {
    "security": ("auth",),
    "model": ("name", "compressionThreshold", "requestTimeoutMs", "disableLoopDetection"),
    "general": ("maxAttempts", "retryFetchErrors"),
    "context": ("fileName", "fileFiltering"),
    "tools": ("exclude", "useRipgrep"),
}
_KEPT_WHOLE = ("modelConfigs", "privacy", "telemetry", "billing")
_FIXED: dict[str, JsonObject] = {
    "advanced": {"ignoreLocalEnv": True},  # a project's .env could name the key and the endpoint
    "hooksConfig": {"enabled": False},
    "experimental": {"enableAgents": False},
    "skills": {"enabled": False},
    "general": {"enableAutoUpdate": False, "topicUpdateNarration": False, "plan": {"enabled": False}},
    "tools": {"shell": {"enableInteractiveShell": False}},
}
_NEVER_GIVEN = ("invoke_agent", "save_memory", "write_todos", "get_internal_docs", "activate_skill")
_ASSIGNMENT = re.compile(r"""(?m)^\s*(?:export\s+)?((?:GEMINI|GOOGLE)_\w+)\s*=\s*["']?([^"'\r\n#]*)""")


class Gemini(Program):
    """Gemini CLI."""

    capabilities = frozenset({"session_resume", "permission_hook", "tools", "media", "cwd"})
    known = takes_model = reports_each_request = thoughts_apart = forgets_on_cancel = True
    instruction_files = ("GEMINI.md",)
    price_list = "google"
    usual_model = "gemini-2.5-pro"

    def account(self) -> Account:
        login = "Run `gemini` and sign in, or set GEMINI_API_KEY where Weft starts."
        return Account("google", _VARIABLES, ("GEMINI_CLI_HOME",), login)

    def is_set_up(self) -> bool:
        match _method():
            case None:
                return "GEMINI_API_KEY" in _saved_variables()
            case "gemini-api-key":
                stored = (gemini_directory() / "gemini-credentials.json").is_file()
                return stored or bool(environ.get("GEMINI_API_KEY") or _saved_variables().get("GEMINI_API_KEY"))
            case "oauth-personal":
                return any((gemini_directory() / name).is_file() for name in _LOGINS[:2])
        return True

    def billing(self) -> Billing:
        match _method():
            case "oauth-personal":
                return Billing("subscription", "Gemini CLI's Google login")
            case "vertex-ai" | "compute-default-credentials":
                return Billing("cloud", "Gemini CLI's settings")
        return key_billing("GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL")

    def secrets(self) -> Secrets:
        saved = (value for name, value in _saved_variables().items() if looks_secret(name))
        return super().secrets() + Secrets(values=keys_in(saved))

    def launch(self, request: AgentRequest, *, shell: bool) -> Launch:
        theirs, home = gemini_directory(), state_directory() / "agents" / f"gemini-{digest(ascii(gemini_directory()))}"
        (own := home / ".gemini").mkdir(mode=0o700, parents=True, exist_ok=True)
        replace_file(own / "settings.json", json.dumps(_settings()).encode(), durable=False)
        for path in filter(Path.exists, (theirs / name for name in _SHARED)):
            with suppress(FileExistsError):
                (own / path.name).symlink_to(path)
        servers = [name for name in request.tools if name != WEB]
        rules = tomlkit.dumps({"rule": _rules(request, shell=shell)})
        replace_file(policy := home / f"{digest(rules)}.toml", rules.encode(), durable=False)
        arguments = ["--policy", str(theirs / "policies"), "--policy", str(policy), "--extensions", "none"]
        arguments += [word for name in servers for word in ("--allowed-mcp-server-names", name)]
        arguments += [f"--model={request.model}"] if request.model else []
        variables = {name: value for name, value in _saved_variables().items() if not environ.get(name)}
        variables |= {"GEMINI_CLI_HOME": str(home), "GEMINI_CLI_TRUST_WORKSPACE": "true" if servers else "false"}
        variables |= {"GEMINI_CLI_NO_RELAUNCH": "1", "GEMINI_SANDBOX": "false", "NO_BROWSER": "1"}
        start = Path(os.path.realpath(request.start))
        trusted = (folder / ".gemini" for folder in (start, *start.parents) if servers)
        cloud = [environ.get("GOOGLE_APPLICATION_CREDENTIALS"), environ.get("CLOUDSDK_CONFIG") or "~/.config/gcloud"]
        return Launch(
            tuple(arguments),
            variables,
            keys=("GOOGLE_APPLICATION_CREDENTIALS",),
            readable=(theirs, *(Path(path).expanduser() for path in cloud if path and self.billing().kind == "cloud")),
            writable=(home, *(theirs / name for name in _LOGINS)),  # it renews its tokens
            hidden=tuple(folder for folder in trusted if folder.exists() and folder != theirs.resolve()),
        )


def _method() -> object:
    return gemini_settings().get("security", "auth", "selectedType")


def _saved_variables() -> dict[str, str]:
    """Return Gemini's own variables from the user's `.env`, which it would not find from another home."""
    for path in (gemini_directory() / ".env", gemini_directory().with_name(".env")):
        with suppress(OSError):
            text = path.read_text(encoding="utf-8-sig", errors="replace")
            return {name: value.strip() for name, value in _ASSIGNMENT.findall(text)}
    return {}


def _settings() -> JsonObject:
    if (user := gemini_settings()).problem:
        raise HaltError(f"{user.path} cannot be parsed: {user.problem}.", "Correct the file, then resume the run.")
    kept = {name: user.table(name) for name in _KEPT_WHOLE}
    kept |= {name: {key: value for key, value in user.table(name).items() if key in _KEPT[name]} for name in _KEPT}
    # Without a method, it starts a conversation with a key but does not load one.
    if not _method() and not environ.get("GOOGLE_GEMINI_BASE_URL"):
        kept["security"] = {"auth": {"selectedType": "gemini-api-key"}}
    return kept | {name: kept.get(name, {}) | fixed for name, fixed in _FIXED.items()}


def _rules(request: AgentRequest, *, shell: bool) -> list[JsonObject]:
    """Return the policy under which it asks before each call, and lacks the tools that it would always be refused."""
    lacking = [
        *_NEVER_GIVEN,
        *["write_file", "replace"] * (request.write is None),
        *["run_shell_command"] * (not shell),
    ]
    lacking += ["google_web_search", "web_fetch"] * (WEB not in request.tools)
    # The user's own rules have priorities between these two.
    asking = {"toolName": "*", "decision": "ask_user", "priority": 0}
    return [asking, {"toolName": lacking, "decision": "deny", "priority": 999}]
