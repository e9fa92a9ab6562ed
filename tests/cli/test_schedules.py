"""`weft schedule`, firings and the waker."""

import asyncio
import json
import os
import time
from dataclasses import replace
from datetime import datetime
from types import SimpleNamespace

import psutil
import pytest

from tests.support.commands import weft_fixture  # noqa: F401
from tests.support.project import source
from tests.support.waits import alive, until
from weft_engine.journal.files import FileRun, FileStore
from weft_engine.providers.credentials import current_environment
from weft_engine.runner import control, firing, waker
from weft_engine.schedules import alarms
from weft_engine.schedules.cron import next_due
from weft_engine.schedules.records import Schedule, Schedules
from weft_engine.service.listing import Query
from weft_engine.service.replies import Caller
from weft_engine.service.service import Service

YEARLY = "0 0 1 1 *"


class Crash(BaseException):
    pass


@pytest.fixture
def schedules(project):
    store = Schedules(project.root / ".git" / "weft")
    yield store
    for schedule_id in store.ids():
        store.delete(schedule_id)
    until(lambda: not alarms.waker_alive(store.home))


@pytest.fixture
def overdue(project, schedules):
    """Stores a schedule that has missed many firings. The test is the only waker."""
    schedules.home.mkdir(exist_ok=True)
    lock = alarms.waker_lock(schedules.home)

    def store(body="return 1", **changes):
        project.workflow("job", source(body))
        made = Schedule("s-1", "job", None, None, YEARLY, "UTC", str(project.root), current_environment([]), None, 0)
        schedules.save(replace(made, **changes))

    yield store
    for schedule_id in schedules.ids():
        schedules.delete(schedule_id)
    os.close(lock)


def fire(schedules, now=None):
    asyncio.run(firing.fire(schedules.home, "s-1", now or time.time()))
    return schedules.load("s-1")


def runs(schedules):
    return FileStore(schedules.home / "runs").run_ids()


def wakers(schedules):
    wanted = {"weft_engine.runner.waker", str(schedules.home)}
    return [p.pid for p in psutil.process_iter(["cmdline"]) if wanted <= set(p.info["cmdline"] or ())]


@pytest.mark.parametrize(
    ("cron", "after", "expected"),
    [
        ("30 2 * * *", "2027-03-13T12:00-05:00", ["2027-03-14T03:00-04:00", "2027-03-15T02:30-04:00"]),
        ("30 1 * * *", "2027-11-06T12:00-04:00", ["2027-11-07T01:30-04:00", "2027-11-08T01:30-05:00"]),
        ("30 1 * * *", "2027-11-07T01:10-05:00", ["2027-11-08T01:30-05:00"]),
        ("@hourly", "2027-11-07T00:30-04:00", ["2027-11-07T01:00-04:00", "2027-11-07T01:00-05:00"]),
        ("@hourly", "2027-03-14T00:30-05:00", ["2027-03-14T01:00-05:00", "2027-03-14T03:00-04:00"]),
    ],
)
def test_daylight_saving_neither_skips_nor_doubles(cron, after, expected):
    at = datetime.fromisoformat(after).timestamp()
    for text in expected:
        assert (at := next_due(cron, "America/New_York", at)) == datetime.fromisoformat(text).timestamp()


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["job", "--cron", "61 * * * *"], "Bad minute"),
        (["job", "--cron", "* * * * * *"], "five fields"),
        (["job", "--cron", YEARLY, "--tz", "Europe/Pariss"], '"Europe/Paris"'),
        (["job", "--cron", YEARLY, "--input", "{"], "not JSON"),
        (["job", "--cron", YEARLY, "--input", '{"bsae": "x"}'], '"base"'),
        (["job", "--cron", YEARLY, "--budget", "lots"], "budget"),
        (["jbo", "--cron", YEARLY], "Unknown workflow"),
    ],
)
def test_mistakes_are_refused_when_adding(project, weft, schedules, arguments, complaint):
    os.environ["TZ"] = "UTC"
    project.workflow("job", source("return 1", "base: str = ''"))
    assert complaint in weft.refusal("schedule", "add", *arguments)
    assert schedules.ids() == []


def test_the_waker_fires_under_the_recorded_login_and_leaves_with_the_schedule(project, weft, schedules):
    project.workflow("job", source("return word + (await ctx.bash('echo $CLAUDE_CONFIG_DIR')).stdout", "word: str"))
    added = weft.json(
        "schedule", "add", "job", "--cron", YEARLY, "--tz", "UTC", "--input", '{"word": "in "}', "--budget", "$2"
    )
    assert runs(schedules) == []
    assert "dummy-key" not in (schedules.home / "schedules" / f"{added['id']}.json").read_text()
    (first,), recorded = until(lambda: wakers(schedules)), os.environ["CLAUDE_CONFIG_DIR"]

    os.environ.update(CLAUDE_CONFIG_DIR=str(project.root / "other"), OPENAI_API_KEY="dummy-other")
    weft("schedule", "waker", "--detach")
    until(lambda: not alive(first))
    schedules.save(replace(schedules.load(added["id"]), due=0))
    run = {"run_id": until(lambda: schedules.load(added["id"]).run_id)}
    assert until(lambda: project.events(run, "run.ended"))[0]["value"] == f"in {recorded}\n"
    (created,) = project.events(run, "run.created")
    assert (created["budget"]["usd"], "OPENAI_API_KEY" in created["environment"]["unset"]) == (2, True)
    assert f"{run['run_id']}, complete" in weft("schedule", "ls")
    weft("schedule", "rm", "job")
    until(lambda: not wakers(schedules))
    assert runs(schedules) == [run["run_id"]]


@pytest.mark.parametrize(
    ("owner", "name", "call", "done"),
    [
        pytest.param(Schedules, "save", 1, False, id="before the intent"),
        pytest.param(Schedules, "save", 1, True, id="after the intent"),
        pytest.param(FileStore, "reserve", 1, True, id="after the directory"),
        pytest.param(control, "connect", 1, False, id="after the launch"),
        pytest.param(Schedules, "save", 2, False, id="after the start"),
        pytest.param(Schedules, "save", 2, True, id="after the outcome"),
    ],
)
def test_a_crash_neither_skips_nor_doubles(project, schedules, overdue, monkeypatch, owner, name, call, done):
    overdue()
    real, calls = getattr(owner, name), []

    def crashing(*arguments):
        calls.append(arguments)
        result = real(*arguments) if done or len(calls) < call else None
        if len(calls) == call:
            raise Crash
        return result

    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(owner, name, crashing)
        fire(schedules)
    intent = schedules.load("s-1").intent
    fire(schedules)
    after = fire(schedules)
    assert runs(schedules) == [intent.run_id if intent else after.run_id]
    assert (after.intent, after.last.outcome, after.due > time.time()) == (None, "started", True)
    until(lambda: project.events({"run_id": after.run_id}, "run.ended"))
    assert len(project.events({"run_id": after.run_id}, "run.created")) == 1


def test_a_start_that_was_in_flight_is_not_doubled_and_overlaps_are_skipped(
    project, weft, schedules, overdue, monkeypatch
):
    overdue("await ctx.human.ask('N?', schema=int)")
    send = control.send

    async def twice(*arguments):
        await send(*arguments)
        await send(*arguments)

    monkeypatch.setattr(control, "send", twice)
    first = fire(schedules)
    until(lambda: project.events({"run_id": first.run_id}, "run.waiting"))
    assert len(project.events({"run_id": first.run_id}, "run.created")) == 1
    assert fire(schedules, first.due).due > first.due
    shown = weft("schedule", "ls")
    assert (f"{first.run_id} was still waiting" in shown, "1 overlapping firing" in shown) == (True, True)
    assert runs(schedules) == [first.run_id]


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"workflow": "gone\x1b[2J"}, 'Unknown workflow "gone\\u001b[2J"'),
        ({"root": "/nonexistent"}, "which is gone"),
        ({"environment": {"locations": {}, "unset": [], "credentials": ["OPENAI_API_KEY"]}}, "lacks OPENAI_API_KEY"),
        ({"provider": "openai"}, "has no login"),
    ],
)
def test_a_firing_that_cannot_start_says_why_and_waits_for_the_next(weft, schedules, overdue, changes, reason):
    os.environ.pop("OPENAI_BASE_URL")
    overdue(**changes)
    assert fire(schedules).wakes_at > time.time()
    assert reason in weft("schedule", "ls")
    assert runs(schedules) == []


def test_adding_replaces_a_waker_that_lacks_a_credential(project, weft, schedules):
    project.workflow("job", source("return 1"))
    weft("schedule", "add", "job", "--cron", YEARLY, "--tz", "UTC")
    (first,) = until(lambda: wakers(schedules))
    os.environ["OPENAI_API_KEY"] = "dummy-other"
    weft("schedule", "add", "job", "--cron", YEARLY, "--tz", "UTC")
    until(lambda: not alive(first))
    (second,) = until(lambda: wakers(schedules))
    assert "OPENAI_API_KEY" in psutil.Process(second).environ()


def test_the_waker_backs_off_from_a_firing_that_stays_due(schedules, overdue, monkeypatch):
    overdue()
    clock, attempts = [0.0], []

    def sleep(seconds):
        clock[0] += seconds
        if clock[0] > 40:
            raise Crash

    monkeypatch.setattr(waker, "time", SimpleNamespace(time=lambda: clock[0], sleep=sleep))
    monkeypatch.setattr(waker, "subprocess", SimpleNamespace(run=lambda *_, **__: attempts.append(clock[0])))
    with pytest.raises(Crash):
        waker.watch(schedules.home, -1)
    assert attempts == [0, 1, 3, 7, 15, 31]


def test_a_failure_of_the_store_keeps_the_firing_due(weft, schedules, overdue, monkeypatch):
    overdue()
    monkeypatch.setattr(FileRun, "__init__", lambda *_: (_ for _ in ()).throw(OSError("No space left")))
    with pytest.raises(OSError, match="No space"):
        fire(schedules)
    assert (schedules.load("s-1").wakes_at, "No space left" in weft("schedule", "ls")) == (0, True)


def test_a_newer_format_is_refused_and_never_fired(weft, schedules, overdue):
    overdue()
    path = schedules.home / "schedules" / "s-1.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 3}))
    assert "Upgrade Weft" in weft.json("schedule", "ls")["schedules"][0]["error"]
    assert not alarms.anything_pending(schedules.home)


def test_the_list_shows_schedules_and_still_fits(project, weft, overdue):
    for number in range(40):
        overdue(id=f"s-{number:02}", input={"text": "é" * 5000})
    reply = Service(project.root).list(Caller("assistant", "test", 0, 8192), Query())
    assert len(json.dumps(reply)) <= 8192
    assert reply["schedules"][0]["cron"] == YEARLY
    assert f"{40 - len(reply['schedules'])} more schedules" in reply["cut"]
    assert "could be any of" in weft.refusal("schedule", "rm", "job")
