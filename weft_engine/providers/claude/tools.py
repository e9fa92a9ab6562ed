"""Gives Claude Code the tools that a step names, and its attachments."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Sequence
from typing import Any

from claude_agent_sdk import ClaudeSDKClient

from weft_engine.config.mcp_servers import WEB, McpServer
from weft_engine.providers.mcp_client import not_started
from weft_engine.providers.protocol import AgentRequest, Media
from weft_engine.util.json_data import JsonObject
from weft_engine.util.variables import environ

# Claude Code starts a server in the agent's own directory, and has no setting for another.
_IN_DIRECTORY = ("-c", 'cd "$0" && exec "$@"')
_POLL_SECONDS = 0.05


def web_tools(request: AgentRequest) -> list[str]:
    """Return the names of Claude Code's own tools that the request asks for."""
    return ["WebSearch", "WebFetch"] if WEB in request.tools else []


def permissions(request: AgentRequest, servers: Sequence[McpServer]) -> tuple[list[str], list[str]]:
    """Return the rules that allow the request's tools, and those that deny the ones that the user has turned off."""
    allowed = [server.prefix + tool for server in servers for tool in (("*",) if server.only is None else server.only)]
    return [*web_tools(request), *allowed], [server.prefix + tool for server in servers for tool in server.without]


def mcp_config(request: AgentRequest, servers: Sequence[McpServer]) -> JsonObject:
    """Return the content of a file for `--mcp-config`."""
    # A server inherits Claude Code's variables, some of which lead to the agent's worktree.
    restored = {name: environ.get(name, "") for name in request.environment}
    config: JsonObject = {}
    for server in servers:
        if (entry := server.settings).command:
            arguments = [*_IN_DIRECTORY, entry.cwd, entry.command, *entry.args]
            config[server.name] = {"command": "/bin/sh", "args": arguments, "env": restored | entry.env}
        else:
            config[server.name] = {"type": entry.type or "http", "url": entry.url, "headers": entry.headers}
    return {"mcpServers": config}


async def require_servers(client: ClaudeSDKClient) -> None:
    """Wait until every server has connected. Claude Code would go on without one that is slow or has failed."""
    while True:
        servers = (await client.get_mcp_status())["mcpServers"]
        for server in servers:
            if server["status"] not in ("connected", "pending"):
                raise not_started(server["name"], server.get("error") or server["status"])
        if all(server["status"] == "connected" for server in servers):
            return
        await asyncio.sleep(_POLL_SECONDS)


async def user_message(shared: str, media: Sequence[Media], text: str) -> AsyncIterator[dict[str, Any]]:
    """Yield a user message of `shared`, which ends with a cache breakpoint, then `media`, then `text`."""
    cached = {"type": "text", "text": shared, "cache_control": {"type": "ephemeral"}}
    blocks = [
        {"type": "image" if one.is_image else "document"}
        | {"source": {"type": "base64", "media_type": one.type, "data": one.data}}
        for one in media
    ]
    content = [*([cached] if shared else []), *blocks, {"type": "text", "text": text}]
    yield {"type": "user", "message": {"role": "user", "content": content}, "parent_tool_use_id": None}
