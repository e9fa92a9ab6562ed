"""Weft through MCP, with its defaults: a client, the server, and a runner process for each run."""

import asyncio
import os
import sys
from contextlib import asynccontextmanager
from pathlib import Path
from types import SimpleNamespace

from mcp import Client, StdioServerParameters

from benchmarks import work
from benchmarks.contenders import at_gate

ANSWER_FINISHES = True


@asynccontextmanager
async def connection(module="weft_mcp"):
    """`call(tool, **arguments)`, on a new server that has listed its tools."""

    async def call(tool, **arguments):
        result = await client.call_tool(f"weft.{tool}", arguments)
        work.require(f"The error of weft.{tool}", result.content[0].text if result.is_error else None, None)
        return result.structured_content

    async with Client(
        StdioServerParameters(command=sys.executable, args=["-m", module], env=dict(os.environ))
    ) as client:
        await client.list_tools()
        yield call


async def count(call, shape, steps):
    reply = await call("run", source=work.SOURCE, input={"shape": shape, "steps": steps})
    while reply["status"] == "running":
        reply = await call("wait", run_id=reply["run_id"])
    work.require("The count of finished steps", reply["progress"]["done"], steps)
    return reply


async def approve(call, run_id):
    return (await call("answer", run_id=run_id, request_id="h1", answer={"approved": True}))["output"]


@asynccontextmanager
async def engine():
    async def run(name, shape, steps):
        reply = await count(call, shape, steps)
        if shape == "gated":
            Path(name).write_text(reply["run_id"])
            at_gate()
            await asyncio.Event().wait()
        return reply["output"]

    async with connection() as call:
        yield SimpleNamespace(run=run)


@asynccontextmanager
async def sender():
    async with connection() as call:
        await call("list")  # a chat finds the run before it answers
        yield lambda name: approve(call, Path(name).read_text())
