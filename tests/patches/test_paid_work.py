"""Paid work is saved before anything can fail or be released."""

import asyncio
import errno
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.patches.conftest import LINES, changed
from tests.support.commands import weft_fixture  # noqa: F401
from tests.support.project import Project, source
from weft_engine import Config, MockProvider
from weft_engine.config.places import state_directory
from weft_engine.errors import JournalError
from weft_engine.journal.files import FileRun

YES = {"approved": True}
WRITE = "fix = await ctx.agent.detailed('Fix.', schema=str, write=['**'], key='fix', {})\n"
LAND = "return (await ctx.integrate(fix)).files"
SECRET = "ctx.secret('DB_PASSWORD')\n"
COMPOSE = "image: postgres\nport: 1\n"
AUTO = {"tiers": {"high": "auto"}}
COMMIT = "echo precious > new.txt; git add -A; git commit -qm Work"
NOW = ("gc", "--older-than", "0s")


class Writer:
    """A scripted agent that runs a shell script in its worktree, and then `after`. Each turn costs a dollar."""

    def __init__(self, project, script, after=lambda: None):
        self.project, self.script, self.after, self.trees = project, script, after, []
        provider = MockProvider().on("*", self.turn, usd=1)
        self.options = {"providers": {"mock": provider}, "config": Config(provider="mock")}
        self.engine = project.engine(**self.options)

    async def turn(self, request):
        self.trees.append(Path(request.cwd))
        subprocess.run(["bash", "-ec", self.script], cwd=request.cwd, check=True, capture_output=True)
        await (self.after() or asyncio.sleep(0))
        return "ok"

    async def run(self, before="", then=LAND, options=""):
        return await self.engine.run(source=source(before + WRITE.format(options) + then))

    async def cancelled(self):
        """Start a run, and cancel it while the agent is at work."""
        begun = asyncio.Event()
        self.after = lambda: begun.set() or asyncio.Event().wait()
        running = asyncio.create_task(self.run())
        await asyncio.wait_for(begun.wait(), 30)
        await self.engine.cancel(self.engine.store.run_ids()[0])
        self.after = lambda: None
        return await running


def stored(project, run):
    return b"".join(path.read_bytes() for path in project.directory(run).rglob("*") if path.is_file())


async def reuse_the_worktree(project):
    await project.engine().run(source=source("await ctx.discard(await edit(ctx, 'other', {'z': 'z'}))"))


@pytest.fixture
def password(project):
    os.environ["DB_PASSWORD"] = "postgres"
    project.commit({"compose.yml": COMPOSE})


@pytest.mark.parametrize(
    ("script", "path", "expected"),
    [
        ("sed -i.bak s/1/2/ compose.yml; rm *.bak", "compose.yml", "image: postgres\nport: 2\n"),
        ("printf 'image: postgres:16\\r\\n' > compose.yml", "compose.yml", "image: postgres:16\r\n"),
        ("mv compose.yml postgres.yml", "postgres.yml", COMPOSE),
        ("echo gone > compose.yml", "compose.yml", "gone\n"),
    ],
)
async def test_a_secret_that_was_in_the_file_already_does_not_stop_a_patch(project, password, script, path, expected):
    writer = Writer(project, script)
    waiting = await writer.run(SECRET, "await ctx.gate('Land', patch=fix)\n" + LAND)
    done = await writer.engine.answer(waiting.run_id, "h1", YES)
    assert (done.status, (project.root / path).read_bytes()) == ("complete", expected.encode())
    assert "postgres" not in writer.engine.report(done.run_id, "patch") + str(waiting.pending)
    assert path != "compose.yml" or b"postgres" not in stored(project, done)


@pytest.mark.parametrize("change", ["a new password", "a fresh clone"])
async def test_a_patch_that_is_stored_without_its_secret_lands_after(project, password, tmp_path, change):
    writer = Writer(project, "echo more >> compose.yml")
    failed = await writer.run(SECRET, "")
    if change == "a new password":
        os.environ["DB_PASSWORD"] = "another one"
    else:
        project.git("clone", "-q", project.root.as_uri(), str(tmp_path / "clone"))
        shutil.copytree(project.root / ".git/weft/runs", tmp_path / "clone/.git/weft/runs")
        project = Project(tmp_path / "clone")
    await project.engine(**writer.options).resume(failed.run_id, source=source(SECRET + WRITE.format("") + LAND))
    assert (project.read("compose.yml"), len(writer.trees)) == (COMPOSE + "more\n", 1)


@pytest.mark.parametrize("line", ["echo 'password: postgres' >> compose.yml", "echo 'pw=postgres' > compose.yml"])
async def test_an_added_secret_is_refused_and_the_rest_is_kept_for_a_resume(project, password, line):
    writer = Writer(project, f"echo precious > new.txt; {line}")
    failed = await writer.run(SECRET, options="retry=1")
    assert f"compose.yml. Its work is kept in {writer.trees[0]}" in failed.error.hint
    await reuse_the_worktree(project)
    again = await writer.engine.resume(failed.run_id)
    assert (again.error.message, project.read("new.txt")) == ("The patch contains a secret, and was refused.", None)
    assert "+precious" in writer.engine.report(failed.run_id, "patch")
    assert b"postgres" not in stored(project, failed)

    (writer.trees[0] / "compose.yml").write_text(COMPOSE)
    done = await writer.engine.resume(failed.run_id)
    assert (done.output, done.spent.usd, len(writer.trees)) == (["new.txt"], 1, 1)
    assert not [caveat for caveat in done.caveats if "did not finish" in caveat]


async def test_rerun_asks_for_a_refused_patch_again(project, password):
    writer = Writer(project, "echo pw=postgres > new.txt")
    failed = await writer.run(SECRET)
    writer.script = "echo clean > other.txt"
    assert (await writer.engine.resume(failed.run_id, rerun=["fix"])).output == ["other.txt"]


async def test_work_beside_a_secret_is_saved_when_its_agent_times_out(project, password):
    writer = Writer(project, "echo precious >> compose.yml", lambda: asyncio.Event().wait())
    failed = await writer.run(SECRET, options="timeout='50ms'")
    assert "+precious" in writer.engine.report(failed.run_id, "patch")
    assert b"postgres" not in stored(project, failed)


@pytest.fixture
def break_git(tmp_path):
    """Makes one verb of git fail with a complaint. With no arguments, it mends git."""
    (folder := tmp_path / "bin").mkdir()

    def write(verb="nothing", complaint=""):
        refusal = f'case " $* " in *" {verb} "*) echo "{complaint}" >&2; exit 128;; esac'
        (folder / "git").write_text(f'#!/bin/sh\n{refusal}\nexec {git} "$@"\n')
        (folder / "git").chmod(0o755)

    git = shutil.which("git")
    write()
    os.environ["PATH"] = f"{folder}:{os.environ['PATH']}"
    return write


@pytest.mark.parametrize("where", ["git", "git's own words", "an object", "the blob"])
async def test_a_full_disk_during_capture_interrupts_and_nothing_is_paid_again(project, monkeypatch, break_git, where):
    def full(*_, **__):
        raise OSError(errno.EDQUOT, os.strerror(errno.EDQUOT))

    faults = {
        "git": lambda: break_git("diff-files", "fatal: No space left on device"),
        "git's own words": lambda: break_git("diff-tree", "fatal: Out of diskspace"),
        "an object": lambda: patched.setattr("weft_engine.git.store.object_files.replace_file", full),
        "the blob": lambda: patched.setattr("weft_engine.util.disk.replace_file", full),
    }
    writer = Writer(project, "echo paid > a.txt", faults[where])
    with monkeypatch.context() as patched, pytest.raises(JournalError, match=r"space|quota"):
        await writer.run(options="retry=2")
    break_git()
    (run_id,) = writer.engine.store.run_ids()
    assert writer.engine.status(run_id).status == "interrupted"
    await reuse_the_worktree(project)
    done = await writer.engine.resume(run_id)
    assert (done.status, done.spent.usd, project.read("a.txt")) == ("complete", 1, "paid\n")


async def test_a_result_is_recorded_in_the_room_that_the_run_has_held_back(project, monkeypatch):
    write, close, full = os.write, os.close, []

    def write_if_room(descriptor, data):
        if full and data.startswith(b'{"type"'):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write(descriptor, data)

    def close_and_free(descriptor):
        if (status := os.fstat(descriptor)).st_nlink == 0 and status.st_size > 100_000:
            full.clear()
        close(descriptor)

    monkeypatch.setattr(os, "write", write_if_room)
    monkeypatch.setattr(os, "close", close_and_free)
    done = await Writer(project, "echo paid > a.txt", lambda: full.append(True)).run()
    assert (done.output, done.spent.usd) == (["a.txt"], 1)


async def test_other_trouble_during_capture_stops_the_run_and_keeps_the_result(project, break_git):
    writer = Writer(project, "echo paid > a.txt", lambda: break_git("diff-files", "bad"))
    failed = await writer.run(options="retry=2")
    break_git()
    assert f"is still in {writer.trees[0]}" in failed.error.message
    done = await writer.engine.resume(failed.run_id)
    assert (done.spent.usd, project.read("a.txt")) == (1, "paid\n")


@pytest.mark.parametrize("step", ["ctx.fs.write('a.txt', 'paid')", "ctx.integrate(fix)"])
async def test_a_full_disk_is_no_failure_that_a_workflow_can_catch(project, engine, monkeypatch, step):
    rename = os.replace

    def filling(old, new, **options):
        if os.fsdecode(new) == str(project.root / "a.txt"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        rename(old, new, **options)

    body = f"""
        fix = await edit(ctx, "fix", {{"a.txt": "paid"}})
        try:
            await {step}
        except StepError:
            pass
        await ctx.discard(fix)
    """
    with monkeypatch.context() as patched, pytest.raises(JournalError, match="No space"):
        patched.setattr(os, "replace", filling)
        patched.setattr(os, "rename", filling)
        await engine.run(source=source(body))
    done = await engine.resume(engine.store.run_ids()[0])
    assert (done.status, done.spent.usd, project.read("a.txt")) == ("complete", 1, "paid")


async def test_ignored_source_and_large_files_are_kept_and_named_and_build_output_is_not(project):
    noise = "src/__pycache__/a.pyc node_modules/x/lib/x.js dist/a.js .pytest_cache/v coverage/a.html target/debug/a"
    noise += " build/lib/a.py src/dist/a.js web/build/a.js .coverage run.log src/a.egg-info/PKG-INFO"
    wanted = ["src/build/plan.py", "src/lib/util.py"]
    rules = "lib/ __pycache__ node_modules dist .pytest_cache coverage target build .coverage *.log *.egg-info"
    project.commit({".gitignore": "\n".join(rules.split()), "src/app.py": "", "web/package.json": "", "web/a.js": ""})
    make = f'for f in {noise} {" ".join(wanted)}; do mkdir -p "$(dirname $f)"; echo "in $f" > $f; done'
    writer = Writer(project, f"{make}; echo x > a.txt; dd if=/dev/null of=big.bin bs=1 seek=20000000")
    done = await writer.run()
    await reuse_the_worktree(project)
    (caveat,) = [caveat for caveat in done.caveats if "lacks" in caveat]
    names, _, folder = caveat.partition(": ")[2].removesuffix(".").partition(". They are kept in ")
    assert (done.output, names.split(", ")) == (["a.txt"], ["big.bin", *wanted])
    assert Path(folder, "src/lib/util.py").read_text() == "in src/lib/util.py\n"
    assert Path(folder, "big.bin").stat().st_size == 20_000_000
    assert "+in src/lib/util.py" in writer.engine.report(done.run_id, "patch")


async def test_an_edit_of_an_included_file_is_kept_outside_the_run(project):
    project.write({".worktreeinclude": ".env\nlocal.py\n", ".env": "sesame\n", "local.py": "untouched"})
    done = await Writer(project, "echo more >> .env").run()
    (caveat,) = done.caveats
    folder = caveat.removesuffix(".").partition(": .env. They are kept in ")[2]
    assert (Path(folder, ".env").read_text(), b"sesame" in stored(project, done)) == ("sesame\nmore\n", False)


async def test_what_the_setup_generates_is_not_taken_for_the_agents_work(project):
    project.commit({".gitignore": "lib/\n"})
    project.configure_user(worktree={"setup": ["bash", "-c", "mkdir lib; touch lib/made.js"]}, approval=AUTO)
    done = await project.engine().run(source=source("await ctx.integrate(await edit(ctx, 'f', {'lib/own.js': ''}))"))
    assert [caveat.partition(": ")[2].partition(". ")[0] for caveat in done.caveats] == ["lib/own.js"]


@pytest.mark.parametrize(
    ("script", "place"),
    [
        ("echo precious > new.txt; git stash -u; echo later > b.txt; git stash", "a stash"),
        (
            f"git checkout -b side; {COMMIT}; git commit --allow-empty -m More; git checkout -; git gc",
            "the branch side",
        ),
        (f"git checkout --detach; {COMMIT}; git checkout -", "a detached commit"),
        (f"{COMMIT}; git checkout main", "the branch weft-worktree"),
    ],
)
async def test_work_that_is_left_in_the_worktrees_repository_is_kept_and_named(project, script, place):
    writer = Writer(project, f"{script}; echo x > a.txt")
    done = await writer.run()
    await reuse_the_worktree(project)
    assert done.output == ["a.txt"]
    assert [caveat for caveat in done.caveats if f"left in {place}: new.txt" in caveat]
    assert "+precious" in writer.engine.report(done.run_id, "patch")


async def test_ordinary_use_of_git_by_an_agent_gives_no_caveat(project):
    script = f"echo x > a.txt; git stash; git stash apply; git checkout -b side; {COMMIT}; echo y > new.txt"
    done = await Writer(project, f"{script}; git commit -a --amend -m Again; git tag v1").run()
    assert (done.output, done.caveats) == (["a.txt", "new.txt"], ["No check has run on what was landed."])


async def test_the_work_of_a_failed_attempt_can_be_read_after_a_retry(project):
    def hang_once():
        writer.script, writer.after = "echo second > a.txt", lambda: None
        return asyncio.Event().wait()

    writer = Writer(project, "echo first > b.txt", hang_once)
    done = await writer.run(options="timeout='500ms', retry=1")
    assert (done.output, "+first" in writer.engine.report(done.run_id, "patch")) == (["a.txt"], True)


@pytest.fixture
async def asked(project):
    """A run whose writer, the calling assistant, has edited its worktree and not yet answered."""
    run = await project.engine().run(source=source(WRITE.format("provider='host'") + LAND))
    Path(run.pending[0].about["cwd"], "a.txt").write_text(changed(1, "by the assistant"))
    return run


def copy_of(project):
    subprocess.run(["cp", "-a", project.root, project.root.with_name("copy")], check=True)
    return Project(project.root.with_name("copy"))


async def test_a_writer_keeps_its_worktree_when_the_repository_is_moved(project, asked):
    moved, tree = Project(project.root.rename(project.root.with_name("moved"))), asked.pending[0].about["cwd"]
    Project(project.root).init()  # another repository takes its place
    await reuse_the_worktree(project)
    (request,) = (await moved.engine().resume(asked.run_id)).pending
    assert (request.id, request.about["cwd"]) == ("h1", tree)
    assert Project(tree).git("diff", "--name-only", "main") == "a.txt"
    done = await moved.engine().answer(asked.run_id, "h1", {"value": "ok"})
    assert (done.status, moved.read("a.txt")) == ("complete", changed(1, "by the assistant"))


async def test_a_moved_repository_finds_worktrees_that_were_never_put_on_record(project, asked):
    for record in (project.root / ".git/weft/worktrees", *state_directory().glob("worktrees/*.home")):
        record.unlink()  # as Weft 0.1 left them
    moved = Project(project.root.rename(project.root.with_name("moved")))
    await reuse_the_worktree(moved)
    assert (await moved.engine().answer(asked.run_id, "h1", {"value": "ok"})).output == ["a.txt"]


@pytest.mark.parametrize("first", ["the copy", "the original"])
async def test_a_copy_of_the_repository_and_its_original_both_get_the_work(project, asked, first):
    both = [copy_of(project), project]
    for one in both if first == "the copy" else reversed(both):
        assert one.read("a.txt") == LINES
        done = await one.engine().answer(asked.run_id, "h1", {"value": "ok"})
        assert (done.status, one.read("a.txt")) == ("complete", changed(1, "by the assistant"))
        await reuse_the_worktree(one)


async def test_a_resumed_copy_goes_on_in_a_worktree_of_its_own(project, asked):
    copy = copy_of(project)
    (request,) = (await copy.engine().resume(asked.run_id)).pending
    Path(request.about["cwd"], "b.txt").write_text("in the copy")
    assert (await copy.engine().answer(asked.run_id, request.id, {"value": "ok"})).output == ["a.txt", "b.txt"]
    assert (await project.engine().answer(asked.run_id, "h1", {"value": "ok"})).output == ["a.txt"]


def test_gc_frees_the_worktrees_of_runs_that_made_no_edits(project, weft):
    writer = Writer(project, "mkdir build; touch build/a.o")
    runs = [asyncio.run(writer.cancelled()) for _ in range(3)]
    shutil.rmtree(project.directory(runs[0]))
    planned = weft.json(*NOW, "--dry-run")
    assert all(tree.exists() for tree in writer.trees)
    reply = weft.json(*NOW)
    assert [item["name"] for item in reply["freed"]] == [item["name"] for item in planned["freed"]]
    assert (reply["kept"], list(state_directory().glob("worktrees/*/*/**/a.txt"))) == ([], [])


def test_gc_saves_edits_before_it_frees_a_worktree_and_a_resume_goes_on_from_them(project, weft):
    writer = Writer(project, "echo half > a.txt; rm b.txt")
    run = asyncio.run(writer.cancelled())
    (writer.trees[0] / "late.txt").write_text("late")
    assert weft.json("gc")["freed"] == []
    planned = weft.json(*NOW, "--dry-run")["freed"]
    assert [item["name"] for item in weft.json(*NOW)["freed"]] == [item["name"] for item in planned]
    assert (writer.trees[0].exists(), "+late" in writer.engine.report(run.run_id, "patch")) == (False, True)
    writer.script = "echo rest >> a.txt"
    done = asyncio.run(writer.engine.resume(run.run_id))
    assert (done.output, project.read("a.txt")) == (["a.txt", "b.txt", "late.txt"], "half\nrest\n")


def test_gc_leaves_edits_that_it_could_not_keep_a_secret_out_of_and_runs_in_use(project, weft, password):
    writer = Writer(project, "echo pw=postgres > new.txt")
    run = asyncio.run(writer.run(SECRET))
    holder = FileRun(project.directory(run))
    assert holder.acquire()
    assert weft.json(*NOW)["freed"] == []
    holder.release()
    del os.environ["DB_PASSWORD"]
    assert (weft.json(*NOW)["freed"], (writer.trees[0] / "new.txt").exists()) == ([], True)
