"""Weft's own connection to an MCP server: to see what it offers, and to call its tools for the `openai` provider."""

from __future__ import annotations

import asyncio
import json
import tempfile
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, TextIO, cast

import httpx2
from mcp import Client, MCPError, StdioServerParameters, stdio_client
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.types import CallToolResult, TextContent, Tool

from weft_engine.config.mcp_servers import WEFT, McpServer, refusal_of_weft
from weft_engine.errors import HaltError
from weft_engine.processes.families import family
from weft_engine.util.json_data import JsonObject, printable, shorten

_START_SECONDS = 60


class Connection:
    """A running server, and those of its `tools` that an agent may use."""

    def __init__(self, server: McpServer, client: Client, tools: list[Tool]) -> None:
        self.server = server
        self.tools = tools
        self._client = client

    @property
    def read_only(self) -> bool:
        """Whether the server says of every tool that it changes nothing."""
        return all(tool.annotations and tool.annotations.read_only_hint for tool in self.tools)

    async def call(self, tool: str, arguments: JsonObject) -> str:
        """Run a tool, and return its result or an error message for the model."""
        try:
            return _text_of(await self._client.call_tool(tool, arguments))
        except MCPError as error:
            return f"Error: {error}"


def _text_of(result: CallToolResult) -> str:
    parts = [part.text if isinstance(part, TextContent) else f"[{part.type}, not shown]" for part in result.content]
    text = "\n".join(parts) or json.dumps(result.structured_content)
    return f"Error: {text}" if result.is_error else text


@asynccontextmanager
async def connect(server: McpServer) -> AsyncIterator[Connection]:
    """Start or reach a server for the block. Raise `HaltError` if it does not answer, and `UsageError` if it is Weft.

    The SDK's task groups would wrap the block's errors, so the connection is held by a task of its own.
    """
    ready: asyncio.Future[Connection] = asyncio.get_running_loop().create_future()
    done = asyncio.Event()
    async with family() as processes:
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            holder = asyncio.create_task(_hold(server, processes.variables, cast("TextIO", log), ready, done))
            try:
                either: list[asyncio.Future[Any]] = [ready, holder]
                await asyncio.wait(either, timeout=_START_SECONDS, return_when=asyncio.FIRST_COMPLETED)
                if not ready.done():
                    log.seek(0)
                    reason = _reason(holder.exception()) if holder.done() else f"it took over {_START_SECONDS}s"
                    raise not_started(server.name, f"{reason} {log.read()[-500:]}")
                if (info := ready.result()._client.server_info) and info.name == WEFT:
                    raise refusal_of_weft(server.name)
                yield ready.result()
            finally:
                done.set()
                if not ready.done():
                    holder.cancel()
                await asyncio.gather(holder, return_exceptions=True)


async def _hold(
    server: McpServer, mark: Mapping[str, str], log: TextIO, ready: asyncio.Future[Connection], done: asyncio.Event
) -> None:
    entry = server.settings
    async with AsyncExitStack() as stack:
        if entry.command:
            env = {**entry.env, **mark}
            program = StdioServerParameters(command=entry.command, args=list(entry.args), env=env, cwd=entry.cwd)
            transport = stdio_client(program, log)
        elif entry.type == "sse":
            transport = sse_client(str(entry.url), entry.headers)
        else:
            http = httpx2.AsyncClient(headers=entry.headers, timeout=httpx2.Timeout(30, read=None))
            transport = streamable_http_client(str(entry.url), http_client=await stack.enter_async_context(http))
        client = await stack.enter_async_context(Client(transport, validate_tool_results=False))
        tools = (page := await client.list_tools()).tools
        while page.next_cursor:
            tools = [*tools, *(page := await client.list_tools(cursor=page.next_cursor)).tools]
        ready.set_result(Connection(server, client, [tool for tool in tools if server.offers(tool.name)]))
        await done.wait()


def _reason(error: BaseException | None) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error) or type(error).__name__


def not_started(name: str, reason: str) -> HaltError:
    """Return the error for a server that cannot be used. No agent runs without a tool that it was promised."""
    return HaltError(
        f"The MCP server {name} did not start: {shorten(printable(reason).strip(), 800)}",
        "Fix its entry in your config, or log in to it, then resume the run.",
    )
