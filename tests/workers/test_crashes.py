"""Never pay twice: the runner, a worker and the server are killed, and a worker is cut off. Agents are scripted."""

import asyncio
import signal
import threading
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from tests.support.anthropic_api import hang, output, tool
from tests.support.farm import Temporal
from tests.support.project import source
from tests.support.waits import eventually, until
from tests.workers.conftest import configure
from weft_engine.config.workers import WorkerSettings
from weft_engine.workers.connections import Store


@pytest.fixture
def marks():
    """A folder that both the test and a worker's commands can write to."""
    with TemporaryDirectory() as folder:
        yield Path(folder)


def effect(marks, name, **options):
    """A command that notes each of its starts, and ends once there is a file called `go`."""
    line = f"echo started >> {marks}/{name}; until [ -e {marks}/go ]; do sleep 0.05; done; echo {name}"
    return f"ctx.bash({line!r}, key={name!r}, **{options})"


def starts(marks, name):
    return (marks / name).read_text().count("started") if (marks / name).exists() else 0


def test_a_killed_runner_attaches_again_and_collects_the_results(worker, project, marks):
    agent = """ctx.agent.detailed("fix", schema=str, write=["**"], **say("done", files={"a.txt": "a"}, says="at work", delay="1s", usd=1))"""
    body = f"""
    fix, ran = await asyncio.gather({agent}, {effect(marks, "deploy")})
    await ctx.integrate([fix])
    return [fix.value, ran.stdout]
    """
    chat = project.connect()
    run = chat.run(source(body), worker="farm", wait="0s")
    until(lambda: starts(marks, "deploy") and project.events(run, "step.said"))
    project.kill_runner(run)
    project.write({"edited.txt": "meanwhile"})
    (marks / "go").touch()
    until(lambda: ": ended" in worker.log.partition(run["run_id"])[2])

    fork = chat.on(run, "resume", fork=True)
    assert [request["kind"] for request in fork["pending"]] == ["uncertain"], "the job is the original's"
    done = chat.on(run, "resume")
    assert (done["output"], done["spent"]["usd"], project.read("a.txt")) == (["done", "deploy\n"], 1, "a")
    assert (starts(marks, "deploy"), len(project.events(run, "step.said"))) == (1, 1)


def test_a_job_stops_at_its_ceiling_when_the_runner_is_gone(worker, project):
    """The real Claude binary, against a stand-in whose every reply has 1,130 tokens."""
    chat, killed = project.connect(), threading.Event()
    worker.model.script(lambda _: killed.wait(60) and tool("Read", file_path="README.md"))
    run = chat.run(source("return await ask(ctx, 'read', provider='claude')"), worker="farm", budget="3k", wait="0s")
    until(lambda: worker.model.requests, 60)
    project.kill_runner(run)
    killed.set()
    until(lambda: "spent its share" in worker.log.partition(run["run_id"])[2])
    assert len(worker.model.requests) == 3

    asked = chat.on(run, "resume")
    assert (asked["pending"][0]["kind"], asked["spent"]["tokens"]) == ("budget", 3 * 1130)
    worker.model.script(output(value="read"))
    assert chat.answer(asked, {"budget": "100k"})["output"] == "read"
    assert len(worker.model.requests[0].tool_results) == 3, "the conversation went on"


def test_a_dead_workers_agent_goes_on_elsewhere_and_its_command_is_uncertain(own_workers, project, anthropic, marks):
    """The real Claude binary, on workers that alone have a key."""

    def until_told(request):
        if "Be brief." not in str(request.body):
            time.sleep(0.2)
            return tool("Glob", pattern="*.md")
        return hang() if "first.txt" in str(request.body) else tool("Write", file_path="first.txt", content="first")

    anthropic.script(until_told)
    first = own_workers(model=anthropic.url)
    body = f"""
    writer = ctx.agent.detailed("write two files", schema=str, write=["**"], provider="claude", key="fix")
    fix, *ran = await asyncio.gather(writer, {effect(marks, "deploy")}, {effect(marks, "test", idempotent=True)})
    await ctx.integrate([fix])
    return [each.stdout for each in ran]
    """
    chat = project.connect()
    run = chat.run(source(body), worker="farm", wait="0s")
    until(lambda: anthropic.requests and starts(marks, "deploy") and starts(marks, "test"), 60)
    second = own_workers(model=anthropic.url)
    chat.on(run, "control", action="say", step="fix", text="Be brief.", wait="0s")
    until(lambda: "first.txt" in str(anthropic.requests[-1].body) and project.events(run, "step.obeyed"), 60)
    until(lambda: b'"saved"' in stored_text(own_workers.settings, "/log-"))
    first.kill()
    anthropic.script(tool("Write", file_path="second.txt", content="second"), output(value="done"))
    (marks / "go").touch()

    asked = until(lambda: (reply := chat.on(run, "wait"))["status"] == "waiting" and reply, 90)
    (request,) = asked["pending"]
    assert request["kind"] == "uncertain"
    assert "was lost while it had this step" in request["detail"]
    done = chat.answer(asked, {"action": "done", "output": "by hand"})
    assert done["output"] == ["by hand", "test\n"]
    assert (starts(marks, "deploy"), starts(marks, "test")) == (1, 2)
    assert (project.read("first.txt"), project.read("second.txt")) == ("first", "second")
    assert "first.txt" in anthropic.requests[0].text, "it was told what it had done"
    assert any("is not in the cost" in caveat for caveat in done["caveats"])
    assert done["billing"] == {"claude on workers": "each worker's own login"}
    assert f"then farm ({second.pid}@" in chat.report(run, section="tree")


def stored_text(settings, part):
    """The content of all keys in the store that have `part` in their name."""

    async def read():
        store = Store(WorkerSettings(**settings))
        return b"".join([await store.get(each.key) for each in await store.list("") if part in each.key])

    return asyncio.run(read())


async def test_the_run_waits_for_its_server_and_a_worker_and_outlives_both(own_workers, project, marks, tmp_path):
    server = Temporal(tmp_path / "temporal")
    own_workers.settings["temporal"] = f"127.0.0.1:{server.port}"
    configure(project, own_workers.settings)
    engine = project.engine()
    body = f"""
    first = await {effect(marks, "first")}
    await ctx.bash("rm {marks}/go", worker="local")
    return [first.stdout, (await {effect(marks, "second")}).stdout]
    """
    running = asyncio.create_task(engine.run(source=source(body), worker="farm"))
    (run_id,) = await eventually(engine.store.run_ids)
    await eventually(lambda: "does not answer" in report(project, run_id))
    with server:
        await eventually(lambda: "Start one with `weft worker farm`" in report(project, run_id))
        worker = own_workers()
        await eventually(lambda: starts(marks, "first"), 60)

        server.kill()  # it forgets the job, whose worker goes on
        await asyncio.to_thread(server.start)
        await eventually(lambda: b'"expected":2' in stored_text(own_workers.settings, "/orders"))
        await eventually(lambda: b"[]" in stored_text(own_workers.settings, "/log-"))
        (marks / "go").touch()
        await eventually(lambda: starts(marks, "second"), 60)

        worker.cut()
        (marks / "go").touch()
        asked = await running
        assert [request.kind for request in asked.pending] == ["uncertain"]
        worker.mend()
        await eventually(lambda: worker.log.count(": ended") == 2)
        assert [request.kind for request in (await engine.resume(run_id)).pending] == ["uncertain"], "too late"
        done = await engine.answer(run_id, asked.pending[0].id, {"action": "done", "output": "by hand"})
        assert (done.output, starts(marks, "first"), starts(marks, "second")) == (["first\n", "by hand"], 1, 1)
        worker.kill(signal.SIGTERM)


def report(project, run_id):
    return project.engine().report(run_id)
