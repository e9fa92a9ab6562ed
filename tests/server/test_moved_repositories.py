"""After `cp -a` or `mv`, a run, an alarm or a schedule acts only in the repository that holds it."""

import asyncio
import shutil
import subprocess
import time
from dataclasses import replace

import pytest

from tests.support.project import Project, source
from tests.support.waits import until
from weft_engine import UsageError
from weft_engine.git.discovery import locate
from weft_engine.journal.files import FileRun
from weft_engine.runner import control
from weft_engine.schedules.records import Schedules
from weft_engine.service.scheduling import add_schedule

ACT = "\nreturn (await ctx.bash('echo x >> acted; pwd')).stdout.strip()"
GATED = source("await ctx.human.approve('Go')" + ACT)
YES = {"approved": True}


@pytest.fixture
def other(tmp_path):
    """The place that the project is copied or moved to."""
    with Project(tmp_path / "other") as made:
        made.root.rmdir()
        yield made


def copy(source, target):
    subprocess.run(["cp", "-a", source, target], check=True)


def ending(project, run):
    (event,) = until(lambda: project.events(run, "run.ended"))
    return event.get("error") or event["value"]


def asleep(project, chat, linger):
    project.configure_user(limits={"linger": linger})
    run = chat.run(source("await ctx.sleep('1500ms')" + ACT), wait="0s")
    until(lambda: project.events(run, "run.waiting") and project.has_runner(run) == (linger != "0s"))
    return run


@pytest.mark.parametrize("deleted", [False, True])
def test_a_copys_sleeping_run_wakes_in_the_copy(project, chat, other, deleted):
    run = asleep(project, chat, "0s")
    copy(project.root, other.root)
    if deleted:
        shutil.rmtree(project.root)
    other.connect()
    assert (ending(other, run), other.read("acted")) == (str(other.root), "x\n")
    if deleted:
        assert not project.root.exists()
    else:
        assert (ending(project, run), project.read("acted")) == (str(project.root), "x\n")


@pytest.mark.parametrize("linger", ["0s", "1m"], ids=["parked", "with a runner"])
def test_a_deadline_is_met_after_a_move_with_no_host(project, chat, other, linger):
    run = asleep(project, chat, linger)
    chat.close()
    project.root.rename(other.root)
    assert (ending(other, run), project.root.exists()) == (str(other.root), False)


def test_an_answer_after_a_move_goes_past_the_runner_of_the_old_place(project, chat, other):
    waiting = chat.run(GATED)
    project.root.rename(other.root)
    project.root.mkdir()
    project.init()
    assert (other.connect().answer(waiting, YES)["output"], project.read("acted")) == (str(other.root), None)


async def test_a_copy_never_reaches_the_originals_runner(project, chat, other):
    waiting = chat.run(GATED)
    copy(project.root, other.root)
    async with control.connect(FileRun(other.directory(waiting))) as connection:
        assert connection is None
    assert other.connect().answer(waiting, YES)["output"] == str(other.root)
    assert (chat.on(waiting, "wait", wait="0s")["status"], project.read("acted")) == ("waiting", None)


@pytest.fixture
def linked(project, tmp_path):
    project.git("worktree", "add", "-q", str(tmp_path / "linked"))
    return Project(tmp_path / "linked")


async def test_a_linked_worktrees_run_follows_it_and_acts_nowhere_else(project, linked, other, tmp_path):
    first, second = [(await linked.engine().run(source=GATED)).run_id for _ in range(2)]
    copy(project.root, other.root)
    with pytest.raises(UsageError, match="no longer a working tree of this repository"):
        await other.engine().answer(first, "h1", YES)

    project.git("worktree", "move", str(linked.root), str(moved := tmp_path.resolve() / "moved"))
    assert (await project.engine().answer(first, "h1", YES)).output == str(moved)

    moved = moved.rename(moved.with_name("by mv"))
    with pytest.raises(UsageError, match="git worktree repair"):
        await project.engine().answer(second, "h1", YES)
    assert (await Project(moved).engine().answer(second, "h1", YES)).output == str(moved)
    assert (project.read("acted"), other.read("acted")) == (None, None)


def test_a_deadline_is_met_in_a_linked_worktree_that_was_moved_with_mv(project, linked, other):
    run = asleep(project, project.connect(linked.root), "1m")
    linked.root.rename(other.root)
    assert ending(project, run) == str(other.root)


def test_a_deadline_is_met_in_the_copy_of_a_linked_worktree_whose_original_is_deleted(project, linked, other):
    run = asleep(project, project.connect(linked.root), "0s")
    copy(linked.root, other.root)
    shutil.rmtree(linked.root)
    other.connect()
    assert ending(project, run) == str(other.root)


@pytest.mark.parametrize("fields", [{}, {"home": None, "checkout": None, "branch": None}], ids=["new", "from 0.1"])
def test_a_copys_schedule_fires_in_the_copy(project, other, fields):
    project.workflow("job", source(ACT))
    added = asyncio.run(add_schedule(locate(project.root), "job", "0 0 1 1 *", "UTC"))
    copy(project.root, other.root)
    schedules = Schedules(locate(other.root).home)
    schedules.save(replace(schedules.load(added["id"]), due=time.time(), **fields))
    other.connect()
    run = {"run_id": until(lambda: schedules.load(added["id"]).run_id)}
    assert (ending(other, run), project.read("acted")) == (str(other.root), None)
