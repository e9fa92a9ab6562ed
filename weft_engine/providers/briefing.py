"""What every agent is told about its situation, whoever its vendor is."""

from __future__ import annotations

from pathlib import Path

from weft_engine.providers.protocol import AgentRequest
from weft_engine.providers.trees import inside

_LONGEST_GUIDE = 32 * 1024


def situation(request: AgentRequest) -> str:
    opening = "You are one step of an automated workflow, and nobody can answer questions."
    if request.write is None:
        return f"{opening} You can read the project but not change it."
    return (
        f"{opening} You work in a disposable copy of the project, and what you change there becomes a patch. "
        f"Change only files that match: {', '.join(request.write)}. Do not commit, and leave no scratch files."
    )


def guide(root: str, name: str) -> str | None:
    """The project's instructions in the file `name`, for a vendor that would not read it by itself."""
    path = inside(root, name)
    if path is None or not path.is_file():
        return None
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        text = file.read(_LONGEST_GUIDE).replace("\0", "")
        more = f"\n[Read {name} for the rest.]" if file.read(1) else ""
    return f"The project's instructions, from {name}:\n\n{text}{more}"


def claude_guide_includes_agents_guide(root: str) -> bool:
    claude, agents = Path(root, "CLAUDE.md"), Path(root, "AGENTS.md")
    return claude.is_file() and agents.is_file() and (claude.samefile(agents) or b"@AGENTS.md" in claude.read_bytes())
