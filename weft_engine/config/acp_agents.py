"""Reads the user's own settings files of Gemini CLI and OpenCode, without starting either program."""

from __future__ import annotations

import sys
from pathlib import Path

from weft_engine.config.clients import SettingsFile, parse_settings, read_settings
from weft_engine.config.sandbox import in_home
from weft_engine.util import jsonc
from weft_engine.util.variables import environ

# The variable that holds a config for OpenCode, which goes on top of the files.
OPENCODE_INLINE = "OPENCODE_CONFIG_CONTENT"

_OPENCODE_MANAGED = Path("/Library/Application Support/opencode" if sys.platform == "darwin" else "/etc/opencode")


def gemini_directory() -> Path:
    """Return the folder with the user's own Gemini CLI settings and login."""
    return Path(environ.get("GEMINI_CLI_HOME") or in_home("~"), ".gemini").absolute()


def gemini_settings() -> SettingsFile:
    """Read the user's Gemini CLI settings, which are empty if there is no such file."""
    path = gemini_directory() / "settings.json"
    return next(iter(read_settings({path: "user"}, jsonc.loads)), SettingsFile(path, "user", "", {}))


def opencode_directory(variable: str = "XDG_CONFIG_HOME", usual: str = ".config") -> Path:
    """Return OpenCode's folder for config, or for another XDG `variable`. It uses those on macOS too."""
    return Path(environ.get(variable) or in_home(f"~/{usual}"), "opencode").absolute()


def opencode_settings() -> list[SettingsFile]:
    """Read OpenCode's config files other than a project's, from the lowest precedence to the highest."""
    names, own = ("opencode.json", "opencode.jsonc"), opencode_directory()
    folders = (in_home("~/.opencode"), environ.get("OPENCODE_CONFIG_DIR") or own, _OPENCODE_MANAGED)
    paths = [own / name for name in ("config.json", *names)]
    paths += [Path(named).absolute()] if (named := environ.get("OPENCODE_CONFIG")) else []
    paths += [Path(folder, name).absolute() for folder in folders for name in names]
    files = read_settings(dict.fromkeys(paths, "user"), jsonc.loads)
    if text := environ.get(OPENCODE_INLINE):
        files.append(parse_settings(own / f"${OPENCODE_INLINE}", "user", text, jsonc.loads))
    return files
