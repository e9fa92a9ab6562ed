"""Driving a provider as the engine does."""

from weft_engine.providers.protocol import AgentRequest
from weft_engine.values.schemas import schema_of


class Recorder:
    def __init__(self):
        self.sessions, self.caveats = [], []

    async def session(self, session_id):
        self.sessions.append(session_id)

    def charge(self, usage, model):
        pass

    def checkpoint(self):
        pass

    def caveat(self, text):
        self.caveats.append(text)


def request_in(project, **fields):
    return AgentRequest("Go.", schema_of(str).object_schema, True, str(project.root), **fields)


async def one_turn(provider, request, recorder=None):
    recorder = recorder or Recorder()
    provider.check(request)
    async with provider.open(request, recorder) as session:
        assert (await session.turn(request.prompt)).output == {"value": "done"}
    return recorder
