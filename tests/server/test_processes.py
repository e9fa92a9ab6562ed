"""Runners, the reaper and the waker."""

import json
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.support.chat import Refused
from tests.support.fork_server import NO_FORKS, python
from tests.support.project import Project, source
from tests.support.waits import alive, until

WEFT = str(Path(sys.executable).with_name("weft"))
HELD = "await ctx.bash('echo x >> began; until test -e go; do sleep 0.01; done')\nreturn 'done'"
NUMBER = "return await ctx.human.ask('N?', schema=int)"


@pytest.fixture
def unforked(project):
    """A chat for the tests of how Weft starts and detaches its processes."""
    return project.connect(env={NO_FORKS: "1"})


def weft_processes(project):
    """Those of Weft's own that name this project, or hold a file of its runs."""
    own = [p for p in psutil.process_iter(["cmdline"]) if "weft_engine.runner" in " ".join(p.info["cmdline"] or ())]
    found = []
    for process in own:
        with suppress(psutil.Error):
            if str(project.root) in " ".join([*process.info["cmdline"], *(file.path for file in process.open_files())]):
                found.append(process)
    return found


def outcomes(*calls):
    with ThreadPoolExecutor() as pool:
        return [future.exception() or future.result() for future in [pool.submit(call) for call in calls]]


def test_a_run_outlives_its_server_and_a_new_server_sees_it(project, unforked):
    started = unforked.run(source(HELD), wait="0s")
    unforked.close()
    project.write({"go": ""})
    assert project.connect().on(started, "wait")["output"] == "done"


def test_nothing_outlives_a_killed_runner(project, chat):
    escape = f"{sys.executable} -c 'import os, time; os.setsid(); print(os.getpid(), flush=True); time.sleep(600)'"
    stubborn = "trap '' TERM; echo $$ >> pids; sleep 600"
    started = chat.run(source(f"await ctx.bash({f'{escape} >> pids & {stubborn}'!r})"), wait="0s")
    pids = until(lambda: len(found := (project.read("pids") or "").split()) == 2 and found)
    project.kill_runner(started)
    assert not [pid for pid in pids if alive(int(pid))]
    assert chat.on(started, "wait")["status"] == "interrupted"
    assert chat.call("list")["runs"][0]["status"] == "interrupted"


def test_a_parked_run_has_no_process_and_the_real_validator_judges_its_answers(project, chat):
    project.configure(limits={"linger": "0s"})
    project.workflow("asks", source(NUMBER))
    waiting = chat.call("run", workflow="asks")
    until(lambda: not weft_processes(project))
    (project.root / ".weft" / "workflows" / "asks.py").unlink()
    with pytest.raises(Refused, match=r"answer\.value: Input should be a valid integer"):
        chat.answer(waiting, {"value": "many"})
    assert chat.on(waiting, "wait")["pending"] == waiting["pending"]
    assert chat.answer(waiting, {"value": 3})["output"] == 3


def test_a_runner_survives_bad_messages_and_takes_an_answer_as_0_1_sends_it(project, chat):
    waiting = chat.run(source(NUMBER))

    def exchange(line):
        with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as reply:
            connection.settimeout(30)
            connection.connect(json.loads((project.directory(waiting) / "lock").read_text())["socket"])
            connection.sendall(line)
            connection.shutdown(socket.SHUT_WR)
            return reply.read()

    assert [exchange(line) for line in (b"", b'{"op": "can', b"[]\n", b"{}\n")] == [b""] * 4
    assert "error" in json.loads(exchange(b'{"op": "unheard of"}\n'))
    answer = b'{"id": "m1", "op": "answer", "request_id": "h1", "signal": null, "confirm": null, "answer": {"value": 3}, "by": "person", "via": "cli"}\n'
    assert exchange(answer) == b'{"ok": true}\n'
    assert (chat.on(waiting, "wait")["output"], project.events(waiting, "run.woken")) == (3, [])


def test_no_answer_is_lost_around_parking(project, chat):
    project.configure(limits={"linger": "1ms"})
    reply = chat.run(source("return [await ctx.human.ask('N?', schema=int) for _ in range(6)]"))
    for number in range(6):
        reply = chat.answer(reply, {"value": number})
    assert reply["output"] == list(range(6))


def test_a_deadline_fires_after_every_host_has_exited_and_then_no_process_is_left(project, unforked):
    project.configure(limits={"linger": "0s"})
    project.workflow(
        "timed", source("await ctx.sleep('1500ms')\nreturn (await ctx.gate('Go', timeout='500ms')).answered_by")
    )
    started = unforked.call("run", workflow="timed", wait="0s")
    unforked.close()
    project.workflow("timed", "broken(")
    (ended,) = until(lambda: project.events(started, "run.ended"))
    assert ended["value"] == "timeout"
    assert project.events(started, "run.woken")
    until(lambda: not weft_processes(project))


def test_after_a_reboot_the_next_server_restarts_the_waker(project, chat):
    project.configure(limits={"linger": "0s"})
    started = chat.run(source("await ctx.sleep('4s')"), wait="0s")
    chat.close()
    (waker,) = until(lambda: [p for p in weft_processes(project) if "weft_engine.runner.waker" in p.info["cmdline"]])
    waker.kill()
    project.connect()
    until(lambda: project.events(started, "run.ended"))


def test_a_long_sleep_returns_with_its_time_and_cancel_clears_it(project, chat):
    project.configure(limits={"linger": "0s"})
    asleep = chat.run(source("await ctx.sleep('1d')"))
    assert (asleep["status"], asleep["wakes_at"] in asleep["next"]) == ("waiting", True)
    assert chat.on(asleep, "cancel")["status"] == "cancelled"
    until(lambda: not weft_processes(project))


def test_of_two_resumes_and_of_two_answers_one_wins(project, chat):
    other = project.connect()
    waiting = chat.run(source(f"await ctx.human.ask('N?', schema=int)\n{HELD}"))
    answers = outcomes(*(lambda c=c: c.answer(waiting, {"value": 1}, wait="0s") for c in (chat, other)))
    assert sorted("already answered" in str(outcome) for outcome in answers) == [False, True]

    until(lambda: project.read("began"))
    chat.on(waiting, "cancel")
    resumes = outcomes(*(lambda c=c: c.on(waiting, "resume") for c in (chat, other)))
    assert [[request["id"] for request in reply["pending"]] for reply in resumes] == [["h2"], ["h2"]]
    chat.answer(resumes[0], {"action": "rerun"}, wait="0s")
    with pytest.raises(Refused, match="is running"):
        other.on(waiting, "resume", retry_failed=True)
    assert other.on(waiting, "resume", wait="0s")["status"] == "running"
    project.write({"go": ""})
    assert (other.on(waiting, "wait")["output"], project.read("began")) == ("done", "x\nx\n")


def test_a_workflow_that_prints_spins_or_exits_leaves_the_server_answering(project, chat):
    assert "SystemExit" in chat.run(source("print('{\"jsonrpc\": 1}')\nraise SystemExit(3)"))["error"]["message"]
    paid = "said = await ask(ctx, 'a', **say('x', usd=1))\n"
    spinning = chat.run(source(paid + "while True:\n  print('x' * 1000)"), wait="200ms")
    until(lambda: project.events(spinning, "step.ended"))
    assert chat.call("list")["runs"][0]["status"] == "running"
    assert chat.on(spinning, "cancel")["status"] == "cancelled"
    assert (project.directory(spinning) / "runner.log").stat().st_size < 10_000_000
    resumed = chat.on(spinning, "resume", source=source(paid + "return said"))
    assert (resumed["output"], resumed["spent"]["usd"]) == ("x", 1)


def test_a_set_of_strings_iterates_alike_in_every_runner(project):
    code = source("return list({f'name {n}' for n in range(50)})")
    first = project.connect(env={"PYTHONHASHSEED": "1"}).run(code)
    assert project.connect(env={"PYTHONHASHSEED": "2"}).on(first, "resume")["output"] == first["output"]


def test_only_a_person_answers_what_is_person_only(project, chat):
    project.configure(approval={"person_only": ["irreversible"]})
    waiting = chat.run(source("return (await ctx.gate('Drop it', risk='irreversible')).answered_by"))
    (request,) = waiting["pending"]
    command = f"weft answer {waiting['run_id']} h1"
    assert (request["answer_by"], command in waiting["next"]) == ("person", True)
    with pytest.raises(Refused, match=command):
        chat.answer(waiting, {"approved": True}, confirm=request["confirm"])

    def in_a_shell(*more):
        argv = python(WEFT, *command.split()[1:], *more)
        return subprocess.run(argv, cwd=project.root, stdin=subprocess.DEVNULL, capture_output=True, text=True)

    bare = in_a_shell()
    assert (bare.returncode, "Only a person may answer" in bare.stderr, "JSON" in bare.stderr) == (2, True, False)
    refused = in_a_shell('{"approved": true}', "--json")
    assert (refused.returncode, "cannot be undone" in refused.stderr) == (2, True)
    done = in_a_shell('{"approved": true}', "--json", "--confirm", request["confirm"])
    assert json.loads(done.stdout)["output"] == "person"
    assert "approved on a command line with no terminal" in chat.report(waiting)


def test_a_long_odd_path_a_subdirectory_and_a_linked_worktree(tmp_path):
    with Project(tmp_path / ("déjà vu " * 20) / "x") as project:
        project.init()
        project.write({"sub/file": ""})
        project.git("worktree", "add", "-q", str(tmp_path / "linked"))
        where = source("await ctx.gate('Go')\nreturn (await ctx.exec(['pwd'])).stdout.strip()")
        project.configure_user(limits={"linger": "0s"})
        below, linked = project.connect(project.root / "sub"), project.connect(tmp_path / "linked")
        assert below.answer(below.run(where), {"approved": True})["output"] == str(project.root)
        assert below.answer(linked.run(where), {"approved": True})["output"] == str((tmp_path / "linked").resolve())


def test_outside_a_repository_runs_live_in_the_users_state(tmp_path, home):
    with Project(tmp_path / "plain") as plain:
        run = plain.connect().run(source("return 1"))
        assert (run["output"], list(plain.root.iterdir())) == (1, [])
        assert list(home.glob(f"**/{run['run_id']}/journal.jsonl"))


def test_the_demo_runs_with_no_key_and_no_terminal(home):
    environment = {"PATH": "/usr/bin:/bin:/usr/local/bin:/opt/homebrew/bin", "HOME": str(home), "COLUMNS": "200"}
    done = subprocess.run(
        [WEFT, "demo"], env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=True
    )
    assert all(
        said in done.stdout
        for said in ("SCRIPTED", "→ weft.run", "Gate h1", "→ weft.answer", "2 != 3", "ends: return -(")
    )


async def test_a_deadline_that_the_library_reached_is_met_too(project):
    waiting = await project.engine().run(source=source("return (await ctx.gate('Go', timeout='300ms')).answered_by"))
    assert until(lambda: project.events(waiting, "run.ended"))[0]["value"] == "timeout"


def test_a_request_that_follows_a_writer_shows_the_run_as_waiting_although_the_worktree_is_still_being_freed(chat):
    body = "for i in range(4):\n    fix = await edit(ctx, f'w{i}', {'a': 'b'})\n    await ctx.human.approve('Go')\n    await ctx.discard([fix])"
    replies = [chat.run(source(body))]
    for _ in range(4):
        replies.append(chat.answer(replies[-1], {"approved": True}))
    assert [reply["status"] for reply in replies] == ["waiting"] * 4 + ["complete"]


def test_a_repository_that_is_deleted_under_a_server_is_not_made_again(project, chat):
    chat.call("list")
    shutil.rmtree(project.root)
    with pytest.raises(Refused, match="has been deleted or moved"):
        chat.run(source("return 1"))
    assert not project.root.exists()
