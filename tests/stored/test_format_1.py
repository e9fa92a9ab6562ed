"""A run, a task store and a schedule as format 1 wrote them. They must open and go on in every later Weft.

Never record `format-1/` anew to make these pass: users' data cannot be. Its agents were scripted.
"""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.terminal import in_process
from tests.support.waits import until

STORED = Path(__file__).with_name("format-1")
RUN = {"run_id": "r-1kbb3lrpe4vv5"}
OUTPUT = {
    "year": 2027,
    "id": "93e17798-ea67-4c9e-bc96-85060a34c434",
    "readme": "# A project\n",
    "failure": "invalid_output",
    "twins": ["a", "b"],
    "long": 35_000,
    "doubled": 42,
    "name": "Weft",
    "early": 7,
}


@pytest.fixture
def home_of_runs(project):
    project.commit({"a.txt": "old\n"})
    return shutil.copytree(STORED / "runs", project.root / ".git" / "weft" / "runs").parent


@pytest.fixture
def weft(project, monkeypatch, capsys):
    return in_process(project, monkeypatch, capsys)


def kept_source(project):
    return project.events(RUN, "run.created")[0]["value"]["files"]["frozen"]


@pytest.mark.parametrize("way", ["answered", "resumed", "resumed after an edit"])
def test_the_run_goes_on_from_its_gate_and_repeats_nothing(project, home_of_runs, chat, way):
    before = len(project.events(RUN))
    (listed,) = chat.call("list")["runs"]
    assert (listed["status"], listed["question"], listed["spent"]) == ("waiting", "Land", {"tokens": 700, "usd": 1.75})
    assert "-old\n+new\n" in chat.report(RUN, section="patch")
    if way != "answered":
        edited = kept_source(project).replace("Begun.", "Begun again.") if "edit" in way else None
        assert [request["id"] for request in chat.on(RUN, "resume", source=edited)["pending"]] == ["h2"]
    done = chat.on(RUN, "answer", request_id="h2", answer={"approved": True})
    assert (done["output"], done["spent"]) == (OUTPUT, listed["spent"])
    assert (project.read("a.txt"), project.read("effects")) == ("new\n", None)
    begun = {event["kind"] for event in project.events(RUN)[before:] if event["type"] == "step.started"}
    assert begun - {"reconcile"} == {"integrate", "signal"}


def test_the_task_store_opens_whole_and_takes_changes(home_of_runs, weft):
    (task,) = weft("task", "list", "frozen", "--json").json["tasks"]
    assert (task["title"], task["dedupe_key"], task["extensions"]) == (
        "Mend a.txt",
        "bug:a",
        {"file": "a.txt", "line": 1},
    )
    assert weft("task", "update", task["id"], "--status", "done").code == 0
    shown = weft("task", "show", task["id"]).out
    assert weft("task", "delete", task["id"], "--if-revision", "99").code != 0
    assert weft("task", "delete", task["id"], "--json").json["status"] == "done"
    assert weft("task", "list", "--json").json["tasks"] == []
    assert [text in shown for text in ("done", "Mended", "Found.")] == [True] * 3


def test_the_schedule_is_listed_and_fires(project, home_of_runs, weft):
    project.workflow("frozen", kept_source(project))
    (stored,) = STORED.glob("schedules/*.json")
    (home_of_runs / "schedules").mkdir()
    here = json.loads(stored.read_bytes()) | {"root": str(project.root), "due": 1.0}
    (home_of_runs / "schedules" / stored.name).write_text(json.dumps(here))
    chat = project.connect()
    (schedule,) = until(lambda: [entry for entry in chat.call("list")["schedules"] if entry.get("last_firing")])
    assert (schedule["cron"], schedule["budget"], schedule["last_firing"]["outcome"]) == ("0 3 * * *", "$5", "started")
    fired = chat.call("list")["runs"]
    (new,) = [run for run in fired if run["run_id"] != RUN["run_id"]]
    assert chat.on(new, "wait")["pending"][0]["question"] == "Which name?"
