"""Skipping, retrying, telling and pausing a run, through the library and the test harness."""

import asyncio
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from tests.support.project import source
from tests.support.waits import eventually
from weft_engine import UsageError
from weft_engine.jobs.admission import RunAdmission, Throttle
from weft_engine.providers.protocol import Account, Provider, Turn
from weft_engine.reports import activity
from weft_engine.service.replies import Caller
from weft_engine.service.service import Service
from weft_engine.testing import FixtureError, mock, run_workflow


class Stuck(Provider):
    """A plain provider, with no mailbox. Its first turn for each step waits for `go`, after a writer's first edit."""

    account = Account("stuck")

    def __init__(self):
        self.turns, self.go = [], asyncio.Event()

    @asynccontextmanager
    async def open(self, request, observer):
        provider = self

        class Session:
            continued = False

            async def turn(self, message):
                first = request.key not in dict(provider.turns)
                if request.write:
                    Path(request.cwd, f"{request.key}{2 - first}.txt").write_text(f"by {request.key}\n")
                observer.transcript({"role": "assistant", "tool": "shell", "text": "make\ntest"})
                provider.turns.append((request.key, message))
                if first:
                    await provider.go.wait()
                return Turn({"value": message})

        yield Session()


@pytest.fixture
def stuck():
    return Stuck()


@pytest.fixture
async def start(project, stuck):
    """Start a workflow in the background. Gives the engine, the run's id and its task, once `ready` holds."""
    tasks = []

    async def begin(body, ready, **config):
        project.configure_user(defaults={"provider": "mock"}, **config)
        engine = project.engine(providers={"stuck": stuck})
        tasks.append(asyncio.create_task(engine.run(source=source(body))))
        await eventually(lambda: ready() or (tasks[0].done() and pytest.fail(str(tasks[0].result()))))
        return engine, next(project.root.glob(".git/weft/runs/*")).name, tasks[0]

    yield begin
    tasks[0].cancel()
    await asyncio.wait(tasks)


async def test_a_skip_and_a_retry_each_act_on_one_writer_and_keep_its_work(project, stuck, start, monkeypatch):
    body = """
        lanes = await ctx.parallel(
            ["a", "b", "c"], lambda k: ctx.agent.detailed(k, schema=str, key=k, write=["**"], provider="stuck", retry=2)
        )
        await ctx.integrate(done := ctx.successes(lanes))
        return [result.value for result in done]
    """
    engine, run, running = await start(body, lambda: len(stuck.turns) == 3)
    assert [agent.keys() for agent in engine.status(run).agents] == [{"step", "doing", "idle_seconds"}] * 3
    monkeypatch.setattr(activity, "QUIET_AFTER", 0)
    assert {(a["step"], a["doing"], a["quiet"]) for a in engine.status(run).agents} == {
        (key, "shell: make test", True) for key in "abc"
    }
    for action, more, refusal in [
        ("skip", {}, "Name one as `step`: "),
        ("skip", {"step": "d"}, 'not started a step "d"'),
        ("say", {"step": "a", "text": " "}, "`text` must be"),
        ("say", {"step": "a", "text": "x" * 9000}, "9,000 characters"),
        ("skip", {"step": "a", "text": "why"}, "Nothing would read"),
        ("pause", {"step": "a"}, "whole run"),
        ("retrie", {}, 'Did you mean "retry"'),
    ]:
        with pytest.raises(UsageError, match=refusal):
            await engine.control(run, action, **more)

    await engine.control(run, "say", step="a", text="Never heard.")
    await engine.control(run, "skip", step="a")
    await engine.control(run, "retry", step="b", text="Try another way.")
    await eventually(lambda: engine.status(run).progress.running == 1)
    with pytest.raises(UsageError, match="b has already finished, so the say had no effect"):
        await engine.control(run, "say", step="b", text="Late.")
    await engine.control(run, "say", text="Be brief.")
    stuck.go.set()
    result = await running

    assert sorted(key for key, _ in stuck.turns) == ["a", "b", "b", "c", "c"]
    assert ("Try another way." in result.output[0], "Be brief." in result.output[1]) == (True, True)
    assert sorted(path.stem for path in project.root.glob("*.txt")) == ["b1", "b2", "c1", "c2"]
    assert "+by a" in engine.report(run, "patch")
    assert 'a ended before it was given the message "Never heard.".' in result.caveats
    assert "Skipped on request, and so missing from the result: a." in result.caveats
    with pytest.raises(UsageError, match="has ended as complete, so the pause had no effect"):
        await engine.control(run, "pause")
    assert len((await engine.control(run, "retry", step="a")).output) == 3


async def test_a_pause_lets_paid_work_and_commands_finish_and_starts_nothing(project, stuck, start):
    body = """
        async def lane(first, name):
            await first
            await ctx.bash(f"echo {name} >> after")
        await asyncio.gather(
            lane(ask(ctx, "a", key="a", provider="stuck"), "agent"),
            lane(ctx.bash("echo x >> began; until test -e go; do sleep 0.01; done"), "command"),
            lane(ctx.human.ask("Size?", schema=int), "answer"),
            lane(asyncio.wait([asyncio.ensure_future(ctx.signal("go", int))], timeout=3600), "signal"),
        )
    """
    engine, run, running = await start(body, lambda: stuck.turns and project.read("began"))
    pausing = asyncio.create_task(engine.control(run, "pause"))
    await eventually(lambda: engine.status(run).paused)
    stuck.go.set()
    project.write({"go": ""})
    paused = await pausing
    assert (paused.status, paused.wakes_at, paused.progress.done, (await running).paused) == ("waiting", None, 2, True)
    (asked,) = (request.id for request in paused.pending if request.kind == "ask")
    with pytest.raises(UsageError, match=f"Answer the request {asked} instead"):
        await engine.control(run, "skip", step="Size?")

    await engine.answer(run, asked, {"value": 1})
    assert ((await engine.signal(run, "go", {"value": 1})).paused, project.read("after")) == (True, None)
    result = await engine.resume(run)
    assert (result.status, result.paused, len(stuck.turns), project.read("began")) == ("complete", False, 1, "x\n")
    assert sorted(project.read("after").split()) == ["agent", "answer", "command", "signal"]


async def test_a_pause_holds_queued_lanes_and_outlasts_an_undo(project, stuck, start):
    body = """
        await ctx.integrate([await edit(ctx, "first", {"first.txt": "landed"})])
        return len(ctx.all(await ctx.parallel(range(6), lambda n: ask(ctx, "go", key=str(n), provider="stuck"))))
    """
    engine, run, _ = await start(body, lambda: len(stuck.turns) == 2, limits={"concurrency": 2})
    pausing = asyncio.create_task(engine.control(run, "pause"))
    await eventually(lambda: engine.status(run).paused)
    stuck.go.set()
    assert ((await pausing).status, len(stuck.turns)) == ("waiting", 2)
    undone = await engine.control(run, "undo")
    assert (undone.status, undone.paused, project.read("first.txt"), len(stuck.turns)) == ("waiting", True, None, 2)
    assert ((await engine.resume(run)).output, len(stuck.turns)) == (6, 6)


async def test_a_step_is_skipped_before_it_starts_and_a_pause_says_what_it_waits_for(project, stuck, start):
    body = "return ctx.successes(await ctx.parallel(list('abcd'), lambda k: ask(ctx, k, key=k, provider='stuck')))"
    engine, run, _ = await start(body, lambda: stuck.turns, limits={"concurrency": 1})
    await engine.control(run, "skip", step="b")
    pausing = asyncio.create_task(engine.control(run, "pause"))
    await eventually(lambda: engine.status(run).paused)
    reply = await Service(project.root).wait(Caller("assistant", "mcp", 3600, 10_000), run, "0s")
    assert "The pause waits for the open request or command of a. Call weft.wait." in reply["next"]
    stuck.go.set()
    await pausing
    await engine.control(run, "skip", step="d")
    with pytest.raises(UsageError, match=r'(?s)not started a step "e".*take the step out of the workflow'):
        await engine.control(run, "skip", step="e")
    result = await engine.resume(run)
    assert (result.output, [key for key, _ in stuck.turns]) == (["a", "c"], ["a", "c"])
    assert "Skipped on request, and so missing from the result: b, d." in result.caveats


async def test_a_retried_writer_that_waits_for_a_slot_is_neither_quiet_nor_unfinished(stuck, start):
    body = """
        write = lambda k: ctx.agent.detailed(k, schema=str, key=k, write=["**"], provider="stuck")
        await ctx.parallel(list("ab"), write)
    """
    engine, run, _ = await start(body, lambda: stuck.turns, limits={"concurrency": 1})
    await engine.control(run, "retry", step="a")
    await eventually(lambda: len(stuck.turns) == 2)
    assert ([agent["step"] for agent in engine.status(run).agents], engine.status(run).caveats) == (["b"], [])


async def test_an_agent_that_queues_for_its_provider_is_not_quiet(project, stuck, start, monkeypatch):
    throttle = Throttle(2)
    throttle.narrow(0)
    monkeypatch.setattr(RunAdmission, "limit_for", lambda *_: throttle)
    monkeypatch.setattr(activity, "QUIET_AFTER", 0)
    body = "await ctx.parallel(['a', 'b'], lambda k: ask(ctx, k, key=k, provider='stuck'))"
    engine, run, _ = await start(body, lambda: stuck.turns)
    await eventually(lambda: engine.status(run).progress.running == 2)
    assert [agent["step"] for agent in engine.status(run).agents] == ["a"]
    await engine.control(run, "skip", step="a")
    await eventually(lambda: [agent["step"] for agent in engine.status(run).agents] == ["b"])


async def test_a_wait_returns_once_to_name_an_agent_that_has_gone_quiet(project, stuck, start, monkeypatch):
    _, run, _ = await start("await ask(ctx, 'a', key='slow', provider='stuck')", lambda: stuck.turns)
    service, caller = Service(project.root), Caller("assistant", "mcp", 3600, 10_000)
    monkeypatch.setattr(activity, "QUIET_AFTER", 0.05)
    async with asyncio.timeout(30):
        assert (await service.wait(caller, run))["next"].startswith("Gone quiet: slow (0 min).")
    again = asyncio.create_task(service.wait(caller, run))
    await asyncio.sleep(0)
    stuck.go.set()
    assert (await again)["status"] == "complete"


async def test_a_parked_step_of_the_calling_assistant_is_retried_and_skipped(project):
    engine = project.engine()
    run = (await engine.run(source=source("return await ask(ctx, 'a', provider='host', on_error='none')"))).run_id
    with pytest.raises(UsageError, match="The calling assistant is this step's agent"):
        await engine.control(run, "say", text="Hello?")
    assert [request.id for request in (await engine.control(run, "retry")).pending] == ["h2"]
    ended = await engine.control(run, "skip", step="h2")
    assert (ended.status, ended.output, ended.pending) == ("complete", None, [])


async def test_a_command_is_retried_without_a_question_and_a_required_check_is_not_skipped(project, start):
    body = """
        await ctx.bash("echo x >> tries; test $(wc -l < tries) = 2 || sleep 600", key="flaky")
        await ctx.check("tests", exec=["sh", "-c", "echo x >> checks; sleep 600"], required=True)
    """
    engine, run, _ = await start(body, lambda: project.read("tries"))
    with pytest.raises(UsageError, match="No agent is running"):
        await engine.control(run, "say", text="Hello?")
    await engine.control(run, "retry")
    await eventually(lambda: project.read("checks"))
    with pytest.raises(UsageError, match="required, so it cannot be skipped"):
        await engine.control(run, "skip", step="tests")


async def test_the_harness_steers_by_a_steps_key():
    body = """
        try:
            await ctx.exec(["make"], key="build")
        except StepError as error:
            return [error.code, *[await ask(ctx, key, key=key, on_error="none") for key in "abcd"]]
    """
    agents = mock().on("*", lambda request: request.prompt.splitlines()[-1])
    controls = {"build": "skip", "a": {"action": "say", "text": "Be brief."}, "b": "retry", "c": "pause", "d": "skip"}
    result = await run_workflow(source=source(body), provider=agents, controls=controls)
    assert result.output == ["skipped", "Be brief.", "b", "c", None]
    with pytest.raises(FixtureError, match="The control for build was refused"):
        await run_workflow(source=source(body), controls={"*": {"action": "say", "text": "Hello?"}})
