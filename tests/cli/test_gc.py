"""`weft gc`."""

import asyncio

import pytest

from tests.support.commands import weft_fixture  # noqa: F401
from tests.support.project import source
from weft_engine.git.discovery import locate
from weft_engine.git.store.object_store import ObjectStore
from weft_engine.journal.files import FileRun
from weft_engine.worktrees.pool import Pool

NOW = ("gc", "--older-than", "0s")
EDIT = "fix = await edit(ctx, 'fix', {'a.txt': 'a'})\n"


@pytest.fixture
def run(project):
    return lambda body: asyncio.run(project.engine().run(source=source(body)))


@pytest.fixture
def pool(project):
    places = locate(project.root)
    return Pool(ObjectStore.open(places.root, places.home), places.worktrees)


def reasons(reply, kind):
    return {item["name"]: item["reason"] for item in reply["kept"] if item["kind"] == kind}


def test_old_runs_go_with_their_pins_and_worktrees(project, weft, run, pool):
    failed = run(f"{EDIT}await ctx.integrate([fix])\nraise ValueError")
    assert weft.json("gc")["freed"] == []
    pins, planned = pool.store.pins.roots(), weft.json(*NOW, "--dry-run")
    assert (project.directory(failed).exists(), pool.store.pins.roots()) == (True, pins)

    assert weft.json(*NOW)["freed"] == planned["freed"]
    assert [item["kind"] for item in planned["freed"]] == ["run", "pins", "worktree"]
    assert (project.directory(failed).exists(), pool.store.pinned()) == (False, set())
    assert (list(pool.directory.iterdir()), project.read("a.txt")) == ([], "a")
    assert run("await ctx.discard([await edit(ctx, 'b', {'b.txt': 'b'})])").status == "complete"
    assert "Removed 1 run" in weft(*NOW)


def test_what_could_still_matter_is_kept(project, weft, run, pool, tmp_path):
    waiting, unlanded = run("await ctx.human.ask('N?', schema=int)"), run(f"{EDIT}raise ValueError")
    damaged, linked, unsaved, held = (run("return 1") for _ in range(4))
    journal = project.directory(damaged) / "journal.jsonl"
    journal.write_bytes(b"x\n" + journal.read_bytes())
    project.directory(linked).symlink_to(project.directory(linked).rename(tmp_path / "elsewhere"))
    tree = project.git("rev-parse", "HEAD^{tree}")
    leased, busy, moved = pool.lease(tree, f"{unsaved.run_id}/1"), pool.lease(tree), pool.lease(tree)
    moved.release()
    moved.path.symlink_to(moved.path.rename(tmp_path / "moved"))
    pool.store.pin("r-0000000000000", tree)
    holder = FileRun(project.directory(held))
    assert holder.acquire()
    pins = pool.store.pins.roots()

    reply = weft.json(*NOW)
    holder.release()
    busy.release()
    assert (reply["freed"], pool.store.pins.roots()) == ([], pins)
    kept = reasons(reply, "run")
    assert "damaged" in kept.pop(damaged.run_id)
    assert kept == {
        waiting.run_id: "it is waiting",
        unlanded.run_id: "it has an unlanded patch: fix",
        linked.run_id: "it is behind a symbolic link",
        unsaved.run_id: "it has unsaved work in a worktree",
        held.run_id: "it is in use",
    }
    assert reasons(reply, "worktree") == {
        str(leased.path): f"it is leased to {unsaved.run_id}",
        str(busy.path): "a step is using it",
        str(moved.path): "it is behind a symbolic link",
    }
    assert (tmp_path / "moved" / "README.md").exists() and (tmp_path / "elsewhere" / "journal.jsonl").exists()


def test_an_unused_repository_is_left_as_it_is(project, weft):
    assert "Nothing to remove" in weft("gc")
    assert not (project.root / ".git" / "weft").exists()
    assert "weft gc --older-than 7d" in weft("gc", "--help")
    assert "not a duration" in weft.refusal("gc", "--older-than", "7")
