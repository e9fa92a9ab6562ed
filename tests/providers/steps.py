"""Driving a provider as the engine does."""

import asyncio
from contextlib import aclosing
from types import SimpleNamespace

from tests.support.project import source
from tests.support.waits import eventually
from weft_engine.providers.protocol import AgentRequest
from weft_engine.testing.subject import Recorder
from weft_engine.util.schemas import schema_of


def request_in(project, **fields):
    return AgentRequest("Go.", schema_of(str).object_schema, True, str(project.root), **fields)


async def one_turn(provider, request, recorder=None):
    recorder = recorder or Recorder()
    provider.check(request)
    async with aclosing(provider), provider.open(request, recorder) as session:
        assert (await session.turn(request.prompt)).output == {"value": "done"}
    return recorder


async def ask(project, options="", **engine):
    return await project.engine(**engine).run(source=source(f"return await ctx.agent('Go.', schema=str, {options})"))


async def asleep(project, call):
    """An `Engine` sleeps through a timer, so cancel `call` there. Gives the project's one run as it then stood."""
    task = asyncio.create_task(call)

    def sleeping():
        assert not task.done(), task.result()
        for journal in project.root.glob(".git/weft/runs/*/journal.jsonl"):
            run = SimpleNamespace(run_id=journal.parent.name)
            if (events := project.events(run)) and events[-1].get("sleeping"):
                return SimpleNamespace(**vars(run), **events[-1], report=project.engine().report(run.run_id))
        return None

    try:
        return await eventually(sleeping)
    finally:
        task.cancel()
        await asyncio.wait([task])
