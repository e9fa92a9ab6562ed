import asyncio
import os
import shutil
import venv
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import pytest

from tests.patches.conftest import LINES
from tests.support.anthropic_api import hang, output, tool
from tests.support.project import source
from tests.support.waits import eventually, until
from weft_engine import Config, MockProvider
from weft_engine.config.places import state_directory


def writing(project, act):
    """An engine whose agents call `act` with their directory."""
    provider = MockProvider().on("*", lambda request: act(Path(request.cwd), request.key) or "ok")
    return project.engine(providers={"mock": provider}, config=Config(provider="mock"))


async def test_a_patch_leaves_the_tree_alone_until_it_lands_and_the_report_tells_its_story(project, engine):
    body = """
        fix = await edit(ctx, "fix", {"a.txt": "new\\n", "b.txt": None})
        await ctx.gate("Land it", patch=fix)
        return fix.patch.files, vars(fix.patch.stats), vars(await ctx.integrate([fix, await edit(ctx, "idle", {})]))
    """
    waiting = await engine.run(source=source(body))
    assert "+new" in waiting.pending[0].about["patches"][0]["diff"]
    assert project.git("status", "--porcelain") == ""

    done = await engine.answer(waiting.run_id, "h1", {"approved": True})
    ledger = {"merged": ["fix"], "conflicts": [], "quarantined": [], "skipped": ["idle"], "files": ["a.txt", "b.txt"]}
    assert done.output == (["a.txt", "b.txt"], {"files": 2, "insertions": 1, "deletions": 18}, ledger)
    assert (project.read("a.txt"), project.read("b.txt"), project.git("diff", "--cached")) == ("new\n", None, "")
    report = engine.report(done.run_id)
    assert all(line in report for line in ("Landed fix: a.txt, b.txt", "| fix | landed | +1 -18 |", "No check has run"))
    assert project.git("for-each-ref", f"refs/weft/{done.run_id}") == ""


async def test_a_writer_sees_dirty_untracked_landed_and_included_files_and_no_secret_is_stored(project):
    project.write(
        {"a.txt": "dirty", "new.txt": "untracked", ".env": "sesame", ".worktreeinclude": ".env", "build/x": ""}
    )
    seen = {}

    def act(tree, key):
        seen[key] = {path.name: path.read_text() for path in tree.iterdir() if path.is_file()} | {
            "build": (tree / "build").exists()
        }
        (tree / f"{key}.txt").write_text(key)
        (tree / ".env").write_text("sesame changed")

    body = (
        "for key in 'xy':\n  await ctx.integrate(await ctx.agent.detailed(key, schema=str, write=['*.txt'], key=key))"
    )
    done = await writing(project, act).run(source=source(body))
    assert [seen["y"][name] for name in ("a.txt", "new.txt", ".env", "x.txt", "build")] == [
        "dirty",
        "untracked",
        "sesame",
        "x",
        True,
    ]
    assert project.read(".env") == "sesame"
    assert not [
        path for path in project.directory(done).rglob("*") if path.is_file() and b"sesame" in path.read_bytes()
    ]


@pytest.mark.parametrize(("mode", "fate"), [("warn", "merged"), ("strict", "quarantined")])
async def test_scope_covers_both_ends_of_a_rename(project, engine, mode, fate):
    body = f"""
        fix = await edit(ctx, "fix", {{"a.txt": None, "src/a.txt": {LINES!r}}}, Write(["src/**"], mode={mode!r}))
        return fix.patch.out_of_scope, (await ctx.integrate(fix)).{fate}
    """
    done = await engine.run(source=source(body))
    assert (done.output, project.read("a.txt") is None) == ((["a.txt"], ["fix"]), mode == "warn")
    assert "went out of its scope: a.txt" in engine.report(done.run_id)


async def test_an_unresolved_patch_fails_the_run_can_be_read_and_is_not_paid_for_again(project, engine):
    write = "fix = await edit(ctx, 'fix', {'a.txt': 'new\\n'})\n"
    failed = await engine.run(source=source(write))
    assert (failed.error.message, failed.error.step) == ("The workflow returned with unresolved patches: fix.", "fix")
    assert "+new" in engine.report(failed.run_id, "patch")
    done = await engine.resume(failed.run_id, source=source(write + "await ctx.integrate(fix)"))
    assert (done.spent.usd, project.read("a.txt")) == (1, "new\n")


@pytest.mark.parametrize(
    ("call", "said"),
    [
        ("ctx.agent('a', schema=str, write=['src'])", "Use `ctx.agent.detailed(...)`"),
        ("edit(ctx, 'a', {}, ['../x'])", 'has ".." in it'),
        ("ctx.integrate(await ctx.parallel([1], lambda _: edit(ctx, 'a', {})))", "Unwrap lanes with `ctx.all`"),
    ],
)
async def test_a_misuse_is_explained(engine, call, said):
    error = (await engine.run(source=source(f"await {call}"))).error
    assert said in f"{error.message} {error.hint}"


async def test_steps_on_a_patch_see_it_and_a_writer_on_it_supersedes_it(project, engine):
    body = """
        first = await edit(ctx, "first", {"a.txt": "one"})
        second = await edit(ctx, "second", {"b.txt": "two"}, Write(["b.txt"], mode="strict"), on=first)
        seen = [(await ctx.fs.read("a.txt", on=first)).content, (await ctx.bash("touch junk; cat ?.txt", on=second)).stdout]
        return seen, second.files, (await ctx.integrate([second, first])).merged
    """
    done = await engine.run(source=source(body))
    assert done.output == (["one", "onetwo"], ["a.txt", "b.txt"], ["second"])
    assert (project.read("a.txt"), project.read("junk")) == ("one", None)


async def test_an_isolated_reader_changes_nothing(project):
    engine = writing(project, lambda tree, key: (tree / "a.txt").unlink())
    done = await engine.run(
        source=source("return (await ctx.agent.detailed('a', schema=str, isolation='worktree')).patch")
    )
    assert (done.status, done.output, project.read("a.txt")) == ("complete", None, LINES)


async def test_sixteen_writers_at_once(project, engine):
    body = """
        fixes = ctx.all(await ctx.parallel(range(16), lambda n: edit(ctx, f"w{n}", {f"out/{n}": str(n)})))
        return len((await ctx.integrate(fixes)).merged)
    """
    assert (await engine.run(source=source(body))).output == 16
    assert len(list((project.root / "out").iterdir())) == 16


async def test_a_timeout_and_a_cancel_save_the_work_first(project, engine):
    def begun():
        with suppress(FileNotFoundError):  # the worktree is being reset
            return any(path.read_text() == "begun\n" for path in state_directory().glob("worktrees/*/*/**/a.txt"))

    slow = "await ctx.agent.detailed('a', schema=str, write=['**'], key='slow', {}**say('x', files={{'a.txt': 'half\\n'}}, delay='1h'))"
    timed_out = await engine.run(source=source(slow.format("timeout='200ms', ")))
    assert "+half" in engine.report(timed_out.run_id, "patch")

    running = asyncio.create_task(engine.run(source=source(slow.replace("half", "begun").format(""))))
    await eventually(begun)
    cancelled = await engine.cancel(engine.store.run_ids()[0])
    assert (await running).status == "cancelled"
    assert "+begun" in engine.report(cancelled.run_id, "patch", step="slow")
    assert project.read("a.txt") == LINES


async def test_a_new_setup_command_is_gated_once_and_what_it_installs_is_kept(project, engine, tmp_path):
    (tmp_path / "count").touch()
    project.configure_user(sandbox={"write": [str(tmp_path / "count")]})
    project.configure(worktree={"setup": ["bash", "-c", f"echo x >> {tmp_path}/count; mkdir -p node_modules/dep"]})
    body = """
        fix = await edit(ctx, "fix", {"a.txt": "new"})
        found = await ctx.check("deps", exec=["test", "-d", "node_modules/dep"], on=fix)
        await ctx.discard(fix)
        return found.status, fix.files
    """
    waiting = await engine.run(source=source(body))
    assert ("to set up worktrees" in waiting.pending[0].question, (tmp_path / "count").read_text()) == (True, "")
    assert "not approved" in (await engine.answer(waiting.run_id, "h1", {"approved": False})).error.message
    asked = await engine.resume(waiting.run_id)
    assert (await engine.answer(asked.run_id, asked.pending[0].id, {"approved": True})).output == ("pass", ["a.txt"])
    assert (await engine.run(source=source(body))).output == ("pass", ["a.txt"])
    assert (tmp_path / "count").read_text() == "x\n"


async def test_a_setup_command_that_hangs_is_said_to_have_timed_out(project, engine, monkeypatch):
    monkeypatch.setattr("weft_engine.jobs.local._SETUP_TIMEOUT", 0.05)
    project.configure_user(worktree={"setup": ["sleep", "600"]}, approval={"tiers": {"high": "auto"}})
    failed = await engine.run(source=source("await edit(ctx, 'fix', {'a.txt': 'new'})"))
    assert failed.error.message == "worktree.setup did not finish: it timed out"


async def test_a_failed_setup_commands_output_is_scrubbed_before_it_is_cut(project, engine, monkeypatch):
    monkeypatch.setenv("TOKEN", "its-head-and-its-tail")
    setup = ["bash", "-c", "printf '%s%1490s' $TOKEN x; exit 1"]
    project.configure_user(worktree={"setup": setup}, sandbox={"env": ["TOKEN"]}, approval={"tiers": {"high": "auto"}})
    failed = await engine.run(source=source("ctx.secret('TOKEN')\nawait edit(ctx, 'fix', {'a.txt': 'new'})"))
    assert ("exited with 1" in failed.error.message, "its-tail" in failed.error.message) == (True, False)


async def test_a_writers_result_stands_although_its_time_runs_out_while_its_session_closes(project):
    class Lingering(MockProvider):
        @asynccontextmanager
        async def open(self, request, observer):
            async with super().open(request, observer) as session:
                yield session
            await asyncio.Event().wait()

    engine = project.engine(providers={"mock": Lingering()})
    body = "await ctx.integrate(await edit(ctx, 'fix', {'a.txt': 'new'}, timeout='50ms', retry=1))"
    done = await engine.run(source=source(body))
    assert (done.status, done.spent.usd, project.read("a.txt")) == ("complete", 1, "new")


@pytest.mark.parametrize("arrived", [None, "copied", "linked"])
async def test_a_check_imports_the_worktrees_code_although_the_checkout_is_installed(
    project, engine, tmp_path, arrived
):
    project.commit({"src/app.py": "VALUE = 'old'\n", ".gitignore": ".venv\n"})
    made_in = tmp_path / "first checkout" if arrived else project.root
    await asyncio.to_thread(venv.create, made_in / ".venv", symlinks=True)
    (next(made_in.glob(".venv/lib/*/site-packages")) / "app.pth").write_text(f"{made_in}/src\n")
    if arrived == "copied":
        shutil.copytree(made_in / ".venv", project.root / ".venv", symlinks=True)
    elif arrived == "linked":
        (project.root / ".venv").symlink_to(made_in / ".venv")
    os.environ["PATH"] = f"{project.root}/.venv/bin:{os.environ['PATH']}"
    body = """
        fix = await edit(ctx, "fix", {"src/app.py": "VALUE = 'new'"})
        await ctx.discard(fix)
        return (await ctx.check("import", exec=["python", "-c", "import app; print(app.VALUE)"], on=fix)).evidence
    """
    assert (await engine.run(source=source(body))).output == "new"


@pytest.mark.parametrize("used", ["by name", "on PATH", "not at all"])
async def test_a_copied_environment_imports_this_checkouts_code_in_the_checkout_too(project, engine, tmp_path, used):
    project.commit({"src/app.py": "print('this checkout')\n", ".gitignore": ".venv\n"})
    first = tmp_path / "first"
    await asyncio.to_thread(venv.create, first / ".venv", symlinks=True)
    (first / "src").mkdir()
    (first / "src/app.py").write_text("print('the first checkout')\n")
    (next(first.glob(".venv/lib/*/site-packages")) / "app.pth").write_text(f"{first}/src\n")
    shutil.copytree(first / ".venv", project.root / ".venv", symlinks=True)
    if used == "on PATH":  # as the copy's `activate` leaves it
        os.environ["PATH"] = f"{first}/.venv/bin:{os.environ['PATH']}"
    command = {"by name": ".venv/bin/python -m app", "on PATH": "python -m app", "not at all": "printenv PYTHONPATH"}
    done = await engine.run(source=source(f"return (await ctx.bash({command[used]!r})).stdout"))
    assert str(project.root) not in done.output if used == "not at all" else done.output == "this checkout\n"


async def test_a_huge_untracked_file_is_left_out_and_named(project, engine):
    with (project.root / "dump.bin").open("wb") as file:
        file.truncate(2 * 1024**3)
    done = await engine.run(
        source=source("await ctx.bash('true')\nawait ctx.integrate(await edit(ctx, 'fix', {'a.txt': 'x'}))")
    )
    assert "dump.bin" in engine.report(done.run_id).partition("## Remaining risk")[2]
    assert sum(path.stat().st_size for path in (project.root / ".git").rglob("*")) < 1_000_000


def test_a_real_claude_writer_goes_on_in_its_worktree_after_a_crash(project, anthropic):
    def write(name):
        return lambda request: tool(
            "Write",
            file_path=str(next(state_directory().glob("worktrees/*/0.outer/**/.git")).parent / name),
            content=name,
        )

    anthropic.script(write("before.txt"), hang())
    chat = project.connect()
    body = "return (await ctx.integrate(await ctx.agent.detailed('Write.', schema=str, write=['*.txt']))).files"
    started = chat.run(source(body), wait="0s")
    until(lambda: len(anthropic.requests) == 2)
    project.kill_runner(started)
    anthropic.script(write("after.txt"), output(value="done"))
    assert chat.on(started, "resume")["output"] == ["after.txt", "before.txt"]
    assert "before.txt" in anthropic.requests[0].tool_results[0]
    assert "+before.txt" in chat.report(started, section="patch")
