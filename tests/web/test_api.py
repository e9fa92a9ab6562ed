import hashlib
import json
import re
import shutil
import time

import pytest

from tests.support.project import source
from tests.support.waits import until
from tests.web.manager import messages
from weft_engine.config.sandbox import Sandbox, remember
from weft_engine.git.discovery import locate
from weft_engine.journal.reader import sealed
from weft_engine.service.change_poller import ChangePoller
from weft_engine.service.queue import Queue
from weft_engine.service.service import Service

YES = {"approved": True}


def test_a_run_is_started_answered_signalled_cancelled_and_resumed(ui):
    body = """
        await ask(ctx, "Plan", key="plan", **say("a plan", usd=0.5, tokens=10))
        decision = await ctx.gate(f"Deploy {service}", risk="irreversible", person_only=True)
        return [decision.answered_by, await ctx.signal("built", int)]
    """
    ui.project.workflow("deploy", source(body, "service: str"))
    start = {"name": "deploy", "input": {"service": "api"}, "budget": {"usd": 2}, "reuse": "content", "wait": "30s"}
    reply = ui.call("POST", "/api/runs", start)
    run, (request,) = reply["run_id"], reply["pending"]
    assert (reply["status"], reply["spent"], request["question"]) == (
        "waiting",
        {"tokens": 10, "usd": 0.5},
        "Deploy api",
    )
    state = ui.get(f"/api/runs/{run}")
    assert (state["input"], state["budget"]["usd"], state["pending"]) == ({"service": "api"}, 2, [request])
    assert "answer.approved" in ui.act(run, "answer", 400, request_id="h1", answer={"approved": "yes"})["error"]
    assert request["confirm"] in ui.act(run, "answer", 400, request_id="h1", answer=YES)["error"]
    ui.act(run, "answer", request_id="h1", answer=YES, confirm=request["confirm"], wait="30s")
    assert ui.act(run, "cancel")["status"] == "cancelled"
    assert ui.act(run, "resume", dry_run=True, rerun=["plan"])["rerun"][0]["last_usd"] == 0.5
    ui.act(run, "resume")
    assert ui.act(run, "signal", name="built", payload=7, wait="30s")["output"] == ["person", 7]
    assert {(e["by"], e["via"]) for e in ui.events(run) if "via" in e} == {("person", "web")}
    assert "approved by the person, in the browser" in ui.get(f"/api/runs/{run}/report")["text"]
    assert ui.get(f"/api/runs/{run}/tree")["phases"][0]["steps"][0]["name"] == "plan"


@pytest.mark.parametrize(
    ("body", "status", "said"),
    [
        ({"name": ".weft/workflows/job.py"}, 400, "only registry names"),
        ({"workflow": "../job"}, 400, "only registry names"),
        ({"source": "x = 1"}, 400, "Only registry names"),
        ({"name": "jbo"}, 404, 'Did you mean "job"'),
        ({"name": "job", "input": {"bsae": "main"}}, 400, 'Unknown input field "bsae". Did you mean "base"'),
        ({"name": "job", "budget": {"tokns": 5}}, 400, 'Unknown budget axis "tokns". Did you mean "tokens"'),
        ({"name": "job", "budgte": "$5"}, 400, 'Did you mean "budget"'),
        ({"name": "job", "workflow": "review"}, 400, "given twice"),
        ({"name": "job", "reuse": "key"}, 400, "Pass it to /resume"),
        ({"name": 5}, 400, "name: Input should be a valid string"),
        ({}, 400, "`workflow` is missing"),
        ([], 400, "must be a JSON object"),
    ],
)
def test_a_start_that_is_refused_says_why_and_leaves_no_run(ui, body, status, said):
    ui.project.workflow("job", source("return base", "base: str = 'main'"))
    assert said in ui.call("POST", "/api/runs", body, status)["error"]
    assert ui.get("/api/runs") == {"runs": []}


def test_runs_are_listed_newest_first_with_filters_pages_and_spend(ui):
    body = "await ask(ctx, 'Go', **say('ok', usd=usd, tokens=5))\nassert usd < 3"
    runs = [ui.record(body, name="job", parameters="usd: int", input={"usd": usd}) for usd in (1, 2, 3)]
    first = ui.get("/api/runs?limit=2")
    rest = ui.get(f"/api/runs?limit=2&spend=1&cursor={first['next_cursor']}")
    assert [run["run_id"] for run in first["runs"] + rest["runs"]] == runs[::-1]
    assert ("spent" in first["runs"][0], "next_cursor" in rest) == (False, False)
    assert (rest["runs"][0]["spent"], rest["runs"][0]["steps"]["done"]) == ({"tokens": 5, "usd": 1}, 1)
    assert [run["run_id"] for run in ui.get("/api/runs?status=failed&workflow=job")["runs"]] == runs[2:]
    assert 'Did you mean "failed"' in ui.get("/api/runs?status=faild", 400)["error"]


def test_the_queue_has_the_assistants_steps_after_a_persons_requests(ui):
    ui.record("await ctx.agent('Older', schema=int, provider='host')")
    ui.record("await ctx.gate('Newer')")
    assert [request["question"] for request in ui.get("/api/pending")["pending"]] == ["Newer", "Older"]


def test_the_queue_is_oldest_first_across_runs_and_names_what_it_cannot_read(ui):
    older = ui.record("await ctx.gate('First')\nawait ctx.gate('Last')")
    broken = ui.record("await ctx.gate('Lost')")
    newer = ui.record("await asyncio.gather(ctx.gate('Second'), ctx.human.ask('Third', schema=int))")
    assert len(ui.get("/api/pending")["pending"]) == 4
    ui.engine(lambda engine: engine.answer(older, "h1", YES))
    ui.damage(broken)
    queue = ui.get("/api/pending")
    assert [(r["run_id"], r["question"]) for r in queue["pending"]] == [
        (newer, "Second"),
        (newer, "Third"),
        (older, "Last"),
    ]
    assert [(run["run_id"], "line 2" in run["error"]) for run in queue["unreadable"]] == [(broken, True)]
    assert ui.get("/api/pending?limit=1&offset=1")["pending"] == ui.get(f"/api/runs/{newer}/pending")["pending"][1:]


def test_a_damaged_journal_is_shown_as_damaged_wherever_it_would_count(ui):
    run = ui.record("await ctx.gate('Push')", name="job")
    ui.damage(run)
    assert [listed["status"] for listed in ui.get("/api/runs")["runs"]] == ["damaged"]
    for part in ("", "/report", "/tree", "/pending", "/events", "/artifacts", "/patch"):
        assert "is damaged: line 2" in ui.get(f"/api/runs/{run}{part}", 409)["error"]
    for path in ("/", "/runs", "/runs?status=waiting", "/workflows", "/workflows/job"):
        assert "is damaged: line 2" in ui.html(path)
    assert "Nothing is waiting" not in ui.html("/")
    assert "is damaged: line 2" in ui.html(f"/runs/{run}", 409)


def test_a_stream_sends_only_new_events_and_picks_up_where_it_broke_off(ui):
    run = ui.record("await ctx.gate('Push')\nawait ask(ctx, 'Go', **say('ok'))")
    path, recorded = f"/api/runs/{run}/events", len(ui.events(run))
    with ui.http.stream("GET", f"{path}?after=1", headers={"Last-Event-ID": str(recorded - 1)}) as response:
        stream = messages(response)
        heard = [next(stream)]
        ui.engine(lambda engine: engine.answer(run, "h1", YES))
        heard += stream
    assert [(m["id"], m["data"]) for m in heard] == [(event["n"], event) for event in ui.events(run)[recorded - 1 :]]
    assert ui.http.get(path, headers={"Last-Event-ID": str(heard[-1]["id"])}).status_code == 204


def test_watchers_hear_of_a_run_that_had_ended_and_is_resumed_elsewhere(ui):
    run = ui.record("await ctx.gate('Push')")
    ui.act(run, "cancel")
    service = Service(ui.project.root)
    poller = ChangePoller(service.places, service.catalogue)
    before = poller.version
    ui.engine(lambda engine: engine.resume(run))
    until(lambda: poller.poll() != before)


def test_watchers_hear_at_the_next_beat_however_many_runs_there_are(ui, monkeypatch):
    monkeypatch.setattr("weft_engine.service.change_poller.INTERVAL", 0)
    run = ui.record("await ctx.gate('Push')")
    ui.act(run, "cancel")
    for number in range(1000):  # older and newer ones, so that it is nobody's first turn
        ui.directory(f"r-{'0v'[number % 2]}{number:012}").mkdir()
    service = Service(ui.project.root)
    poller = ChangePoller(service.places, service.catalogue)
    before = poller.poll()
    assert poller.poll() == before
    ui.engine(lambda engine: engine.resume(run))
    assert poller.poll() != before


def test_reading_a_long_queue_keeps_the_readers_of_the_runs_that_are_watched(ui):
    watched, waiting = ui.record("return 1"), ui.record("await ctx.gate('Push')")
    for number in range(70):
        shutil.copytree(ui.directory(waiting), ui.directory(f"r-{number:013}"), copy_function=shutil.copy)
    catalogue = Service(ui.project.root).catalogue
    reader = catalogue.reader(watched)
    assert len({request["run_id"] for request in Queue(catalogue).page(0, 500).pending}) == 71
    assert catalogue.reader(watched) is reader


def test_a_stream_tells_of_a_runner_that_died_and_of_damage(ui):
    ui.project.workflow("slow", source("await ask(ctx, 'Go', **say('ok', delay='1h'))"))
    run = ui.call("POST", "/api/runs", {"workflow": "slow"})
    until(lambda: ui.events(run["run_id"], "step.started"))
    with ui.http.stream("GET", f"/api/runs/{run['run_id']}/events?follow=1") as response:
        named = (message for message in messages(response) if "event" in message)
        ui.project.kill_runner(run)
        assert next(named)["event"] == "interrupted"
        with (ui.directory(run["run_id"]) / "journal.jsonl").open("a") as journal:
            journal.write("?\n{}\n")
        assert [message["event"] for message in named] == ["damaged"]


def test_patches_have_counts_by_file_and_blobs_are_cached_and_never_shown_as_pages(ui):
    ui.project.commit({"a.py": "one\ntwo\n", "gone.txt": "x\n"})
    body = """
        fix = await edit(ctx, "fix", {"a.py": "one\\n2\\n3\\n", "gone.txt": None})
        await ctx.human.review(Artifact("<script>", "text/html", "Page"), schema=bool, patch=fix)
    """
    run = ui.record(body)
    patch = ui.get(f"/api/runs/{run}/patch")
    counts = [(file["path"], file["status"], file["insertions"], file["deletions"]) for file in patch["files"]]
    assert (counts, "-two\n+2\n+3\n" in patch["diff"]) == ([("a.py", "M", 2, 1), ("gone.txt", "D", 0, 1)], True)
    stored, reviewed = ui.get(f"/api/runs/{run}/artifacts")["artifacts"]
    blob, text = (
        ui.http.get(f"/api/blobs/{stored['ref']}"),
        ui.http.get(f"/api/runs/{run}/artifacts/{reviewed['sha256']}"),
    )
    assert (hashlib.sha256(blob.content).hexdigest(), text.text) == (patch["patches"][0]["ref"], "<script>")
    for response in (blob, text):
        assert "immutable" in response.headers["cache-control"]
        assert response.headers["content-type"] == "application/octet-stream"
    ui.get(f"/api/blobs/{'0' * 64}", 404)


def test_a_child_is_read_by_its_own_id(ui):
    child = (
        "@workflow\nasync def child(ctx: Ctx, n: int):\n    return await ask(ctx, 'Go', key='go', **say('ok', usd=n))"
    )
    run = ui.record("await ask(ctx, 'Own', **say('ok', usd=1))\nawait ctx.workflow(child(2), key='kid')", before=child)
    child_id = ui.get(f"/api/runs/{run}/steps/kid")["run_id"]
    state = ui.get(f"/api/runs/{child_id}")
    assert (state["workflow"], state["output"], state["spent"]["usd"]) == ("child", "ok", 2)
    assert ui.get(f"/api/runs/{run}/steps/kid/go")["prompt"] == "Go"
    for tab in ("steps", "timeline", "report"):
        page = ui.html(f"/runs/{child_id}?tab={tab}")
        assert ("kid/go" in page, "Own" in page) == (True, False)


def test_a_child_that_failed_says_so_in_its_tree_and_in_its_step(ui):
    child = "@workflow\nasync def child(ctx: Ctx, n: int):\n    return 6 // n"
    body = "await ctx.parallel([0, 2], lambda n: ctx.workflow(child(n), key=f'kid{n}'))"
    run = ui.record(body, before=child)
    failed, done = (ui.get(f"/api/runs/{run}/steps/kid{n}") for n in (0, 2))
    assert ui.get(f"/api/runs/{failed['run_id']}/tree")["status"] == "failed"
    assert ("ZeroDivisionError" in failed["error"], failed["output"], done["output"]) == (True, None, 3)
    told = ui.get(f"/api/runs/{run}/report?step=kid0")["text"]
    assert (told.startswith("# kid0: failed"), "ZeroDivisionError" in told, "## Result" in told) == (True, True, False)


def test_a_key_that_is_a_number_is_not_taken_for_another_steps_id(ui):
    run = ui.record("await ask(ctx, 'First', **say('ok'))\nawait ask(ctx, 'Second', key='2', **say([]))")
    assert ui.events(run, "step.started")[0]["n"] == 2
    assert ui.get(f"/api/runs/{run}/steps/2")["prompt"] == "Second"
    link = re.search(r'In step <a href="(.*?)"', ui.html(f"/runs/{run}"))[1]
    assert "Second" in ui.html(f"/runs/{run}{link}")


def test_a_tasks_extensions_are_held_to_the_workflows_schema(ui):
    code = source(
        "await ctx.tasks.upsert('flaky', title='Flaky', key='t')", before="class More(BaseModel):\n    n: int = 0"
    )
    ui.project.workflow("keep", code.replace("@workflow", "@workflow(id='keep', tasks=Tasks(extensions=More))"))
    ui.record(name="keep")
    assert ui.call("POST", "/api/tasks/flaky", {"extensions": {"n": 2}})["extensions"] == {"n": 2}
    assert "extensions.n" in ui.call("POST", "/api/tasks/flaky", {"extensions": {"n": "x"}}, 400)["error"]


def test_only_a_workflows_own_address_loads_it_and_gives_its_schemas(ui):
    ui.project.workflow("job", source('"""Do it."""\nreturn [1]', "base: str, depth: int = 2", returns="list[int]"))
    ui.project.workflow("raises", source("pass", before="raise ValueError('loaded')"))
    listed = {entry["name"]: entry for entry in ui.get("/api/workflows")["workflows"]}
    assert (listed["job"]["description"], "error" in listed["raises"], "review" in listed) == ("Do it.", False, True)
    job = ui.get("/api/workflows/job")
    assert (job["input"]["required"], job["input"]["properties"]["depth"]["default"]) == (["base"], 2)
    assert job["output"] == {"type": "array", "items": {"type": "integer"}}
    ui.project.workflow("job", source("pass", before="raise ValueError('loaded')"))
    assert "ValueError: loaded" in ui.get("/api/workflows/job", 400)["error"]


def test_statistics_cover_thirty_days_and_leave_cancelled_runs_out_of_the_rate(ui):
    def past(days_ago, seconds, ending="return 1"):
        run = ui.record(f"await ask(ctx, 'Go', **say('ok', usd=0.5))\n{ending}", name="job")
        if "gate" in ending:
            ui.act(run, "cancel")
        began, events = time.time() - days_ago * 86400, ui.events(run)
        moved = [event | {"at": began + seconds * (event is events[-1])} for event in events]
        lines = [json.dumps({name: value for name, value in event.items() if name != "crc"}) for event in moved]
        (ui.directory(run) / "journal.jsonl").write_bytes(b"".join(sealed(line.encode()) for line in lines))

    past(31, 1000)
    for days_ago, seconds in ((20, 30), (3, 10), (3, 20)):
        past(days_ago, seconds)
    past(2, 500, "raise ValueError")
    past(1, 500, "await ctx.gate('Push')")
    stats = ui.get("/api/workflows/job/stats")
    figures = [stats[name] for name in ("runs", "success_rate", "p50_seconds", "p95_seconds", "usd")]
    assert figures == [5, 0.75, 20, 30, 2.5]
    assert ([day["runs"] for day in stats["days"] if day["runs"]], len(stats["recent"])) == ([1, 2, 1, 1], 5)
    assert "p50 20s, p90 30s, p95 30s" in ui.html("/workflows/job")


@pytest.mark.parametrize(
    ("config", "said"),
    [
        (
            {"limits": {"concurency": 2}},
            '.weft/config.json: config.limits.concurency: Unknown field. Did you mean "concurrency"',
        ),
        ({"approval": {"tiers": {"high": "auto"}}}, "may only tighten"),
        ({"providers": {}}, "a repository may not set"),
        ({"defaults": {"provider": "claud"}}, 'Did you mean "claude"'),
        ({"default_workflow": "reviw"}, 'Did you mean "review"'),
        ({"text": "{,}"}, "not valid JSON"),
        (None, "The body is missing"),
    ],
)
def test_a_config_that_no_run_could_use_is_not_written(ui, config, said):
    ui.project.configure(limits={"depth": 1})
    assert said in ui.call("PUT", "/api/config", config, 400)["error"]
    assert ui.get("/api/config")["config"] == {"limits": {"depth": 1}}


def test_the_config_is_written_unless_it_has_changed_meanwhile(ui):
    revision = ui.http.get("/api/config").headers["etag"]
    config = {"limits": {"concurrency": 3}, "approval": {"tiers": {"low": "ask"}}, "defaults": {"budget": "$5"}}
    assert ui.call("PUT", "/api/config", config, headers={"If-Match": revision})["config"] == config
    ui.call("PUT", "/api/config", {}, 412, headers={"If-Match": revision})
    meta = ui.get("/api/meta")
    assert (meta["limits"]["concurrency"], meta["approval"]["tiers"]["low"], meta["defaults"]["budget"]["usd"]) == (
        3,
        "ask",
        5,
    )
    assert (meta["repo"], {"name": "claude", "credentials": True} in meta["providers"]) == (str(ui.project.root), True)
    remember(locate(ui.project.root), Sandbox(network=True, write=("/srv/db",)))
    ui.project.configure(sandbox={"env": ["NOT_YET_APPROVED"]})
    assert ui.get("/api/meta")["sandbox"] == {"network": True, "write": ["/srv/db"], "env": []}
    assert "the worktree, /srv/db" in ui.html("/settings")
    ui.project.write({".weft/config.json": "{"})
    assert "not valid JSON" in ui.get("/api/meta")["error"]
    assert "not valid JSON" in ui.html("/settings")


def test_a_preview_also_binds_a_fork_and_the_code_of_a_child(ui):
    ui.project.workflow("part", source("return await ctx.now()"))
    run = ui.record("return await ctx.workflow('part')", name="job")
    previewed = ui.act(run, "resume", dry_run=True)["previewed"]
    ui.project.workflow("part", source("return await ask(ctx, 'More', **say('paid', usd=1))"))
    assert "since the preview" in ui.act(run, "resume", 400, previewed=previewed, fork=True)["error"]
    assert [each["run_id"] for each in ui.get("/api/runs")["runs"]] == [run]


def test_several_answers_go_in_one_call_and_a_bad_one_loses_no_other(ui):
    run = ui.record("return await asyncio.gather(*(ctx.human.ask(f'Q{n}', schema=int) for n in range(3)))")
    reply = ui.act(run, "answer", answers={"h1": {"value": 1}, "h2": {"value": "two"}, "h3": {"value": 3}})
    assert (list(reply["refused"]), ui.answers(run)) == (["h2"], [{"value": 1}, {"value": 3}])
    assert "No answer was taken" in ui.act(run, "answer", 400, answers={"h1": {"value": 1}})["error"]
    assert ui.act(run, "answer", answers={"h2": {"value": 2}}, wait="30s")["output"] == [1, 2, 3]
