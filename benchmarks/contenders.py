"""One measurement for `benchmarks.engines`, in a process of its own.

Each contender yields `run(shape, steps)`, and keeps its state in the current directory.
"""

import asyncio
import operator
import os
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import asynccontextmanager, closing, contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Annotated, TypedDict
from uuid import uuid4

from benchmarks.scratch import reply
from benchmarks.work import SOURCE, require, require_total


@asynccontextmanager
async def weft_library():
    from weft_engine import Engine

    engine = Engine()

    async def run(shape, steps):
        return (await engine.run(source=SOURCE, input={"shape": shape, "steps": steps})).output

    yield run


@asynccontextmanager
async def weft_server():
    from mcp import Client, StdioServerParameters

    async def run(shape, steps):
        result = await client.call_tool("weft.run", {"source": SOURCE, "input": {"shape": shape, "steps": steps}})
        state = result.structured_content
        while state["status"] == "running":
            state = (await client.call_tool("weft.wait", {"run_id": state["run_id"]})).structured_content
        require("The count of finished steps", state["progress"]["done"], steps)
        return state["output"]

    server = StdioServerParameters(command=sys.executable, args=["-m", "weft_mcp"], env=dict(os.environ))
    async with Client(server) as client:
        yield run


@asynccontextmanager
async def dbos():
    from dbos import DBOS

    with closing(sqlite3.connect("state.db")) as database:
        database.execute("PRAGMA journal_mode=WAL")
    DBOS(
        config={
            "name": "bench",
            "system_database_url": f"sqlite:///{Path.cwd()}/state.db",
            "application_version": "1",
            "log_level": "ERROR",
            "enable_otlp": False,
            "notification_listener_polling_interval_sec": 0.01,
        }
    )

    @DBOS.step()
    def step(i):
        return i

    @DBOS.step()
    async def concurrent_step(i):
        return i

    @DBOS.workflow()
    def sequential(steps):
        return sum(step(i) for i in range(steps))

    @DBOS.workflow()
    async def fan_out(steps):
        return sum(await asyncio.gather(*(concurrent_step(i) for i in range(steps))))

    await asyncio.to_thread(DBOS.launch)
    yield lambda shape, steps: fan_out(steps) if shape == "fan-out" else asyncio.to_thread(sequential, steps)


@asynccontextmanager
async def langgraph():
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.graph import END, START, StateGraph
    from langgraph.types import Send

    class State(TypedDict):
        shape: str
        steps: int
        i: int
        total: Annotated[int, operator.add]

    saver = SqliteSaver(sqlite3.connect("state.db", check_same_thread=False))
    saver.setup()
    graph = StateGraph(State)
    graph.add_node("step", lambda s: {"total": s["i"], "i": s["i"] + 1})
    graph.add_node("leaf", lambda i: {"total": i})
    graph.add_conditional_edges(
        START, lambda s: [Send("leaf", i) for i in range(s["steps"])] if s["shape"] == "fan-out" else "step"
    )
    graph.add_conditional_edges("step", lambda s: "step" if s["i"] < s["steps"] else END)
    app = graph.compile(checkpointer=saver)

    async def run(shape, steps):
        config = {"configurable": {"thread_id": uuid4().hex}, "recursion_limit": 10**6}
        return app.invoke({"shape": shape, "steps": steps, "i": 0}, config, durability="sync")["total"]

    yield run


@contextmanager
def _temporal_server():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = f"""server start-dev --headless --ip 127.0.0.1 --port {port} --db-filename state.db --log-level never
        --sqlite-pragma journal_mode=WAL --sqlite-pragma synchronous=FULL
        --dynamic-config-value system.enableActivityEagerExecution=true
        --dynamic-config-value system.enableEagerWorkflowStart=true
        --dynamic-config-value history.transferProcessorMaxPollRPS=10000"""
    environment = os.environ | {"TEMPORAL_VERSION_CHECK_DISABLED": "1"}
    with subprocess.Popen(["temporal", *options.split()], env=environment, stdout=subprocess.PIPE) as server:
        try:
            next(line for line in server.stdout if b"Server:" in line)
            yield f"127.0.0.1:{port}"
        finally:
            server.kill()


@asynccontextmanager
async def temporal():
    global Count  # Temporal refuses a workflow class that is local to a function
    from temporalio import activity, workflow
    from temporalio.client import Client
    from temporalio.worker import UnsandboxedWorkflowRunner, Worker

    @activity.defn
    async def step(i: int) -> int:
        return i

    @workflow.defn
    class Count:
        @workflow.run
        async def run(self, shape: str, steps: int) -> int:
            limit = timedelta(minutes=5)
            calls = (workflow.execute_activity(step, i, start_to_close_timeout=limit) for i in range(steps))
            return sum(await asyncio.gather(*calls) if shape == "fan-out" else [await call for call in calls])

    def run(shape, steps):
        options = {"task_queue": "q", "task_timeout": timedelta(seconds=60), "request_eager_start": True}
        return client.execute_workflow(Count.run, args=[shape, steps], id=uuid4().hex, **options)

    with _temporal_server() as address:
        client = await Client.connect(address)
        tuning = {"debug_mode": True, "workflow_runner": UnsandboxedWorkflowRunner()}
        async with Worker(client, task_queue="q", workflows=[Count], activities=[step], **tuning):
            yield run


async def measure(contender, shape, steps):
    async with contender() as run:
        await run(shape, 1)
        start = time.perf_counter()
        total = await run(shape, steps)
        seconds = time.perf_counter() - start
    require_total(total, steps)
    reply(seconds=seconds)


if __name__ == "__main__":
    name, shape, steps = sys.argv[1:]
    asyncio.run(measure(globals()[name], shape, int(steps)))
