"""What qualifies a result reaches the reply, the report and the terminal alike."""

import pytest

from tests.support.project import source
from weft_engine.service.replies import reply_for
from weft_engine.testing import mock, run_workflow

CHILD = """
    @workflow
    async def part(ctx: Ctx, tokens: int):
        return await ask(ctx, "a", **say("x", tokens=tokens, delay="20ms"))
"""


@pytest.mark.parametrize(
    ("tokens", "expected"),
    [
        (50_000, []),
        (
            60_000,
            [
                "The run went over its budget: it spent 180,000 tokens of 150,000 tokens.",
                "3 child runs went over budget: "
                + ", ".join(f"{k} spent 60,000 tokens of 50,000 tokens" for k in "abc")
                + ".",
            ],
        ),
    ],
)
async def test_ceilings_that_were_passed_are_named(tokens, expected):
    body = f"await ctx.parallel('abc', lambda k: ctx.workflow(part(tokens={tokens}), key=k, budget='50k'))"
    result = await run_workflow(source=source(body.replace("'abc'", "list('abc')"), before=CHILD), budget="150k")
    assert reply_for(result, 8192).get("caveats", []) == expected
    assert all(caveat in result.report for caveat in expected)


async def test_a_partial_result_says_what_failed():
    body = "ctx.successes(await ctx.parallel(['a.md', 'gone.md'], ctx.fs.read))"
    (caveat,) = (await run_workflow(source=source(body), files={"a.md": "text"})).caveats
    assert caveat.startswith("Partial: 1 of 2 steps failed") and "gone.md" in caveat


def test_a_mistyped_signal_is_named_beside_the_one_awaited(chat):
    waiting = chat.run(source("return await ctx.signal('health', bool)"))
    kept = chat.on(waiting, "answer", signal="helth", answer={"value": True}, wait="0s")
    told = 'Signals that were sent and kept, but that no wait has taken: "helth".'
    assert (kept["caveats"], "`caveats`" in kept["next"]) == ([f'{told} The run waits for "health".'], True)
    done = chat.on(waiting, "answer", signal="health", answer={"value": True})
    assert (done["output"], done["caveats"], told in chat.report(done)) == (True, [told], True)


async def test_many_risks_leave_room_for_the_output_and_none_is_lost():
    body = "for n in range(60):\n    await ctx.note(f'Risk {n}. ' * 40, kind='risk')\nreturn 'whole'"
    result = await run_workflow(source=source(body))
    reply = reply_for(result, 8192)
    *shown, rest = reply["caveats"]
    assert (reply["output"], "cut" in reply, rest.split()[0]) == ("whole", False, str(60 - len(shown)))
    assert "Risk 59." in result.report.partition("## More risks")[2]


async def test_a_resume_says_what_it_kept_and_the_tree_keeps_its_order(engine):
    body = """
        for phase in ("find", "verify"):
            ctx.phase(phase)
            for name in "ab":
                await ask(ctx, name, key=f"{phase}:{name}")
    """
    first = await engine.run(source=source(body))
    again = await engine.resume(first.run_id, rerun=["find:a"])
    assert ("resumed" in reply_for(first, 8192), reply_for(again, 8192)["resumed"]) == (False, {"kept": 3, "ran": 1})
    assert "The last resume kept 3 steps and ran 1." in engine.report(first.run_id)
    for resumed in (
        again,
        await engine.resume(
            first.run_id, source=source(body.replace("name, key", "name * (2 if phase == 'find' else 1), key"))
        ),
    ):
        lines = engine.report(resumed.run_id, "tree").splitlines()
        assert [line.split()[1] for line in lines if "done" in line] == ["find:a", "find:b", "verify:a", "verify:b"]


async def test_patches_of_one_key_in_two_children_are_told_apart(project):
    engine = project.engine()
    child = """
        @workflow
        async def part(ctx: Ctx, name: str):
            await ctx.integrate([await edit(ctx, "fix", {name: "new"})])
    """
    body = "for name in 'ab':\n    await ctx.workflow(part(name=name), key=name)"
    run = await engine.run(source=source(body, before=child))
    assert "- Landed a/fix: a\n- Landed b/fix: b" in engine.report(run.run_id)
    edited = await engine.resume(run.run_id, source=source("return None"))
    assert [text.split()[2] for text in edited.caveats if "earlier version" in text] == ["a/fix", "b/fix"]


@pytest.mark.parametrize(("code", "summary", "told"), [(2, "", True), (0, "", False), (2, "ctx.summary('No.')", False)])
async def test_a_run_whose_patches_all_failed_their_checks_does_not_look_like_a_success(code, summary, told):
    body = f"""
        fix = await ctx.agent.detailed("Fix it.", schema=str, write=["**"], key="fix")
        await ctx.check("tests", exec=["pytest"], on=fix)
        await ctx.discard(fix)
        {summary}
    """
    provider = mock().on("fix", "done", files={"a.txt": "new"})
    result = await run_workflow(source=source(body), provider=provider, exec=lambda command: code)
    assert result.caveats == ["Every patch was discarded, and these checks failed on them: tests."] * told
