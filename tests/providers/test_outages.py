"""Failures are sorted by what cures them. The vendors' programs are real, and the models scripted."""

import asyncio
import os
import time
from contextlib import asynccontextmanager

import psutil
import pytest

from tests.providers.steps import ask, asleep
from tests.support import anthropic_api as claude
from tests.support import openai_api as gpt
from tests.support.project import source
from tests.support.waits import eventually
from weft_engine import HaltError, MockProvider, StepError, TransientError, Usage, UsageLimitError
from weft_engine.config.settings import Config
from weft_engine.providers.failures import Failures
from weft_engine.providers.protocol import Account, Provider, Turn
from weft_engine.testing import run_workflow
from weft_engine.util.clock import Clock

LANES = "return ctx.all(await ctx.parallel(range({}), lambda n: ask(ctx, str(n), on_error='none')))"


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    """The seconds that steps back off for, of which a thousandth really passes."""
    asked = []

    async def pause(_, seconds):
        asked.append(seconds)
        await asyncio.sleep(seconds / 1000)

    monkeypatch.setattr(Clock, "pause", pause)
    return asked


class Scripted(Provider):
    """Awaits `answer` with the prompt."""

    account = Account("scripted")
    continued = False

    def __init__(self, answer):
        self.answer = answer

    @asynccontextmanager
    async def open(self, request, observer):
        yield self
        observer.charge(Usage(output=1), "scripted")

    async def turn(self, message):
        return Turn({"value": await self.answer(message)})


def engine_on(project, answer, **config):
    return project.engine(providers={"scripted": Scripted(answer)}, config=Config(provider="scripted", **config))


@pytest.mark.parametrize(
    ("name", "look", "faults"),
    [
        ("codex", gpt.shell("cat README.md"), [gpt.failed("server_is_overloaded"), gpt.dropped()]),
        ("openai", gpt.tool("read", path="README.md", line=1), [gpt.dropped(), gpt.failed("server_error")]),
        ("claude", claude.tool("Read", file_path="README.md"), [claude.error(529, {"retry-after": "20"})]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_an_overloaded_step_backs_off_and_continues_its_conversation(
    project, request, pauses, name, look, faults
):
    api = request.getfixturevalue("anthropic" if name == "claude" else name)
    api.script(look, *faults, (claude if name == "claude" else gpt).output(value="done"))
    result = await ask(project, f"provider='{name}', repair=0")
    assert (result.error, result.output, len(api.requests)) == (None, "done", len(faults) + 2)
    assert "# A project" in api.requests[-1].tool_results[0]
    assert (len(pauses), project.events(result, "run.waiting")) == (len(faults), [])
    assert name == "claude" or any("estimated" in caveat for caveat in result.caveats)
    assert name != "claude" or pauses[0] > 15


async def test_a_killed_agent_goes_on_in_its_worktree_and_its_conversation(project, anthropic):
    project.configure_user(providers={"claude": {"sandbox": False}})
    anthropic.script(claude.tool("Bash", command="echo half > new.txt"), claude.hang(), claude.output(value="done"))
    body = "return (await ctx.integrate([await ctx.agent.detailed('Go.', schema=str, write=['**'])])).files"
    run = asyncio.create_task(project.engine().run(source=source(body)))
    await eventually(lambda: len(anthropic.requests) == 2)
    (agent,) = (child for child in psutil.Process().children() if "claude" in child.name())
    agent.kill()
    result = await run
    assert result.error is None
    assert (list(result.output), len(anthropic.requests[-1].tool_results)) == (["new.txt"], 1)


@pytest.mark.parametrize(
    ("name", "refusal", "quoted"),
    [
        ("claude", claude.error(400, message="Your credit balance is too low."), "balance is too low"),
        ("claude", claude.error(404, message="model: none"), "selected model"),
        ("codex", gpt.failed("insufficient_quota"), "Quota exceeded"),
        ("codex", gpt.error(429, "usage_not_included"), "upgrade"),
        ("codex", gpt.error(400, "model_not_found", message="No such thing."), "No such thing"),
        ("openai", gpt.error(429, "insufficient_quota", {"x-should-retry": "false"}, message="Pay up."), "Pay up"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_what_time_cannot_cure_halts_once_in_the_vendors_words(project, request, pauses, name, refusal, quoted):
    request.getfixturevalue("anthropic" if name == "claude" else name).script(refusal)
    os.environ["CLAUDE_CODE_MAX_RETRIES"] = "0"
    result = await project.engine(config=Config(provider=name, concurrency=1)).run(source=source(LANES.format(3)))
    assert (result.status, result.progress.failed, result.progress.dropped, pauses) == ("failed", 0, 0, [])
    assert quoted in result.error.message


@pytest.mark.parametrize(
    ("status", "text", "kind"),
    [
        (400, "You have reached your specified workspace API usage limits", HaltError),
        (429, "Your API project has reached its spend limit", HaltError),
        (429, "You exceeded your current quota, please retry in 20s", UsageLimitError),
        (400, "prompt is too long", StepError),
        (502, "Bad gateway", TransientError),
    ],
)
def test_the_vendors_words_go_before_the_status(status, text, kind):
    error = Failures("Vendor", "Log in.").of_status(status, text)
    assert (type(error), text in error.message) == (kind, True)


async def test_a_run_narrows_to_what_the_vendor_takes_and_widens_again(project):
    active, widths, refused = set(), [], []

    async def answer(prompt):
        if len(active) >= 2 and len(widths) < 30:
            refused.append(prompt)
            raise TransientError("Scripted overload.")
        active.add(prompt)
        widths.append(len(active))
        await asyncio.sleep(0.005)
        active.remove(prompt)
        return prompt

    result = await engine_on(project, answer, concurrency=8).run(source=source(LANES.format(100)))
    assert result.output == [str(n) for n in range(100)]
    assert len(refused) < 40
    assert max(widths[60:]) > 4


async def test_lasting_trouble_parks_the_run_after_its_healthy_lanes_have_finished(project, pauses):
    calls, down = [], True

    async def answer(prompt):
        calls.append(prompt)
        if prompt == "0":
            await eventually(lambda: calls.count("1") == 2)
            await asyncio.sleep(0.01)
        elif down:
            raise TransientError("Scripted overload.")
        return prompt

    engine = engine_on(project, answer)
    parked = await asleep(project, engine.run(source=source(LANES.format(2))))
    assert (pauses == sorted(pauses), 15 < sum(pauses) <= 31) == (True, True)
    assert 30 < parked.wakes_at - time.time() <= 60
    assert "Scripted overload. It is tried again at" in parked.report
    down = False
    assert ((await engine.resume(parked.run_id)).output, calls.count("0")) == (["0", "1"], 1)


@pytest.mark.parametrize(("cause", "most"), [("overloaded", 18), ("stopped", 4), ("unreachable", 1)])
async def test_trouble_that_never_ends_halts_the_run(monkeypatch, cause, most):
    monkeypatch.undo()  # time is virtual here
    calls = []

    def fail(request):
        calls.append(request)
        raise TransientError("Scripted trouble.", cause=cause)

    with pytest.raises(Exception, match="Scripted trouble"):
        await run_workflow(source=source("await ask(ctx, 'a', on_error='none')"), provider=MockProvider().on("*", fail))
    assert len(calls) == most


async def test_a_vendor_that_has_answered_before_is_waited_for_when_it_is_out_of_reach(project):
    faults = [TransientError("Scripted: no network.", cause="unreachable")] * 2

    async def answer(prompt):
        if prompt == "1" and faults:
            raise faults.pop()
        return prompt

    assert (await engine_on(project, answer, concurrency=1).run(source=source(LANES.format(2)))).output == ["0", "1"]
