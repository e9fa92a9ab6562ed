"""Temporal with eager activities and no sandbox. `benchmarks.processes` starts its server."""

import asyncio
from contextlib import asynccontextmanager
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from benchmarks import work
from benchmarks.contenders import at_gate

ANSWER_FINISHES = False


@activity.defn
async def step(i: int) -> int:
    return work.step(i)


@workflow.defn
class Count:
    answered = False

    @workflow.signal
    def answer(self):
        self.answered = True

    @workflow.run
    async def run(self, shape: str, steps: int) -> int:
        limit = timedelta(minutes=5)
        calls = (workflow.execute_activity(step, i, start_to_close_timeout=limit) for i in range(steps))
        total = sum(await asyncio.gather(*calls) if shape == "fan-out" else [await call for call in calls])
        if shape == "gated":
            at_gate()
            await workflow.wait_condition(lambda: self.answered)
        return total


@asynccontextmanager
async def engine():
    def run(name, shape, steps):
        options = {"task_queue": "q", "task_timeout": timedelta(seconds=60), "request_eager_start": True}
        return client.execute_workflow(Count.run, args=[shape, steps], id=name, **options)

    client = await _connect()
    tuning = {"debug_mode": True, "workflow_runner": UnsandboxedWorkflowRunner()}
    async with Worker(client, task_queue="q", workflows=[Count], activities=[step], **tuning):
        yield SimpleNamespace(run=run)


@asynccontextmanager
async def sender():
    client = await _connect()
    yield lambda name: client.get_workflow_handle(name).signal("answer")


def _connect():
    return Client.connect(Path("address").read_text())
