"""Weft through MCP, on a connection that has given an answer before.

At a tool's first reply, the Python client checks and compiles that tool's output schema. That is not timed here.
"""

from contextlib import asynccontextmanager
from pathlib import Path

from benchmarks.contenders.server import ANSWER_FINISHES, approve, connection, count, engine

__all__ = ["ANSWER_FINISHES", "engine", "sender"]


@asynccontextmanager
async def sender():
    async with connection() as call:
        await approve(call, (await count(call, "gated", 1))["run_id"])
        await call("list")
        yield lambda name: approve(call, Path(name).read_text())
