"""Claude Code and Codex as Weft's MCP clients: where their files are, and how to edit one entry in them."""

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

from weft_engine.config.clients import claude_directory
from weft_engine.errors import UsageError
from weft_engine.providers.claude import account
from weft_engine.providers.codex.home import Home
from weft_engine.util.json_data import JsonObject

ClientName = Literal["claude", "codex"]

SERVER = "weft"


@dataclass(frozen=True)
class Client:
    """`table` is the key of its servers in `config`. `edit` gives that file's text with Weft's settings changed."""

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
        return bool(shutil.which(self.name)) or os.path.lexists(self.config)

    def text(self) -> str:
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
        return UsageError(f"{self.config} {why}.", "Correct the file, then run `weft init`.")


def known_clients(names: Sequence[ClientName] = ()) -> list[Client]:
    """Those named, or else all."""
    claude_skills, codex_skills = claude_directory() / "skills", Path.home() / ".agents" / "skills"
    state, config = account.state_file(), Home.read().config_file
    clients = [
        Client("claude", "Claude Code", state, "mcpServers", json.loads, _in_json, ".claude/skills", claude_skills),
        Client("codex", "Codex", config, "mcp_servers", tomllib.loads, _in_toml, ".agents/skills", codex_skills),
    ]
    return [client for client in clients if not names or client.name in names]


def chosen_clients(names: Sequence[ClientName]) -> list[Client]:
    """Those named, or else those on this machine."""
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
