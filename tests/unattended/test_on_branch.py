"""A run on a branch and in a checkout of its own."""

import json
import shutil
import sys
import time
from pathlib import Path

import pytest

from tests.support.project import Project, source
from tests.support.terminal import in_process
from tests.support.waits import until
from weft_engine.errors import UsageError
from weft_engine.git.discovery import locate
from weft_engine.schedules.records import Schedules
from weft_engine.service.gc import collect
from weft_engine.testing import run_workflow

LAND = 'fix = await edit(ctx, "fix", {"a.txt": "fixed"})\nawait ctx.integrate([fix])\n'
GATE = 'await ctx.gate("Go on", risk="high")\n'
YES = {"approved": True}


def checkout_of(project):
    """All that the user has: every file, the index and HEAD."""
    files = (path for path in project.root.rglob("*") if path.is_file() and ".git" not in path.parts)
    own = [project.root / ".git" / name for name in ("index", "HEAD")]
    return {path: path.read_bytes() for path in (*files, *own)}, project.git("rev-parse", "HEAD")


def subjects(project, branch="night"):
    return project.git("log", "--format=%s", f"main..{branch}").splitlines()


def worktrees(project):
    return [line.split()[0] for line in project.git("worktree", "list").splitlines()[1:]]


async def test_the_work_goes_on_the_branch_and_the_users_checkout_never_changes(project):
    project.commit({".gitignore": "node_modules/\n.claude/\n"})
    project.write({"node_modules/x/index.js": "installed", "README.md": "staged"})
    project.git("add", "README.md")
    project.write({".gitignore": "node_modules/\n.claude/\n.env\n", ".env": "KEY=1"})
    project.write({".claude/settings.local.json": '{"permissions": {"deny": ["Read(./README.md)"]}}'})
    before, engine = checkout_of(project), project.engine()
    body = f"""{LAND}{GATE}await ctx.git.commit("Fix", patches=[fix])
seen = await ctx.bash("cat README.md node_modules/x/index.js; echo more | tee b.txt node_modules/x/index.js", risk="low")
try:
    await ctx.fs.read("README.md")
except StepError as error:
    return [seen.stdout, error.code]
"""
    waiting = await engine.run(source=source(body), on_branch="night")
    assert (waiting.status, waiting.branch, project.git("show", "night:a.txt")) == ("waiting", "night", "fixed")
    assert checkout_of(project) == before

    done = await engine.answer(waiting.run_id, "h1", YES)
    assert (done.output, done.error) == (["# A project\ninstalledmore\n", "denied"], None)
    assert subjects(project) == ["Apply the changes of the workflow main", "Fix"]
    assert project.git("diff", "--name-only", "main", "night").split() == ["a.txt", "b.txt"]
    assert (checkout_of(project), worktrees(project)) == (before, [])
    assert project.git("rev-parse", "night")[:12] in engine.report(done.run_id)


async def test_an_undo_acts_on_the_branch(project):
    project.write({"a.txt": "fixed"})
    engine = project.engine()
    run = await engine.run(source=source(LAND), on_branch="night")
    await engine.control(run.run_id, "undo")
    assert (subjects(project), project.read("a.txt"), worktrees(project)) == ([], "fixed", [])


async def test_an_undo_of_a_merged_and_deleted_branch_is_a_commit_that_can_be_merged(project):
    engine = project.engine()
    run = await engine.run(source=source(LAND), on_branch="night")
    project.git("merge", "-q", "night")
    project.git("branch", "-d", "night")
    undone = await engine.control(run.run_id, "undo")
    assert "changed only the branch night" in undone.caveats[0]
    assert (subjects(project), project.read("a.txt")) == (["Undo changes of the workflow main"], "fixed")
    project.git("merge", "-q", "night")
    assert project.read("a.txt") is None


async def test_a_failed_check_is_not_said_to_be_of_the_users_files(project):
    check = 'await ctx.check("tests", exec=["test", "-f", "a.txt"], required=True{})\n'
    body = check.format("") + 'fix = await edit(ctx, "fix", {"a.txt": "a"})\n' + check.format(", on=fix") + GATE
    run = await project.engine().run(source=source(body), on_branch="night")
    assert run.caveats[0].startswith("The required check tests failed on night as it is. It passes with fix")


async def test_a_failed_run_keeps_its_work_and_goes_on_from_what_the_user_added(project):
    engine = project.engine()
    failed = await engine.run(source=source(LAND + "raise ValueError"), on_branch="night")
    project.git("switch", "-q", "night")
    mine = project.commit({"mine.txt": "mine"}, "Mine")
    fixed = source(LAND + 'return (await ctx.bash("cat a.txt mine.txt | tee c.txt", risk="low")).stdout')
    with pytest.raises(UsageError, match="night, which is checked out in"):
        await engine.resume(failed.run_id, source=fixed)
    project.git("switch", "-q", "main")
    await engine.dry_run(failed.run_id, source=fixed)
    assert project.git("rev-parse", "night") == mine

    fork = await engine.resume(failed.run_id, source=fixed, fork=True)
    assert (fork.output, project.git("show", f"{fork.branch}:c.txt")) == ("fixedmine", "fixedmine")
    assert project.git("rev-parse", "night") == mine
    done = await engine.resume(failed.run_id, source=fixed)
    assert (done.output, done.spent.usd, project.git("rev-parse", "night^")) == ("fixedmine", 1, mine)


async def test_submodules_are_there_at_their_commits_and_work_in_them_is_kept(project, tmp_path, first_commit):
    library, inner = Project(tmp_path / "library"), Project(tmp_path / "inner")
    local = ("-c", "protocol.file.allow=always", "submodule", "--quiet")
    for repository in (library, inner):
        repository.copy_of(first_commit)
    for parent, child in ((library, inner), (project, library)):
        parent.git(*local, "add", str(child.root), child.root.name)
        parent.git("commit", "-qm", "Add a submodule")
    project.git(*local, "update", "--init", "--recursive")
    project.git("switch", "-qc", "newer")
    Project(project.root / "library").commit({"README.md": "newer"})
    project.git("commit", "-qam", "Move the submodule")
    project.git("switch", "-q", "main")
    project.configure_user(approval={"tiers": {"medium": "auto"}})
    engine, before = project.engine(), checkout_of(project)

    read = 'return (await ctx.bash("cat library/README.md library/inner/README.md")).stdout'
    done = await engine.run(source=source(f'await ctx.git.merge("newer")\n{read}'), on_branch="night")
    assert (done.output, worktrees(project)) == ("# A project\n" * 2, [])
    assert project.git("rev-parse", "night") == project.git("rev-parse", "newer")

    commit = 'await ctx.bash("git -C library commit --allow-empty -m Mine")'
    waiting = await engine.run(source=source(f"{GATE}{commit}\n{read}"), on_branch="later")
    project.git("branch", "-f", "later", "newer")
    done = await engine.answer(waiting.run_id, "h1", YES)
    (checkout,) = worktrees(project)
    assert (done.output, checkout_of(project)) == ("newer# A project\n", before)
    assert any("library" in caveat and checkout in caveat for caveat in done.caveats)

    project.git("update-index", "--cacheinfo", f"160000,{'1' * 40},library")
    project.git("commit", "-qm", "Name a commit that was never fetched")
    with pytest.raises(UsageError, match="git submodule update"):
        await engine.run(source=source("pass"), on_branch="refused")


async def test_work_survives_a_deleted_checkout_and_is_kept_if_git_would_not_take_it(project):
    project.commit({".gitignore": "out/\n"})
    engine = project.engine()
    body = LAND + GATE + 'await ctx.fs.write("out/notes.md", "paid for")'
    run = await engine.run(source=source(body), on_branch="night")
    (checkout,) = worktrees(project)
    shutil.rmtree(checkout)
    done = await engine.answer(run.run_id, "h1", YES)
    assert (done.status, project.git("show", "night:a.txt")) == ("complete", "fixed")
    assert any("out/notes.md" in caveat and checkout in caveat for caveat in done.caveats)
    collect(locate(project.root), "0s", dry_run=False)
    assert Path(checkout, "out/notes.md").read_text() == "paid for"


async def test_commands_and_checks_import_the_runs_code_and_not_the_users(project, monkeypatch):
    project.commit({".gitignore": ".venv\n__pycache__\n", "src/lib.py": "WHOSE = 'user'"})
    site = f".venv/lib/python{sys.version_info[0]}.{sys.version_info[1]}/site-packages"
    tool = f"#!{project.root}/.venv/bin/python\nimport lib, dep; print(lib.WHOSE)"
    base = Path(sys.executable).resolve()
    project.write({f"{site}/lib.pth": f"{project.root}/src\n", f"{site}/dep.py": "", ".venv/bin/tool": tool})
    project.write({".venv/pyvenv.cfg": f"home = {base.parent}\n"})
    (project.root / ".venv/bin/python").symlink_to(base)
    (project.root / ".venv/bin/tool").chmod(0o755)
    monkeypatch.setenv("PATH", f"{project.root}/.venv/bin", prepend=":")
    body = """
        fix = await edit(ctx, "fix", {"src/lib.py": "WHOSE = 'agent'"})
        on_patch = await ctx.exec(["tool"], on=fix, idempotent=True)
        await ctx.integrate([fix])
        return [on_patch.stdout + on_patch.stderr, (await ctx.exec(["tool"], idempotent=True)).stdout]
    """
    assert (await project.engine().run(source=source(body), on_branch="night")).output == ["agent\n"] * 2


@pytest.mark.parametrize("name", ["main", "main/x", "", "a b", "-x", "HEAD", "@{-1}", "a..b"])
async def test_a_name_that_is_taken_or_invalid_is_refused(project, name):
    with pytest.raises(UsageError, match="on_branch"):
        await project.engine().run(source=source("pass"), on_branch=name)
    assert project.git("branch", "--format=%(refname)") == "refs/heads/main"


async def test_in_the_harness_too_the_work_goes_on_the_branch():
    code, files = source(f"{LAND}{GATE}return ctx.run.on_branch"), {"a.txt": "broken", "b.txt": "b"}
    done = await run_workflow(source=code, files=files, answers={"*": True}, on_branch="night")
    assert (done.output, done.branch, done.files) == ("night", "night", files)
    assert done.branch_files == {"a.txt": "fixed", "b.txt": "b"}
    undone = await run_workflow(source=code, files=files, answers={"*": True}, on_branch="night", undo=True)
    assert undone.branch_files == files


def test_a_killed_run_is_saved_by_a_cancel_and_a_schedule_takes_the_next_free_name(project, monkeypatch, capsys):
    weft = in_process(project, monkeypatch, capsys)
    project.workflow("slow", source(LAND + "await ask(ctx, 'wait', key='wait', **say('x', delay='1m'))"))
    run = weft("run", "slow", "--on-branch", "night", "--detach", "--json").json
    until(lambda: any(event.get("key") == "wait" for event in project.events(run)))
    project.kill_runner(run)
    assert weft("cancel", "last", "--json").json["branch"] == "night"
    assert project.git("show", "night:a.txt") == "fixed"

    project.workflow("job", source(LAND))
    added = weft("schedule", "add", "job", "--cron", "@daily", "--on-branch", "night", "--json").json
    project.git("switch", "-qc", "other")
    project.commit({"other.txt": "not the schedule's"})
    file = project.root / ".git/weft/schedules" / f"{added['id']}.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"due": time.time()}))
    weft("schedule", "waker", "--detach")
    fired = until(lambda: Schedules(locate(project.root).home).load(added["id"]).run_id)
    reply = weft("status", fired, "--watch", "--json").json
    assert (reply["status"], reply["branch"].startswith("night-20")) == ("complete", True)
    assert (project.git("diff", "--name-only", "main", reply["branch"]), project.read("a.txt")) == ("a.txt", None)
