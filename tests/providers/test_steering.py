"""`say` and `pause` with the real vendor programs, and a scripted model behind them."""

import asyncio
import threading

import pytest

from tests.support import anthropic_api, openai_api
from tests.support.project import source
from tests.support.waits import eventually
from weft_engine.replay.step import Step

LOOK = {
    "claude": anthropic_api.tool("Read", file_path="README.md"),
    "codex": openai_api.shell("cat README.md"),
    "openai": openai_api.tool("read", path="README.md", line=1),
}


class Held:
    """A reply that the stand-in keeps back until the test lets it go."""

    def __init__(self, reply):
        self.reply, self.asked, self.released = reply, threading.Event(), threading.Event()

    def __call__(self, request):
        self.asked.set()
        self.released.wait(30)
        return self.reply


@pytest.mark.parametrize("provider", LOOK)
async def test_a_message_is_in_the_next_request_and_a_pause_repeats_none(project, request, provider, monkeypatch):
    monkeypatch.setattr(Step, "pause_grace", 0.01)  # a silent request outlasts it
    model = request.getfixturevalue("anthropic" if provider == "claude" else provider)
    output = (anthropic_api if provider == "claude" else openai_api).output
    first, second, last = Held(LOOK[provider]), Held(LOOK[provider]), Held(output(value="too soon"))
    model.script(first, second, last, output(value="heard all"))
    engine = project.engine()
    code = source(f"return await ctx.agent('Go.', schema=str, key='a', provider='{provider}')")
    running = asyncio.create_task(engine.run(source=code))

    async def during(held, action, **more):
        await eventually(held.asked.is_set)
        (run,) = project.root.glob(".git/weft/runs/*")
        sending = asyncio.create_task(engine.control(run.name, action, **more))
        await eventually(lambda: sending.done() or engine.status(run.name).paused)
        await asyncio.sleep(0.2 if provider == "codex" else 0.05)  # nothing shows when Codex has taken a message
        held.released.set()
        return await sending

    await during(first, "say", text="Use tabs.")
    paused = await during(second, "pause")
    assert (paused.status, paused.paused, (await running).status) == ("waiting", True, "waiting")
    assert ["Use tabs." in str(made.body) for made in model.requests] == [False, True]

    await engine.control(paused.run_id, "say", text="And no comments.")
    running = asyncio.create_task(engine.resume(paused.run_id))
    await during(last, "say", step="a", text="Be brief.")  # too late for the request that gives the result
    result = await running

    assert (result.output, result.caveats, len(model.requests)) == ("heard all", [], 4)
    assert "And no comments." in str(model.requests[2].body)
    transcript, conversation = engine.report(result.run_id, step="a"), str(model.requests[-1].body)
    for told in ("Use tabs.", "And no comments.", "Be brief."):
        assert (transcript.count(told), conversation.count(told)) == (1, 1), told
    assert "# A project" in model.requests[-1].tool_results[0]
