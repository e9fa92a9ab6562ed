"""Tasks across crashes, edits, forks and processes."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tests.support.project import source
from tests.support.tasks import crash_before_the_end_of, notes, output, stored, tracking

NOTE = "return (await ctx.tasks.upsert('a', title='A', note='seen', key='up')).revision"
RUN = """
import asyncio, sys
from weft_engine import Engine
result = asyncio.run(Engine().run(source=sys.argv[1]))
print(result.status, "sqlite3" in sys.modules)
"""


def in_a_process(project, code):
    return subprocess.Popen([sys.executable, "-c", RUN, code], cwd=project.root, stdout=subprocess.PIPE, text=True)


async def test_a_resume_sees_what_it_first_saw_and_a_new_run_reads_afresh(engine):
    look = tracking("return (await ctx.tasks.observe()).total")
    first = await engine.run(source=look)
    await output(engine, NOTE)
    assert ((await engine.resume(first.run_id)).output, (await engine.run(source=look)).output) == (0, 1)


async def test_a_crash_between_the_commit_and_its_record_applies_nothing_twice(project, engine):
    first = await engine.run(source=tracking(NOTE))
    crash_before_the_end_of(project, first, "tasks.upsert")
    await output(engine, "await ctx.tasks.upsert('a', title='Later')")
    assert (await engine.resume(first.run_id, fork=True)).output == 1
    assert (await engine.resume(first.run_id)).output == 1
    assert (notes(engine, "a"), stored(engine)["a"].title) == (["seen"], "Later")


async def test_only_a_rerun_applies_a_finished_mutation_again(engine):
    run_id = (await engine.run(source=tracking(NOTE))).run_id
    await engine.resume(run_id)
    await engine.resume(run_id, fork=True)
    await engine.dry_run(run_id, rerun=["up"])
    assert notes(engine, "a") == ["seen"]
    assert (await engine.resume(run_id, rerun=["up"])).output == 2


async def test_a_fork_and_its_original_each_apply_what_they_do_after_parting(engine):
    first = await engine.run(source=tracking(f"await ctx.signal('go', int)\n{NOTE}"))
    fork = await engine.resume(first.run_id, fork=True)
    assert [(await engine.signal(run.run_id, "go", {"value": 1})).output for run in (first, fork)] == [1, 2]


async def test_an_edit_does_not_repeat_keyless_twins(engine):
    body = "for _ in range({}):\n    await ctx.tasks.upsert('a', title='A', note='seen')"
    run_id = (await engine.run(source=tracking(body.format(2)))).run_id
    for times in (3, 4):
        await engine.resume(run_id, source=tracking(body.format(times)))
        assert notes(engine, "a") == ["seen"] * times


def test_two_processes_lose_none_of_each_others_updates(project):
    body = """
        await ctx.tasks.upsert("count", title="Count")
        await ctx.tasks.upsert(ctx.run.id, title="Here")
        while (await ctx.tasks.observe()).total < 3:
            await ctx.sleep("10ms")
        added = 0
        while added < 10:
            task, = (await ctx.tasks.observe(dedupe_keys=["count"])).tasks
            try:
                await ctx.tasks.update(task.id, extensions=(task.extensions or 0) + 1, if_revision=task.revision)
                added += 1
            except StepError as error:
                assert error.code == "conflict"
    """
    code = tracking(body, "extensions=int")
    with in_a_process(project, code) as one, in_a_process(project, code) as other:
        try:
            assert [process.communicate(timeout=60)[0] for process in (one, other)] == ["complete True\n"] * 2
        finally:
            one.kill()
            other.kill()
    assert stored(project.engine())["count"].extensions == 20


def test_a_run_without_tasks_loads_no_sqlite(project):
    with in_a_process(project, source("await ask(ctx, 'a', **say('a'))")) as process:
        assert process.communicate()[0] == "complete False\n"
    assert not project.engine().store.database.path.exists()


@pytest.mark.parametrize(("version", "said"), [(2, "in format 2"), (None, "file is not a database")])
async def test_a_newer_or_damaged_store_stops_the_run_and_is_left_alone(engine, version, said):
    await output(engine, NOTE)
    path = engine.store.database.path
    sound = path.read_bytes()
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version = 2")
    path.write_bytes(unusable := path.read_bytes() if version else b"not sqlite" * 100)
    failed = await engine.run(source=tracking(f"try:\n    {NOTE}\nexcept Exception:\n    pass"))
    assert said in failed.error.message
    assert path.read_bytes() == unusable
    path.write_bytes(sound)
    assert (await engine.resume(failed.run_id)).output == 2


async def test_no_secret_reaches_the_store(engine, monkeypatch):
    monkeypatch.setenv("DEPLOY_KEY", "hunter2-hunter2")
    body = """
        await ctx.exec(["true"], env={"KEY": ctx.secret("DEPLOY_KEY")})
        await ctx.tasks.upsert("a", title="A", note="Saw hunter2-hunter2", extensions={"k": "hunter2-hunter2"})
    """
    await output(engine, body, "extensions=dict[str, str]")
    assert notes(engine, "a") == ["Saw <redacted>"]
    assert b"hunter2" not in engine.store.database.path.read_bytes()


async def test_a_deleted_task_frees_its_key_and_its_dependants_and_no_replay_brings_it_back(engine):
    first = await engine.run(source=tracking(NOTE))
    body = """
        (old,) = (await ctx.tasks.observe()).tasks
        other = await ctx.tasks.upsert("other", title="Other", description=old.id)
        await ctx.tasks.upsert("b", title="B", dependencies=[old.id, other.id])
        stale = await ctx.parallel([ctx.tasks.delete(old.id, if_revision=2)])
        return stale[0].error.code, (await ctx.tasks.delete(old.id, key="delete")).revision
    """
    deleting = await engine.run(source=tracking(body))
    assert deleting.output == ("conflict", 0)
    assert "| no | it was deleted |" in engine.report(deleting.run_id)
    await engine.resume(first.run_id)
    await engine.resume(first.run_id, fork=True)
    left = stored(engine)
    assert (list(left), left["b"].dependencies, left["other"].revision) == (["other", "b"], [left["other"].id], 1)
    assert "was deleted, so this one no longer depends on it" in notes(engine, "b")[0]
    assert "has no task" in (await engine.resume(deleting.run_id, fork=True, rerun=["delete"])).error.message

    assert await output(engine, NOTE) == 1
    await engine.resume(deleting.run_id)
    assert notes(engine, "a") == ["seen"]
