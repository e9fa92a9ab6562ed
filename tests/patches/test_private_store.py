"""What runs leave in the user's repository, and what they need of it."""

import asyncio
import os
import time

import pytest

from tests.support.project import source
from tests.support.waits import until
from weft_engine.git.discovery import locate
from weft_engine.git.paths import size_of
from weft_engine.service.gc import collect

YES = {"approved": True}
GATE = "await ctx.human.approve('Go?')"
LAND = "await ctx.integrate(fix := await edit(ctx, 'fix', {'a.txt': 'ugly'}))"
MEGABYTE = 1_000_000


def gc(project, age="30d", *, dry_run=False):
    return collect(locate(project.root), age, dry_run=dry_run).snapshots


def prune(project):
    project.git("reflog", "expire", "--expire=now", "--all")
    project.git("gc", "--prune=now")


async def write_beside(project, engine, content):
    project.write({"dump": content})
    assert (await engine.run(source=source("await ctx.discard(await edit(ctx, 'x', {'x': 'x'}))"))).status == "complete"


async def test_gc_frees_what_it_says_and_no_mirror_gets_any_of_it(project, engine, tmp_path):
    before = project.git("cat-file", "--batch-all-objects", "--batch-check")
    for _ in range(2):
        await write_beside(project, engine, os.urandom(MEGABYTE))
    project.git("clone", "--mirror", ".", tmp_path / "mirror")
    assert project.git("-C", tmp_path / "mirror", "cat-file", "--batch-all-objects", "--batch-check") == before
    size, planned = size_of(objects := project.root / ".git/weft/raw.git/objects"), gc(project, dry_run=True)
    assert (gc(project), size - size_of(objects)) == (planned, planned.freed)
    assert MEGABYTE < planned.freed < 2 * MEGABYTE  # the idle worktree has the other
    assert gc(project, "0s", dry_run=True) == gc(project, "0s")
    assert size_of(objects) == 0


async def test_old_content_goes_without_gc(project, engine):
    await write_beside(project, engine, os.urandom(MEGABYTE))
    for file in (store := project.root / ".git/weft/raw.git").rglob("*"):
        os.utime(file, (time.time() - 15 * 24 * 3600,) * 2)
    await write_beside(project, engine, b"small")
    assert size_of(store) < MEGABYTE


async def test_gc_leaves_what_a_running_step_has_not_pinned(project, engine, tmp_path):
    wait = f"touch {tmp_path}/begun; until [ -e {tmp_path}/go ]; do sleep 0.01; done; echo 1 > made"
    project.write({"notes": "untracked"})
    running = asyncio.create_task(engine.run(source=source(f"await ctx.bash({wait!r}, timeout='30s')")))
    await asyncio.to_thread(until, (tmp_path / "begun").exists)
    assert gc(project, "0s").freed == 0
    (tmp_path / "go").touch()
    assert [event["memo"]["changed"] for event in project.events(await running, "step.ended")] == [["made"]]


async def test_a_resume_accepts_a_patch_that_a_hook_has_formatted(project, engine):
    hook = "#!/bin/sh\ngrep -q neat a.txt || { echo neat > a.txt; exit 1; }\n"
    project.write({".git/hooks/pre-commit": hook})
    (project.root / ".git/hooks/pre-commit").chmod(0o755)
    waiting = await engine.run(source=source(f"{LAND}\nawait ctx.git.commit('Fix', patches=fix)\n{GATE}"))
    assert (project.git("show", "HEAD:a.txt"), project.git("status", "--porcelain")) == ("neat", "")
    project.write({"notes": "the user goes on"})
    gc(project, "0s")
    assert (await engine.answer(waiting.run_id, "h1", YES)).status == "complete"


def test_gc_removes_the_refs_of_0_1_whose_runs_are_long_gone(project):
    project.git("update-ref", "refs/weft/pool/0", "HEAD^{tree}")
    gc(project)
    assert (project.git("for-each-ref", "refs/weft"), gc(project).kept) == ("", 0)


async def test_commands_store_no_copy_of_the_files(project, engine):
    body = f"for _ in range(3):\n    await ctx.bash('head -c {MEGABYTE} /dev/urandom > dump')"
    assert (await engine.run(source=source(body))).status == "complete"
    assert size_of(project.root / ".git") < MEGABYTE / 2


async def test_a_patch_that_the_run_itself_took_out_is_not_missed_after_gc(project, engine):
    project.commit({"a.txt": "1\n" + "-\n" * 9})
    land = "await ctx.integrate(await edit(ctx, 'fix', {'a.txt': '2\\n' + '-\\n' * 9}))"
    waiting = await engine.run(
        source=source(f"{land}\nawait ctx.bash('git checkout a.txt; echo run >> a.txt')\n{GATE}")
    )
    project.write({"a.txt": project.read("a.txt") + "user\n"})
    gc(project, "0s")
    assert (await engine.answer(waiting.run_id, "h1", YES)).status == "complete"


@pytest.mark.parametrize(
    "use", ["(await ctx.git.file_at(ref, 'README.md')).content", "(await ctx.bash(f'git show {ref}:README.md')).stdout"]
)
async def test_a_snapshot_can_be_used_after_every_collection(project, engine, use):
    project.write({"README.md": "dirty"})
    waiting = await engine.run(source=source(f"ref = (await ctx.git.snapshot()).ref\n{GATE}\nreturn {use}"))
    project.write({"README.md": "other"})
    prune(project)
    gc(project, "0s")
    assert (await engine.answer(waiting.run_id, "h1", YES)).output == "dirty"


async def test_a_commit_on_a_deleted_branch_is_restored_after_every_collection(project, engine):
    project.git("checkout", "-b", "feature")
    project.commit({"theirs": "1"})
    waiting = await engine.run(source=source(f"{LAND}\nawait ctx.git.commit('Fix', patches=fix)\n{GATE}"))
    made = project.git("rev-parse", "HEAD")
    project.git("checkout", "main")
    project.git("branch", "-D", "feature")
    prune(project)
    gc(project, "0s")
    asked = await engine.answer(waiting.run_id, "h1", YES)
    await engine.answer(waiting.run_id, asked.pending[0].id, {"action": "restore"})
    assert project.git("rev-parse", "feature") == made
