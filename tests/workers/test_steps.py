"""Agents, commands and checks on a worker that cannot see the repository, with scripted agents."""

import asyncio
import json
import os
import shutil
import subprocess
from tempfile import TemporaryDirectory

import psutil
import pytest
from temporalio.api.workflowservice.v1 import DescribeActivityExecutionRequest

from tests.support.anthropic_api import output, tool
from tests.support.commands import weft_fixture  # noqa: F401
from tests.support.project import source
from tests.support.waits import eventually, until
from tests.web.manager import Manager
from tests.workers.conftest import WORKERS_SECRET, configure
from weft_engine.config.workers import WorkerSettings
from weft_engine.workers.connections import Store, connect

WHOLE = """
far = ctx.scope(worker="farm")
seen = await far.bash(f"cat a.txt new.txt; cat .env || test -e {ctx.run.cwd} || echo hidden; touch made", key="look")
secret = await far.bash('echo "$T" ${#T}', env={"T": ctx.secret("DEPLOY_TOKEN")})
fix = await edit(far, "a prompt to keep private", {"a.txt": "fixed\\n", "b/stray.txt": ""}, write=["a.txt"])
more = await edit(far, "more", {"c.txt": "c", "new.txt": None}, on=fix)
confined = await far.bash("cat a.txt; echo $AWS_SECRET_ACCESS_KEY$DEPLOY_TOKEN; cat ~/.local/state/weft/*/*/lock", on=fix)
check = await far.check("tests", exec=["grep", "-q", "fixed", "a.txt"], on=more, required=True)
before = await ctx.check("before", exec=["grep", "-q", "fixed", "a.txt"], worker="farm")
here = await far.bash("cat .env", worker="local")
await ctx.integrate([more])
return [seen.stdout, secret.stdout, fix.patch.out_of_scope, confined.stdout, confined.exit_code, check.status, before.status, here.stdout]
"""


async def stored(worker, project):
    name = (project.root / ".git/weft/workers/project").read_text()
    return await Store(WorkerSettings(**worker.settings)).list(name)


async def history(worker, jobs):
    """All that Temporal has recorded of each job, as bytes."""
    client, found = await connect(WorkerSettings(**worker.settings)), []
    for job in jobs:
        parts = dict.fromkeys(["include_input", "include_outcome", "include_heartbeat_details"], True)
        request = DescribeActivityExecutionRequest(namespace="default", activity_id=job, **parts)
        found.append((await client.workflow_service.describe_activity_execution(request)).SerializeToString())
    return found


async def test_a_run_on_a_worker_that_has_no_clone(worker, project, weft):
    project.commit({"a.txt": "committed\n", ".gitignore": ".env\n", "large.bin": os.urandom(200_000)})
    project.write({"a.txt": "uncommitted\n", "new.txt": "untracked\n", ".env": "ignored\n"})
    run = await project.engine().run(source=source(WHOLE))
    assert run.error is None
    assert run.output == [
        "uncommitted\nuntracked\nhidden\n",
        f"<redacted> {len(WORKERS_SECRET)}\n",
        ["b/stray.txt"],
        "fixed\n\n",
        1,
        "pass",
        "fail",
        "ignored\n",
    ]
    assert [project.read(name) for name in ("a.txt", "c.txt", "new.txt", "made")] == ["fixed\n", "c", None, None]
    assert run.spent.usd == 2
    assert any("your files lack what it changed: made" in caveat for caveat in run.caveats)

    sizes = sorted(each.size for each in await stored(worker, project) if each.key.endswith(".pack"))
    assert sizes[-2] < 1000 < 200_000 < sizes[-1], "only the first tree travels whole"
    recorded = await history(
        worker, [e["memo"]["job"]["id"] for e in project.events(run, "step.noted") if e["memo"].get("job")]
    )
    assert len(recorded) == 7
    assert f"/runs/{run.run_id}/".encode() in recorded[0], "this is where content would show"
    for private in ("a prompt to keep", "uncommitted", "a.txt", "DEPLOY_TOKEN", WORKERS_SECRET, "look"):
        assert private.encode() not in b"".join(recorded)

    place = f"farm ({worker.pid}@"
    assert f"## Workers\n\n- {place}" in await asyncio.to_thread(weft, "report", run.run_id)
    assert f"on {place}" in await asyncio.to_thread(weft, "explain", run.run_id, "look")
    found = json.dumps(await asyncio.to_thread(weft._call, ["doctor", "--json"]))
    assert f"1 worker: {worker.pid}@" in found

    with Manager(project) as ui:
        assert f"{worker.pid}@" in ui.html("/settings")
        assert f"on {place}" in ui.html(f"/runs/{run.run_id}?tab=steps")

    assert "workers' store" in await asyncio.to_thread(weft, "gc")
    assert await stored(worker, project) == []
    project.write({"a.txt": "after gc\n"})
    for fetched in worker.home.glob(".local/state/weft/workers/*/*/project/.git/weft/fetched/*"):
        fetched.unlink()  # like a new worker, which needs the trees that the next one was to build on
    again = await project.engine().run(source=source("return (await ctx.bash('cat a.txt')).stdout"), worker="farm")
    assert again.output == "after gc\n"
    assert await stored(worker, project)


DENIED = """
looked = await ctx.agent.detailed(f"Look in {ctx.run.cwd}/docs.", schema=str, provider="claude", attach=["shot.log"])
again = await ask(ctx, "Look again.", after=looked)
return (await ctx.bash("cat keys/prod.env")).stdout
"""


async def test_claude_on_a_worker_keeps_to_the_users_deny_rules_and_gets_attachments_and_follow_ups(
    worker, project, home
):
    project.commit({"keys/prod.env": "TOKEN=sk-1234567890abcdefghij\n", ".gitignore": "*.log\n"})
    project.write({"shot.log": "an ignored attachment"})
    (home / ".claude").mkdir()
    (home / ".claude/settings.json").write_text('{"permissions": {"deny": ["Read(./keys/**)", "Bash(cat:*)"]}}')
    looks = [tool("Bash", command="ls -R"), tool("Bash", command="cat README.md")]
    worker.model.script(*looks, output(value="first answer"), output(value="second"))
    run = await project.engine().run(source=source(DENIED), worker="farm")
    assert run.output == "TOKEN=<redacted>\n"
    *_, first, second = worker.model.requests
    listing, refusal = first.tool_results
    assert ("README.md" in listing, "prod.env" in listing, "A project" in refusal) == (True, False, False)
    assert "an ignored attachment" in first.text
    assert f"Look in {worker.home}/" in first.text
    assert "first answer" in second.text
    assert first.headers["x-api-key"] == "dummy-key"


FAILING = """
async def failure(step):
    try:
        await step
    except StepError as error:
        return error.code

return [
    await failure(ctx.agent("count", schema=int, repair=1, **say("many", usd=1))),
    await failure(ask(ctx, "slow", timeout="0.1s", **say("late", delay="1m"))),
    await failure(ctx.bash("sleep 60", timeout="0.1s")),
    await failure(ctx.exec(["false"], ok_codes=[0])),
    await failure(edit(ctx, "leak", {"kept.txt": "kept", "leak.txt": "dummy-store-secret"})),
    (await ctx.check("absent", exec=["no-such-program"])).status,
    (await ctx.bash("echo $T", env={"T": ctx.secret("NOBODY_HAS_THIS")})).stdout,
]
"""


async def test_failures_on_a_worker_are_those_of_a_local_step(worker, project):
    os.environ["NOBODY_HAS_THIS"] = "the-runner-has-it"
    engine = project.engine()
    run = await engine.run(source=source(FAILING), worker="farm")
    assert run.error.message.startswith(f"On the worker {worker.pid}@")
    assert "The secret NOBODY_HAS_THIS is not set" in run.error.message
    assert run.spent.usd == 3, "the repair was a second turn of the same job"

    run = await engine.resume(run.run_id, source=source(FAILING.replace("NOBODY_HAS_THIS", "DEPLOY_TOKEN")))
    assert run.output == ["invalid_output", "timeout", "timeout", "failed", "denied", "fail", "<redacted>\n"]
    assert run.spent.usd == 3
    assert "kept.txt" in engine.report(run.run_id, section="patch")
    assert "dummy-store-secret" not in engine.report(run.run_id, section="patch")


STEERED = """
async def skipped():
    try:
        await ctx.agent.detailed("x", schema=str, key="skipped", write=["**"], **say("", files={"half.txt": "half"}, says="at work", delay="5m"))
    except StepError as error:
        await ctx.bash("touch skipped", worker="local")
    await ctx.bash("sleep 300.5", key="cancelled")

await skipped()
"""


def sleepers(seconds):
    return [each for each in psutil.process_iter(["cmdline"]) if each.info["cmdline"] == ["sleep", seconds]]


def test_a_step_on_a_worker_is_watched_skipped_and_cancelled_from_a_chat(worker, project):
    chat = project.connect()
    run = chat.run(source(STEERED), worker="farm", wait="0s")
    until(lambda: [agent["doing"] for agent in chat.on(run, "wait", wait="0s").get("agents", ())] == ["at work"])
    chat.on(run, "control", action="skip", step="skipped", wait="0s")
    until(lambda: sleepers("300.5"))
    assert "half.txt" in chat.report(run, section="patch")
    assert chat.on(run, "cancel")["status"] == "cancelled"
    until(lambda: not sleepers("300.5"))

    asked = chat.on(run, "resume")
    assert [request["kind"] for request in asked["pending"]] == ["uncertain"]
    chat.answer(asked, {"action": "rerun"}, wait="0s")
    until(lambda: sleepers("300.5"))
    project.kill_runner(run)
    chat.on(run, "cancel")
    until(lambda: not sleepers("300.5"))


LANDED_LATER = """
before = await ctx.baseline(["test", "-e", "README.md"])
fix = await ctx.agent.detailed("fix", schema=str, key="fix", write=["**"], **say("ok", files={"a.txt": "a"}, says="at work", delay="3s"))
await ctx.check("tests", exec=["test", "!", "-e", "breaks.txt"], on=fix, required=True)
await ctx.human.approve("Land")
await ctx.integrate([fix])
"""


async def test_an_agent_on_a_worker_is_retried_and_its_check_runs_there_again_before_it_lands(worker, project):
    engine = project.engine()
    running = asyncio.create_task(engine.run(source=source(LANDED_LATER), worker="farm"))
    (run_id,) = await eventually(engine.store.run_ids)
    run = {"run_id": run_id}
    await eventually(lambda: (project.directory(run) / "journal.jsonl").exists() and project.events(run, "step.said"))
    await engine.control(run_id, "retry", step="fix", text="Try harder.")
    asked = await running
    assert "Try harder." in engine.report(run_id, step="fix")

    project.write({"breaks.txt": ""})
    failed = await engine.answer(run_id, asked.pending[0].id, {"approved": True})
    assert "tests" in failed.error.message
    assert project.read("a.txt") is None
    kinds = {event["n"]: event["kind"] for event in project.events(run, "step.started")}
    sent = [kinds[event["step"]] for event in project.events(run, "step.noted") if event["memo"].get("job")]
    assert sent == ["check", "agent", "agent", "check", "integrate"]


async def test_no_agent_is_paid_to_fix_tests_that_fail_only_on_a_worker(worker, project):
    project.commit({".gitignore": "made.txt\n"})
    project.write({"made.txt": "by a build"})
    run = await project.engine().run("fix-tests", input={"test": ["test", "-e", "made.txt"]}, worker="farm")
    assert "agent" not in [event["kind"] for event in project.events(run, "step.started")]
    assert ("cannot run on a worker" in run.error.message, "worktree.build" in run.error.hint) == (True, True)
    project.configure(worktree={"build": ["touch", "made.txt"]})
    assert (await project.engine().resume(run.run_id)).output.status == "already_passing"


async def test_jobs_that_wait_for_a_worker_are_taken_back_by_a_pause(own_workers, project):
    engine = project.engine()
    running = asyncio.create_task(engine.run(source=source("return await ask(ctx, 'a', **say('b'))"), worker="farm"))
    (run_id,) = await eventually(engine.store.run_ids)
    await eventually(lambda: (project.root / ".git/weft/workers/project").exists())
    await engine.control(run_id, "pause")
    assert ((paused := await running).status, paused.paused) == ("waiting", True)
    assert (
        await engine.resume(run_id, source=source("return await ask(ctx, 'a', worker='local', **say('b'))"))
    ).output == "b"


@pytest.mark.skipif(not shutil.which("npm"), reason="npm is not installed")
async def test_a_worker_installs_from_the_lock_file_once_and_uses_a_directory_as_its_store(own_workers, project):
    with TemporaryDirectory() as store:
        own_workers.settings = {name: own_workers.settings[name] for name in ("temporal", "queue")} | {"store": store}
        configure(project, own_workers.settings)
        package = {"name": "app", "dependencies": {"dep": "file:packages/dep"}}
        project.write(
            {"package.json": json.dumps(package), "packages/dep/package.json": '{"name": "dep", "version": "1.0.0"}'}
        )
        subprocess.run(
            ["npm", "install", "--package-lock-only", "--offline", "--no-update-notifier"],
            cwd=project.root,
            capture_output=True,
            check=True,
        )
        own_workers(env={"npm_config_offline": "true", "npm_config_update_notifier": "false"})
        body = """
        first = await ctx.bash("test -e node_modules/dep/package.json && touch node_modules/mark", ok_codes=[0])
        second = await ctx.bash("ls node_modules")
        return second.stdout.split()
        """
        run = await project.engine().run(source=source(body), worker="farm")
        assert (run.output, run.caveats) == (["dep", "mark"], [])
