"""Gives an agent the MCP servers that its step names.

A server that the agent started would be in its sandbox, and would show it the server's secrets. So Weft starts each one
outside, and serves its tools on a Unix socket. The agent's "server" is a few lines that copy to and from that socket.
"""

from __future__ import annotations

import asyncio
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import acp
from acp import schema
from acp.connection import Connection as JsonRpc

from weft_engine.config.mcp_servers import McpServer
from weft_engine.providers.acp.confinement import PYTHON
from weft_engine.providers.imports import load, mcp_connector
from weft_engine.providers.protocol import Observer, record
from weft_engine.util.json_data import Json

if TYPE_CHECKING:
    from weft_engine.providers.mcp_client import Connection

_COPY = """\
import os, socket, sys, threading
relay = socket.socket(socket.AF_UNIX)
relay.connect(sys.argv[1])
def send():
    for line in sys.stdin.buffer:
        relay.sendall(line)
    os._exit(0)
threading.Thread(target=send, daemon=True).start()
for line in relay.makefile("rb"):
    sys.stdout.buffer.write(line)
    sys.stdout.buffer.flush()
os._exit(0)
"""


class Relay:
    """Serves the tools of one MCP server at `socket`. `listed` is set once the agent has asked what they are."""

    def __init__(self, connection: Connection, socket: Path, observer: Observer) -> None:
        self.name = connection.server.name
        self.tools = [tool.name for tool in connection.tools]
        self.socket = socket
        self.listed = asyncio.Event()
        self.entry = schema.McpServerStdio(name=self.name, command=PYTHON, args=["-ISc", _COPY, str(socket)], env=[])
        self._connection = connection
        self._observer = observer

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Answer one client until it hangs up. MCP frames its messages as ACP does."""
        with suppress(ConnectionError):
            try:
                async with JsonRpc(self._answer, writer, reader) as client:
                    await client.main_loop()
            finally:
                writer.close()

    async def _answer(self, method: str, params: Json, is_notification: bool) -> Json:
        if is_notification or method == "ping":
            return {}
        if method == "initialize":
            about = {"name": self.name, "version": "1"}
            return {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}, "serverInfo": about}
        if method == "tools/list":
            self.listed.set()
            fields = {"name", "description", "input_schema"}
            tools = self._connection.tools
            return {"tools": [tool.model_dump(by_alias=True, include=fields, exclude_none=True) for tool in tools]}
        if method == "tools/call" and params["name"] in self.tools:
            # The engine learns from these entries that the step may have changed something.
            name, arguments = self._connection.server.prefix + params["name"], params.get("arguments") or {}
            record(self._observer, "assistant", arguments, name)
            record(self._observer, "tool", result := await self._connection.call(params["name"], arguments), name)
            return {"content": [{"type": "text", "text": result}]}
        raise acp.RequestError.method_not_found(method)


@asynccontextmanager
async def relayed(servers: Sequence[McpServer], observer: Observer) -> AsyncIterator[list[Relay]]:
    """Start `servers` and serve their tools for the block."""
    if not servers:
        yield []
        return
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="mcp-"))).resolve()
        relays = []
        for number, server in enumerate(servers):
            connection = await stack.enter_async_context((await load(mcp_connector))(server))
            relays.append(relay := Relay(connection, folder / str(number), observer))
            stack.callback((await asyncio.start_unix_server(relay.serve, relay.socket)).close)
        yield relays
