import pytest

from tests.support.project import line_of, source
from weft_engine import UsageError

COUNT = "await ctx.bash('echo x >> count')"


async def test_reordering_renaming_and_new_defaults_repeat_nothing(project, engine, agents):
    before = f"ctx.phase('A')\na = await ask(ctx, 'a', key='a')\n{COUNT}\nb = await ctx.agent('b', schema=Name, key='b')\nreturn a, b.root"
    after = f"ctx.phase('Z')\nb = await ctx.agent('b', schema=Title, key='b', timeout='1h', retry=3, label='B')\n{COUNT}\nreturn await ask(ctx, 'a', key='a'), b.root"
    model = "from pydantic import RootModel\nclass {}(RootModel[str]): pass"
    first = await engine.run(source=source(before, before=model.format("Name")))
    project.configure(defaults={"model": "another", "effort": "low"})
    assert (
        await engine.resume(first.run_id, source=source(after, before=model.format("Title")))
    ).output == first.output
    assert (len(agents.prompts), project.read("count")) == (2, "x\n")
    assert "| Z | 3 done |" in engine.report(first.run_id)


async def test_a_reworded_prompt_reruns_that_step_and_what_depends_on_it(project, engine, agents):
    body = "a = await ask(ctx, PROMPT, key='a')\nawait ask(ctx, 'b', key='b')\nreturn await ask(ctx, f'after {a}', key='c')"
    project.workflow("flow", source(body, before="from ._prompts import PROMPT"))
    project.workflow("_prompts", "PROMPT = 'one'")
    first = await engine.run("flow")
    project.workflow("_prompts", "PROMPT = 'two'")
    assert (await engine.resume(first.run_id)).output == "after two#4#5"
    project.workflow("_prompts", "PROMPT = 'one'")
    assert (await engine.resume(first.run_id)).output == first.output
    assert len(agents.prompts) == 5


async def test_the_survivor_of_two_keyless_twins_never_gets_the_others_result(engine):
    first = await engine.run(source=source("await ask(ctx, 'same')\nreturn await ask(ctx, 'same')"))
    edited = await engine.resume(first.run_id, source=source("return await ask(ctx, 'same')"))
    assert (first.output, edited.output, (await engine.resume(first.run_id)).output) == ("same#2", "same#3", "same#3")


async def test_twins_keep_their_results_when_only_comments_change_or_their_items_tell_them_apart(engine):
    votes = "return ctx.all(await ctx.parallel({}, lambda _: ask(ctx, 'vote')))"
    first = await engine.run(source=source(votes.format(["a", "b", "c"])))
    assert (await engine.resume(first.run_id, source=source(votes.format(["c", "a"])))).output == ["vote#3", "vote#1"]
    loop = "return [await ask(ctx, 'again') for _ in range(2)]"
    first = await engine.run(source=source(loop))
    assert (await engine.resume(first.run_id, source=source(f"# Why.\n{loop}"))).output == first.output


async def test_of_twin_gates_the_survivor_is_asked_again(engine):
    gate = "(await ctx.gate('Deploy')).approved"
    run_id = (await engine.run(source=source(f"return {gate}, {gate}"))).run_id
    await engine.answer(run_id, "h1", {"approved": True})
    assert (await engine.answer(run_id, "h2", {"approved": False})).output == (True, False)
    assert [request.id for request in (await engine.resume(run_id, source=source(f"return {gate}"))).pending] == ["h3"]


async def test_twin_commands_are_not_repeated_unasked_after_an_edit(project, engine):
    first = await engine.run(source=source(f"{COUNT}\n{COUNT}"))
    asked = await engine.resume(first.run_id, source=source(f"{COUNT}\nreturn 'edited'"))
    assert (asked.pending[0].kind, project.read("count")) == ("uncertain", "x\nx\n")
    assert (await engine.answer(first.run_id, "h1", {"action": "done"})).output == "edited"
    assert project.read("count") == "x\nx\n"
    assert "Weft did not see it finish" in engine.report(first.run_id)


async def test_an_unrelated_edit_keeps_values_and_deadlines(engine):
    body = """
        {}
        values = [await ctx.now(), await ctx.random(), await ctx.random()]
        values += ctx.all(await ctx.parallel(["a", "b"], lambda _: ctx.uuid()))
        waits = ctx.sleep("1h"), ctx.gate(str(values), timeout={!r}), ctx.signal("go", int, timeout="3h")
        await asyncio.gather(*waits)
    """
    first = await engine.run(source=source(body.format("", "2h")))
    added = "await ctx.parallel([1, 2], lambda n: ask(ctx, str(n)))"
    edited = await engine.resume(first.run_id, source=source(body.format(added, "5h")))
    assert (edited.pending, edited.wakes_at) == (first.pending, first.wakes_at)


async def test_a_request_that_the_edit_removed_is_gone(engine):
    first = await engine.run(source=source("await ctx.gate('Old')"))
    edited = await engine.resume(first.run_id, source=source("await ctx.gate('New')"))
    assert [request.question for request in edited.pending] == ["New"]
    with pytest.raises(UsageError, match="not open"):
        await engine.answer(first.run_id, "h1", {"approved": True})


async def test_a_caught_failure_replays_as_that_failure(engine, agents):
    agents.failing = {"a", "fallback"}
    body = "try:\n  return await ask(ctx, 'a')\nexcept StepError as error:\n  return error.message, await ask(ctx, 'fallback')"
    first = await engine.run(source=source(body))
    agents.failing = set()
    assert (await engine.resume(first.run_id)).output == ("scripted failure of a", "fallback#3")


@pytest.mark.parametrize(
    "lanes",
    [
        "ctx.all(await ctx.parallel(range(102), lambda n: ask(ctx, str(n))))",
        "await asyncio.gather(*(ask(ctx, str(n)) for n in range(102)))",
    ],
)
async def test_when_two_of_many_lanes_end_the_run_a_resume_makes_two_calls(engine, agents, lanes):
    agents.failing = {"100", "101"}
    failed = await engine.run(source=source(f"return len({lanes})"))
    assert (failed.status, len(agents.prompts)) == ("failed", 102)
    agents.failing = set()
    assert (await engine.resume(failed.run_id)).output == 102
    assert agents.since(102) == ["100", "101"]


async def test_tolerated_failures_are_retried_only_when_asked(engine, agents):
    agents.failing = {"3", "7"}
    first = await engine.run(
        source=source("return len(ctx.successes(await ctx.parallel(range(9), lambda n: ask(ctx, str(n)))))")
    )
    agents.failing = set()
    again = await engine.resume(first.run_id)
    assert (again.output, again.progress.dropped, agents.since(9)) == (7, 2, [])
    retried = await engine.resume(first.run_id, retry_failed=True)
    assert (retried.output, retried.progress.dropped, agents.since(9)) == (9, 0, ["3", "7"])


async def test_a_tightened_validator_reruns_the_step_whose_value_it_rejects(engine):
    before = """
        from typing import Annotated
        from pydantic import AfterValidator

        def check(text):
            assert text != {!r}
            return text
    """
    body = "return [await ctx.agent(p, schema=Annotated[str, AfterValidator(check)], key=p) for p in 'ab']"
    first = await engine.run(source=source(body, before=before.format("")))
    assert (await engine.resume(first.run_id, source=source(body, before=before.format("a#1")))).output == [
        "a#3",
        "b#2",
    ]


async def test_a_branch_on_the_budget_replays_the_same_way(project):
    body = "n = 0\nwhile ctx.budget.remaining.usd > 1:\n  n += await ctx.agent(str(n), schema=int, **say(1, usd=1))\nreturn n"
    engine = project.engine()
    first = await engine.run(source=source(body), budget="$4")
    again = await engine.resume(first.run_id, budget="$20")
    assert (first.output, again.output, again.spent.usd) == (3, 3, 3)


async def test_logs_and_notes_are_not_repeated(engine):
    first = await engine.run(
        source=source("ctx.log('a line')\nctx.log('a line')\nawait ctx.note('a note', kind='risk')")
    )
    await engine.resume(first.run_id)
    report = engine.report(first.run_id)
    assert (report.count("a line"), report.count("**risk:** a note")) == (2, 1)


async def test_rerun_reuse_by_key_and_fork(project, engine, agents):
    body = "return [await ask(ctx, {!r} + p, key=f'step:{{p}}') for p in 'ab'] + [await ask(ctx, 'c', key='c')]"
    first = await engine.run(source=source(body.format("")))
    assert (await engine.resume(first.run_id, rerun=["step:*"])).output == ["a#4", "b#5", "c#3"]
    with pytest.raises(UsageError, match='Did you mean "step:a"'):
        await engine.resume(first.run_id, rerun=["stepp:a"])

    assert (await engine.resume(first.run_id, source=source(body.format("new ")), reuse="key")).output[0] == "a#4"
    assert (await engine.resume(first.run_id)).output[0] == "a#4"

    journal = project.events(first)
    fork = await engine.resume(first.run_id, fork=True, rerun=["c"])
    assert (fork.run_id != first.run_id, fork.output) == (True, ["a#4", "b#5", "c#6"])
    assert project.events(first) == journal
    assert f"fork of {first.run_id}" in engine.report(fork.run_id)


async def test_reads_ties_an_agent_to_its_files_on_resume_but_not_on_a_wake(project, engine):
    project.write({"src/a.py": "1", "other.py": "1"})
    body = "got = [await ask(ctx, 'tied', reads=['src/**']), await ask(ctx, 'free')]\nawait ctx.gate('Go')\nreturn got"
    run_id = (await engine.run(source=source(body))).run_id
    project.write({"src/b.py": "new"})
    assert (await engine.answer(run_id, "h1", {"approved": True})).output == ["tied#1", "free#2"]
    assert (await engine.dry_run(run_id)).rerun[0].why == "it reads src/b.py, which has changed"
    assert (await engine.resume(run_id)).output == ["tied#3", "free#2"]
    project.write({"other.py": "2"})
    assert (await engine.resume(run_id)).output == ["tied#3", "free#2"]


async def test_what_the_run_itself_changed_later_does_not_rerun_a_reader(project, engine):
    project.write({"a.py": "1"})
    reader = "await ask(ctx, 'read', reads=['a.py'], key='read')"
    first = await engine.run(source=source(f"got = {reader}\nawait ctx.bash('echo 2 > a.py')\nreturn got"))
    assert (await engine.resume(first.run_id)).output == "read#1"
    moved = source(f"await ctx.bash('echo 2 > a.py')\nreturn {reader}")
    assert [(await engine.resume(first.run_id, source=moved)).output for _ in range(2)] == ["read#2", "read#2"]


async def test_a_dry_run_foretells_the_resume_and_writes_nothing(project):
    body = """
        await ask(ctx, "a", key="a", **say("a", usd=1))
        await asyncio.gather(ask(ctx, {!r}, key="b", **say("b", usd=2)), ask(ctx, "c", key="c", **say("c", usd=4)))
        await ask(ctx, "d", key="d", **say("d", usd=8))
    """
    engine = project.engine()
    first = await engine.run(source=source(body.format("b")))
    files = {path: path.read_bytes() for path in project.directory(first).rglob("*") if path.is_file()}
    preview = await engine.dry_run(first.run_id, source=source(body.format("reworded")))
    assert (preview.reused, preview.undecided, preview.undecided_usd) == (["a", "c"], ["d"], 8)
    assert [vars(step) for step in preview.rerun] == [
        {"step": "b", "why": "its prompt, arguments or schema changed", "last_usd": 2}
    ]
    assert {path: path.read_bytes() for path in project.directory(first).rglob("*") if path.is_file()} == files
    assert (await engine.resume(first.run_id, source=source(body.format("reworded")))).spent.usd == 15 + 2


@pytest.mark.parametrize(
    "step", ["ctx.agent('a', schema=Word, **say(7, usd=1))", "ctx.bash('echo >> count; echo 7', schema=Word)"]
)
async def test_a_validator_with_a_bug_does_not_cost_the_result(project, step):
    before = "from typing import Annotated\nfrom pydantic import AfterValidator\nWord = Annotated[int, AfterValidator(lambda v: v.{}())]"
    engine = project.engine()
    failed = await engine.run(source=source(f"return await {step}", before=before.format("strip")))
    done = await engine.resume(failed.run_id, source=source(f"return await {step}", before=before.format("bit_length")))
    assert ("no attribute 'strip'" in failed.error.message, done.output) == (True, 3)
    assert done.spent.usd + len(project.read("count") or "") == 1


async def test_errors_name_todays_lines_after_only_comments_changed(engine):
    code = source("await ctx.gate('Go')\nraise ValueError")
    run_id = (await engine.run(source=code)).run_id
    await engine.resume(run_id, source="#\n" * 50 + code)
    failed = await engine.answer(run_id, "h1", {"approved": True})
    assert failed.error.where == f"inline.py:{line_of(code, 'raise ValueError') + 50}"


async def test_a_dry_run_counts_the_steps_that_the_resume_counts(engine):
    child = "@workflow\nasync def child(ctx: Ctx):\n    await ctx.note('Seen')\n    await ask(ctx, 'a', key='a')"
    body = "await ctx.workflow(child(), key='x')\nawait ask(ctx, 'b', key='b')\nawait ctx.workflow(child(), key='y')"
    run = await engine.run(source=source(body, before=child))
    preview = await engine.dry_run(run.run_id, rerun=["b"])
    assert (preview.reused, preview.undecided) == (["x/a"], ["y/a"])
    assert (await engine.resume(run.run_id, rerun=["b"])).resumed.kept == 2
