"""Runs, a task store and a schedule as format 2 wrote them. They must open and go on in every later Weft.

Never record `format-2/` anew to make these pass: users' data cannot be. Its agents were scripted.
"""

import shutil
from pathlib import Path

import pytest

from tests.support.terminal import in_process

STORED = Path(__file__).with_name("format-2")
UNDONE, ON_BRANCH, PARKED = "r-1kbguqdb1s8af", "r-1kbguqenspi4l", "r-1kbguqf4cg7iu"


@pytest.fixture(autouse=True)
def _stored(project):
    project.git("fetch", "-q", "--update-head-ok", str(STORED / "repository.bundle"), "+refs/heads/*:refs/heads/*")
    project.git("reset", "-q", "--hard")
    shutil.copytree(STORED / "runs", project.root / ".git/weft/runs")


async def test_the_steered_run_goes_on_from_its_gate_and_repeats_nothing(project):
    engine, run = project.engine(), {"run_id": PARKED}
    before, head = len(project.events(run)), project.git("rev-parse", "HEAD")
    assert [request.id for request in (await engine.resume(PARKED)).pending] == ["h3"]
    done = await engine.answer(PARKED, "h3", {"approved": True})
    seen = {"earlier": "added", "baseline": False, "grep": ["a.txt"], "after": "went on", "retried": "thought"}
    assert (done.output, done.summary, done.spent.usd) == (seen | {"skipped": None}, "Mended a.txt.", 1.25)
    assert (project.read("a.txt"), project.git("rev-parse", "HEAD")) == ("new\n", head)
    begun = {event["kind"] for event in project.events(run)[before:] if event["type"] == "step.started"}
    assert begun - {"reconcile"} == {"integrate"}


def test_ended_runs_tasks_and_the_schedule_open_whole(project, monkeypatch, capsys):
    shutil.copytree(STORED / "schedules", project.root / ".git/weft/schedules")
    engine, weft = project.engine(), in_process(project, monkeypatch, capsys)
    assert engine.status(UNDONE).caveats == ["The assistant undid fix, in b.txt."]
    assert (engine.status(ON_BRANCH).branch, engine.status(ON_BRANCH).output) == ("nightly", "added")
    assert [task["title"] for task in weft("task", "ls", "--json").json["tasks"]] == ["Kept"]
    (schedule,) = weft("schedule", "ls", "--json").json["schedules"]
    assert (schedule["cron"], schedule["budget"], schedule["on_branch"]) == ("0 3 * * *", "$5", "nightly")
