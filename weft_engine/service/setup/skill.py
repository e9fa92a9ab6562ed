"""`weft skill`: the agent skill, and where each client looks for it."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from weft_engine.errors import UsageError
from weft_engine.service.setup.clients import SERVER, Client
from weft_engine.util.disk import replace_file

_HERE = Path(__file__).parent


def skill_text() -> str:
    """When to use Weft, then the guide that `weft.types` gives."""
    parts = (_HERE / "templates" / "skill.md", _HERE.with_name("guide.md"))
    return "\n".join(part.read_text(encoding="utf-8").rstrip() + "\n" for part in parts)


def write_skill(clients: Sequence[Client], project: Path | None, *, force: bool) -> dict[Path, bool]:
    """For a project, or else for the user. Gives each path, and whether it had to be written."""
    content = skill_text().encode()
    folders = [project / client.project_skills if project else client.user_skills for client in clients]
    paths = [folder / SERVER / "SKILL.md" for folder in folders]
    try:
        stale = [path for path in paths if not path.exists() or path.read_bytes() != content]
        if not force and (edited := next(filter(Path.exists, stale), None)):
            raise UsageError(f"{edited} exists, and says something else.", "Pass --force to replace it.")
        for path in stale:
            path.parent.mkdir(parents=True, exist_ok=True)
            replace_file(path, content, durable=False, mode=None)
    except OSError as error:
        raise UsageError(f"The skill cannot be written to {error.filename}: {error.strerror}.") from None
    return {path: path in stale for path in paths}
