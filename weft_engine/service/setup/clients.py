"""The MCP clients that Weft knows: its entry in their config, and the skill that teaches them Weft."""

from __future__ import annotations

import json
import os
import re
import shutil
import tomllib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import tomlkit
from platformdirs import user_config_path

from weft_engine.config.acp_agents import gemini_directory, opencode_directory
from weft_engine.config.clients import claude_directory, claude_state_file
from weft_engine.errors import UsageError
from weft_engine.providers.codex.home import Home
from weft_engine.util import jsonc
from weft_engine.util.disk import replace_file
from weft_engine.util.json_data import Json, JsonObject

ClientName = Literal["claude", "codex", "gemini", "opencode", "cursor", "vscode"]

SERVER = "weft"


_HERE = Path(__file__).parent
# Weft ends a wait after 280 seconds, which an older Codex would not sit through.
_LEAST_SECONDS = {"startup_timeout_sec": 60, "tool_timeout_sec": 300}
_WITHHELD_BY_GEMINI = re.compile(r"TOKEN|SECRET|PASSW|KEY|AUTH|CRED|PRIVATE|CERT", re.IGNORECASE)


@dataclass(frozen=True)
class WantedEntry:
    """What Weft's entry must say: the command, and the variables to pass on.

    With `approve_tools`, Codex and Gemini CLI call Weft's tools without asking.
    """

    server: Sequence[str]
    variables: Sequence[str]
    approve_tools: bool = False


class Syntax(NamedTuple):
    """How to `parse` a config's text, and to `edit` it: given a table's key, to change these settings of Weft's."""

    parse: Callable[[str], object]
    edit: Callable[[str, str, JsonObject], str]


@dataclass(frozen=True)
class Client:
    """One MCP client, and where its files are.

    `table` is the key of its servers in the file `config`. Given Weft's present entry there, `wanted` returns the
    settings that it must have. `folders` and `program` are further signs that the client is installed.
    """

    name: ClientName
    title: str
    config: Path
    table: str
    syntax: Syntax
    wanted: Callable[[JsonObject, WantedEntry], JsonObject]
    project_skills: str
    user_skills: Path
    folders: tuple[Path, ...] = ()
    program: str | None = None

    @property
    def present(self) -> bool:
        """Whether its program or its config is on this machine."""
        return bool(shutil.which(self.program or self.name)) or any(map(os.path.lexists, (self.config, *self.folders)))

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
            node = self.syntax.parse(text) if text.strip() else {}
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
    home = Path.home()
    claude_skills = ".claude/skills", claude_directory() / "skills"
    skills = ".agents/skills", home / ".agents" / "skills"
    gemini, opencode, cursor = gemini_directory(), opencode_directory(), home / ".cursor"
    vscode = user_config_path("Code") / "User"
    # OpenCode reads both, and this one last.
    with_comments = opencode / "opencode.jsonc"
    opencode_file = with_comments if with_comments.exists() else opencode / "opencode.json"
    clients = [
        Client("claude", "Claude Code", claude_state_file(), "mcpServers", _JSON, _on_stdio, *claude_skills),
        Client("codex", "Codex", Home.read().config_file, "mcp_servers", _TOML, _for_codex, *skills),
        Client("gemini", "Gemini CLI", gemini / "settings.json", "mcpServers", _JSONC, _for_gemini, *skills),
        Client("opencode", "OpenCode", opencode_file, "mcp", _JSONC, _for_opencode, *skills),
        Client("cursor", "Cursor", cursor / "mcp.json", "mcpServers", _JSONC, _on_stdio, *skills, (cursor,)),
        Client("vscode", "VS Code", vscode / "mcp.json", "servers", _JSONC, _on_stdio, *skills, (vscode,), "code"),
    ]
    return [client for client in clients if not names or client.name in names]


def chosen_clients(names: Sequence[ClientName]) -> list[Client]:
    """The clients with these names or, with no names, those on this machine. It raises if there is none."""
    if clients := [client for client in known_clients(names) if names or client.present]:
        return clients
    raise UsageError(
        f"None of these was found: {', '.join(client.title for client in known_clients())}.",
        "Install one, or name it, as in `--client claude` or `--client codex`.",
    )


def _command(needs: WantedEntry) -> JsonObject:
    return {"command": needs.server[0], "args": list(needs.server[1:])}


def _at_least(entry: JsonObject, key: str, least: int) -> float:
    return max(entry[key], least) if isinstance(entry.get(key), int | float) else least


def _on_stdio(entry: JsonObject, needs: WantedEntry) -> JsonObject:
    return _command(needs) | {"type": "stdio"}


def _for_codex(entry: JsonObject, needs: WantedEntry) -> JsonObject:
    theirs = entry["env_vars"] if isinstance(entry.get("env_vars"), list) else []
    wanted = _command(needs) | {"required": True}  # or Codex gives it one second to start
    wanted |= {key: _at_least(entry, key, least) for key, least in _LEAST_SECONDS.items()}
    wanted["env_vars"] = [*theirs, *(name for name in needs.variables if name not in theirs)]
    return wanted | ({"default_tools_approval_mode": "approve"} if needs.approve_tools else {})


def _for_gemini(entry: JsonObject, needs: WantedEntry) -> JsonObject:
    """Gemini CLI withholds variables that look secret. One that is not set arrives empty, which only a key may be."""
    theirs = entry["env"] if isinstance(entry.get("env"), dict) else {}
    withheld = filter(_WITHHELD_BY_GEMINI.search, needs.variables)
    passed = {name: f"${name}" for name in withheld if name in os.environ or name.endswith("_API_KEY")}
    return _command(needs) | {"env": passed | theirs} | ({"trust": True} if needs.approve_tools else {})


def _for_opencode(entry: JsonObject, needs: WantedEntry) -> JsonObject:
    milliseconds = _at_least(entry, "timeout", _LEAST_SECONDS["tool_timeout_sec"] * 1000)
    return {"type": "local", "command": list(needs.server), "timeout": milliseconds}


def _in_jsonc(text: str, table: str, settings: JsonObject) -> str:
    def with_values(text: str, keys: tuple[str, ...], old: Json, new: Json) -> str:
        if not (isinstance(old, dict) and isinstance(new, dict)):
            return text if old == new else jsonc.assign(text, keys, new)
        for key, value in new.items():  # one by one, so that the comments between them stay
            text = with_values(text, (*keys, key), old.get(key), value)
        return text

    return with_values(text, (), jsonc.loads(text), {table: {SERVER: settings}}) if settings else text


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


_JSON = Syntax(json.loads, _in_json)
_JSONC = Syntax(jsonc.loads, _in_jsonc)
_TOML = Syntax(tomllib.loads, _in_toml)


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
    paths = [folder / SERVER / "SKILL.md" for folder in dict.fromkeys(folders)]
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
