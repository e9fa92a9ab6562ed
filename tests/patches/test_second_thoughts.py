"""Patches that are built upon, replaced, undone or left behind."""

import asyncio
import shutil
from pathlib import Path

import pytest

from tests.patches.conftest import LINES
from tests.support.project import source
from tests.support.waits import until
from weft_engine import UsageError

YES = {"approved": True}
STACK = """
    a = await edit(ctx, "a", {"a.txt": "one\\n", "kept": "a", "dropped": "a"})
    b = await edit(ctx, "b", {"a.txt": "two\\n", "dropped": None}, on=a)
"""
LAND = "fix = await edit(ctx, 'fix', {'a.txt': 'x'})\nawait ctx.integrate(fix)\n"
CHILD = """
    fix = await edit(ctx, "fix", {path: text})
    await ask(ctx, "More", **say("", usd=1))
    await ctx.integrate(fix)
"""
HOST = "fix = await ctx.agent.detailed('Do', schema=str, write=['**'], provider='host')\nawait ctx.integrate(fix)"


@pytest.fixture
def child(project):
    project.workflow("child", source(CHILD, "path: str, text: str").replace("def main", "def child"))


async def test_a_patch_and_one_built_on_it_both_land_and_replay(project, engine):
    body = f"{STACK}\n    ledger = await ctx.integrate([a, b])\n    await ctx.gate('Go')\n    return ledger.merged"
    run = await engine.run(source=source(body))
    assert (await engine.answer(run.run_id, "h1", YES)).output == ["a", "b"]
    assert [project.read(name) for name in ("a.txt", "kept", "dropped")] == ["two\n", "a", None]


@pytest.mark.parametrize("between", ["", "await ctx.git.commit('A', patches=a)"])
async def test_a_patch_is_committed_whole_whether_or_not_the_one_beneath_it_was(project, engine, between):
    steps = ["await ctx.integrate(a)", between, "await ctx.integrate(b)", "await ctx.git.commit('B', patches=b)"]
    done = await engine.run(source=source(STACK + "".join(f"    {step}\n" for step in steps)))
    assert (done.error, project.git("status", "--short"), project.read("kept")) == (None, "", "a")


async def test_an_edited_fix_is_committed_in_place_of_the_old_one(project, engine):
    body = LAND + "await ctx.git.commit('Fix', patches=fix)"
    run = await engine.run(source=source(body.replace("'x'", "'old', 'old.txt': 'old'")))
    project.write({"b.txt": "the user's"})
    done = await engine.resume(run.run_id, source=source(body))
    assert (done.error, project.git("status", "--short"), project.read("a.txt")) == (None, "M b.txt", "x")


async def test_a_landing_that_is_gone_lands_anew_when_an_edit_has_put_a_step_before_it(project, engine):
    run = await engine.run(source=source(LAND))
    project.git("checkout", ".")
    done = await engine.resume(run.run_id, source=source(f"await ctx.bash('true')\n{LAND}"))
    assert (done.status, done.spent.usd, project.read("a.txt")) == ("complete", 1, "x")


async def test_a_patch_lands_a_second_time_only_if_it_has_left_the_tree(project, engine):
    body = "twice = await ctx.integrate(fix)\nawait ctx.git.stash.push()\nagain = await ctx.integrate(fix)\n"
    done = await engine.run(source=source(f"{LAND}{body}return twice.skipped, again.merged"))
    assert (done.output, project.read("a.txt")) == ((["fix"], ["fix"]), "x")


async def test_a_patch_that_is_left_gone_is_not_committed(project, engine):
    run = await engine.run(source=source(f"{LAND}await ctx.gate('Go')\nawait ctx.git.commit('Fix', patches=fix)"))
    project.git("checkout", ".")
    await engine.answer(run.run_id, "h1", YES)
    failed = await engine.answer(run.run_id, "h2", {"action": "skip"})
    assert ("is gone" in failed.error.message, project.git("status", "--short")) == (True, "")
    assert "| fix | landed, then removed |" in engine.report(run.run_id)


async def test_a_check_on_a_landed_patch_sees_a_repair_of_its_own_lines(project, engine):
    check = "await ctx.check('tests', exec=['grep', 'mended', 'a.txt'], required=True, on=fix)"
    run = await engine.run(source=source(f"{LAND}\n{check}"))
    project.write({"a.txt": "mended"})
    assert (run.status, (await engine.resume(run.run_id)).status) == ("failed", "complete")


async def test_a_new_fix_in_one_child_leaves_its_namesake_in_another_landed(project, engine, child):
    body = """
        await ctx.workflow("child", {"path": "a.txt", "text": TEXT}, key="one")
        if TEXT == "old":
            await ctx.workflow("child", {"path": "b.txt", "text": "b"}, key="two")
    """
    run = await engine.run(source=source(body, before="TEXT = 'old'"))
    await engine.resume(run.run_id, source=source(body, before="TEXT = 'new'"))
    assert (project.read("a.txt"), project.read("b.txt")) == ("new", "b")


async def test_a_child_that_fails_with_a_patch_in_hand_fails_alone(project, engine, child):
    body = """
        try:
            await ctx.workflow("child", {"path": "a.txt", "text": "mine"}, key="one", budget=BUDGET)
        except StepError:
            pass
    """
    run = await engine.run(source=source(body, before="BUDGET = '$0.5'"))
    assert (run.status, project.read("a.txt")) == ("complete", LINES)
    assert "The patch one/fix was not landed" in engine.report(run.run_id)
    done = await engine.resume(run.run_id, source=source(body, before="BUDGET = '$5'"), retry_failed=True)
    assert (done.spent.usd, project.read("a.txt")) == (2, "mine")


async def test_landed_patches_are_checked_together_although_the_last_one_stays_out(project, engine):
    body = """
        fixes = [await edit(ctx, "a", {"a.txt": "a"}), await edit(ctx, "b", {"b.txt": "b"})]
        await ctx.check("tests", exec=["grep", "1", "b.txt"], required=True, on=fixes[0])
        await ctx.integrate([*fixes, await edit(ctx, "clash", {"a.txt": "c"})], on_conflict="skip")
    """
    run = await engine.run(source=source(body))
    assert "leave together" in run.error.message
    project.write({"b.txt": "1"})
    assert (await engine.resume(run.run_id)).status == "complete"


async def test_a_patch_of_which_its_resolver_keeps_nothing_is_skipped_and_the_rest_is_checked(project, engine):
    body = """
        fixes = [await edit(ctx, "a", {"a.txt": "a"}), await edit(ctx, "b", {"b.txt": "b"})]
        await ctx.check("tests", exec=["grep", "1", "b.txt"], required=True, on=fixes[0])
        fixes.append(await edit(ctx, "clash", {"a.txt": "c"}))
        ledger = await ctx.scope(agent=say("ours", files={"a.txt": "a"})).integrate(fixes, on_conflict="agent")
        return ledger.merged, ledger.conflicts, ledger.skipped
    """
    run = await engine.run(source=source(body))
    assert "leave together" in run.error.message
    project.write({"b.txt": "1"})
    done = await engine.resume(run.run_id)
    assert (done.output, project.read("a.txt")) == ((["a", "b"], ["clash"], ["clash"]), "a")
    assert "| clash | skipped |" in engine.report(run.run_id)


async def test_a_commit_that_goes_through_during_a_cancel_is_on_record(project, engine, tmp_path):
    project.write({".git/hooks/pre-commit": f"#!/bin/sh\ntouch {tmp_path}/begun; sleep 0.3", "a.txt": "new"})
    (project.root / ".git/hooks/pre-commit").chmod(0o755)
    running = asyncio.create_task(engine.run(source=source("await ctx.git.commit('Fix', paths=['a.txt'])")))
    await asyncio.to_thread(until, (tmp_path / "begun").exists)
    run_id = next((project.root / ".git/weft/runs").iterdir()).name
    await engine.cancel(run_id)
    assert ((await running).status, "Ran `git commit" in engine.report(run_id)) == ("cancelled", True)
    assert (await engine.resume(run_id)).status == "complete"


async def test_a_fork_sends_the_calling_assistant_to_a_worktree_of_its_own(project, engine):
    run = await engine.run(source=source(HOST))
    fork = await engine.resume(run.run_id, fork=True)
    Path(fork.pending[0].about["cwd"], "a.txt").write_text("done")
    done = await engine.answer(fork.run_id, fork.pending[0].id, {"value": "ok"})
    assert (done.status, project.read("a.txt")) == ("complete", "done")


async def test_work_that_went_with_its_worktree_is_asked_for_again(engine):
    run = await engine.run(source=source(HOST))
    shutil.rmtree(run.pending[0].about["cwd"])
    with pytest.raises(UsageError, match="h2"):
        await engine.answer(run.run_id, "h1", {"value": "ok"})


@pytest.mark.parametrize(
    ("after", "together"), [("Ab", False), ("aB", True), ("AB", True), ("Nab", False), ("aNb", True)]
)
async def test_an_edited_writer_with_no_key_and_other_files_replaces_its_own_landing(project, engine, after, together):
    """Each letter is a writer, which makes the file of that name. A capital is an edit, and N is a new one."""

    def code(names):
        lines = ["fixes = []"]
        for name in names:
            script = f"say('', files={{'{ord(name)}': {name!r}}}, usd=1)"
            lines += [f"fixes += [await ctx.agent.detailed({name!r}, schema=str, write=['**'], **{script})]"]
            lines += [] if together else ["await ctx.integrate(fixes.pop())"]
        return source("\n".join([*lines, "await ctx.integrate(fixes)"]))

    run = await engine.run(source=code("ab"))
    done = await engine.resume(run.run_id, source=code(after))
    present = {name for name in "abABN" if project.read(str(ord(name)))}
    assert (done.status, present, done.spent.usd) == ("complete", set(after), len(set(f"ab{after}")))
