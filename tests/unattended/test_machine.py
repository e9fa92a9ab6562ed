"""What the runs of one machine share: the places for agents, a vendor's limit, and one list."""

import asyncio
import time
from collections import Counter
from contextlib import asynccontextmanager

import anyio

from tests.support.project import Project, source
from tests.support.terminal import in_process
from tests.support.waits import until
from weft_engine.errors import UsageLimitError
from weft_engine.providers.protocol import Account, Provider, Turn
from weft_engine.service.run_details import RunDetails
from weft_engine.service.run_sections import heading_of
from weft_engine.service.service import Service
from weft_mcp.cli import following


class Held(Provider):
    """Answers an agent once the test lets it. `active` has the prompts under way."""

    account = Account("held", variables=("HELD_KEY",))
    continued = False

    def __init__(self):
        self.active, self.most, self.calls, self.refusal = [], 0, 0, None
        self.answers = asyncio.Semaphore(0)

    @asynccontextmanager
    async def open(self, request, observer):
        yield self

    async def turn(self, message):
        self.calls += 1
        if self.refusal:
            raise self.refusal
        self.active.append(message)
        self.most = max(self.most, len(self.active))
        await self.answers.acquire()
        self.active.remove(message)
        return Turn({"value": "ok"})

    def answer(self, count):
        for _ in range(count):
            self.answers.release()


def fan(name, count):
    return source(f"await ctx.parallel(range({count}), lambda n: ask(ctx, {name!r}, key=str(n), provider='held'))")


async def soon(condition):
    with anyio.fail_after(20):
        while not condition():
            await asyncio.sleep(0.01)


async def test_a_late_run_gets_its_share_of_the_machine_before_the_first_gets_more(project):
    project.configure_user(limits={"machine": 4})
    held = Held()
    engine = project.engine(providers={"held": held})
    big = asyncio.create_task(engine.run(source=fan("big", 20)))
    await soon(lambda: len(held.active) == 4)
    late = asyncio.create_task(engine.run(source=fan("late", 6)))
    # A command needs no place, and this run is over only when the late one has long asked for its own.
    assert (await engine.run(source=source("await ctx.exec(['true'], idempotent=True)"))).status == "complete"
    held.answer(4)
    await soon(lambda: held.calls == 8)
    assert Counter(held.active) == {"big": 2, "late": 2}
    held.answer(22)
    assert ([run.status for run in await asyncio.gather(big, late)], held.most) == (["complete"] * 2, 4)


async def test_a_usage_limit_holds_other_runs_on_that_account_until_a_resume_gets_through(project, monkeypatch):
    held = Held()
    held.refusal = UsageLimitError("The limit is reached.", resets_at=time.time() + 3600)
    engine = project.engine(providers={"held": held})
    held.answer(9)
    # The gate makes each call return while the agent waits.
    code = source("await asyncio.gather(ask(ctx, 'a', provider='held'), ctx.gate('Go', risk='high'))")
    first, second = await engine.run(source=code), await engine.run(source=code)
    assert (held.calls, second.wakes_at) == (1, first.wakes_at)
    assert first.wakes_at

    held.refusal = None
    with monkeypatch.context() as patch:
        patch.setenv("HELD_KEY", "another account")
        assert ((await engine.run(source=code)).wakes_at, held.calls) == (None, 2)
    assert ((await engine.resume(first.run_id)).wakes_at, held.calls) == (None, 3)
    assert ((await engine.run(source=code)).wakes_at, held.calls) == (None, 4)


def test_a_killed_runner_frees_its_share_and_every_repositorys_runs_are_in_reach(
    project, tmp_path, monkeypatch, capsys
):
    weft = in_process(project, monkeypatch, capsys)
    project.configure_user(limits={"machine": 1})
    project.workflow("hog", source("await ask(ctx, 'a', **say('x', delay='1m'))"))
    hog = weft("run", "hog", "--detach", "--json").json
    until(lambda: project.events(hog, "step.started"))
    with Project(tmp_path / "other") as other:
        other.workflow("quick", source("await ask(ctx, 'a', **say('x'))\nawait ctx.gate('Ship', risk='high')"))
        other.init()
        monkeypatch.chdir(other.root)
        quick = weft("run", "quick", "--detach", "--json").json
        until(lambda: "1 agent waiting for one" in weft("status", "--json").json["next"])
        assert "limits.machine" in heading_of(RunDetails(Service(other.root).catalogue, quick["run_id"])).held
        with monkeypatch.context() as patch:  # a command that stays with the run says why nothing moves
            patch.setattr(following, "_SHORT_SLEEP", "0s")
            patch.setattr(following, "say", lambda _, text, style: "machine" in text and project.kill_runner(hog))
            assert weft("status", "--watch").code == 3
        assert not project.has_runner(hog)
        until(lambda: other.events(quick, "request.opened"))

        monkeypatch.chdir(project.root)
        listed = weft("ls", "--all", "--status", "open", "--json").json["runs"]
        assert [(run["workflow"], run["repository"]) for run in listed] == [
            ("quick", str(other.root)),
            ("hog", str(project.root)),
        ]
        assert "Ship" in weft("ls", "--all").out
        assert "Ship" not in weft("ls").out
        assert weft("ls", "--all", "--cursor", quick["run_id"], "--json").json["runs"] == listed[1:]
        everywhere = project.engine().runs(all=True)
        assert [{name: run.get(name) for name in row} for run, row in zip(everywhere, listed, strict=True)] == listed
        assert [run["workflow"] for run in project.engine().runs()] == ["hog"]
        chat = project.connect()
        assert chat.call("list", all=True, status="open")["runs"] == listed
        assert chat.call("wait", run_id=quick["run_id"])["pending"][0]["question"] == "Ship"
        assert chat.run(source("pass"), on_branch="night")["branch"] == "night"
        assert weft("answer", quick["run_id"], '{"approved": true}').code == 0
