import pytest

from tests.patches.conftest import LINES, changed
from tests.support.project import source
from weft_engine import UsageError
from weft_engine.testing import run_workflow

LAND = f"""
    one = await edit(ctx, "one", {{"a.txt": {changed(2, "agent")!r}, "new/c.txt": "c"}})
    two = await edit(ctx, "two", {{"b.txt": {changed(2, "agent")!r}}})
    await ctx.integrate([one, two])
"""
CODE = source(f"{LAND}    return 7")


def mine(text):
    return text.replace("8\n", "mine\n")


async def test_an_undo_keeps_later_edits_and_outlasts_a_resume(project, engine):
    run = (await engine.run(source=CODE)).run_id
    project.write({"a.txt": mine(project.read("a.txt"))})
    with pytest.raises(UsageError, match='no patch "onw"'):
        await engine.control(run, "undo", step="onw")

    done = await project.engine().control(run, "undo", step="one")
    assert (done.status, done.output, done.caveats[0]) == ("complete", 7, "The person undid one, in a.txt, new/c.txt.")
    assert (project.read("a.txt"), project.read("b.txt")) == (mine(LINES), changed(2, "agent"))
    assert not (project.root / "new").exists()

    await engine.control(run, "undo")
    with pytest.raises(UsageError, match="undone already"):
        await engine.control(run, "undo")
    resumed = await engine.resume(run)
    assert (resumed.status, "did not bring that back" in resumed.caveats[0]) == ("complete", True)
    assert (project.read("a.txt"), project.read("b.txt")) == (mine(LINES), LINES)

    # A writer that runs again makes the same change, which lands only if someone says so.
    asked = await engine.resume(run, source=CODE.replace('edit(ctx, "two"', 'edit(ctx, "three"'))
    assert ("were undone" in asked.pending[0].question, project.read("b.txt")) == (True, LINES)
    assert (await engine.answer(run, asked.pending[0].id, {"action": "proceed"})).status == "complete"
    assert (project.read("a.txt"), project.read("b.txt")) == (mine(LINES), changed(2, "agent"))


async def test_an_undo_asks_about_a_clash_and_gives_a_waiting_run_its_requests_back(project, engine):
    run = (await engine.run(source=source(f'{LAND}    await ctx.gate("Go on")'))).run_id
    project.write({"b.txt": changed(2, "mine")})

    async def clash():
        (request,) = (await engine.control(run, "undo")).pending
        assert (request.kind, "mine" in request.about["attachments"][0]["content"]) == ("conflict", True)
        return request.id

    request = await clash()
    with pytest.raises(UsageError, match=r"undo of run .* is not finished"):
        await engine.answer(run, "h1", {"approved": True})
    stopped = await engine.answer(run, request, {"action": "abort"})
    assert (stopped.caveats[0], project.read("new/c.txt")) == ("Nothing was undone. It was stopped, as asked.", "c")

    partly = await engine.answer(run, await clash(), {"action": "skip"})
    assert ([request.id for request in partly.pending], "left out two" in partly.caveats[0]) == (["h1"], True)
    assert (project.read("a.txt"), project.read("b.txt")) == (LINES, changed(2, "mine"))

    await engine.answer(run, await clash(), {"action": "keep_markers"})
    assert "<<<<<<< current\nmine\n=======\n2\n" in project.read("b.txt")
    assert ((await engine.answer(run, "h1", {"approved": True})).status, project.read("a.txt")) == ("complete", LINES)


async def test_an_undo_asks_on_another_branch_and_a_cancel_leaves_the_run_complete(project, engine):
    run = (await engine.run(source=CODE)).run_id
    project.git("switch", "-qc", "other")
    assert "but other is checked out" in (await engine.control(run, "undo")).pending[0].question
    assert ((await engine.cancel(run)).output, project.read("new/c.txt")) == (7, "c")
    project.git("switch", "-q", "main")
    project.git("stash", "-u")
    with pytest.raises(UsageError, match=r"Nothing was undone\. The files no longer have"):
        await engine.control(run, "undo")


async def test_an_undo_leaves_a_change_that_was_there_before_the_landing():
    both = changed(2, "same").replace("8\n", "agent\n")
    code = source(f"""
        fix = await edit(ctx, "fix", {{"a.txt": {both!r}}})
        await ctx.fs.write("a.txt", {changed(2, "same")!r})
        await ctx.integrate(fix)
    """)
    assert (await run_workflow(source=code, files={"a.txt": LINES}, undo=True)).files == {"a.txt": changed(2, "same")}


def test_a_chat_chooses_files_and_then_undoes_them(project, chat):
    asked = chat.run(
        source(LAND.replace("    await ctx.i", '    await ctx.gate("Land", patch=[one, two])\n    await ctx.i'))
    )
    chat.answer(asked, {"approved": True, "files": ["a.txt"]})
    assert project.git("status", "--porcelain") == "M a.txt"
    project.write({"a.txt": changed(2, "mine")})
    clash = chat.on(asked, "control", action="undo")
    project.write({"a.txt": mine(changed(2, "agent"))})
    done = chat.answer(clash, {"action": "retry"})
    assert (done["status"], done["caveats"][0]) == ("complete", "The assistant undid one, in a.txt.")
    assert project.read("a.txt") == mine(LINES)
