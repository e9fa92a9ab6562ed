"""Nothing outlives its step or its runner, and a pruned installation misses no deadline in silence."""

import os
import shlex
import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

import pytest

import weft_engine
from tests.support import chat as chats
from tests.support.project import source
from tests.support.terminal import WEFT
from tests.support.waits import alive, until


def daemon(options="", then=""):
    """A command that starts `sleep` in a session of its own, and adds its id to the file `pids`."""
    code = (
        "import subprocess as s, time; "
        f"p = s.Popen(['sleep', '600'], start_new_session=True, stdout=s.DEVNULL, stderr=s.DEVNULL, {options}); "
        f"print(p.pid, file=open('pids', 'a'), flush=True); {then}"
    )
    return shlex.join([sys.executable, "-c", code])


DAEMONS = [
    pytest.param(daemon(), id="with the mark"),
    pytest.param(daemon("env={}", "time.sleep(0.6)"), id="with no environment, seen below its parent"),
    pytest.param(
        daemon("env={}"),
        id="with no environment, and gone at once",
        marks=pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit"),
    ),
]


def survivors(project):
    pids = until(lambda: project.read("pids")).split()
    return [pid for pid in pids if alive(int(pid))]


@pytest.mark.parametrize("command", DAEMONS)
async def test_a_daemon_ends_with_its_command(project, engine, command):
    assert (await engine.run(source=source(f"return (await ctx.bash({command!r})).exit_code"))).output == 0
    assert survivors(project) == []


async def test_a_command_that_ends_leaves_the_daemon_of_another_alone(project, engine):
    serves = daemon() + "; until test -e over; do sleep 0.01; done; kill -0 $(cat pids)"
    body = f"""
    async def brief():
        await ctx.bash('until test -s pids; do sleep 0.01; done')
        await ctx.bash('touch over')
    return (await asyncio.gather(ctx.bash({serves!r}), brief()))[0].exit_code
    """
    assert (await engine.run(source=source(body))).output == 0


async def test_a_run_that_a_command_starts_outlives_that_command(project, engine):
    project.workflow("asks", source("await ctx.gate('Go')"))
    outer = await engine.run(source=source(f"await ctx.exec([{WEFT!r}, 'run', 'asks'])"))
    (inner,) = set(engine.store.run_ids()) - {outer.run_id}
    assert project.has_runner({"run_id": inner})


def test_a_killed_program_that_uses_the_library_takes_its_commands_with_it(project):
    command = daemon() + "; echo $$ >> pids; touch ready; sleep 600"
    workflow = source(f"await ctx.bash({command!r})")
    code = f"import asyncio, weft_engine; asyncio.run(weft_engine.Engine().run(source={workflow!r}))"
    with subprocess.Popen([sys.executable, "-c", code], cwd=project.root) as program:
        try:
            until(lambda: project.read("ready") == "")
        finally:
            program.kill()
    until(lambda: not survivors(project))


@pytest.fixture
def pruned(project, tmp_path, monkeypatch):
    """A chat with a server in a virtual environment of its own, and the function that deletes that."""
    venv.create(root := tmp_path / "cached", symlinks=True)
    (packages,) = root.glob("lib/*/site-packages")
    (packages / "outer.pth").write_text(
        "\n".join([str(Path(weft_engine.__file__).parents[1]), *site.getsitepackages()])
    )
    with monkeypatch.context() as patch:
        patch.setattr(chats, "SERVER", "weft_mcp")
        chat = project.connect(under=[root / "bin" / "python", "-m"])
    return chat, lambda: shutil.rmtree(root)


def test_a_killed_runner_takes_all_with_it_although_weft_is_gone(project, pruned):
    chat, prune = pruned
    command = daemon("env={}", "time.sleep(0.6)") + "; echo $$ >> pids; touch ready; sleep 600"
    started = chat.run(source(f"await ctx.bash({command!r})"), wait="0s")
    until(lambda: project.read("ready") == "")
    prune()
    project.kill_runner(started)
    assert survivors(project) == []


def test_a_deadline_with_no_weft_to_meet_it_is_told_and_the_next_weft_meets_it(project, pruned):
    project.configure(limits={"linger": "0s"})
    chat, prune = pruned
    started = chat.run(source("await ctx.sleep('3s')\nreturn 'woken'"), wait="0s")
    until(lambda: (project.root / ".git/weft/waker.lock").exists())
    prune()
    said = chat.on(started, "wait", wait="0s")["next"]
    assert ("Nothing will wake it" in said, "by itself" in said) == (True, False)
    subprocess.run([WEFT, "status", started["run_id"]], cwd=project.root, env=os.environ, capture_output=True)
    assert until(lambda: project.events(started, "run.ended"))[0]["value"] == "woken"


def test_a_runner_that_no_waker_could_replace_stays_for_its_deadline(project, pruned):
    project.configure(limits={"linger": "0s"})
    chat, prune = pruned
    body = "await ctx.bash('touch ready; until test -e go; do sleep 0.01; done')\nawait ctx.sleep('300ms')\nreturn 1"
    started = chat.run(source(body), wait="0s")
    until(lambda: project.read("ready") == "")
    prune()
    project.write({"go": ""})
    assert until(lambda: project.events(started, "run.ended"))[0]["value"] == 1
