"""The MCP clients that Weft knows: its entry in their config, and the skill that teaches them Weft."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from platformdirs import user_config_path

from weft_engine.config.acp_agents import gemini_directory, opencode_directory
from weft_engine.config.clients import (
    claude_directory,
    claude_plugins,
    claude_state_file,
    codex_directory,
    codex_settings,
)
from weft_engine.errors import UsageError
from weft_engine.providers.codex.home import Home
from weft_engine.service.setup.config_edits import JSON, JSONC, SERVER, TOML, Syntax
from weft_engine.util.disk import replace_file
from weft_engine.util.json_data import JsonObject

ClientName = Literal["claude", "codex", "gemini", "opencode", "cursor", "vscode"]

# The plugin's id, which is its name and its marketplace's, and where Codex keeps its versions in `CODEX_HOME`.
PLUGIN, CODEX_PLUGIN_FOLDER = "weft@weft", "plugins/cache/weft/weft"
# Codex waits one second for a server that is not `required`, and does not start without one that is. This top-level
# setting makes it wait for up to a minute, and still go on at once if the server is missing.
CODEX_WAIT, CODEX_WAIT_MS = "mcp_optional_startup_grace_ms", 60_000

_HERE = Path(__file__).parent
SKILL = _HERE / "templates" / "skill.md"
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


@dataclass(frozen=True)
class Client:
    """One MCP client, and where its files are.

    `table` is the key of its servers in the file `config`. Given Weft's present entry there, `wanted` returns the
    settings that it must have, with `None` for one that must go. `folders` and `program` are further signs that the
    client is installed.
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

    def document(self, text: str) -> JsonObject:
        """All the settings in that text."""
        try:
            document = self.syntax.parse(text) if text.strip() else {}
        except (ValueError, RecursionError) as error:
            raise self.refusal(f"cannot be parsed: {error}") from None
        return self._table(document)

    def entry(self, text: str) -> JsonObject:
        """Weft's entry in that text, empty if it has none."""
        return self._table(self._table(self.document(text).get(self.table, {})).get(SERVER, {}))

    @property
    def has_plugin(self) -> bool:
        """Whether Weft's plugin is installed in this client, and enabled."""
        if self.name == "claude":
            return PLUGIN in claude_plugins(Path.cwd())
        if self.name != "codex" or not (codex_directory() / CODEX_PLUGIN_FOLDER).is_dir():
            return False
        files = codex_settings()
        switches = (
            file.get(*keys) for file in files for keys in (("features", "plugins"), ("plugins", PLUGIN, "enabled"))
        )
        return any(PLUGIN in file.table("plugins") for file in files) and False not in switches

    def _table(self, node: object) -> JsonObject:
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
        Client("claude", "Claude Code", claude_state_file(), "mcpServers", JSON, _on_stdio, *claude_skills),
        Client("codex", "Codex", Home.read().config_file, "mcp_servers", TOML, _for_codex, *skills),
        Client("gemini", "Gemini CLI", gemini / "settings.json", "mcpServers", JSONC, _for_gemini, *skills),
        Client("opencode", "OpenCode", opencode_file, "mcp", JSONC, _for_opencode, *skills),
        Client("cursor", "Cursor", cursor / "mcp.json", "mcpServers", JSONC, _on_stdio, *skills, (cursor,)),
        Client("vscode", "VS Code", vscode / "mcp.json", "servers", JSONC, _on_stdio, *skills, (vscode,), "code"),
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
    wanted = _command(needs) | ({"required": None} if entry.get("required") else {})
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


def skill_text() -> str:
    """The text of the skill: when to use Weft, then the guide that `weft.types` gives."""
    parts = (SKILL, _HERE.with_name("guide.md"))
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
