"""DBOS on SQLite, with a write-ahead log and a poll of 10 ms."""

import asyncio
import sqlite3
from contextlib import asynccontextmanager, closing
from pathlib import Path
from types import SimpleNamespace

from dbos import DBOS, DBOSClient, SetWorkflowID

from benchmarks import work
from benchmarks.contenders import at_gate

ANSWER_FINISHES = False

_DATABASE = f"sqlite:///{Path.cwd()}/state.db"


@asynccontextmanager
async def engine():
    with closing(sqlite3.connect("state.db")) as database:
        database.execute("PRAGMA journal_mode=WAL")
    DBOS(
        config={
            "name": "bench",
            "system_database_url": _DATABASE,
            "application_version": "1",
            "log_level": "ERROR",
            "enable_otlp": False,
            "notification_listener_polling_interval_sec": 0.01,
        }
    )
    step = DBOS.step()(work.step)

    @DBOS.step()
    async def concurrent_step(i):
        return work.step(i)

    @DBOS.workflow()
    def sequential(steps, gated):
        total = sum(step(i) for i in range(steps))
        if gated:
            at_gate()
            assert DBOS.recv(timeout_seconds=3600) == "yes"
        return total

    @DBOS.workflow()
    async def fan_out(steps):
        return sum(await asyncio.gather(*(concurrent_step(i) for i in range(steps))))

    async def run(name, shape, steps):
        with SetWorkflowID(name):
            return await (
                fan_out(steps) if shape == "fan-out" else asyncio.to_thread(sequential, steps, shape == "gated")
            )

    def finish(name):
        return asyncio.to_thread(lambda: DBOS.retrieve_workflow(name).get_result(polling_interval_sec=0.02))

    await asyncio.to_thread(DBOS.launch)
    yield SimpleNamespace(run=run, finish=finish)


@asynccontextmanager
async def sender():
    client = DBOSClient(system_database_url=_DATABASE)
    yield lambda name: client.send_async(name, "yes")
