"""How Claude Code is started: able to read the project, and to do nothing else."""

from __future__ import annotations

import json
from pathlib import Path
from typing import cast

from claude_agent_sdk import ClaudeAgentOptions

from weft_engine.providers.projection import project
from weft_engine.providers.protocol import AgentRequest
from weft_engine.values import limits
from weft_engine.values.results import Effort

_READ_TOOLS = ["Read", "Grep", "Glob", "Bash"]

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
}

_BRIEFING = (
    "You are one step of an automated workflow, and nobody can answer questions. "
    "You can read the project but not change it: shell commands that are not read-only are refused. "
    "End by calling StructuredOutput once, with your whole result."
)

# Both travel as one argument each, and Linux allows 128 KiB.
_LONGEST_SCHEMA = 120 * 1024
_LONGEST_GUIDE = 32 * 1024


def options_for(request: AgentRequest) -> ClaudeAgentOptions:
    schema = project(request.schema)
    limits.require_within("The schema", len(json.dumps(schema)), _LONGEST_SCHEMA, "Split the step.")
    additions = [_BRIEFING, request.options.get("system_prompt"), _agents_guide(Path(request.cwd))]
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
        env=dict(_ENVIRONMENT),
    )


def _agents_guide(root: Path) -> str | None:
    """AGENTS.md, which Claude Code does not read unless CLAUDE.md leads it there."""
    guide, own = root / "AGENTS.md", root / "CLAUDE.md"
    if not guide.is_file() or not guide.resolve().is_relative_to(root.resolve()):
        return None
    if own.is_file() and (own.samefile(guide) or b"@AGENTS.md" in own.read_bytes()):
        return None
    with guide.open(encoding="utf-8-sig", errors="replace") as file:
        text = file.read(_LONGEST_GUIDE).replace("\0", "")
        more = "\n[Read AGENTS.md for the rest.]" if file.read(1) else ""
    return f"The project's instructions, from AGENTS.md:\n\n{text}{more}"
