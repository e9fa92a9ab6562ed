"""Approvals that take some files, and the notes on approvals."""

import pytest

from tests.patches.conftest import LINES, changed
from tests.support.project import source
from weft_engine import UsageError
from weft_engine.service.replies import reply_for
from weft_engine.testing import run_workflow

TWO_PATCHES = source("""
    one = await edit(ctx, "one", {"a.txt": "new a", "docs/x.md": "x"})
    two = await edit(ctx, "two", {"needs-x": "y"})
    test = "test ! -e needs-x || test -e docs/x.md"
    await ctx.check("tests", exec=["sh", "-c", test], required=True, on=[one, two])
    decision = await ctx.gate("Land", patch=[one, two], key="land")
    ledger = await ctx.integrate([one, two])
    await ctx.git.commit("Fix", patches=[one, two])
    return [decision.files, ledger.files, ledger.skipped]
""")


def only(*files):
    return {"approved": True, "files": list(files)}


async def test_only_the_chosen_files_land_and_only_if_the_checks_pass_on_them(project, engine):
    run = (await engine.run(source=TWO_PATCHES)).run_id
    for files, why in [((), "empty"), (["b.txt"], "No patch here changes 'b.txt'")]:
        with pytest.raises(UsageError, match=why):
            await engine.answer(run, "h1", only(*files))

    failed = await engine.answer(run, "h1", only("a.txt", "needs-x"))
    assert "tests fails with only the files that were approved" in failed.error.message
    assert project.git("status", "--porcelain") == ""

    await engine.resume(run, rerun=["land"])
    done = await engine.answer(run, "h2", only("./docs/"))
    assert done.output == [["docs/x.md"], ["docs/x.md"], ["two"]]
    assert (project.git("show", "--name-only", "--format="), project.git("status", "--porcelain")) == ("docs/x.md", "")
    assert [caveat.partition(". ")[0] for caveat in done.caveats] == ["The approval h2 left out a.txt, needs-x"]
    assert "run again by integrate, on the merged tree: pass" in engine.report(run)
    assert ((await engine.resume(run)).output, project.read("a.txt")) == (done.output, LINES)


async def test_a_check_on_a_patch_that_was_left_out_is_not_called_stale(engine):
    code = source("""
        fixes = [await edit(ctx, name, {name: "new"}) for name in ("one", "two")]
        for fix in fixes:
            await ctx.check(fix.patch.key, exec=["true"], on=fix)
        await ctx.gate("Land", patch=fixes)
        await ctx.integrate(fixes)
    """)
    asked = await engine.run(source=code)
    assert '"files" if they approve only some' in reply_for(asked, 8192)["next"]
    done = await engine.answer(asked.run_id, "h1", only("one"))
    assert [caveat.partition(". ")[0] for caveat in done.caveats] == ["The approval h1 left out two"]


async def test_a_rename_is_taken_whole_and_a_later_approval_puts_nothing_back():
    code = source("""
        fix = await edit(ctx, "fix", {"a.txt": None, "moved.txt": %r, "b.txt": "new"})
        await ctx.human.approve("First", patch=fix)
        await ctx.gate("Second", patch=fix, risk="low")
        seen = await ctx.fs.read("b.txt", on=fix)
        await ctx.integrate(fix)
        return seen.content
    """ % LINES)  # fmt: skip  # noqa: UP031
    done = await run_workflow(source=code, files={"a.txt": LINES, "b.txt": "old"}, answers={"First": only("a.txt")})
    assert (done.output, done.files) == ("old", {"moved.txt": LINES, "b.txt": "old"})


async def test_files_cannot_be_left_out_once_they_have_landed(engine):
    body = 'fix = await edit(ctx, "fix", {"a.txt": "a", "b.txt": "b"})\nawait ctx.integrate(fix)\n'
    waiting = await engine.run(source=source(body + 'await ctx.gate("Keep it", patch=fix)'))
    with pytest.raises(UsageError, match="has landed already"):
        await engine.answer(waiting.run_id, "h1", only("a.txt"))


@pytest.mark.parametrize(("use", "unread"), [("bool(decision)", True), ("decision.note", False), ("decision", False)])
async def test_a_note_that_no_code_reads_is_a_caveat(use, unread):
    code = source(f'decision = await ctx.gate("Go")\nreturn {use}')
    done = await run_workflow(source=code, answers={"Go": {"approved": True, "note": "Use tabs"}})
    told = "The workflow has not read the note on h1, so nothing was done about it: Use tabs"
    assert done.caveats == [told] * unread


@pytest.mark.parametrize(("last", "status", "text"), [(True, "approved", "second"), (False, "denied", "first")])
async def test_a_denial_with_a_note_goes_back_to_the_writer(last, status, text):
    code = source(f"""
        fix = await edit(ctx, "fix", {{"b.txt": "b"}})
        again = ctx.scope(agent=say("revised", files={{"a.txt": {changed(1, "second")!r}}}))
        revised = await revise_until_approved(again, fix, "Land", write=["**"], test="make test")
        if revised:
            await ctx.integrate(revised.fix)
        return [revised.status, revised.revisions]
    """, before="from weft_engine.patterns import revise_until_approved")  # fmt: skip
    answers = {"h1": {"approved": False, "note": "Say second"}, "h2": last}
    done = await run_workflow(source=code, files={"a.txt": changed(1, "first")}, answers=answers, exec={"*": 0})
    assert (done.output, done.files["a.txt"], "b.txt" in done.files) == ([status, 1], changed(1, text), last)
    _, second = done.journal.steps(kind="agent")
    assert ("Say second" in second.content["prompt"], "after" in second.content, done.caveats) == (True, True, [])
