"""A waker, a runner or a reaper of Weft 0.1 may be alive when Weft is upgraded. These tests play their parts."""

import json
import os
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import pytest

from tests.support.terminal import in_process
from tests.support.waits import until
from weft_engine.schedules import alarms
from weft_engine.schedules.records import Schedules
from weft_engine.util import disk

STORED = Path(__file__).parent
(SCHEDULE,) = STORED.glob("format-1/schedules/*.json")
# Like the waker of 0.1, it keeps the lock that it inherits until it is asked to give way.
OLD_WAKER = """
import pathlib, sys, time
while not pathlib.Path(sys.argv[2], "waker.relief").exists():
    time.sleep(0.01)
"""


@pytest.fixture
def schedules(project):
    folder = shutil.copytree(SCHEDULE.parent, project.root / ".git/weft/schedules")
    return Schedules(folder.parent)


def test_a_schedule_of_0_1_stays_readable_for_its_waker_when_it_is_saved(schedules):
    schedules.save(replace(schedules.load(SCHEDULE.stem), due=1.0))
    saved = json.loads((schedules.home / "schedules" / SCHEDULE.name).read_bytes())
    assert saved == json.loads(SCHEDULE.read_bytes()) | {"due": 1.0}


def test_the_old_waker_is_replaced_by_one_with_its_variables(project, schedules):
    home = schedules.home
    schedules.save(replace(schedules.load(SCHEDULE.stem), due=2.0**40))
    os.write(lock := alarms.waker_lock(home), b'["DEPLOY_TOKEN"]')
    argv = [sys.executable, "-Sc", OLD_WAKER, "weft_engine.runner.waker", str(home), str(lock)]
    with subprocess.Popen(argv, env=os.environ | {"DEPLOY_TOKEN": "dummy"}, pass_fds=[lock]) as old:
        os.close(lock)
        try:
            alarms.ensure_waker(home)
            old.wait(5)
        finally:
            old.kill()
    (new,) = [child for child in psutil.Process().children() if child.cmdline()[-2:-1] == [str(home)]]
    assert (new.environ()["DEPLOY_TOKEN"], alarms.waker_alive(home)) == ("dummy", True)


@pytest.mark.parametrize("at_work", [False, True], ids=["waiting", "at work"])
def test_an_old_runner_gets_no_command_that_it_does_not_know(project, monkeypatch, capsys, at_work):
    (run,) = shutil.copytree(STORED / "requests-0.1/hosted", project.root / ".git/weft/runs").iterdir()
    weft, lock = in_process(project, monkeypatch, capsys), disk.try_lock(run / "lock")

    def old_runner():
        with listener, listener.accept()[0] as connection, connection.makefile("rwb") as stream:
            message = json.loads(stream.readline())
            stream.write(b'{"ok": true}\n' * at_work)
        os.close(lock)
        return message["op"], message["order"]

    with TemporaryDirectory(dir="/tmp") as folder, ThreadPoolExecutor() as pool:
        listener = socket.create_server(f"{folder}/control", family=socket.AF_UNIX)
        listener.settimeout(30)
        os.write(lock, json.dumps({"socket": listener.getsockname(), "pid": None}).encode())
        received = pool.submit(old_runner)
        done = weft("resume", run.name, "--budget", "$9")
    assert received.result() == ("resume", {})
    assert (done.code, "from before the upgrade" in done.err) == (2 if at_work else 3, at_work)
    assert ("run.started" in [event["type"] for event in project.events({"run_id": run.name})]) != at_work


def test_the_old_reaper_still_ends_what_its_runner_left(project, tmp_path):
    (folder := tmp_path / "socket").mkdir()
    with subprocess.Popen(["sleep", "60"], start_new_session=True) as left:
        argv = ["-m", "weft_engine.runner.reaper", str(left.pid), "mark", folder, project.root / ".git/weft", "0"]
        try:
            subprocess.run([sys.executable, *argv], stdin=subprocess.DEVNULL, check=True, timeout=30)
            until(left.poll, 5)
        finally:
            left.kill()
    assert not folder.exists()
