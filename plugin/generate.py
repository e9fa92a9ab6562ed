"""Writes the plugin's manifests, skills and handshake, and `server.json`: `python plugin/generate.py`.

They are made from `pyproject.toml`, the skill's template, the built-in workflows and the server itself.
With `--check` it writes nothing, and fails if one is out of date.
"""

from __future__ import annotations

import json
import os
import sys
import tempfile
import tomllib
from pathlib import Path

import anyio
from mcp import Client
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, LATEST_HANDSHAKE_VERSION
from pydantic import BaseModel

from weft_engine.config.settings import Config
from weft_engine.service.inputs import Listing
from weft_engine.service.service import Service
from weft_engine.service.setup.clients import CODEX_PLUGIN_FOLDER, PLUGIN, SKILL
from weft_engine.service.setup.config_edits import SERVER
from weft_engine.service.setup.registration import SURROUNDINGS, login_variables
from weft_engine.util.json_data import JsonObject
from weft_mcp.server.app import build_server
from weft_mcp.server.checkouts import Checkouts
from weft_mcp.server.prompts import FOLLOW_THE_RUN

ROOT = Path(__file__).resolve().parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
NAME, MARKETPLACE = PLUGIN.split("@")
# As in the licence. Claude Code wants an author and an owner.
AUTHORS = {"name": "The Weft contributors"}

# `weft init` lists those of these families that are set. A plugin must name them beforehand.
_USUAL_VARIABLES = (
    *("XDG_DATA_HOME", "UV_CACHE_DIR", "UV_CONFIG_FILE", "UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL"),
    *("UV_NATIVE_TLS", "UV_OFFLINE", "UV_PYTHON_INSTALL_DIR", "UV_PYTHON_INSTALL_MIRROR", "ANTHROPIC_MODEL"),
    *("ANTHROPIC_CUSTOM_HEADERS", "AWS_PROFILE", "AWS_REGION", "ANTHROPIC_VERTEX_PROJECT_ID", "CLOUD_ML_REGION"),
)
_IN_THE_PLUGIN = """\
To write a workflow, read `weft.types` first. This plugin puts no `weft` on PATH. If there is none, run
`python3 -I ../../start.py CLIENT` in its place, where the path starts from this file's folder and CLIENT is `claude`
or `codex`. Stay in the user's project when you do.
"""
_COMMAND = """\
---
name: {name}
description: {description}
argument-hint: {hint}
disable-model-invocation: true
---

Run the Weft workflow `{name}` in this project. Call `weft.list` for its inputs and its open runs.
Then call `weft.run` with `"workflow": "{name}"`, and with the `input` and any `budget` that my message gives.
Ask me for a required input that neither my message nor the project gives.
{follow}
"""
# Codex's form of `disable-model-invocation`.
_FOR_CODEX = "policy:\n  allow_implicit_invocation: false\n"


def manifests() -> dict[str, JsonObject]:
    """Each client's manifest and marketplace, by path.

    The server is declared in them and not in `.mcp.json`, which would start it in every chat in a clone.
    """
    about = {"description": PROJECT["description"]}
    plugin = {"name": NAME, "version": PROJECT["version"], **about, "author": AUTHORS, "license": PROJECT["license"]}
    plugin["skills"] = "./plugin/skills/"
    for_claude = {"command": "python3", "args": ["-I", "${CLAUDE_PLUGIN_ROOT}/plugin/start.py", "claude"]}
    # Codex tells a server where its plugin is only by starting it there, and Weft must start in the user's project.
    installed = f"${{CODEX_HOME:-$HOME/.codex}}/{CODEX_PLUGIN_FOLDER}/{PROJECT['version']}"
    for_codex = {
        "command": "sh",
        "args": ["-c", f'exec python3 -I "{installed}/plugin/start.py" codex'],
        "env_vars": [*login_variables(Config()), *SURROUNDINGS, *_USUAL_VARIABLES],
        "tool_timeout_sec": 900,  # the first call also waits for the installation
    }
    listed_for_codex = {
        "name": NAME,
        "source": {"source": "local", "path": "./"},
        "policy": {"installation": "AVAILABLE", "authentication": "ON_INSTALL"},
        "category": "Coding",
    }
    return {
        ".claude-plugin/plugin.json": plugin | {"mcpServers": {SERVER: for_claude}},
        ".claude-plugin/marketplace.json": {
            "name": MARKETPLACE,
            **about,
            "owner": AUTHORS,
            "plugins": [{"name": NAME, "source": "./", **about}],
        },
        ".codex-plugin/plugin.json": plugin
        | {"mcpServers": {SERVER: for_codex}, "interface": {"displayName": "Weft", "category": "Coding"}},
        ".agents/plugins/marketplace.json": {"name": MARKETPLACE, "plugins": [listed_for_codex]},
    }


def registry_entry() -> JsonObject:
    """The MCP registry's `server.json`. The release workflow puts the repository's owner in place of OWNER."""
    version = {"version": PROJECT["version"]}
    keys = [
        {"name": name, "description": f"Pays for {vendor} agents, in place of a login.", "isSecret": True}
        for name, vendor in (("ANTHROPIC_API_KEY", "Claude"), ("OPENAI_API_KEY", "OpenAI"))
    ]
    package = {"registryType": "pypi", "identifier": PROJECT["name"], **version, "runtimeHint": "uvx"}
    return {
        "$schema": "https://static.modelcontextprotocol.io/schemas/2025-12-11/server.schema.json",
        "name": f"io.github.OWNER/{SERVER}",
        "title": "Weft",
        "description": PROJECT["description"],
        **version,
        "packages": [package | {"transport": {"type": "stdio"}, "environmentVariables": keys}],
    }


async def handshake(empty: Path) -> JsonObject:
    """What the server answers when a client connects, for `start.py` to say in its place."""

    def sent(result: BaseModel | None) -> JsonObject:
        assert result is not None
        return result.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude_none=True)

    server = build_server(Checkouts(empty))
    async with Client(server) as client:
        results = {
            "server/discover": sent(client.session.discover_result),
            "tools/list": sent(await client.list_tools()),
            "prompts/list": sent(await client.list_prompts()) | {"prompts": []},  # they depend on the project
        }
    async with Client(server, mode="legacy") as client:
        results["initialize"] = sent(client.session.initialize_result) | {"protocolVersion": LATEST_HANDSHAKE_VERSION}
    for opening in ("server/discover", "initialize"):
        results[opening]["capabilities"]["prompts"]["listChanged"] = (
            True  # `start.py` says when the real ones are there
        )
    return {"versions": list(HANDSHAKE_PROTOCOL_VERSIONS), "results": results}


def command(listing: Listing) -> str:
    """The skill by which a user starts one workflow."""
    hint = " ".join([*(f"<{name}>" for name in listing.required), "[options, in words]"])
    return _COMMAND.format(
        name=listing.name, description=json.dumps(listing.summary), hint=json.dumps(hint), follow=FOLLOW_THE_RUN
    )


def generated(empty: Path) -> dict[Path, str]:
    """The text of every generated file. `empty` is a folder with no workflows of its own."""
    documents = manifests() | {"server.json": registry_entry(), "plugin/handshake.json": anyio.run(handshake, empty)}
    texts = {name: json.dumps(document, indent=2) + "\n" for name, document in documents.items()}
    texts[f"plugin/skills/{SERVER}/SKILL.md"] = f"{SKILL.read_text().rstrip()}\n\n{_IN_THE_PLUGIN}"
    for listing in Service(empty).workflows():
        texts[f"plugin/skills/{listing.name}/SKILL.md"] = command(listing)
        texts[f"plugin/skills/{listing.name}/agents/openai.yaml"] = _FOR_CODEX
    return {ROOT / name: text for name, text in texts.items()}


def main(check: bool) -> None:
    """Bring the files up to date or, with `check`, exit with the names of those that are not."""
    with tempfile.TemporaryDirectory() as empty:
        os.environ.clear()  # nothing of this machine's config may get into the files
        os.environ.update(HOME=empty, PATH=os.defpath)
        texts = generated(Path(empty))
    stale = [path for path, text in texts.items() if not path.exists() or path.read_text() != text]
    left_over = [path for path in ROOT.glob("plugin/skills/**/*") if path.is_file() and path not in texts]
    if check and (stale or left_over):
        names = ", ".join(str(path.relative_to(ROOT)) for path in (*stale, *left_over))
        sys.exit(f"Out of date: {names}. Run `python plugin/generate.py`.")
    for path in stale:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(texts[path])
    for path in left_over:
        path.unlink()


if __name__ == "__main__":
    main("--check" in sys.argv)
