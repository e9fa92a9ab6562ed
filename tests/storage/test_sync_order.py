"""What is on disk at the moment of each effect, and what a sync that fails leaves undone."""

import errno
import json
import os
import traceback

import pytest

from tests.support.project import source
from weft_engine import JournalError, WeftError
from weft_engine.git.patches import landing
from weft_engine.jobs import local
from weft_engine.journal.files import FileRun
from weft_engine.worktrees.pool import Worktree

WRITER = "fix = await edit(ctx, 'fix', {'README.md': 'new'})\n"


@pytest.fixture
def on_disk(monkeypatch):
    """Spies on a function. For each call, it gives the events that a power cut just then would have left."""
    synced, real_sync = [], FileRun.sync

    def sync(run):
        real_sync(run)
        synced[:] = map(json.loads, run.lines(0))

    def at_each_call(owner, name):
        moments, real = [], getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given: (moments.append((given, list(synced))), real(*given))[1])
        return moments

    monkeypatch.setattr(FileRun, "sync", sync)
    return at_each_call


async def test_each_of_several_concurrent_commands_starts_after_its_record_is_synced(engine, on_disk):
    moments = on_disk(local, "run_command")
    await engine.run(source=source("await ctx.parallel(list('abc'), lambda word: ctx.exec(['echo', word]))"))
    assert len(moments) == 3
    for (argv, *_), events in moments:
        assert list(argv) in [event["content"]["argv"] for event in events if event["type"] == "step.started"]


async def test_a_landing_writes_after_its_intent_is_synced(project, on_disk):
    moments = on_disk(landing, "write")
    await project.engine().run(source=source(WRITER + "await ctx.integrate([fix])"))
    ((_, events),) = moments
    assert any(event.get("memo", {}).get("intent") for event in events)


async def test_a_writers_worktree_is_released_after_its_patch_is_synced(project, on_disk):
    moments = on_disk(Worktree, "release")
    await project.engine().run(source=source(WRITER + "await ctx.discard([fix])"))
    assert any(event["type"] == "step.ended" and "patch" in event.get("memo", {}) for event in moments[0][1])


@pytest.fixture
def failing_sync(monkeypatch):
    """Makes the sync with that number fail, once. Linux too reports a lost write only once. Gives the callers."""

    def fail(number):
        callers = []

        def sync(descriptor):
            callers.append([frame.name for frame in traceback.extract_stack(limit=6)])
            if len(callers) == number:
                raise OSError(errno.EIO, "The disk has failed")

        for name in ("fsync", "fdatasync"):
            monkeypatch.setattr(os, name, sync, raising=False)
        return callers

    return fail


BODIES = {
    "commands, a blob and a deadline": """
        await ask(ctx, "Large", **say("x" * 50_000))
        await ctx.parallel(list("ab"), lambda word: ask(ctx, word, on_error="none", **say(word)))
        await ctx.fs.write("new/file", "text")
        await ctx.gate("Go", timeout="1d")
    """,
    "a landing": "await ctx.integrate([await edit(ctx, 'fix', {'README.md': 'new', 'folder/added': 'new'})])",
}


@pytest.mark.skipif(not hasattr(os, "fdatasync"), reason="macOS syncs through fcntl")
@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
async def test_whichever_sync_fails_the_caller_is_told(project, failing_sync, body):
    async def attempt(number):
        project.git("checkout", "--", ".")
        project.git("clean", "-fdq")
        engine, syncs = project.engine(), failing_sync(number)
        try:
            run = await engine.run(source=source(body))
            if run.status == "waiting":
                run = await engine.answer(run.run_id, "h1", {"approved": True})
            told = repr(run.error)
        except (WeftError, OSError) as error:
            told = str(error)
        return (told, syncs[number - 1]) if len(syncs) >= number else None

    number = 1
    while outcome := await attempt(number):
        told, callers = outcome
        # Nothing depends on a release: the step is on record, and a worktree that seems leased is freed later.
        assert "The disk has failed" in told or "release" in callers, outcome
        number += 1
    assert number > 10


async def test_after_a_failed_sync_nothing_starts_and_nothing_more_is_written(engine, monkeypatch):
    sizes, real, began = [], FileRun.sync, []
    monkeypatch.setattr(local, "run_command", lambda argv, *_: began.append(argv))

    def sync(run):
        if not sizes:
            sizes.append(run.stamp()[0])
            raise JournalError("The disk has failed")
        real(run)

    with monkeypatch.context() as patch, pytest.raises(JournalError, match="The disk has failed"):
        patch.setattr(FileRun, "sync", sync)
        await engine.run(source=source("await ctx.parallel(list('ab'), lambda w: ctx.exec([w]))"))
    (run_id,) = engine.store.run_ids()
    assert (began, [engine.store.open(run_id).stamp()[0]]) == ([], sizes)


async def test_nobody_is_told_of_events_that_could_not_be_synced(engine, failing_sync):
    run = await engine.run(source=source("return 1"))
    failing_sync(1)
    with pytest.raises(JournalError, match="The disk has failed"):
        engine.status(run.run_id)
