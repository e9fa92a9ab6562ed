"""Driving a provider as the engine does."""

from contextlib import aclosing

from tests.support.project import source
from weft_engine.providers.protocol import AgentRequest
from weft_engine.testing.subject import Recorder
from weft_engine.values.schemas import schema_of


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
