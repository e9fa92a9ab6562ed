"""What every agent is told about its situation, whoever its vendor is."""

from __future__ import annotations

from weft_engine.providers.protocol import AgentRequest
from weft_engine.values.confinement import project_path

# For sandboxed commands. uv can reach neither its cache nor an index there, so it uses what is installed.
SANDBOX_VARIABLES = {"UV_NO_CACHE": "1", "UV_NO_SYNC": "1"}

_LONGEST_GUIDE = 32 * 1024


def situation(request: AgentRequest) -> str:
    opening = "You are one step of an automated workflow, and nobody can answer questions."
    if request.write is None:
        return f"{opening} You can read the project but not change it."
    return (
        f"{opening} You work in a disposable copy of the project, and what you change there becomes a patch. "
        f"Change only files that match: {', '.join(request.write)}. Do not commit, and leave no scratch files."
    )


def guides(root: str, *, reads_claude_md: bool = False) -> list[str]:
    """The project's instructions, apart from those that the vendor reads by itself."""
    claude, agents = _guide(root, "CLAUDE.md"), _guide(root, "AGENTS.md")
    if reads_claude_md:
        found = {} if claude and "@AGENTS.md" in claude else {"AGENTS.md": agents != claude and agents}
    else:
        found = {"AGENTS.md": agents, "CLAUDE.md": claude != agents and claude}
    return [f"The project's instructions, from {name}:\n\n{text}" for name, text in found.items() if text]


def _guide(root: str, name: str) -> str | None:
    path = project_path(root, name)
    if path is None or not path.is_file():
        return None
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        text = file.read(_LONGEST_GUIDE).replace("\0", "")
        return text + ("\n[Read the file for the rest.]" if file.read(1) else "")
