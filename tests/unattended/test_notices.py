"""Notifications, sent through the real Apprise to a server on the loopback."""

import json
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.support.fork_server import python
from tests.support.project import source
from tests.support.terminal import in_process
from tests.support.waits import eventually, until
from weft_engine.errors import UsageError


@pytest.fixture
def hook():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            notice = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.received.append(notice | {"path": self.path})
            self.send_response(200 if self.path == "/good" else 500)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.received, server.url = [], f"json://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


def test_a_wait_and_the_end_are_each_told_once_and_a_broken_service_fails_nothing(project, hook, monkeypatch, capsys):
    weft = in_process(project, monkeypatch, capsys)
    monkeypatch.setenv("DEPLOY_TOKEN", "s3cret-value-of-the-token")
    project.configure_user(notify=[f"{hook.url}/hook-token", f"{hook.url}/good"], limits={"linger": "0.2s"})
    body = """
        fix = await edit(ctx, "fix", {"a.txt": "private code"})
        await ctx.exec(["true"], env={"T": ctx.secret("DEPLOY_TOKEN")}, idempotent=True)
        await ctx.gate("Ship with s3cret-value-of-the-token\\n+private code", risk="high", patch=fix)
        await ctx.discard(fix)
        return "private output"
    """
    project.workflow("ship", source(body))
    run = weft("run", "ship", "--json").json
    assert run["status"] == "waiting", run

    def settled():
        until(lambda: not project.has_runner(run))
        return [notice for notice in hook.received if notice["path"] == "/good"]

    (asked,) = settled()
    assert asked["title"] == "Weft: ship in project waits for you"
    assert asked["message"].startswith("h1: Ship with ")
    assert run["run_id"] in asked["message"]
    weft("resume", "last")
    assert len(settled()) == 1

    done = weft("answer", "last", '{"approved": true}', "--json").json
    assert (done["status"], "could not be sent" in done["caveats"][0]) == ("complete", True)
    assert [notice["title"] for notice in settled()[1:]] == ["Weft: ship in project is complete"]
    assert not any(word in json.dumps(hook.received) for word in ("s3cret", "private"))
    assert not any(b"hook-token" in file.read_bytes() for file in project.directory(run).iterdir() if file.is_file())


def test_a_runner_that_is_killed_with_nobody_watching_is_told_of_and_so_is_the_end(project, hook, chat):
    project.configure_user(notify=[f"{hook.url}/good"])
    run = chat.run(
        source("await ctx.bash('test -e second || { touch first; sleep 600; }', idempotent=True)"), wait="0s"
    )
    until(lambda: project.read("first") is not None)
    project.kill_runner(run)
    (notice,) = until(lambda: hook.received)
    assert (notice["title"].endswith("in project was interrupted"), notice["type"]) == (True, "failure")
    assert f"weft resume {run['run_id']}" in notice["message"]
    project.write({"second": ""})
    assert chat.on(run, "resume")["status"] == "complete"
    until(lambda: not project.has_runner(run))
    assert [notice["title"].rpartition("project ")[2] for notice in hook.received] == ["was interrupted", "is complete"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning:apprise")
async def test_the_library_tells_of_a_request_that_its_program_leaves_open(project, hook):
    code, urls = source("await ctx.gate('Ship', risk='high')"), [f"{hook.url}/good"] * 2
    project.configure_user(notify=urls)
    engine = project.engine()
    answered = await engine.run(source=code)
    await engine.answer(answered.run_id, "h1", {"approved": True})
    assert (hook.received, project.events(answered, "run.notified")) == ([], [])

    program = f"import asyncio, weft_engine\nasyncio.run(weft_engine.Engine().run(source={code!r}))"
    subprocess.run(python("-c", program), cwd=project.root, check=True, timeout=25)
    assert [notice["message"][:8] for notice in hook.received] == ["h1: Ship"] * 2

    project.configure_user(notify=urls[:1], limits={"linger": "0.1s"})
    left = await engine.run(source=code)
    await eventually(lambda: len(hook.received) == 3)
    await engine.resume(left.run_id)
    await engine.answer(left.run_id, "h1", {"approved": True})
    assert [n["title"].rpartition("project ")[2] for n in hook.received[2:]] == ["waits for you", "is complete"]


@pytest.mark.parametrize("setting", [{"notify": ["json://127.0.0.1:1"]}, {"limits": {"machine": 99}}])
async def test_a_repository_may_not_say_where_notices_go_or_how_full_the_machine_gets(project, setting):
    project.configure(**setting)
    with pytest.raises(UsageError, match="which a repository may not set"):
        await project.engine().run(source=source("pass"))


async def test_a_malformed_url_is_refused_without_being_quoted(project):
    project.configure_user(notify=["my-token"])
    with pytest.raises(UsageError, match=r"notify\[0\] is not an Apprise URL") as refused:
        await project.engine().run(source=source("pass"))
    assert "my-token" not in str(refused.value)
