"""Reads the settings files of Claude Code and Codex, without starting either program."""

from __future__ import annotations

import json
import os
import sys
import tomllib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from weft_engine.config.places import origin_of
from weft_engine.util.json_data import Json, JsonObject
from weft_engine.util.variables import environ

Scope = Literal["user", "project", "managed"]

CLAUDE_MANAGED = Path("/Library/Application Support/ClaudeCode" if sys.platform == "darwin" else "/etc/claude-code")
CODEX_MANAGED = Path("/etc/codex")


@dataclass(frozen=True)
class SettingsFile:
    """The settings in one file. If it cannot be parsed, `values` is empty and `problem` says why."""

    path: Path
    scope: Scope
    text: str
    values: JsonObject
    problem: str | None = None

    def get(self, *keys: str) -> Json:
        """Return the value under these nested keys, or None: `get("permissions", "deny")`."""
        node: Json = self.values
        for key in keys:
            node = node.get(key) if isinstance(node, dict) else None
        return node

    def table(self, *keys: str) -> JsonObject:
        """Like `get`, but return an empty dict unless the value is an object."""
        return found if isinstance(found := self.get(*keys), dict) else {}

    def strings(self, *keys: str) -> list[str]:
        """Return the strings in the list under these keys. A lone string counts as a list of one."""
        found = self.get(*keys)
        return [item for item in (found if isinstance(found, list) else [found]) if isinstance(item, str)]


def claude_directory() -> Path:
    """Return the folder with the user's own Claude Code settings, instructions and login."""
    return Path(environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude").absolute()


def codex_directory() -> Path:
    """Return the folder with the user's own Codex config and login."""
    return Path(environ.get("CODEX_HOME") or Path.home() / ".codex").absolute()


def claude_settings(project: Path | None = None) -> list[SettingsFile]:
    """Read Claude Code's settings files, from the lowest precedence to the highest.

    `settings.local.json` gets the project's scope and not the user's, since a cloned repository can contain one.
    """
    paths: dict[Path, Scope] = {claude_directory() / "settings.json": "user"}
    if project:
        project = origin_of(project)  # a run's own checkout has neither your local nor your uncommitted settings
        local = [root / ".claude" / "settings.local.json" for root in (_main_checkout(project), project)]
        paths |= {path: "project" for path in (project / ".claude" / "settings.json", *local) if path not in paths}
    drop_ins = sorted(CLAUDE_MANAGED.glob("managed-settings.d/[!.]*.json"))
    # `remote-settings.json` is Claude Code's copy of the settings that an organization manages from its server.
    managed = [CLAUDE_MANAGED / "managed-settings.json", *drop_ins, claude_directory() / "remote-settings.json"]
    paths |= dict.fromkeys(managed, "managed")
    return read_settings(paths, json.loads)


def claude_folder_settings(folder: Path) -> list[SettingsFile]:
    """Read the settings files of a project's subfolder. Claude Code uses them only if it is started right there."""
    names = ("settings.json", "settings.local.json")
    return read_settings({folder / ".claude" / name: "project" for name in names}, json.loads)


def claude_state_file() -> Path:
    """Return the path of `.claude.json`, which holds Claude Code's account state and the user's MCP servers."""
    return Path(environ.get("CLAUDE_CONFIG_DIR") or Path.home(), ".claude.json")


def claude_state() -> list[SettingsFile]:
    """Read `.claude.json`. The list is empty if there is none."""
    return read_settings({claude_state_file(): "user"}, json.loads)


def claude_plugins(project: Path) -> dict[str, Path]:
    """Return the folders of the Claude Code plugins that the user has installed and that are enabled here, by id."""
    enabled = {name: on for file in claude_settings(project) for name, on in file.table("enabledPlugins").items()}
    with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
        installed = json.loads((claude_directory() / "plugins" / "installed_plugins.json").read_bytes())["plugins"]
        return {name: Path(each[-1]["installPath"]) for name, each in installed.items() if each and enabled.get(name)}
    return {}


def codex_settings(project: Path | None = None) -> list[SettingsFile]:
    """Read Codex's config files, from the lowest precedence to the highest."""
    paths: dict[Path, Scope] = {CODEX_MANAGED / "config.toml": "managed", codex_directory() / "config.toml": "user"}
    if project:
        paths.setdefault(origin_of(project) / ".codex" / "config.toml", "project")
    paths |= dict.fromkeys((CODEX_MANAGED / "managed_config.toml", CODEX_MANAGED / "requirements.toml"), "managed")
    return read_settings(paths, tomllib.loads)


def codex_folder_settings(project: Path, folder: Path) -> list[SettingsFile]:
    """Read the further config files that Codex uses if it is started in a subfolder: all on the way down to it."""
    below = (each for each in reversed((folder, *folder.parents)) if project in each.parents)
    return read_settings({each / ".codex" / "config.toml": "project" for each in below}, tomllib.loads)


def other_checkouts(project: Path) -> list[Path]:
    """Return the repository's other working trees: the main one, and its linked worktrees."""
    own = _git_directory(project)
    common = own.parent.parent if own.parent.name == "worktrees" else own
    found = [_main_checkout(project)]
    for link in common.glob("worktrees/*/gitdir"):
        with suppress(OSError):
            found.append((link.parent / os.fsdecode(link.read_bytes()).strip()).parent.resolve())
    return [path for path in found if path != project]


def _main_checkout(project: Path) -> Path:
    """Return the checkout whose local settings apply: for a linked worktree, the one that it was made from."""
    own = _git_directory(project)
    return own.parents[2].resolve() if own.parts[-3:-1] == (".git", "worktrees") else project


def _git_directory(project: Path) -> Path:
    with suppress(OSError):
        return project / os.fsdecode((project / ".git").read_bytes()).strip().removeprefix("gitdir: ")
    return project / ".git"


def read_settings(paths: dict[Path, Scope], parse: Callable[[str], object]) -> list[SettingsFile]:
    """Read those of these files that exist."""
    found = []
    for path, scope in paths.items():
        if not os.path.isfile(path):  # noqa: PTH113
            continue
        try:
            found.append(parse_settings(path, scope, path.read_bytes().decode("utf-8-sig", errors="replace"), parse))
        except OSError as error:
            found.append(SettingsFile(path, scope, "", {}, str(error)))
    return found


def parse_settings(path: Path, scope: Scope, text: str, parse: Callable[[str], object]) -> SettingsFile:
    """Return the settings in `text`, which came from `path`."""
    try:
        values = parse(text) if text.strip() else {}
        if not isinstance(values, dict):
            raise ValueError("it is not an object")
    except (ValueError, RecursionError) as error:
        return SettingsFile(path, scope, text, {}, str(error))
    return SettingsFile(path, scope, text, values)
