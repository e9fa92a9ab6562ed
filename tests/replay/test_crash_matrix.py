"""The crash matrix: each kind of step and each feature, cut at every journal position and resumed.

A resume runs all that follows the cut, so several short scenarios cost much less than one long one.
"""

import asyncio
import json
from collections import Counter
from textwrap import dedent, indent
from types import SimpleNamespace

import pytest

from tests.support.crashes import Recording
from tests.support.project import source
from tests.support.waits import eventually, until
from weft_engine import MockProvider
from weft_engine.tasks.tracker import Tracker

CHILD = """
    @workflow(id="child", tasks=Tasks(agent_access=False))
    async def child(ctx: Ctx, n: int) -> list:
        await ctx.tasks.upsert("size", title="Choose a size", note="once")
        await ctx.tasks.delete((await ctx.tasks.upsert("gone", title="Not needed")).id)
        return [await ask(ctx, f"child {n}", key="a", **say("c")), await ctx.human.ask("Size?", schema=int)]
"""
ANSWERS = {"gate": {"approved": True}, "review": {"value": 1, "edited_content": "edited"}}
# By a word of the question about an interrupted step, what its effect leaves behind.
TRACES = {"revert": "Revert", "merge": "Take topic", "commit": "Fix", "ticket": "filed", "echo": "once"}


def answer_for(kind, question, project):
    if kind == "uncertain":  # as someone would: by looking
        trace = next(trace for word, trace in TRACES.items() if word in question)
        seen = f"{project.git('log', '--branches', '--format=%s')} {project.read('effects')}"
        return {"action": "done", "output": trace} if trace in seen else {"action": "rerun"}
    if question == "Land":
        return {"approved": True, "files": ["a.txt", "b.txt"]}
    assert kind != "conflict", question
    return ANSWERS.get(kind, {"value": 1})


async def finish(engine, project, result):
    """Answer all open requests in one call, until the run has ended."""
    while result.pending:
        answers = {request.id: answer_for(request.kind, request.question, project) for request in result.pending}
        result = await engine.answer(result.run_id, answers=answers)
        assert not result.refused
    return result


def assert_nothing_repeated(events):
    """Each step has one outcome, and each question was asked once."""
    starts = {event["n"]: event for event in events if event["type"] == "step.started"}
    ended = [starts[e["step"]] for e in events if e["type"] == "step.ended" and e["status"] != "stopped"]
    ended = [start for start in ended if "aside" not in start]
    places = Counter((s.get("scope"), s["identity"], s.get("lane"), s.get("occurrence")) for s in ended)
    assert set(places.values()) == {1}
    opened = [event for event in events if event["type"] == "request.opened"]
    asked = [event["question"] for event in opened if event["kind"] != "uncertain"]  # each crash earns its own
    assert len(asked) == len(set(asked))


class Scenario:
    """A workflow's `body`, which is cut from the first line of its journal that has the text `start`.

    `play` takes it to its end for the first time. `check` gets each resumed result, and the events before its crash.
    """

    start = "run.created"

    def __init__(self, project):
        self.project, self.agents, self.code = project, MockProvider(), source(self.body, before=CHILD)

    def engine(self):
        return self.project.engine(providers={"mock": self.agents})

    async def play(self, engine):
        return await engine.run(source=self.code)


class PlainSteps(Scenario):
    body = """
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
    return [ctx.all(lanes), lost, ctx.budget.spent.usd >= 3]
    """

    def check(self, result, before):
        assert (result.output, self.project.read("effects")) == ([["a", "b", "c"], None, True], "once\n")
        assert self.engine().report(result.run_id).count("begun") == 1


class QuestionsAndTasks(Scenario):
    body = """
    gate, number = await asyncio.gather(ctx.gate("Go on", risk="high"), ctx.human.ask("How many?", schema=int))
    kid = await ctx.workflow(child(n=1), key="kid")
    await ctx.human.review(File("draft.md", mode="edit"), schema=int)
    return [gate.approved, number, kid, await ctx.signal("n", int)]
    """

    def check(self, result, before):
        assert (result.output, self.project.read("draft.md")) == ([True, 1, ["c", 1], 1], "edited")
        tasks = Tracker(self.engine().store).select("child").tasks
        assert [(task.dedupe_key, task.revision) for task in tasks] == [("size", 1)]


class Writers(Scenario):
    body = 'await ctx.discard(await edit(ctx, "spare", {"c.txt": "unwanted"}))'

    def check(self, result, before):
        assert "+unwanted" in self.engine().report(result.run_id, "patch", step="spare")
        assert self.project.read("c.txt") is None


class PartlyApprovedLanding(Scenario):
    start = '"kind":"check"'
    body = """
    fix = await edit(ctx, "fix", {"a.txt": "fixed", "b.txt": "too", "d.txt": "not approved"})
    await ctx.check("tests", exec=["test", "-e", "a.txt"], required=True, on=fix)
    await ctx.gate("Land", patch=fix)
    await ctx.integrate([fix])
    await ctx.git.commit("Fix", patches=[fix])
    """

    def check(self, result, before):
        assert [self.project.read(name) for name in ("a.txt", "b.txt", "d.txt")] == ["fixed", "too", None]
        assert self.project.git("log", "--format=%s").count("Fix") == 1


class BranchMergeAndRevert(Scenario):
    start = '"kind":"git.commit"'
    body = """
    await ctx.git.commit("Fix", patches=[await edit(ctx, "fix", {"a.txt": "fixed"})], branch="topic")
    merged = await ctx.git.merge("topic", fast_forward="never", message="Take topic")
    return [(await ctx.git.revert(merged.sha, mainline=1)).sha, merged.sha]
    """

    async def play(self, engine):
        self.project.configure_user(approval={"tiers": {"medium": "auto"}})
        return await super().play(engine)

    def check(self, result, before):
        log = [line.split(" ", 1) for line in self.project.git("log", "--topo-order", "--format=%H %s").splitlines()]
        assert [subject for _, subject in log[:-1]] == ['Revert "Take topic"', "Take topic", "Fix"]
        assert result.output == [commit for commit, _ in log[:2]]
        assert self.project.git("status", "--porcelain") == "?? draft.md"


class Undo(Scenario):
    start = '"kind":"undo"'
    body = """
    await ctx.integrate([await edit(ctx, "one", {"a.txt": "a", "new/c.txt": "c"}), await edit(ctx, "two", {"README.md": "b"})])
    return 7
    """

    async def play(self, engine):
        return await engine.control((await super().play(engine)).run_id, "undo")

    def check(self, result, before):
        assert (result.output, result.caveats) == (7, ["The person undid one, two, in a.txt, new/c.txt, README.md."])
        assert self.project.git("status", "--porcelain") == "?? draft.md"


class OnABranch(Scenario):
    body = 'await ctx.fs.write("a.txt", "written")'

    async def play(self, engine):
        return await engine.run(source=self.code, on_branch="night")

    def check(self, result, before):
        git = self.project.git
        assert (git("show", "night:a.txt"), git("rev-list", "--count", "main..night")) == ("written", "1")
        assert (self.project.read("a.txt"), len(git("worktree", "list").splitlines())) == (None, 1)


class ToolsAndConversations(Scenario):
    body = """
    options = dict(schema=str, provider="mock")
    filed = await ctx.agent.detailed("File it.", tools=["tracker"], attach=["README.md"], key="ticket", **options)
    return await ctx.agent("And?", after=filed, key="then", **options)
    """

    async def play(self, engine):
        def file_a_ticket(request):
            self.project.write({"effects": f"{self.project.read('effects') or ''}filed\n"})
            return "filed"

        self.project.configure_user(mcp_servers={"tracker": {"command": "true"}})
        self.agents.on("ticket", file_a_ticket).on("then", lambda request: request.after.name)
        return await super().play(engine)

    def check(self, result, before):
        assert (result.output, self.project.read("effects")) == ("ticket", "filed\n")


class Controls(Scenario):
    start = "step.steered"
    body = """
    skipped = await ask(ctx, "a", key="a", provider="mock", on_error="none")
    return [skipped, *await asyncio.gather(*(ask(ctx, k, key=k, provider="mock") for k in "bc"))]
    """

    async def play(self, engine):
        prompts, go = [], asyncio.Event()

        async def echo(request):
            prompts.append(request.prompt)
            await go.wait()
            return request.prompt

        self.agents.on("*", echo)
        running = asyncio.create_task(super().play(engine))
        await eventually(lambda: prompts)
        (run,) = engine.store.run_ids()
        await engine.control(run, "skip")
        await eventually(lambda: len(prompts) == 3)
        await engine.control(run, "retry", step="b", text="Again.")
        await engine.control(run, "say", step="c", text="Be brief.")
        pausing = asyncio.create_task(engine.control(run, "pause"))
        await eventually(lambda: engine.status(run).paused)
        go.set()
        await asyncio.gather(pausing, running)
        return await engine.resume(run)

    def check(self, result, before):
        a, b, c = result.output
        sent = [event["action"] for event in before if event["type"] == "step.steered"]
        assert (a, b.count("Again."), c.count("Be brief.")) == (None, "retry" in sent, "say" in sent)
        assert len(self.project.events(result, "step.started")) == 3


@pytest.mark.parametrize("kind", Scenario.__subclasses__())
async def test_a_crash_after_any_append_loses_and_repeats_nothing(project, kind):
    project.write({"draft.md": "first"})
    scenario, disk = kind(project), Recording(project)
    with disk.recording():
        engine = scenario.engine()
        first = await finish(engine, project, await scenario.play(engine))
    assert first.status == "complete", first.error

    for crash in disk.crashes(scenario.start):
        print("After", json.dumps(crash.events[-1]))  # shown if the test fails
        disk.restore(crash)
        engine = scenario.engine()
        assert engine.status(first.run_id).status in ("interrupted", "waiting")
        result = await finish(engine, project, await engine.resume(first.run_id))
        assert result.status == "complete", result.error
        after = project.events(first)
        assert after[: len(crash.events)] == crash.events
        assert_nothing_repeated(after)
        scenario.check(result, crash.events)


def test_a_real_kill_at_a_sample_of_positions(project, chat):
    project.write({"draft.md": "first"})
    scenarios = [kind(project) for kind in (PartlyApprovedLanding, Writers, PlainSteps, QuestionsAndTasks)]
    parts = "".join(f"async def part_{n}(ctx):\n{indent(dedent(s.body), '    ')}\n" for n, s in enumerate(scenarios))
    code = source("return [await part(ctx) for part in (part_0, part_1, part_2, part_3)]", before=dedent(CHILD) + parts)
    reply, kills = chat.run(code, wait="0s"), 0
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
    assert (reply["status"], kills >= 6) == ("complete", True)
    assert_nothing_repeated(project.events(reply))
    for scenario, output in zip(scenarios, reply["output"], strict=True):
        scenario.check(SimpleNamespace(run_id=reply["run_id"], output=output), [])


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
