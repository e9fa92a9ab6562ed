"""Finds the MCP servers that a step names in `tools=`: in the user's Weft config, or in their client's own.

A repository's files, such as `.mcp.json`, are never read: a server is a program that runs as the user.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from weft_engine.config.clients import SettingsFile, claude_settings, claude_state, codex_settings
from weft_engine.config.files import user_mcp_servers
from weft_engine.config.places import user_directory
from weft_engine.config.settings import McpServerSettings
from weft_engine.errors import UsageError, suggest
from weft_engine.util.variables import environ

WEB = "web"
WEFT = "weft"

Source = Literal["weft", "claude", "codex"]

_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")
_STARTS_WEFT = re.compile(r"(.*/)?weft[-_]mcp([@=<>\[].*)?")


@dataclass(frozen=True)
class McpServer:
    """A server, and whose config it is from. `only` and `without` name the tools that the user has turned on or off."""

    name: str
    source: Source
    settings: McpServerSettings = field(repr=False)
    only: tuple[str, ...] | None = None
    without: tuple[str, ...] = ()

    def offers(self, tool: str) -> bool:
        """Return whether an agent may use this tool of the server."""
        return tool not in self.without and (self.only is None or tool in self.only)

    @property
    def prefix(self) -> str:
        """What the names of its tools begin with, for an agent and in a transcript."""
        return tool_prefix(self.name)


def tool_prefix(server: str) -> str:
    """Return what Claude Code puts before the name of a server's tool. Weft does the same."""
    return f"mcp__{re.sub(r'[^A-Za-z0-9_-]', '_', server)}__"


def refusal_of_weft(name: str) -> UsageError:
    """Return the error for a server that is Weft, through which an agent could start runs and answer its own gates."""
    return UsageError(f'"{name}" in tools= is Weft itself, which no agent gets.', "Use `ctx.workflow` for a child.")


def find_servers(names: Sequence[str], project: str, client: str) -> list[McpServer]:
    """Return the servers that `names` mean, or raise `UsageError`. Weft's config goes first, then that of `client`."""
    if not (wanted := [name for name in names if name != WEB]):
        return []
    own = [McpServer(name, "weft", entry) for name, entry in user_mcp_servers().items()]
    clients = sorted([*_of_claude(project), *_of_codex()], key=lambda server: server.source == client)
    known = {server.name: server for server in (*clients, *own)}
    for name in wanted:
        if name.lower() == WEFT or (name in known and _is_weft(known[name].settings)):
            raise refusal_of_weft(name)
        if name not in known:
            usable = [WEB, *(each for each, server in known.items() if not _is_weft(server.settings))]
            raise UsageError(
                f'There is no tool "{name}".{suggest(name, usable)} There are: {", ".join(usable)}.',
                f"Add it under mcp_servers in {user_directory() / 'config.json'}. A repository's servers are not used.",
            )
    denied = [rule for file in claude_settings(Path(project)) for rule in file.strings("permissions", "deny")]
    return [_ready(known[name], project, denied) for name in wanted]


def starts_weft(command: str, args: Sequence[str]) -> bool:
    """Return whether the command plainly starts Weft. One that does so through a script is found by its own name."""
    words = [command, *(arg for arg in args if not Path(arg).is_absolute())]
    return Path(command).name == WEFT or any(map(_STARTS_WEFT.fullmatch, words))


def _is_weft(entry: McpServerSettings) -> bool:
    return starts_weft(entry.command or "", entry.args)


def _ready(server: McpServer, project: str, denied: Sequence[str]) -> McpServer:
    """Fill in the variables and the directory, and apply Claude Code's deny rules."""

    def value_of(match: re.Match[str]) -> str:
        if (value := environ.get(match[1]) or match[2]) is None:
            raise UsageError(
                f"The MCP server {server.name} needs the variable {match[1]}, which is not set.",
                "Set it where Weft starts, then resume the run.",
            )
        return value

    def filled(text: str) -> str:
        return _VARIABLE.sub(value_of, text)

    if rule := next((rule for rule in denied if rule in (server.prefix[:-2], f"{server.prefix}*", "mcp__*")), None):
        raise UsageError(f'Claude Code\'s settings deny "{rule}".', f"Leave {server.name} out, or change the rule.")
    entry = server.settings
    entry = replace(
        entry,
        command=entry.command and filled(entry.command),
        args=tuple(map(filled, entry.args)),
        env={name: filled(value) for name, value in entry.env.items()},
        # Never the agent's worktree, or the server could run code that an agent wrote, outside the sandbox.
        cwd=str(Path(project, entry.cwd or "")),
        url=entry.url and filled(entry.url),
        headers={name: filled(value) for name, value in entry.headers.items()},
    )
    off = (rule.removeprefix(server.prefix) for rule in denied if rule.startswith(server.prefix))
    return replace(server, settings=entry, without=(*server.without, *off))


def _of_claude(project: str) -> Iterator[McpServer]:
    """Yield the servers that `claude mcp add` saved for the user, and then those for this project alone."""
    for file in claude_state():
        off = file.strings("projects", project, "disabledMcpServers")
        for table in (("mcpServers",), ("projects", project, "mcpServers")):
            for name in file.table(*table).keys() - off:
                if entry := _entry(file, (*table, name), file.table(*table, name, "headers"), {}):
                    sse = file.get(*table, name, "type") == "sse"
                    yield McpServer(name, "claude", replace(entry, type="sse") if sse else entry)


def _of_codex() -> Iterator[McpServer]:
    for file in codex_settings():
        for name in file.table("mcp_servers"):
            keys = ("mcp_servers", name)
            headers = file.table(*keys, "http_headers")
            headers = headers | {key: f"${{{value}:-}}" for key, value in file.table(*keys, "env_http_headers").items()}
            if key := file.get(*keys, "bearer_token_env_var"):
                headers["Authorization"] = f"Bearer ${{{key}}}"
            passed = {
                variable: environ[variable] for variable in file.strings(*keys, "env_vars") if variable in environ
            }
            if file.get(*keys, "enabled") is not False and (entry := _entry(file, keys, headers, passed)):
                only = None if file.get(*keys, "enabled_tools") is None else tuple(file.strings(*keys, "enabled_tools"))
                yield McpServer(name, "codex", entry, only, tuple(file.strings(*keys, "disabled_tools")))


def _entry(
    file: SettingsFile, keys: Sequence[str], headers: Mapping[str, object], passed: Mapping[str, str]
) -> McpServerSettings | None:
    """Read the fields that both clients spell alike. Return `None` if there is neither a command nor a URL."""
    command, url, cwd = (next(iter(file.strings(*keys, name)), None) for name in ("command", "url", "cwd"))
    if not (command or url):
        return None
    return McpServerSettings(
        command,
        tuple(file.strings(*keys, "args")),
        {name: str(value) for name, value in {**passed, **file.table(*keys, "env")}.items()},
        cwd,
        None if command else url,
        {name: str(value) for name, value in headers.items()},
    )
