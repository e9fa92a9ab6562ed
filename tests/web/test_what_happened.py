"""Pages, reports and replies tell what happened, and nothing else."""

import json
import re
from hashlib import sha256

import pytest

from tests.support.project import line_of, source
from tests.support.waits import until
from tests.web.test_pages import text_of
from weft_engine.hints import Hint
from weft_engine.journal.reader import sealed
from weft_mcp.cli.advice import IN_A_SHELL
from weft_mcp.web.site import ON_A_PAGE

HOUR = 3600


def statuses(ui, run, query=""):
    rows = re.findall(r'class="step .*?aria-label="(\w+)".*?class="name">(.*?)<', ui.html(f"/runs/{run}?{query}"), re.S)
    return {name: status for status, name in rows}


def report(ui, run, query=""):
    return ui.get(f"/api/runs/{run}/report?{query}")["text"]


def rewrite(ui, run, change):
    """Put what `change` makes of a run's events in the place of its journal."""
    events = change([{name: value for name, value in e.items() if name != "crc"} for e in ui.events(run)])
    journal = ui.directory(run) / "journal.jsonl"
    journal.with_suffix(".new").write_bytes(b"".join(sealed(json.dumps(event).encode()) for event in events))
    journal.with_suffix(".new").replace(journal)


def an_hour_ago(events):
    return [event | {"at": event["at"] - HOUR} for event in events]


def test_a_step_with_bad_news_is_not_called_done_and_a_gate_tells_of_a_failed_check(ui):
    body = """
        fix = await edit(ctx, "fix", {"a.txt": "a\\n"})
        await ctx.check("tests", exec=["sh", "-c", "echo one; echo two; exit 1"], on=fix, key="tests")
        await ctx.bash("echo out; echo put; exit 3", key="three")
        await ctx.bash("exit 1", ok_codes=[0, 1], key="allowed")
        await ctx.gate("Land", patch=fix, key="gate")
        await ctx.discard([fix])
    """
    run = ui.record(body)
    (gate,) = ui.get(f"/api/runs/{run}")["pending"]
    for shown in (gate["detail"], text_of(ui.html("/")), report(ui, run)):
        assert "The check tests failed on the patch fix." in shown
    assert (gate["failed_checks"], "tests failed<" in ui.html("/")) == (["tests"], True)
    ui.engine(lambda engine: engine.answer(run, gate["id"], {"approved": False, "note": "Too risky"}))

    bad = {"tests": "failed", "three": "failed", "gate": "denied"}
    assert statuses(ui, run, "status=failed") == bad
    assert statuses(ui, run, "status=done").keys() >= {"fix", "allowed"}
    assert "3 failed" in ui.html("/runs")
    assert ui.get(f"/api/runs/{run}")["progress"]["failed"] == 3
    assert statuses(ui, run, "q=risky+GATE") == {"gate": "denied"}
    tree = {name: status for status, name in re.findall(r"^  (\w+) +(\w+) \(", report(ui, run, "section=tree"), re.M)}
    assert tree == bad | {"fix": "done", "allowed": "done"}
    for step, printed in (("tests", "one\ntwo"), ("three", "out\nput")):
        assert printed in text_of(ui.html(f"/runs/{run}?step={step}"))
        assert printed in report(ui, run, f"step={step}")


def test_a_running_run_counts_its_failures_and_amounts_are_written_one_way(ui):
    ui.project.workflow("job", source("await ctx.bash('exit 3')\nawait ask(ctx, 'a', **say('ok', delay='1m'))"))
    run = ui.call("POST", "/api/runs", {"name": "job"})["run_id"]
    until(lambda: len(ui.events(run, "step.started")) == 2)
    reply, (row,) = ui.get(f"/api/runs/{run}"), ui.get("/api/runs?spend=1")["runs"]
    assert [(counts["done"], counts["failed"]) for counts in (reply["progress"], row["steps"])] == [(0, 1)] * 2
    assert row["status"] == "running"
    ui.act(run, "cancel")

    child = "@workflow\nasync def child(ctx: Ctx):\n    for key in 'ab': await ask(ctx, key, **say('ok', usd=2))"
    run = ui.record("await ctx.workflow(child(), key='x', budget='$2')", before=child)
    assert "has spent its budget of $2.00." in text_of(ui.html(f"/runs/{run}"))


@pytest.mark.parametrize("absence", ["cancelled", "killed", "complete"])
def test_the_time_before_a_resume_is_not_work(ui, absence):
    child = "@workflow\nasync def child(ctx: Ctx):\n    await ask(ctx, 'a', key='a', **say('ok'))"
    run = ui.record("await ctx.workflow(child(), key='x')", before=child, name="job")
    if absence != "complete":
        begun = next(e["n"] for e in ui.events(run, "step.started") if e["kind"] == "agent")
        rewrite(ui, run, lambda events: [event for event in events if event["n"] <= begun])
        assert "Took at least" in ui.html(f"/runs/{run}")
    if absence == "cancelled":
        ui.act(run, "cancel")
        assert "at least" in ui.html("/runs")
    rewrite(ui, run, an_hour_ago)
    assert ui.engine(lambda engine: engine.resume(run, rerun=["x/a"] * (absence == "complete"))).status == "complete"

    assert ui.get("/api/workflows/job/stats")["p50_seconds"] < 60
    assert all(step.get("seconds", 0) < 60 for p in ui.get(f"/api/runs/{run}/tree")["phases"] for step in p["steps"])
    for address in ("/runs", f"/runs/{run}", f"/runs/{run}?tab=timeline"):
        assert not re.search(r"\b(1h|60m|59.9m)\b", text_of(ui.html(address)))


def test_statistics_count_only_the_workflows_own_file(ui):
    ui.project.write({"scratch/review.py": source("return 1")})
    ui.record(name="scratch/review.py")
    ui.record("return 1", name="job")
    ui.record(name=".weft/workflows/job.py")
    assert [ui.get(f"/api/workflows/{name}/stats")["runs"] for name in ("review", "job")] == [0, 2]


def test_a_child_shows_its_cost_its_time_and_where_it_failed(ui):
    child = """
        @workflow
        async def child(ctx: Ctx):
            await ask(ctx, "a", **say("ok", usd=0.012, delay="20ms"))
            raise ValueError("no good")
    """
    body = "try:\n    await ctx.workflow(child(), key='x')\nexcept Exception:\n    pass"
    run = ui.record(body, before=child, name="job")
    where = f"job.py:{line_of(source(body, before=child), 'no good')}"
    row = ui.get(f"/api/runs/{run}/steps/x")
    assert (row["usd"], row["failed_at"], row["seconds"] >= 0.02) == (0.012, where, True)
    for address in (f"/runs/{run}", f"/runs/{row['run_id']}", f"/runs/{run}?tab=report"):
        assert where in text_of(ui.html(address))
    for address in ("/runs", f"/runs/{run}?step=x", f"/runs/{run}?tab=report", "/workflows/job"):
        assert set(re.findall(r"\$0\.012\d*", ui.html(address))) == {"$0.0120"}


def test_runs_are_found_by_any_words_of_their_input(ui):
    ui.project.workflow("job", source("return 1", "task: str, notes: list[str]"))
    short = ui.record(name="job", input={"task": "ticket-42", "notes": ['the user\'s "name"']})
    long = ui.record(name="job", input={"task": "filler " * 3000 + "Zürich\nneedle", "notes": []})
    for typed, expected in {
        "task=ticket-42": [short],
        "user's": [short],
        '"name" ticket job': [short],
        "NEEDLE zürich": [long],
        "needle ticket": [],
    }.items():
        found = ui.call("GET", "/api/runs", params={"q": typed})["runs"]
        assert [run["run_id"] for run in found] == expected
    for row in re.findall(r"<small>(.*?)</small>", ui.html("/runs")):
        assert len(ui.call("GET", "/api/runs", params={"q": text_of(row)})["runs"]) == 1


def test_changes_has_what_writes_and_commands_changed(ui):
    ui.project.commit({"notes.txt": "old\nsame\n"})
    body = """
        await ctx.fs.write("notes.txt", "new\\nsame\\n")
        await ctx.fs.write("fresh.txt", "fresh")
        await ctx.bash("echo made > made.txt")
        await ctx.bash("true", key="idle")
    """
    run = ui.record(body)
    for shown in (text_of(ui.html(f"/runs/{run}?tab=changes")), report(ui, run, "section=patch")):
        assert [part for part in ("-old\n+new\n same", "+fresh", "made.txt", "idle") if part not in shown] == ["idle"]


def test_a_command_has_a_diff_of_what_is_at_hand_and_may_be_shown(ui):
    rules = json.dumps({"permissions": {"deny": ["Read(./private.txt)"]}})
    ui.project.commit(dict.fromkeys(("kept.txt", "gone.txt", "dirty.txt"), "old\n") | {".claude/settings.json": rules})
    ui.project.write({"dirty.txt": "never committed\n"})
    script = "echo new | tee kept.txt dirty.txt; rm gone.txt; echo hid$$ > private.txt; head -c9 /dev/zero > a.bin"
    run = ui.record(f"await ctx.bash({script!r} + '; echo is $S > made.txt', env=dict(S=ctx.secret('HOME')), key='c')")
    ui.project.write({"kept.txt": "later\n"})
    for shown in (text_of(ui.html(f"/runs/{run}?tab=changes")), report(ui, run, "section=patch")):
        for part in ("b/kept.txt\n@@ -1 +1 @@\n-old\n+new", "a/gone.txt\n+++ /dev/null", "+is <redacted>"):
            assert part in shown
        assert re.search("no diff of:? a.bin, dirty.txt, private.txt", shown)
        assert "hid" not in shown


def test_changes_has_what_a_check_and_a_git_write_changed(ui):
    ui.project.commit({"a.txt": "old\n"})
    run = ui.record("await ctx.check('fmt', exec=['sh', '-c', 'echo new > a.txt'])\nawait ctx.git.stash.push()")
    shown = text_of(ui.html(f"/runs/{run}?tab=changes"))
    assert ("-old\n+new" in shown, "-new\n+old" in shown) == (True, True)
    assert "changed during fmt: a.txt" in report(ui, run)


def test_the_diff_of_a_reviewed_edit_is_from_the_version_that_it_replaced(ui):
    ui.project.write({"a.txt": "opened\n"})
    run = ui.record("await ctx.human.review(File('a.txt', mode='edit'), schema=bool)")
    ui.project.write({"a.txt": "saved\n"})
    answer = {"value": True, "edited_content": "mine\n", "base_sha256": sha256(b"saved\n").hexdigest()}
    ui.engine(lambda engine: engine.answer(run, "h1", answer))
    assert "-saved\n+mine" in report(ui, run, "section=patch")


def test_a_conflict_shows_the_patch_and_the_lines_that_clash(ui):
    lines = "".join(f"line {n}\n" for n in range(20))
    ui.project.commit({"a.txt": lines})
    body = f"""
        fix = await edit(ctx, "fix", {{"a.txt": {lines.replace("line 9", "theirs")!r}}})
        await ctx.gate("Go on")
        await ctx.integrate([fix], on_conflict="ask")
    """
    run = ui.record(body)
    ui.project.write({"a.txt": lines.replace("line 9", "mine")})
    (asked,) = ui.engine(lambda engine: engine.answer(run, "h1", {"approved": True})).pending
    clash = "…\nline 6\nline 7\nline 8\n<<<<<<< current\nmine\n=======\ntheirs\n>>>>>>> weft-patch\nline 10\n"
    for shown in (text_of(ui.html("/")), report(ui, run)):
        assert (clash in shown, "Patch fix" in shown, "line 19" in shown) == (True, True, False)

    assert ui.engine(lambda engine: engine.resume(run)).pending[0].id == asked.id
    ui.project.write({"a.txt": lines.replace("line 9", "mine, reworked")})
    (again,) = ui.engine(lambda engine: engine.resume(run)).pending
    assert "mine, reworked" in again.about["attachments"][0]["content"]


def test_a_resume_that_takes_a_landed_patch_out_says_so_before_and_after(ui):
    body = "await ctx.integrate([await edit(ctx, 'fix', {})])"
    run = ui.record(body.format({"kept.txt": "1\n", "lost.txt": "1\n"}), name="job")
    assert ui.engine(lambda engine: engine.dry_run(run)).replaceable == []
    ui.project.workflow("job", source(body.format({"kept.txt": "2\n"})))
    (landed,) = ui.engine(lambda engine: engine.dry_run(run)).replaceable
    assert (landed.patch, landed.files) == ("fix", ["kept.txt", "lost.txt"])

    result = ui.engine(lambda engine: engine.resume(run))
    assert ui.project.read("lost.txt") is None
    for shown in (" ".join(result.caveats), report(ui, run), text_of(ui.html(f"/runs/{run}?tab=changes"))):
        assert "are undone, and no patch replaces them: lost.txt." in shown


def test_a_page_words_hints_for_its_reader_and_leaves_other_text_alone(ui):
    run = ui.record("await edit(ctx, 'weft.list shows', {'a.txt': 'a'})")
    shown = text_of(ui.html(f"/runs/{run}?tab=report"))
    assert ("The Changes tab shows them." in shown, "weft.report" in shown) == (True, False)
    assert "patches: weft.list shows." in shown
    assert "weft.report shows them" in ui.engine(lambda engine: engine.resume(run)).error.hint

    schedule = {"workflow": "review", "cron": "@daily", "tz": "Nowhere"}
    assert "Give the time zone by a name" in ui.call("POST", "/api/schedules", schedule, 400)["error"]


@pytest.mark.parametrize(("wording", "foreign"), [(IN_A_SHELL, r"`rerun`|`tz`"), (ON_A_PAGE, r"--\w|`weft |Observe")])
def test_no_hint_names_the_means_of_another_host(wording, foreign):
    assert [
        hint.name
        for hint in Hint
        if re.search(rf'weft\.\w|section[ =]"|retry_failed|your user|{foreign}', wording.say(hint))
    ] == []
