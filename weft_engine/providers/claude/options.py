"""Builds the options that let Claude Code only read the project, edit a worktree, and use the named tools."""

from __future__ import annotations

import asyncio
import json
import os
import re
import tempfile
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import ExitStack, asynccontextmanager, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, cast

from claude_agent_sdk import (
    ClaudeAgentOptions,
    HookJSONOutput,
    HookMatcher,
    PermissionResult,
    PermissionResultAllow,
    PermissionResultDeny,
)

from weft_engine.config.clients import claude_directory
from weft_engine.config.mcp_servers import McpServer, find_servers
from weft_engine.errors import WeftError
from weft_engine.providers import briefing
from weft_engine.providers.claude import sandbox, tools
from weft_engine.providers.claude.account import declined_key, imports_approved
from weft_engine.providers.claude.settings import Settings
from weft_engine.providers.credentials import Secrets
from weft_engine.providers.denied_history import hidden_history
from weft_engine.providers.instructions import Instructions
from weft_engine.providers.projection import for_claude
from weft_engine.providers.protocol import AgentRequest, Observer
from weft_engine.util import limits
from weft_engine.util.paths import project_path
from weft_engine.util.variables import environ
from weft_engine.values.results import Effort

Shell = Literal["read-only", "sandboxed", "unsandboxed"]

_READ_TOOLS = ["Read", "Grep", "Glob", "Bash"]
_EDIT_TOOLS = {"Edit": "file_path", "Write": "file_path", "NotebookEdit": "notebook_path"}
_FILE_TOOLS = {"Read": "file_path", **_EDIT_TOOLS}
# Claude Code cuts what a hook adds at 10,000 characters.
LONGEST_CONTEXT = 9_000
SYSTEM_PROMPT_FILE = "append-system-prompt-file"

_ENVIRONMENT = {
    # Without it, a conversation that is killed cannot be continued.
    "CLAUDE_CODE_EAGER_FLUSH": "1",
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
    # At this limit Claude Code drops the reply's stream, and the count of its output tokens. So a hook ends the turn.
    "MAX_STRUCTURED_OUTPUT_RETRIES": "100",
    # Even `git status` would otherwise rewrite the user's index.
    "GIT_OPTIONAL_LOCKS": "0",
    # Otherwise the sandbox leaves a directory of its own in every folder that a command changes to.
    "CLAUDE_BASH_MAINTAIN_PROJECT_WORKING_DIR": "1",
}

# These describe a Claude Code that started Weft. The SDK sets or removes them itself.
_CALLER_VARIABLES = ("CLAUDECODE", "CLAUDE_CODE_ENTRYPOINT")

_SHELLS: dict[Shell, str] = {
    "read-only": "Shell commands that are not read-only are refused.",
    "sandboxed": "Shell commands have no network, and can write only within the project.",
    "unsandboxed": "",
}
_ENDING = "End by calling StructuredOutput once, with your whole result."

# Weft's breakpoint lasts five minutes, and the API refuses a one-hour one after it. A subscription's would last an
# hour, or five minutes once the plan is used up. With this variable, the order is valid for every login.
FIVE_MINUTE_MESSAGES = {"CLAUDE_CODE_MESSAGES_PROMPT_CACHE_TTL": "5m"}
# That variable is not in Claude Code's docs. This one is, and also shortens the system prompt's lifetime.
FIVE_MINUTES_THROUGHOUT = {"CLAUDE_CODE_PROMPT_CACHE_TTL": "5m"}
_CACHE_VARIABLE = re.compile(r"(DISABLE|ENABLE)_PROMPT_CACHING\w*|CLAUDE_CODE_(MESSAGES_)?PROMPT_CACHE_TTL")


def user_controls_cache(variables: Mapping[str, str]) -> bool:
    """Return whether the user has turned the cache off or chosen its lifetime. Weft then sets no breakpoint."""
    return any(value not in ("", "0", "false") and _CACHE_VARIABLE.fullmatch(name) for name, value in variables.items())


@asynccontextmanager
async def options_for(
    request: AgentRequest, shell: Shell, secrets: Secrets, observer: Observer
) -> AsyncIterator[ClaudeAgentOptions]:
    """Provide the options for a step. Start Claude Code inside the block: they name a temporary file."""
    instructions = Instructions(request, "claude", outside=imports_approved(request.project or request.cwd))
    settings = Settings(instructions.denied, at_root=not request.folder)
    servers = find_servers(request.tools, request.project or request.cwd, "claude")
    for caveat in settings.caveats():
        observer.caveat(caveat)
    options = _read_only_options(request, instructions, settings, servers)
    if request.write is not None:
        options = _with_write_access(options, request, shell)
    situation = briefing.situation(request, with_scope=False)
    additions = [situation, _SHELLS[shell], briefing.prohibitions(settings.denied), _ENDING]
    if shell == "sandboxed":
        hidden = secrets + Secrets(request.hidden)
        if history := await asyncio.to_thread(hidden_history, settings.denied):
            hidden += Secrets(files=tuple(history.folders))
            additions.append(history.briefing)
            observer.caveat(history.caveat)
        confined = await asyncio.to_thread(sandbox.settings, settings.denied, hidden, settings.variables)
        options = replace(options, sandbox=confined, env=options.env | briefing.SANDBOX_VARIABLES)
    if shell == "read-only" and settings.denied.rules:
        options = replace(options, hooks={**(options.hooks or {}), "PreToolUse": [_only_safe_commands(settings)]})
        if safe := await asyncio.to_thread(settings.safe_commands):
            additions.append(_only(safe))
    additions += [request.options.get("system_prompt") or "", *instructions.at_start()]
    with ExitStack() as files:
        if servers:
            config = json.dumps(tools.mcp_config(request, servers))
            options = replace(options, mcp_servers=files.enter_context(_in_a_file(config)))
        system_prompt = files.enter_context(_in_a_file("\n\n".join(filter(None, additions))))
        yield replace(options, extra_args=options.extra_args | {SYSTEM_PROMPT_FILE: system_prompt})


@contextmanager
def _in_a_file(text: str) -> Iterator[str]:
    """Provide a private file's path. An argument has a size limit, and other users of the machine can read it."""
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", errors="replace", prefix="weft-") as file:
        print(text, end="", file=file, flush=True)
        yield file.name


def _only(commands: list[str]) -> str:
    return (
        f"The shell takes only one plain command of these, with no pipe or wildcard: {', '.join(commands)}. "
        "Use Read, Grep and Glob for the rest."
    )


def _only_safe_commands(settings: Settings) -> HookMatcher:
    """Return a hook that blocks the commands that could print a denied file. Claude Code judges the others.

    It looks before each command, since such a file may appear during the step.
    """

    async def judge(event: Any, call: str | None, context: object) -> HookJSONOutput:
        try:
            safe = await asyncio.to_thread(settings.safe_commands)
        except (WeftError, OSError) as error:  # a hook that fails would allow the call
            return {"decision": "block", "reason": f"The deny rules could not be checked: {error}"}
        plain = rf"({'|'.join(safe or ())})( (?!.*--(no-index|contents))[\w ./=:,@^~%+'\"-]*)?"
        if not safe or re.fullmatch(plain, str(event["tool_input"].get("command"))):
            return {}
        return {"decision": "block", "reason": _only(safe)}

    return HookMatcher("Bash", [judge])


def _with_write_access(options: ClaudeAgentOptions, request: AgentRequest, shell: Shell) -> ClaudeAgentOptions:
    async def decide(tool: str, arguments: dict[str, Any], context: object) -> PermissionResult:
        if tool == "Bash" and shell != "read-only":
            return PermissionResultAllow()
        if tool in _EDIT_TOOLS and project_path(request.cwd, str(Path(request.start, arguments[_EDIT_TOOLS[tool]]))):
            return PermissionResultAllow()
        reason = _SHELLS[shell] if tool == "Bash" else "That path is outside the project's files."
        return PermissionResultDeny(message=f"Denied. {reason}")

    # Use a callback, because allow rules never cover files such as .vscode/*, and a hook that fails allows the call.
    return replace(
        options,
        tools=[*_READ_TOOLS, *_EDIT_TOOLS, *tools.web_tools(request)],
        permission_mode="default",
        can_use_tool=decide,
    )


def _read_only_options(
    request: AgentRequest, instructions: Instructions, settings: Settings, servers: list[McpServer]
) -> ClaudeAgentOptions:
    schema = for_claude(request.schema)
    folders = [claude_directory() / "rules", *(skill.parent for skill in instructions.skills)]
    folders += [Path(os.path.realpath(folder)) for folder in folders]
    readable = [folder for folder in dict.fromkeys(folders) if not folder.is_relative_to(settings.denied.copy)]

    async def instruct(event: Any, call: str | None, context: object) -> HookJSONOutput:
        path = event["tool_input"][_FILE_TOOLS[event["tool_name"]]]
        if not (texts := instructions.for_file(path, LONGEST_CONTEXT)):
            return {}
        return {"hookSpecificOutput": {"hookEventName": "PostToolUse", "additionalContext": "\n\n".join(texts)}}

    return ClaudeAgentOptions(
        cwd=request.start,
        add_dirs=[request.cwd] if request.folder else [],
        model=request.model,
        effort=cast("Effort | None", request.effort),
        fallback_model=request.options.get("fallback_model"),
        max_turns=request.max_turns,
        output_format={"type": "json_schema", "schema": schema},
        system_prompt={"type": "preset", "preset": "claude_code"},
        tools=[*_READ_TOOLS, *tools.web_tools(request)],
        # This lets reads of `cwd` and of the skills through, and refuses all else.
        permission_mode="dontAsk",
        # Load neither the user's other MCP servers, which include Weft, nor the repository's hooks.
        strict_mcp_config=True,
        setting_sources=[],
        settings=json.dumps(settings.passed_on(readable, *tools.permissions(request, servers))),
        hooks={"PostToolUse": [HookMatcher("|".join(_FILE_TOOLS), [instruct])]},
        # Otherwise an `@path` in a prompt would pull that file in.
        verbatim_prompts=True,
        # Usage is complete only in the stream's own events.
        include_partial_messages=True,
        max_buffer_size=64 * limits.MIB,
        env=_differing() | settings.variables | declined_key() | request.environment | _ENVIRONMENT,
    )


def _differing() -> dict[str, str]:
    """Return the run's variables that differ from this process's, which the SDK would pass on by default."""
    return {name: value for name, value in environ.items() - os.environ.items() if name not in _CALLER_VARIABLES}
