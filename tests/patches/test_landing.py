import asyncio
import shutil
from pathlib import Path

import pytest

from tests.patches.conftest import LINES, changed
from tests.support.project import Project, source
from weft_engine import Config, MockProvider

YES = {"approved": True}


def landing(policy="ask"):
    body = f"""
        fixes = [await edit(ctx, "b", {{"b.txt": "mine"}}), await edit(ctx, "a", {{"a.txt": {changed(2, "agent")!r}, "c.txt": "c"}})]
        await ctx.gate("Land")
        ledger = await ctx.integrate(fixes, on_conflict={policy!r})
        return ledger.merged, ledger.conflicts, ledger.skipped
    """
    return source(body)


async def clash(project, engine, policy):
    """The user edits the very line that the second patch changes."""
    waiting = await engine.run(source=landing(policy))
    project.write({"a.txt": changed(2, "user")})
    return await engine.answer(waiting.run_id, "h1", YES)


async def test_the_users_edits_to_other_lines_and_their_index_survive(project, engine):
    waiting = await engine.run(source=landing())
    project.write({"a.txt": changed(8, "user"), "staged.txt": "staged"})
    project.git("add", "staged.txt")
    await engine.answer(waiting.run_id, "h1", YES)
    assert project.read("a.txt") == changed(2, "agent").replace("8\n", "user\n")
    assert project.git("diff", "--cached", "--name-only") == "staged.txt"


@pytest.mark.parametrize(
    ("action", "status", "lands"),
    [("skip", "complete", False), ("abort", "failed", False), ("retry", "complete", True)],
)
async def test_the_answer_to_a_conflict_is_heard_although_the_conflict_has_gone_meanwhile(
    project, engine, action, status, lands
):
    parked = await clash(project, engine, "ask")
    project.write({"a.txt": LINES})
    ended = await engine.answer(parked.run_id, "h2", {"action": action})
    assert (ended.status, project.read("a.txt")) == (status, changed(2, "agent") if lands else LINES)


async def test_a_run_is_stopped_as_asked_although_its_lost_work_has_come_back_meanwhile(project, engine):
    body = """
        await ctx.integrate([await edit(ctx, "b", {"b.txt": "mine"})])
        await ctx.gate("Go on")
        await ctx.bash("touch went-on")
    """
    waiting = await engine.run(source=source(body))
    project.write({"b.txt": LINES})
    assert (await engine.answer(waiting.run_id, "h1", YES)).pending[0].kind == "conflict"
    project.write({"b.txt": "mine"})
    stopped = await engine.answer(waiting.run_id, "h2", {"action": "abort"})
    assert ("stopped, as asked" in stopped.error.message, project.read("went-on")) == (True, None)


@pytest.mark.parametrize(("policy", "action"), [("skip", None), ("fail", None), ("ask", "skip"), ("ask", "abort")])
async def test_a_conflict_changes_not_one_byte_and_leaves_earlier_patches_landed(project, engine, policy, action):
    result = await clash(project, engine, policy)
    if action:
        assert (result.pending[0].kind, "a.txt" in result.pending[0].detail) == ("conflict", True)
        result = await engine.answer(result.run_id, "h2", {"action": action})
    assert [project.read(name) for name in ("a.txt", "b.txt", "c.txt")] == [changed(2, "user"), "mine", None]
    if "skip" in (policy, action):
        assert result.output == (["b"], ["a"], ["a"])
        assert "The patch a conflicted with the tree in a.txt. It was left out." in engine.report(result.run_id)
    else:
        project.write({"a.txt": LINES})
        assert (result.status, (await engine.resume(result.run_id)).output) == ("failed", (["b", "a"], [], []))


async def test_a_conflict_can_be_retried_or_landed_with_markers(project, engine):
    run_id = (await clash(project, engine, "ask")).run_id
    again = await engine.answer(run_id, "h2", {"action": "retry"})
    done = await engine.answer(run_id, again.pending[0].id, {"action": "keep_markers"})
    assert done.output == (["b", "a"], ["a"], [])
    assert all(part in project.read("a.txt") for part in ("<<<<<<<", "user", "agent"))
    assert "left conflict markers in a.txt" in engine.report(run_id)
    assert "in a.txt. It landed with conflict markers." in engine.report(run_id)


async def test_a_conflict_that_was_cleared_by_hand_is_reported(project, engine):
    run_id = (await clash(project, engine, "ask")).run_id
    project.write({"a.txt": LINES})
    await engine.resume(run_id)
    assert "The patch a conflicted with the tree. It landed on a retry." in engine.report(run_id)


@pytest.mark.parametrize(
    ("files", "fault"),
    [
        ({"a.txt": changed(2, "both")}, None),
        ({}, "left conflict markers in a.txt"),
        ({"a.txt": LINES, "x": ""}, "also changed x"),
    ],
)
async def test_a_resolvers_work_lands_only_if_it_is_clean(project, files, fault):
    def resolve(request):
        assert "<<<<<<<" in Path(request.cwd, "a.txt").read_text()
        for name, text in files.items():
            Path(request.cwd, name).write_text(text)
        return "resolved"

    engine = project.engine(providers={"mock": MockProvider().on("resolve:*", resolve)}, config=Config(provider="mock"))
    result = await clash(project, engine, "agent")
    settled = "was to resolve that. It has not landed" if fault else "resolved that, and it landed"
    assert f"in a.txt. The agent resolve:a {settled}." in engine.report(result.run_id)
    if fault:
        assert fault in result.error.message
        assert [project.read(name) for name in ("a.txt", "c.txt", "x")] == [changed(2, "user"), None, None]
    else:
        assert (result.output, project.read("a.txt"), project.read("c.txt")) == (
            (["b", "a"], ["a"], []),
            changed(2, "both"),
            "c",
        )
        assert (await engine.resume(result.run_id)).output == result.output


async def test_two_runs_land_in_one_file_at_once(project):
    codes = [
        source(
            f"fix = await edit(ctx, 'a', {{'a.txt': {changed(n, 'x')!r}}})\nawait ctx.gate('Go')\nawait ctx.integrate(fix)"
        )
        for n in (2, 8)
    ]
    runs = [await project.engine().run(source=code) for code in codes]
    await asyncio.gather(*(project.engine().answer(run.run_id, "h1", YES) for run in runs))
    assert project.read("a.txt") == changed(2, "x").replace("8\n", "x\n")


TWO_LANDINGS = """
    first = await edit(ctx, "first", {"a.txt": "one\\n"})
    await ctx.integrate(first)
    if commits:
        await ctx.git.commit("First", patches=first)
    await ctx.integrate(await edit(ctx, "second", {"a.txt": "one\\ntwo\\n", "new.txt": "new"}))
    await ctx.gate("Finish")
"""


@pytest.mark.parametrize("commits", [False, True])
@pytest.mark.parametrize("loss", ["reset", "clone"])
async def test_landings_and_commits_that_are_gone_are_noticed_and_restored(project, engine, tmp_path, loss, commits):
    start = project.git("rev-parse", "HEAD")
    project.git("clone", "-q", "--no-local", ".", str(tmp_path / "clone"))
    run = await engine.run(source=source(TWO_LANDINGS, "commits: bool"), input=commits)
    assert [request.id for request in (await engine.resume(run.run_id)).pending] == ["h1"]
    assert project.read("a.txt") == "one\ntwo\n"

    if loss == "reset":
        for command in (
            ["reset", "--hard", start],
            ["clean", "-fdx"],
            ["reflog", "expire", "--expire=now", "--all"],
            ["gc", "-q", "--prune=now"],
        ):
            project.git(*command)
    else:
        clone = Project(tmp_path / "clone")
        shutil.copytree(project.directory(run), clone.directory(run))
        project, engine = clone, clone.engine()
    request = (await engine.resume(run.run_id)).pending[-1]
    assert (request.kind, "first" in request.detail, "second" in request.detail) == ("conflict", True, True)
    await engine.answer(run.run_id, request.id, {"action": "restore"})
    done = await engine.answer(run.run_id, "h1", YES)
    assert (done.status, done.spent.usd, project.read("a.txt"), project.read("new.txt")) == (
        "complete",
        2,
        "one\ntwo\n",
        "new",
    )
    assert (project.git("log", "-1", "--format=%s") == "First") == commits


async def test_work_that_is_left_gone_is_not_claimed_or_asked_about_again(project, engine):
    run = await engine.run(
        source=source("await ctx.integrate(await edit(ctx, 'fix', {'a.txt': 'x'}))\nawait ctx.gate('Finish')")
    )
    project.git("checkout", ".")
    asked = await engine.answer(run.run_id, "h1", YES)
    assert (await engine.answer(run.run_id, asked.pending[0].id, {"action": "skip"})).status == "complete"
    assert ((await engine.resume(run.run_id)).status, project.read("a.txt")) == ("complete", LINES)
    report = engine.report(run.run_id)
    assert ("Landed fix" in report, "The patch fix is no longer in the tree" in report) == (False, True)


async def test_what_the_run_itself_undid_is_not_missed(project, engine):
    run = await engine.run(
        source=source("await ctx.integrate(await edit(ctx, 'fix', {'a.txt': 'x'}))\nawait ctx.git.stash.push()")
    )
    project.write({"b.txt": "the user's"})
    assert (await engine.resume(run.run_id)).status == "complete"


async def test_an_edited_fix_replaces_the_landed_one_and_is_checked_and_approved_anew(project, tmp_path):
    seen = []

    def fix(request):
        seen.append(Path(request.cwd, "a.txt").read_text())
        Path(request.cwd, "a.txt").write_text(changed(2, request.prompt))
        Path(request.cwd, f"{request.prompt}.txt").write_text("")
        return "ok"

    body = f"""
        await ctx.integrate(await ctx.agent.detailed(PROMPT, schema=str, write=["**"], key="fix"))
        await ctx.check("tests", exec=["bash", "-c", "sed -n 2p a.txt >> {tmp_path}/checked"], required=True)
        await ctx.gate("Deploy")
        await ctx.bash("echo x >> {tmp_path}/deployed")
    """
    engine = project.engine(providers={"mock": MockProvider().on("*", fix)}, config=Config(provider="mock"))
    run = await engine.run(source=source(body, before="PROMPT = 'old'"))
    await engine.answer(run.run_id, "h1", YES)

    again = await engine.resume(run.run_id, source=source(body, before="PROMPT = 'new'"))
    assert (seen, project.read("a.txt"), project.read("old.txt")) == ([LINES, LINES], changed(2, "new"), None)
    assert ((tmp_path / "checked").read_text(), again.pending[0].question) == ("old\nnew\n", "Deploy")
    unsure = await engine.answer(run.run_id, "h2", YES)
    assert (unsure.pending[0].kind, (tmp_path / "deployed").read_text()) == ("uncertain", "x\n")
    await engine.answer(run.run_id, "h3", {"action": "rerun"})
    assert ((await engine.resume(run.run_id)).status, len(seen)) == ("complete", 2)

    back = await engine.resume(run.run_id, source=source(body, before="PROMPT = 'old'"))
    assert (len(seen), project.read("a.txt"), project.read("new.txt"), back.error) == (2, changed(2, "old"), None, None)


async def test_an_approval_lapses_when_its_patch_changes(engine):
    body = "fix = await edit(ctx, 'fix', {{'a.txt': {!r}}})\nawait ctx.gate('Land', patch=fix, key='land')\nawait ctx.discard(fix)"
    run = await engine.run(source=source(body.format("one")))
    await engine.answer(run.run_id, "h1", YES)
    assert (
        "+two"
        in (await engine.resume(run.run_id, source=source(body.format("two")))).pending[0].about["patches"][0]["diff"]
    )


async def test_clean_stash_and_gc_lose_no_patch(project, engine):
    project.write({"dirty.txt": "dirty"})
    body = """
        fix = await edit(ctx, "fix", {"a.txt": "new"})
        await ctx.gate("Go")
        return (await ctx.check("tests", exec=["grep", "new", "a.txt"], on=fix)).status, (await ctx.integrate(fix)).files
    """
    run = await engine.run(source=source(body))
    for command in (["stash", "-a"], ["clean", "-fdx"], ["gc", "-q", "--prune=now"]):
        project.git(*command)
    assert (await engine.answer(run.run_id, "h1", YES)).output == ("pass", ["a.txt"])


async def test_the_report_says_when_landed_lines_were_changed_and_when_a_file_was_ignored(project, engine):
    body = (
        "await ctx.integrate([await edit(ctx, 'fix', {'a.txt': 'x'}), await edit(ctx, 'env', {'.env': 'x'}, ['.env'])])"
    )
    run = await engine.run(source=source(body))
    project.write({"a.txt": "the user's"})
    report = engine.report((await engine.resume(run.run_id)).run_id)
    assert "Lines of the patch fix have been changed" in report
    assert "The patch of env lacks files that are ignored or large: .env" in report


@pytest.mark.parametrize("then", ["undo", "commit"])
async def test_a_rename_that_changes_only_the_case_lands_where_git_ignores_case(project, then):
    """With `--basetemp` on a file system that ignores case, this covers that too."""

    def rename(request):
        for old, new in (("notes.md", "NOTES.md"), ("Lib", "lib")):
            Path(request.cwd, old).rename(Path(request.cwd, new))
        Path(request.cwd, "NOTES.md").write_text(changed(2, "agent"))
        return "done"

    def names():
        on_disk = [path.name for path in project.root.iterdir() if path.name.lower() in ("notes.md", "lib")]
        return sorted(on_disk), project.git("ls-files", ":(icase)notes.md", ":(icase)lib").split()

    project.git("config", "core.ignoreCase", "true")
    project.commit({"notes.md": LINES, "Lib/code.py": "code\n", ".gitignore": "*.log\n"})
    project.write({"Lib/kept.log": ""} if (project.root / ".GIT").exists() else {})
    engine = project.engine(providers={"mock": MockProvider().on("*", rename)})
    body = f"""
        await ctx.integrate(fix := await ctx.agent.detailed("Rename.", schema=str, write=["**"], provider="mock"))
        await ctx.gate("Go on")
        if {then == "commit"}:
            await ctx.git.add(["."])
            await ctx.git.commit("Rename")
    """
    run = await engine.run(source=source(body))
    run = await engine.answer(run.run_id, "h1", YES)
    assert (run.status, project.read("NOTES.md")) == ("complete", changed(2, "agent"))
    assert names() == (["NOTES.md", "lib"], ["NOTES.md", "lib/code.py"])
    if then == "undo":
        await engine.control(run.run_id, "undo")
        assert names() == (["Lib", "notes.md"], ["Lib/code.py", "notes.md"])
    assert project.git("status", "--porcelain") == ""
