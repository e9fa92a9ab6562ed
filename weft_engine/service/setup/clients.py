"""Claude Code and Codex as Weft's MCP clients: Weft's entry in their config, and the skill that teaches them Weft."""

from __future__ import annotations

import json
import os
import shutil
import tomllib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import tomlkit

from weft_engine.config.clients import claude_directory, claude_state_file
from weft_engine.errors import UsageError
from weft_engine.providers.codex.home import Home
from weft_engine.util.disk import replace_file
from weft_engine.util.json_data import JsonObject

ClientName = Literal["claude", "codex"]

SERVER = "weft"


_HERE = Path(__file__).parent


@dataclass(frozen=True)
class Client:
    """One MCP client, and where its files are.

    `table` is the key of its servers in the file `config`. `edit` returns that file's text with Weft's settings
    changed.
    """

    name: ClientName
    title: str
    config: Path
    table: str
    parse: Callable[[str], object]
    edit: Callable[[str, str, JsonObject], str]
    project_skills: str
    user_skills: Path

    @property
    def present(self) -> bool:
        """Whether its program or its config is on this machine."""
        return bool(shutil.which(self.name)) or os.path.lexists(self.config)

    def text(self) -> str:
        """The text of its config, which is empty if there is no such file."""
        try:
            return self.config.read_bytes().decode("utf-8-sig")
        except FileNotFoundError:
            return ""
        except (OSError, UnicodeError) as error:
            raise self.refusal(f"cannot be read: {error}") from None

    def entry(self, text: str) -> JsonObject:
        """Weft's entry in that text, empty if it has none."""
        try:
            node = self.parse(text) if text.strip() else {}
        except (ValueError, RecursionError) as error:
            raise self.refusal(f"cannot be parsed: {error}") from None
        for key in (self.table, SERVER):
            node = node.get(key, {}) if isinstance(node, dict) else None
        if not isinstance(node, dict):
            raise self.refusal(f"has something other than a table at or above {self.table}.{SERVER}")
        return node

    def refusal(self, why: str) -> UsageError:
        """The error for a config that Weft cannot use. `why` continues a sentence that begins with its path."""
        return UsageError(f"{self.config} {why}.", "Correct the file, then run `weft init`.")


def known_clients(names: Sequence[ClientName] = ()) -> list[Client]:
    """The clients with these names or, with no names, all that Weft knows."""
    claude_skills, codex_skills = claude_directory() / "skills", Path.home() / ".agents" / "skills"
    state, config = claude_state_file(), Home.read().config_file
    clients = [
        Client("claude", "Claude Code", state, "mcpServers", json.loads, _in_json, ".claude/skills", claude_skills),
        Client("codex", "Codex", config, "mcp_servers", tomllib.loads, _in_toml, ".agents/skills", codex_skills),
    ]
    return [client for client in clients if not names or client.name in names]


def chosen_clients(names: Sequence[ClientName]) -> list[Client]:
    """The clients with these names or, with no names, those on this machine. It raises if there is none."""
    if clients := [client for client in known_clients(names) if names or client.present]:
        return clients
    raise UsageError(
        "Neither Claude Code nor Codex was found.", "Install one, or name it: `--client claude` or `--client codex`."
    )


def _in_json(text: str, table: str, settings: JsonObject) -> str:
    document = json.loads(text) if text.strip() else {}
    document.setdefault(table, {}).setdefault(SERVER, {}).update(settings)
    # Half an emoji, as JavaScript leaves when it cuts a string, goes back as the escape that it was.
    return json.dumps(document, indent=2, ensure_ascii=False).encode(errors="backslashreplace").decode() + "\n"


def _in_toml(text: str, table: str, settings: JsonObject) -> str:
    document = tomlkit.parse(text)
    if table not in document:
        document[table] = tomlkit.table(is_super_table=True)
    if SERVER not in document[table]:
        document[table][SERVER] = settings
    else:
        for key, value in settings.items():
            document[table][SERVER][key] = value
    return tomlkit.dumps(document)


def skill_text() -> str:
    """The text of the skill: when to use Weft, then the guide that `weft.types` gives."""
    parts = (_HERE / "templates" / "skill.md", _HERE.with_name("guide.md"))
    return "\n".join(part.read_text(encoding="utf-8").rstrip() + "\n" for part in parts)


def write_skill(clients: Sequence[Client], project: Path | None, *, force: bool) -> dict[Path, bool]:
    """Write the skill into `project` or, with none, for the user. Return each path, and whether it changed.

    An existing file with other content raises `UsageError`, unless `force` says to replace it.
    """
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
