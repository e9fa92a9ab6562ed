"""A run or a schedule keeps the environment that it began with, and no secret's value goes to disk."""

import asyncio
import json
import os
import shutil
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import claude_agent_sdk
import pytest

from tests.support.anthropic_api import output, text, tool
from tests.support.chat import Refused
from tests.support.fork_server import forked
from tests.support.isolation import NOWHERE
from tests.support.project import source
from tests.support.waits import alive, until
from weft_engine import MemoryStore
from weft_engine.git.discovery import locate
from weft_engine.launch import launcher
from weft_engine.schedules.records import Schedules
from weft_engine.service.scheduling import add_schedule

STAGING = {"TARGET": "staging", "DATABASE_URL": "postgres://app:hunter22@db", "TERM_SESSION_ID": "one"}
PRODUCTION = {"TARGET": "production", "DATABASE_URL": "postgres://root:letmein@db", "ONLY_LATER": "leaked"}
ACT = """
secret = {"URL": ctx.secret("DATABASE_URL")}
said = await ctx.bash('echo $TARGET ${URL:11:3} $ONLY_LATER | tee -a acted', env=secret)
return [said.stdout.strip(), await ctx.env.get("TARGET")]
"""
GATED = source("await ctx.human.approve('Go')" + ACT)
AS_BEGUN = ["staging app", "staging"]
YES = {"approved": True}


@pytest.fixture(autouse=True)
def _parks_at_once(project):
    project.configure_user(limits={"linger": "0s"})


def parked(project, code=GATED):
    waiting = project.connect(env=STAGING).run(code)
    until(lambda: not project.has_runner(waiting))
    return waiting


def test_an_answer_from_another_shell_changes_nothing_and_nothing_stays_behind(project, home):
    waiting = parked(project)
    stored = b"".join(p.read_bytes() for top in (project.root, home) for p in top.rglob("*") if p.is_file())
    assert [value for value in (b"hunter22", b"staging", b"dummy-key") if value in stored] == []
    (keeper,) = project.keepers()
    assert "hunter22" not in str([keeper.environ(), keeper.cmdline()])
    assert project.connect(env=PRODUCTION).answer(waiting, YES)["output"] == AS_BEGUN
    until(lambda: not alive(keeper.pid))
    assert not (project.directory(waiting) / "environment.json").exists()


def test_a_waker_that_another_run_started_lends_nothing(project):
    other = project.connect(env=PRODUCTION).run(source("await ctx.sleep('1d')"))
    until(lambda: not project.has_runner(other))
    started = project.connect(env=STAGING).run(source("await ctx.sleep('1s')" + ACT), wait="0s")
    assert until(lambda: project.events(started, "run.ended"))[0]["value"] == AS_BEGUN
    assert project.events(started, "run.woken")


def test_after_a_reboot_a_like_shell_will_do(project):
    waiting = parked(project)
    project.kill_keeper()
    alike = STAGING | {"TERM_SESSION_ID": "two", "SSH_AUTH_SOCK": "/new", "ONLY_LATER": "leaked"}
    assert project.connect(env=alike).answer(waiting, YES)["output"] == AS_BEGUN


def test_after_a_reboot_a_run_from_the_real_claude_code_is_answered_from_a_terminal(project, anthropic):
    os.environ.update(STAGING)
    anthropic.script(lambda r: text("Asked.") if r.tool_results else tool("mcp__weft__weft_run", source=GATED))
    claude = Path(claude_agent_sdk.__file__).with_name("_bundled") / "claude"
    servers = json.dumps({"mcpServers": {"weft": {"command": forked("weft-mcp")}}})
    argv = [claude, "-p", "Go.", "--mcp-config", servers, "--allowedTools", "mcp__weft"]
    subprocess.run(argv, cwd=project.root, stdin=subprocess.DEVNULL, capture_output=True, timeout=100, check=True)
    waiting = json.loads(anthropic.requests[-1].tool_results[0])
    until(lambda: not project.has_runner(waiting))
    project.kill_keeper()
    argv = [forked("weft"), "answer", waiting["run_id"], "h1", json.dumps(YES), "--json"]
    reply = json.loads(subprocess.run(argv, cwd=project.root, stdout=subprocess.PIPE).stdout)
    assert reply.get("output") == AS_BEGUN, reply["next"]


@pytest.mark.parametrize("target", ["production", None])
def test_after_a_reboot_another_shell_parks_the_run_and_only_a_resume_adopts_it(project, target):
    waiting = parked(project)
    project.kill_keeper()
    stuck = project.connect(env=STAGING | {"TARGET": target}).answer(waiting, YES)
    assert (stuck["status"], "TARGET" in stuck["next"], project.read("acted")) == ("waiting", True, None)
    assert project.connect(env=PRODUCTION).on(stuck, "resume")["output"] == ["production roo leaked", "production"]


def test_an_answer_that_would_act_at_once_is_refused_and_can_be_given_again(project):
    waiting = parked(project, source("await ask(ctx, 'Look', provider='host')" + ACT))
    project.kill_keeper()
    with pytest.raises(Refused, match=r"TARGET.*still open"):
        project.connect(env=STAGING | {"TARGET": None}).answer(waiting, {"value": "seen"})
    until(lambda: not project.has_runner(waiting))
    assert project.connect(env=STAGING).answer(waiting, {"value": "seen"})["output"] == AS_BEGUN


async def test_a_resume_adopts_its_environment_for_later_wakes(project):
    os.environ.update(PRODUCTION)
    waiting = await project.engine().run(source=GATED)
    del os.environ["ONLY_LATER"]
    os.environ.update(STAGING)
    await project.engine().resume(waiting.run_id)
    assert (
        project.connect(env=PRODUCTION).answer(vars(waiting) | {"pending": [{"id": "h1"}]}, YES)["output"] == AS_BEGUN
    )


@pytest.mark.parametrize("store", [None, MemoryStore])
async def test_the_library_gives_each_run_its_own_and_leaves_the_programs_alone(project, store):
    engine = project.engine(store=store and store())
    os.environ.update(STAGING)
    waiting = await engine.run(source=GATED)
    os.environ.update(PRODUCTION)
    before = dict(os.environ)
    assert ((await engine.answer(waiting.run_id, "h1", YES)).output, os.environ) == (AS_BEGUN, before)


async def test_in_the_library_claude_has_the_runs_login_and_not_the_callers(project, anthropic):
    anthropic.script(output(value="paid"))
    waiting = await project.engine().run(source=source("await ctx.human.approve('Go')\nreturn await ask(ctx, 'Go')"))
    os.environ.update(ANTHROPIC_BASE_URL=NOWHERE, ANTHROPIC_MODEL="claude-of-the-caller")
    assert (await project.engine().answer(waiting.run_id, "h1", YES)).output == "paid"
    assert "of-the-caller" not in repr(anthropic.requests)


async def test_the_keeper_leaves_with_a_cancelled_run_and_with_a_deleted_repository(project):
    engine = project.engine()
    waiting = await engine.run(source=source("await ctx.gate('Go', timeout='1d')"))
    assert (project.root / ".git/weft/alarms" / waiting.run_id).exists()
    await engine.cancel(waiting.run_id)
    assert list((project.root / ".git/weft/alarms").iterdir()) == []
    until(lambda: not project.keepers())
    await engine.run(source=GATED)
    (keeper,) = until(lambda: project.keepers())
    shutil.rmtree(project.root)
    until(lambda: not alive(keeper.pid))


async def test_a_run_from_0_1_wakes_with_the_environment_that_is_there(project, monkeypatch):
    def as_in_0_1(*arguments, opening=launcher._opening):
        del (fields := opening(*arguments))["environment"]["kept"]
        return fields

    with monkeypatch.context() as patch:
        patch.setattr(launcher, "_opening", as_in_0_1)
        waiting = await project.engine().run(source=GATED)
    (project.directory(waiting) / "environment.json").unlink()
    os.environ.update(STAGING)
    assert (await project.engine().answer(waiting.run_id, "h1", YES)).output == AS_BEGUN


def test_a_schedule_fires_with_what_it_was_added_with_or_names_what_is_lost(project):
    def weft(variables, *arguments):
        done = subprocess.run(
            [forked("weft"), "schedule", *arguments], cwd=project.root, env=os.environ | variables, stdout=-1
        )
        assert done.returncode == 0
        return done.stdout

    def fire():
        schedules.save(replace(schedules.load(added["id"]), due=time.time(), last=None))
        return until(lambda: (now := schedules.load(added["id"])).last and now)

    project.workflow("job", source(ACT))
    added = json.loads(weft(STAGING, "add", "job", "--cron", "0 0 1 1 *", "--tz", "UTC", "--json"))
    schedules = Schedules(Path(project.root, ".git", "weft"))
    weft(PRODUCTION, "waker", "--detach")
    run = {"run_id": fire().run_id}
    assert until(lambda: project.events(run, "run.ended"))[0]["value"] == AS_BEGUN
    project.kill_keeper()
    last = fire().last
    assert (last.outcome, "TARGET" in last.reason or "DATABASE_URL" in last.reason) == ("refused", True)
    weft({}, "rm", "job")
    assert list((schedules.home / "schedules").iterdir()) == []


def test_a_firing_asks_before_it_acts_on_another_branch(project, chat):
    project.workflow("job", source("return (await ctx.bash('git branch --show-current | tee -a acted')).stdout"))
    added = asyncio.run(add_schedule(places := locate(project.root), "job", "0 0 1 1 *", "UTC"))
    schedules = Schedules(places.home)

    def fire():
        schedules.save(replace(schedules.load(added["id"]), due=time.time(), last=None))
        return chat.call("wait", run_id=until(lambda: (now := schedules.load(added["id"])).last and now).run_id)

    project.git("switch", "-qc", "other")
    asked = fire()
    (request,) = asked["pending"]
    assert (request["kind"], "works on main, but other" in request["question"]) == ("conflict", True)
    asked = chat.answer(asked, {"action": "retry"})
    project.git("switch", "-qc", "third")
    asked = chat.answer(asked, {"action": "proceed"})
    assert ("third" in asked["pending"][0]["question"], project.read("acted")) == (True, None)
    assert chat.answer(asked, {"action": "proceed"})["output"] == "third\n"
    assert chat.answer(fire(), {"action": "abort"})["status"] == "failed"
    project.git("switch", "-q", "main")
    assert (fire()["output"], project.read("acted")) == ("main\n", "third\nmain\n")

    project.git("switch", "-q", "other")
    project.commit({".weft/workflows/job.py": source("return 'the code of another branch'")})
    schedules.save(replace(schedules.load(added["id"]), due=time.time(), last=None))
    refused = until(lambda: schedules.load(added["id"]).last)
    assert (refused.outcome, "has other code for .weft/workflows/job.py" in refused.reason) == ("refused", True)
