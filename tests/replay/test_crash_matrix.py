"""A workflow with every kind of step, cut at every journal position and resumed."""

import json
from collections import Counter

import pytest

from tests.support.project import source
from tests.support.waits import until
from weft_engine import FileStore
from weft_engine.tasks.tracker import Tracker

CHILD = """
    @workflow(id="child", tasks=Tasks(agent_access=False))
    async def child(ctx: Ctx, n: int) -> list:
        await ctx.tasks.upsert("size", title="Choose a size", note="once")
        return [await ask(ctx, f"child {n}", key="a", **say("c")), await ctx.human.ask("Size?", schema=int)]
"""
EVERY_STEP = """
    fix = await edit(ctx, "fix", {"a.txt": "fixed", "b.txt": "too"})
    await ctx.discard(await edit(ctx, "spare", {"c.txt": "unwanted"}))
    await ctx.check("tests", exec=["test", "-e", "a.txt"], required=True, on=fix)
    await ctx.integrate([fix])
    await ctx.git.commit("Fix", patches=[fix])
    ctx.phase("Start")
    ctx.log("begun")
    seen = [await ctx.now(), await ctx.random(), await ctx.uuid(), await ctx.env.get("LANG")]
    await ctx.note(f"values {seen}")
    await ctx.parallel([ctx.fs.read("README.md"), ctx.fs.glob("*.md"), ctx.fs.stat("none"), ctx.git.head()])
    lanes = await ctx.parallel(["a", "b", "c"], lambda p: ask(ctx, p, key=p, reads=["README.md"], **say(p, usd=1, delay="5ms")))
    lost = await ctx.agent("bad", schema=int, on_error="none", repair=0, **say("not a number"))
    await ctx.bash("echo once >> effects", risk="low")
    await ctx.exec(["true"], idempotent=True)
    await asyncio.gather(ctx.sleep("1ms"), asyncio.sleep(0.001))
    gate = await ctx.gate("Go on", risk="high")
    kid = await ctx.workflow(child(n=1), key="kid")
    await ctx.human.review(File("draft.md", mode="edit"), schema=int)
    return [ctx.all(lanes), lost, gate.approved, kid, await ctx.signal("n", int), ctx.budget.spent.usd >= 3]
"""
CODE = source(EVERY_STEP, before=CHILD)
OUTPUT = [["a", "b", "c"], None, True, ["c", 1], 1, True]
ANSWERS = {"gate": {"approved": True}, "review": {"value": 1, "edited_content": "edited"}}


def answer_for(kind, question, project):
    if kind == "uncertain":  # as someone would: by looking
        happened = "Fix" in project.git("log", "--format=%s") if "commit" in question else project.read("effects")
        return {"action": "done" if happened else "rerun"}
    return ANSWERS.get(kind, {"value": 1})


async def finish(engine, project, result):
    while result.pending:
        request = result.pending[0]
        result = await engine.answer(result.run_id, request.id, answer_for(request.kind, request.question, project))
    return result


def assert_nothing_repeated(project, events, store):
    """Each step has one outcome, each question was answered once, and the command took effect once."""
    starts = {event["n"]: event for event in events if event["type"] == "step.started"}
    ended = [starts[e["step"]] for e in events if e["type"] == "step.ended" and e["status"] != "stopped"]
    ended = [start for start in ended if "aside" not in start]
    places = Counter((s.get("scope"), s["identity"], s.get("lane"), s.get("occurrence")) for s in ended)
    assert set(places.values()) == {1}
    opened = [event for event in events if event["type"] == "request.opened"]
    asked = [event["question"] for event in opened if event["kind"] != "uncertain"]  # each crash earns its own
    assert len(asked) == len(set(asked))
    assert (project.read("effects"), project.read("draft.md")) == ("once\n", "edited")
    assert [project.read(name) for name in ("a.txt", "b.txt", "c.txt")] == ["fixed", "too", None]
    assert project.git("log", "--format=%s").count("Fix") == 1
    assert [task.revision for task in Tracker(store).select("child").tasks] == [1]


@pytest.mark.parametrize("share", range(4))
async def test_a_crash_after_any_append_loses_and_repeats_nothing(project, tmp_path, share):
    project.write({"draft.md": "first"})
    store = FileStore(tmp_path / "runs")
    first = await finish(project.engine(store=store), project, await project.engine(store=store).run(source=CODE))
    assert first.output == OUTPUT
    directory = store.directory / first.run_id
    lines = (directory / "journal.jsonl").read_bytes().splitlines(keepends=True)
    events = [json.loads(line) for line in lines]
    command = next(event["n"] for event in events if event.get("kind") == "bash")
    edit = next(event["n"] for event in events if "edited_content" in str(event.get("value")) and "by" in event)
    landing = next(event["n"] for event in events if event.get("memo", {}).get("intent"))
    task = next(event["n"] for event in events if "task_token" in event.get("memo", {}))
    tasks = store.database.path.read_bytes()
    commit, commits = (
        next(e["n"] for e in events if e.get("kind") == "git.commit"),
        project.git("rev-list", "HEAD").split(),
    )

    # Where the journal cannot tell whether an effect happened, a torn line stands for yes and none for no.
    cuts = [(position, "torn") for position in range(1, len(lines))]
    for position, tail in (cuts + [(position, "whole") for position in (command, edit, landing, commit, task)])[
        share::4
    ]:
        torn = lines[position][: len(lines[position]) // 2] if tail == "torn" else b""
        (directory / "journal.jsonl").write_bytes(b"".join(lines[:position]) + torn)
        happened = position + (tail == "torn")
        project.write(
            {"effects": "once\n" * (happened > command), "draft.md": "edited" if happened > edit else "first"}
        )
        project.git("reset", "-q", commits[happened <= commit])
        project.write({"a.txt": "fixed", "b.txt": "too"})
        for name in ["a.txt"] * (position < landing) + ["b.txt"] * (happened <= landing):  # at `landing`, half of it
            (project.root / name).unlink()
        store.database.path.write_bytes(tasks * (happened > task))

        engine = project.engine(store=store)
        assert engine.status(first.run_id).status in ("interrupted", "waiting")
        result = await finish(engine, project, await engine.resume(first.run_id))

        assert result.output == OUTPUT, position
        after = [json.loads(line) for line in (directory / "journal.jsonl").read_bytes().splitlines()]
        assert after[:position] == events[:position]
        assert_nothing_repeated(project, after, store)
        assert engine.report(first.run_id).count("begun") == 1


def test_a_real_kill_at_a_sample_of_positions(project, chat):
    project.write({"draft.md": "first"})
    reply, kills = chat.run(CODE, wait="0s"), 0
    for position in (6, 20, 32, 44, 55, 68, 80, 88, 98, 108, 116, None):
        while position is None or len(project.events(reply)) < position:
            reply = chat.on(reply, "wait", wait="0s")
            if reply["status"] in ("complete", "failed"):
                break
            if reply["pending"]:
                reply = chat.answer(
                    reply, answer_for(*map(reply["pending"][0].get, ("kind", "question")), project), wait="0s"
                )
        else:
            project.kill_runner(reply)
            kills += 1
            reply = chat.on(reply, "resume", wait="0s")
    assert (reply["output"], kills >= 6) == (OUTPUT, True)
    assert_nothing_repeated(project, project.events(reply), project.engine().store)


@pytest.mark.parametrize(
    ("action", "effects", "status"), [("rerun", 2, "complete"), ("done", 1, "complete"), ("fail", 1, "failed")]
)
def test_a_command_in_flight_at_a_crash_is_asked_about(project, chat, action, effects, status):
    started = chat.run(source("await ctx.bash('echo x >> effects; test -e second || sleep 600')"), wait="0s")
    until(lambda: project.read("effects"))
    project.kill_runner(started)
    project.write({"second": ""})
    asked = chat.on(started, "resume")
    assert (asked["pending"][0]["kind"], project.read("effects")) == ("uncertain", "x\n")
    assert chat.answer(asked, {"action": action})["status"] == status
    assert project.read("effects") == "x\n" * effects
