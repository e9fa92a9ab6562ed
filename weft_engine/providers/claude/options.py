"""How Claude Code is started: able to read the project, to edit a worktree, and to do nothing else."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import Any, Literal, cast

from claude_agent_sdk import ClaudeAgentOptions, PermissionResult, PermissionResultAllow, PermissionResultDeny

from weft_engine.providers import briefing
from weft_engine.providers.claude import sandbox
from weft_engine.providers.credentials import Secrets
from weft_engine.providers.projection import for_claude
from weft_engine.providers.protocol import AgentRequest
from weft_engine.values import limits
from weft_engine.values.confinement import project_path
from weft_engine.values.results import Effort
from weft_engine.values.variables import environ

Shell = Literal["read-only", "sandboxed", "unsandboxed"]

_READ_TOOLS = ["Read", "Grep", "Glob", "Bash"]
_EDIT_TOOLS = {"Edit": "file_path", "Write": "file_path", "NotebookEdit": "notebook_path"}

_ENVIRONMENT = {
    # With no setting sources, this and `add_dirs` load CLAUDE.md and nothing else of the project's.
    "CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD": "1",
    # Without it, a conversation that is killed cannot be continued.
    "CLAUDE_CODE_EAGER_FLUSH": "1",
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
    # Repairs are Weft's: counted, recorded, and judged by the author's own schema.
    "MAX_STRUCTURED_OUTPUT_RETRIES": "1",
    # Even `git status` would otherwise rewrite the user's index.
    "GIT_OPTIONAL_LOCKS": "0",
    # Or the sandbox would leave its own directory wherever a command had moved to.
    "CLAUDE_BASH_MAINTAIN_PROJECT_WORKING_DIR": "1",
}

# They speak of a Claude Code that started Weft, and the SDK sets or removes them itself.
_OF_CALLER = ("CLAUDECODE", "CLAUDE_CODE_ENTRYPOINT")

_SHELLS: dict[Shell, str] = {
    "read-only": "Shell commands that are not read-only are refused.",
    "sandboxed": "Shell commands have no network, and can write only within the project.",
    "unsandboxed": "",
}
_ENDING = "End by calling StructuredOutput once, with your whole result."


def options_for(request: AgentRequest, shell: Shell, secrets: Secrets) -> ClaudeAgentOptions:
    options = _reading(request, shell)
    if request.write is None:
        return options

    async def decide(tool: str, arguments: dict[str, Any], context: object) -> PermissionResult:
        if tool == "Bash" and shell != "read-only":
            return PermissionResultAllow()
        if tool in _EDIT_TOOLS and project_path(request.cwd, arguments[_EDIT_TOOLS[tool]]):
            return PermissionResultAllow()
        reason = _SHELLS[shell] if tool == "Bash" else "That path is outside the project's files."
        return PermissionResultDeny(message=f"Denied. {reason}")

    # Not allow rules, which never cover files such as .vscode/*, and not a hook, which fails open.
    return replace(
        options,
        tools=[*_READ_TOOLS, *_EDIT_TOOLS],
        permission_mode="default",
        can_use_tool=decide,
        env=options.env | (briefing.SANDBOX_VARIABLES if shell == "sandboxed" else {}),
        sandbox=sandbox.settings(request.cwd, secrets + Secrets(request.hidden)) if shell == "sandboxed" else None,
    )


def _reading(request: AgentRequest, shell: Shell) -> ClaudeAgentOptions:
    schema = for_claude(request.schema)
    additions = [briefing.situation(request), _SHELLS[shell], _ENDING, request.options.get("system_prompt")]
    additions += briefing.guides(request.cwd, reads_claude_md=True)
    return ClaudeAgentOptions(
        cwd=request.cwd,
        model=request.model,
        effort=cast("Effort | None", request.effort),
        fallback_model=request.options.get("fallback_model"),
        max_turns=request.max_turns,
        output_format={"type": "json_schema", "schema": schema},
        system_prompt={
            "type": "preset",
            "preset": "claude_code",
            "append": "\n\n".join(filter(None, additions)),
        },
        tools=_READ_TOOLS,
        # With no allow rules, this lets reads within `cwd` through and refuses all else.
        permission_mode="dontAsk",
        # Neither the user's MCP servers, Weft among them, nor the repository's hooks.
        strict_mcp_config=True,
        setting_sources=[],
        add_dirs=[request.cwd],
        # Or an `@path` in a prompt would pull that file in.
        verbatim_prompts=True,
        # Usage is complete only in the stream's own events.
        include_partial_messages=True,
        max_buffer_size=64 * limits.MIB,
        env=_differing() | request.environment | _ENVIRONMENT,
    )


def _differing() -> dict[str, str]:
    """The SDK starts from the environment of this process, which in a library need not be the run's."""
    return {name: value for name, value in environ.items() - os.environ.items() if name not in _OF_CALLER}
