"""More landings, or more steps with `reads=`, cost no more for each one. Work is counted here, and never timed."""

import pytest

from tests.support.project import source
from weft_engine.files import reading
from weft_engine.git.store import snapshots
from weft_engine.git.wrapper import Git
from weft_engine.steps import repository
from weft_engine.steps.check import CheckStep

YES = {"approved": True}


@pytest.fixture
def calls(monkeypatch):
    """Spies on a function, and gives the list of its calls' arguments."""

    def spy(owner, name):
        seen, real = [], getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given, **more: seen.append(given) or real(*given, **more))
        return seen

    return spy


@pytest.fixture
def scans_last(monkeypatch):
    """However slow the machine is, a scan counts as recent."""
    monkeypatch.setattr(repository, "_LANDING_REUSE_SECONDS", 3600)


def one_by_one(count, command, then=""):
    return source(f"""
        for name in map(str, range({count})):
            fix = await edit(ctx, name, {{name: "new"}})
            await ctx.check(f"tests {{name}}", exec={command}, required=True, on=fix)
            await ctx.integrate(fix)
        {then}
    """)


@pytest.mark.parametrize(("command", "runs"), [("['ls']", 6 + 1), ("['ls', name]", 6 + 1 + 2 + 3 + 5)])
async def test_checks_of_earlier_landings_run_again_a_bounded_number_of_times(engine, calls, command, runs):
    commands = calls(CheckStep, "_execute")
    done = await engine.run(source=one_by_one(6, command))
    assert (await engine.resume(done.run_id)).status == "complete"
    assert len(commands) == runs
    assert engine.report(done.run_id).count("run again after later landings: pass") == 5


async def test_a_patch_that_breaks_the_check_of_an_earlier_landing_does_not_land(project, engine):
    later = 'await ctx.integrate(await edit(ctx, "later", {"broken": ""}))'
    run = await engine.run(source=one_by_one(2, "['test', '!', '-e', 'broken']", later))
    assert "The patch was not landed" in run.error.message
    assert (project.read("1"), project.read("broken")) == ("new", None)


@pytest.mark.parametrize("then", ["", "await ctx.bash('touch build/deployed')"])
async def test_a_check_that_a_later_landing_breaks_stops_the_run_before_it_acts(project, engine, then):
    project.write({"build/empty": ""})
    code = one_by_one(5, "['bash', '-c', f'test {name} != 0 || test -e mended || ! test -e 4']", then)
    run = await engine.run(source=code)
    assert "The required check tests 0 fails on the tree that the landed patches leave" in run.error.message
    assert "pass; run again after later landings: **FAIL**" in engine.report(run.run_id)
    assert ((await engine.resume(run.run_id)).status, project.read("build/deployed")) == ("failed", None)
    project.write({"mended": ""})
    assert (await engine.resume(run.run_id)).status == "complete"
    assert project.read("build/deployed") == ("" if then else None)


async def test_further_landings_start_no_process(project, engine, calls, scans_last):
    processes = calls(Git, "attempt")

    async def land(folder, count):
        body = f"""
            fixes = [await edit(ctx, f"{{n}}", {{f"{folder}/{{n}}": "new"}}) for n in range({count})]
            await ctx.gate("Land")
            await ctx.integrate(fixes[:2])
            for fix in fixes[2:]:
                await ctx.integrate(fix)
        """
        waiting = await engine.run(source=source(body))
        processes.clear()
        assert (await engine.answer(waiting.run_id, "h1", YES)).status == "complete"
        return len(processes)

    assert await land("few", 1) >= await land("many", 5)
    assert project.read("many/4") == "new"


@pytest.mark.parametrize(
    "files",
    [
        {"a.txt": None, "new/file": "new"},
        {".gitignore": "draft\n"},
        {"late": "ignored by the first patch"},
    ],
)
async def test_a_landing_records_the_tree_that_a_scan_would_find(project, engine, scans_last, files):
    project.write({"draft": "untracked"})
    first = {".gitignore": "late\n"} if "late" in files else {"b.txt": "new"}
    run = await engine.run(
        source=source(f"await ctx.integrate([await edit(ctx, 'a', {first}), await edit(ctx, 'b', {files})])")
    )
    *_, last = (event["memo"] for event in project.events(run, "step.ended") if "after" in event.get("memo", {}))
    store = snapshots.ObjectStore.open(project.root, project.root / ".git/weft")
    assert last["after"] == f"{snapshots.scan(store).tree} {project.git('rev-parse', 'HEAD')}"


@pytest.mark.parametrize(("before", "meanwhile"), [("1\n2\n", "1\nmine\n"), ("new\n", "1\n2\n"), ("clash\n", "1\n2\n")])
async def test_a_landing_sees_an_edit_that_came_just_after_the_last_one(
    project, engine, monkeypatch, scans_last, before, meanwhile
):
    project.commit({"c.txt": "1\n2\n"})
    body = """
        fixes = [await edit(ctx, "a", {"a.txt": "new"}), await edit(ctx, "c", {"c.txt": "new\\n"})]
        await ctx.gate("Land")
        return (await ctx.integrate(fixes, on_conflict="skip")).merged
    """
    waiting, wrote = await engine.run(source=source(body)), repository.RunRepository.wrote
    project.write({"c.txt": before})
    edits = [{"c.txt": meanwhile}]

    async def edit_after(*given):
        await wrote(*given)
        project.write(edits.pop() if edits else {})

    monkeypatch.setattr(repository.RunRepository, "wrote", edit_after)
    done = await engine.answer(waiting.run_id, "h1", YES)
    assert (done.output, project.read("c.txt")) == (
        (["a"], meanwhile) if "mine" in meanwhile else (["a", "c"], "new\n")
    )


async def test_a_change_hashes_only_what_it_changed_of_the_files_that_agents_read(project, engine, calls):
    project.commit({f"src/{number}/file": "old" for number in range(6)})
    hashed = calls(reading.Fingerprints, "_hash")
    body = """
        for n in range(6):
            await ask(ctx, f"Read {n}.", reads=[f"src/{n}/*"], **say("ok", usd=1))
            await ctx.fs.write(f"src/{n}/file", "new")
    """
    done = await engine.run(source=source(body))
    assert len(hashed) == 2 * 6
    assert len(project.events(await engine.resume(done.run_id), "step.charged")) == 6


async def test_changes_that_no_tree_shows_are_the_runs_own_too(project, engine):
    (project.root / "link").symlink_to("a.txt")
    project.write({"build/kept.js": "old"})
    project.git("add", "--force", "build")
    globs = ["link", ".env", "build/*.js", "{b.txt,build/late}"]
    body = f"""
        for glob in {globs}:
            await ask(ctx, glob, reads=[glob], **say("ok", usd=1))
        await ctx.bash("for file in a.txt .env build/new.js build/late; do echo new > $file; done")
    """
    done = await engine.run(source=source(body))
    assert len(project.events(await engine.resume(done.run_id), "step.charged")) == len(globs)
    project.write({"build/new.js": "mine"})
    assert len(project.events(await engine.resume(done.run_id, fork=True), "step.charged")) == len(globs) + 1
