"""Builds Codex's options: it keeps the user's login and model, but no hook, plugin or unnamed MCP server."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from weft_engine.config.deny_rules import DenyRules
from weft_engine.config.mcp_servers import WEB, find_servers
from weft_engine.config.places import run_folder
from weft_engine.processes.environment import STEP_MARK
from weft_engine.providers import briefing
from weft_engine.providers.credentials import Secrets
from weft_engine.providers.denied_history import HiddenHistory, wefts_copies
from weft_engine.providers.instructions import Instructions
from weft_engine.providers.protocol import AgentRequest
from weft_engine.util.json_data import JsonObject
from weft_engine.worktrees.slots import outer_folder

Shell = Literal["none", "sandboxed", "unsandboxed"]

_FEATURES_OFF = (
    # They start the user's programs, or reach beyond the sandbox.
    *("hooks", "plugins", "apps", "skill_mcp_dependency_install", "browser_use", "computer_use"),
    # They make model calls that no turn accounts for.
    *("memories", "goals", "image_generation"),
    # It writes the environment, keys included, to a file that every command loads.
    "shell_snapshot",
    # An outage would never end a turn.
    "unbounded_connection_retries",
)
SERVER_CONFIG: JsonObject = {
    **{f"features.{name}": False for name in _FEATURES_OFF},
    "agents.enabled": False,
    "web_search": "disabled",
    "notify": [],
    "allow_login_shell": False,  # a profile may export keys
}
_PROFILE = "weft-step"
# These parts of Codex's own instructions have paths in them.
_NAMING_THE_WORKTREE = ("include_permissions_instructions", "include_environment_context")
# These only tune the model, so they are also taken from a project that the user has trusted.
_PREFERENCES = ("model", "model_reasoning_effort", "model_reasoning_summary", "model_verbosity", "personality")


@dataclass(frozen=True)
class Confinement:
    """What limits a thread: its kind of shell, the MCP servers to turn off, and the secrets and files to hide."""

    shell: Shell
    mcp_servers: Iterable[str]
    secrets: Secrets
    rule_files: Iterable[str]
    # The thread's own directory for temporary files. A reader needs one too, as for `uv run` or a here-document.
    scratch: Path
    history: HiddenHistory | None


@dataclass(frozen=True)
class ThreadOptions:
    """The options to start or resume a thread: `whole`, and split so that a fan-out's threads can begin alike.

    `template` leaves out what differs between agents. Codex adds its part of that by itself. The rest is
    `own_instructions`, and a writer's scope.
    """

    whole: JsonObject
    template: JsonObject
    own_instructions: str


def _servers(request: AgentRequest, configured: Iterable[str]) -> JsonObject:
    """Return the config that turns the user's MCP servers off, and those that the request names on."""
    config: JsonObject = {name: {"enabled": False} for name in configured}
    mark = {name: value for name, value in request.environment.items() if name == STEP_MARK}
    for server in find_servers(request.tools, request.project or request.cwd, "codex"):
        # Without `required`, Codex goes on without a server that is slow or has failed.
        entry: JsonObject = {"enabled": True, "required": True, "default_tools_approval_mode": "approve"}
        entry |= {"disabled_tools": list(server.without)}
        if (given := server.settings).command:
            entry |= {"command": given.command, "args": list(given.args), "env": given.env | mark, "cwd": given.cwd}
        elif server.source != "codex":
            entry |= {"url": given.url, "http_headers": given.headers}
        # Codex would merge it with its own entry of that name.
        config[f"{server.name}__weft" if server.name in config and server.source != "codex" else server.name] = entry
    return config


def thread_options(request: AgentRequest, limits: Confinement, settings: JsonObject) -> ThreadOptions:
    """Return the options of a thread. `settings` is Codex's config for the project. This blocks."""
    instructions = Instructions(request, "codex", settings.get("project_doc_fallback_filenames") or ())
    options = _confined(request, limits, settings, instructions.denied)
    # Codex reads no AGENTS.md in a project that is not trusted.
    common = [briefing.prohibitions(instructions.denied), limits.history.briefing if limits.history else None]
    common += [request.options.get("system_prompt"), *instructions.at_start()]
    own = instructions.for_prompt()

    def told(situation: str, *more: str) -> JsonObject:
        texts = [settings.get("developer_instructions"), situation, *common, *more]
        return options | {"developerInstructions": "\n\n".join(filter(None, texts))}

    template = told(briefing.situation(request, with_scope=False))
    if request.write is not None:
        template["config"] = options["config"] | dict.fromkeys(_NAMING_THE_WORKTREE, False)
        template["cwd"] = Path(request.cwd).anchor  # or it would list the project's skills in one agent's worktree
    return ThreadOptions(told(briefing.situation(request), *own), template, "\n\n".join(own))


def _confined(request: AgentRequest, limits: Confinement, settings: JsonObject, denied: DenyRules) -> JsonObject:
    """Return all of a thread's options but its instructions."""
    excluded = (settings.get("shell_environment_policy") or {}).get("exclude") or ()
    cwd = Path(os.path.realpath(request.cwd))
    start = cwd / request.folder
    variables = {"GIT_OPTIONAL_LOCKS": "0", "TMPDIR": str(limits.scratch)}
    if limits.shell == "sandboxed":
        variables |= briefing.SANDBOX_VARIABLES
    config: JsonObject = {
        **{key: settings[key] for key in _PREFERENCES if settings.get(key)},
        # Otherwise Codex marks the project trusted in the user's config.toml, and obeys the project's own config.
        "projects": {str(path): {"trust_level": "untrusted"} for path in (Path(request.cwd), start, *start.parents)},
        "mcp_servers": _servers(request, limits.mcp_servers),
        "shell_environment_policy.ignore_default_excludes": False,
        "shell_environment_policy.exclude": [*excluded, *(limits.secrets + Secrets(request.hidden)).set_variables()],
        "shell_environment_policy.set": request.environment | variables,
    }
    if WEB in request.tools:
        config["web_search"] = "live"
    if limits.shell == "none":
        config |= {"features.shell_tool": False, "features.view_image": False}
    options = {
        "cwd": str(start),
        "model": request.model,
        "approvalPolicy": "never",  # other policies make extra model calls, or ask when nobody can answer
    }
    if limits.shell == "unsandboxed":
        return options | {"sandbox": "danger-full-access", "config": config}
    # Codex's rule files can lift the sandbox only if no path is denied, so denying those files turns them off.
    files = {":root": "read"} | dict.fromkeys([*limits.secrets.existing_files(), *limits.rule_files], "deny")
    # Its parent, because Codex tells the model these paths, and a fan-out's readers must all be told the same.
    files[str(limits.scratch.parent)] = "write"
    if request.write is not None:
        files |= {str(cwd): "write", str(cwd / ".git"): "read"}
    profile = {
        "filesystem": _with_rules(files, denied, limits.history, writes=request.write is not None),
        "network": {"enabled": False},
    }
    config |= {"default_permissions": _PROFILE, "permissions": {_PROFILE: profile}}
    return options | {"permissions": _PROFILE, "config": config}


def _with_rules(
    files: dict[str, str], denied: DenyRules, history: HiddenHistory | None, *, writes: bool
) -> dict[str, str]:
    """Add the deny rules to the sandbox's file permissions, as the paths that exist now and some globs.

    Codex's globs cannot express exceptions, and it creates a missing path in order to guard it.
    """
    outer = outer_folder(denied.copy)
    # To open these again would take a writable folder around them, which nothing clears afterwards.
    spared = [run_folder(denied.project) or denied.project, *[outer] * (outer == denied.copy and not writes)]
    hidden = [*denied.existing("Read"), *wefts_copies(denied, spared), *(history.folders if history else [])]
    modes = {Path(path): mode for path, mode in files.items()}
    modes |= dict.fromkeys(denied.locked() if writes else (), "read") | dict.fromkeys(hidden, "deny")
    # An entry within a denied folder would open it again, or keep the sandbox from starting. Only a worktree must be
    # opened again, and Codex does that only for writing.
    folders = {path for path, mode in modes.items() if mode == "deny"}
    for_worktree = folders.difference(denied.copy.parents)
    if outer != denied.copy and for_worktree != folders:
        # Its links lead to the checkout's neighbours. The folders on the way to the worktree must stay as they are.
        modes = {outer: "write", outer / denied.copy.relative_to(outer).parts[0]: "read"} | modes
    kept = {
        path: mode
        for path, mode in modes.items()
        if (for_worktree if path.is_relative_to(outer) else folders).isdisjoint(path.parents)
    }
    # Codex expands these before each command. One match within a denied folder would keep the sandbox from starting.
    later = (path for path in denied.in_fixed_folders() if folders.isdisjoint((path, *path.parents)))
    globs = dict.fromkeys(filter(glob.has_magic, map(_as_glob, later)), "deny")
    return {_as_denied(path) if mode == "deny" else str(path): mode for path, mode in kept.items()} | globs


def _as_glob(path: Path) -> str:
    """Spell a path, whose name may be a glob already, so that Codex takes it for one."""
    name = path.name if glob.has_magic(path.name) else re.sub(r"[A-Za-z0-9]", r"[\g<0>]", path.name, count=1)
    return f"{glob.escape(str(path.parent))}/{name}"


def _as_denied(path: Path) -> str:
    """Escape a denied path, since Codex reads `app/[id]` as a glob. A glob matches only files, so add `/**`."""
    escaped = glob.escape(str(path))
    return f"{escaped}/**" if escaped != str(path) and path.is_dir() else escaped
