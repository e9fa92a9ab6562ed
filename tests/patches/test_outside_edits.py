"""What the user does around a run's git writes never comes to pass for the run's own work."""

import asyncio

import pytest

from tests.patches.conftest import changed
from tests.patches.test_assumptions import FIX, GATE, reply
from tests.support.project import source
from tests.support.waits import eventually


def hook(project, name, script):
    project.write({f".git/hooks/{name}": f"#!/bin/sh\n{script}\n"})
    (project.root / ".git" / "hooks" / name).chmod(0o755)


@pytest.mark.parametrize("first", ["await ctx.fs.read('a.txt')", "await ctx.bash('true')"])
async def test_an_edit_that_the_run_stashes_and_pops_is_still_the_users(project, engine, first):
    body = f"{first}\n{GATE}await ctx.git.stash.push()\nawait ctx.git.stash.pop()\nawait ctx.git.add(['.'])"
    waiting = await engine.run(source=source(body))
    project.write({"a.txt": "mine"})
    assert "a.txt has been changed" in (await reply(engine, waiting)).pending[0].question


@pytest.mark.parametrize(
    "first", ["", "await ctx.fs.write('a.txt', 'x')\nawait ctx.git.stash.push()\nawait ctx.git.stash.pop()\n"]
)
async def test_a_stash_that_the_user_makes_during_the_run_is_not_popped_unasked(project, engine, first):
    waiting = await engine.run(source=source(f"{first}{GATE}await ctx.git.stash.pop()"))
    project.write({"b.txt": "mine"})
    project.git("stash")
    assert "newest stash" in (await reply(engine, waiting)).pending[0].question


async def test_a_refused_pull_keeps_an_edit_outside_a_sparse_checkout(project, engine):
    project.git("switch", "-qc", "side")
    project.commit({"theirs": "x"})
    project.git("switch", "-q", "main")
    project.commit({"far/real.txt": "real"})
    project.git("sparse-checkout", "set", "near")
    project.write({"far/real.txt": "mine", "a.txt": "staged"})
    project.git("add", "a.txt")
    failed = await reply(engine, await engine.run(source=source("await ctx.git.pull('.', branch='side')")))
    assert (failed.status, project.read("far/real.txt")) == ("failed", "mine")


async def test_a_snapshot_leaves_no_untracked_file_in_the_users_repository(project, engine):
    project.write({"a.txt": "dirty", "prod.env": "key"})
    ref = (await engine.run(source=source("return (await ctx.git.snapshot()).ref"))).output
    stored = project.git("cat-file", "--batch-all-objects", "--batch-check")
    assert (project.git("show", f"{ref}:a.txt"), project.git("hash-object", "prod.env") in stored) == ("dirty", False)


@pytest.mark.parametrize(
    ("meanwhile", "then", "word"),
    [("echo mine >> a.txt", "add(['.'])", "a.txt"), ("git add b.txt", "commit('Next')", "staged")],
)
async def test_what_the_user_does_while_a_hook_runs_is_not_committed_next(project, engine, meanwhile, then, word):
    project.write({"b.txt": "mine"})
    hook(project, "pre-commit", f"unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE; cd '{project.root}'; {meanwhile}")
    body = f"{FIX}await ctx.integrate(fix)\nawait ctx.git.commit('Fix', patches=fix)\nawait ctx.git.{then}"
    (request,) = (await engine.run(source=source(body))).pending
    assert (word in request.question, project.git("log", "-1", "--format=%s")) == (True, "Fix")


async def test_a_resume_takes_the_mended_files_of_a_refused_commit_and_no_others(project, engine):
    hook(project, "pre-commit", "! grep -q wrong a.txt")
    body = "await ctx.fs.write('a.txt', 'wrong')\nawait ctx.git.commit('Mine', paths=['.'])"
    failed = await engine.run(source=source(body))
    project.write({"a.txt": "right", "notes": "mine"})
    asked = await engine.resume(failed.run_id)
    assert [name in asked.pending[0].detail for name in ("a.txt", "notes")] == [False, True]
    (project.root / "notes").unlink()
    assert ((await reply(engine, asked, "retry")).status, project.git("show", "HEAD:a.txt")) == ("complete", "right")


async def test_the_answer_after_a_failed_restore_is_heard(project, engine):
    waiting = await engine.run(source=source(f"{FIX}await ctx.integrate(fix)\n{GATE}"))
    project.write({"a.txt": changed(3, "mine")})
    again = await reply(engine, await reply(engine, waiting), "restore")
    assert "Not restored" in again.pending[0].detail
    assert (await reply(engine, again, "skip")).status == "complete"


async def test_a_file_saved_during_a_slow_command_is_not_taken_or_overwritten_unasked(project, engine, tmp_path):
    slow = f"echo made | tee made.txt > yarn.lock; touch {tmp_path}/begun; sleep 10.1"
    body = (
        f"await ctx.fs.read('b.txt')\nawait ctx.bash({slow!r})\n"
        "await ctx.git.add(['./made.txt'])\nawait ctx.git.commit('Named')\n"
        "await ctx.fs.write('b.txt', 'the run')\nawait ctx.git.add(['.'])\nawait ctx.git.commit('The rest')"
    )
    running = asyncio.create_task(engine.run(source=source(body)))
    await eventually((tmp_path / "begun").exists)
    project.write({"a.txt": "mine", "b.txt": "mine too"})

    asked = await running
    assert "b.txt changed while a command" in asked.pending[0].question
    assert project.git("show", "--format=", "--name-only").split() == ["made.txt"]
    asked = await reply(engine, asked, "skip")
    assert "a.txt changed while a command" in asked.pending[0].detail
    assert ("yarn.lock" in asked.pending[0].detail, (project.root / "b.txt").read_text()) == (False, "mine too")
    assert (await reply(engine, asked, "proceed")).status == "complete"
