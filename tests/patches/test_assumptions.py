"""An effect happens where it was meant, or it asks."""

import asyncio
import os
import subprocess

import pytest

from tests.patches.conftest import LINES, changed
from tests.support.project import source
from tests.support.waits import until
from weft_engine import MockProvider, UsageError

YES = {"approved": True}
GATE = "await ctx.gate('Go on')\n"
FIX = f"fix = await edit(ctx, 'fix', {{'a.txt': {changed(2, 'agent')!r}}})\n"


@pytest.fixture(autouse=True)
def branches(project, files, tmp_path):
    """The user is on `feature`, one commit ahead of `main`."""
    for name in ("origin", "elsewhere"):
        project.git("init", "-q", "--bare", str(tmp_path / name))
    project.git("remote", "add", "origin", str(tmp_path / "origin"))
    project.git("checkout", "-qb", "feature")
    project.commit({"feature.txt": "x"})


def everything(project):
    files = {path.name: path.read_bytes() for path in project.root.iterdir() if path.is_file()}
    return files, project.git("show-ref"), project.git("status", "-sb"), project.git("ls-remote", "origin")


async def reply(engine, run, answer=YES):
    (request,) = run.pending
    answer = {"action": answer} if isinstance(answer, str) else answer
    return await engine.answer(run.run_id, request.id, answer, confirm=request.confirm)


async def conflict(project, engine, body, meddle, *words):
    """The run, once `meddle` at its gate has led to a conflict that has `words`, and nothing was done."""
    waiting = await engine.run(source=source(body))
    meddle()
    before = everything(project)
    asked = await reply(engine, waiting)
    assert [request.kind for request in asked.pending] == ["conflict"], (asked.status, asked.error)
    assert ([word for word in words if word not in asked.pending[0].detail], everything(project)) == ([], before)
    return asked


@pytest.mark.parametrize(
    "body",
    [
        f"{FIX}{GATE}await ctx.integrate(fix)",
        f"{FIX}await ctx.integrate(fix)\n{GATE}await ctx.git.commit('Fix', patches=fix)",
        f"{GATE}await ctx.fs.write('new', 'x')",
        f"{GATE}await ctx.bash('touch new')",
        f"{GATE}await ctx.git.tag('v1')",
        f"{GATE}await ctx.git.branch.create('side')",
        f"{GATE}await ctx.parallel(['a', 'b'], lambda name: ask(ctx, name, **say('x')))",
        f"{GATE}await ctx.fs.read('a.txt')",
        f"{GATE}await ctx.check('tests', exec=['test', '-e', 'feature.txt'], required=True)",
        "await ctx.git.reset('HEAD~1')",
        "await ctx.bash('touch new', risk='high')",
    ],
)
async def test_nothing_happens_on_a_branch_that_the_user_went_to_at_a_gate(project, engine, body):
    main = project.git("rev-parse", "main")
    asked = await conflict(project, engine, body, lambda: project.git("checkout", "-q", "main"), "feature", "main")
    done = await reply(engine, asked, "switch")
    assert (done.status, project.git("branch", "--show-current")) == ("complete", "feature")
    assert project.git("rev-parse", "main") == main


async def test_each_answer_about_a_branch_is_obeyed(project, engine):
    body = f"{FIX}{GATE}await ctx.integrate(fix)\nawait ctx.git.commit('Fix', patches=fix)"
    asked = await conflict(project, engine, body, lambda: project.git("checkout", "-q", "main"))
    asked = await reply(engine, asked, "retry")
    project.git("checkout", "-q", "feature")
    stopped = await reply(engine, asked, "abort")  # although the trouble is over
    assert (stopped.status, project.read("a.txt")) == ("failed", LINES)
    project.git("checkout", "-q", "main")
    asked = await engine.resume(stopped.run_id)
    project.git("checkout", "-qb", "third")
    asked = await reply(engine, asked, "proceed")  # which was said of main
    assert "third" in asked.pending[0].question
    done = await reply(engine, asked, "proceed")
    assert (done.status, project.git("log", "-1", "--format=%s", "third")) == ("complete", "Fix")
    assert ("third" in done.caveats[-1], '"Fix"` on third' in engine.report(done.run_id).replace("\\", "")) == (
        True,
        True,
    )


async def test_what_a_person_had_to_approve_only_a_person_may_send_elsewhere(project, engine):
    body = "await ctx.gate('Go on', person_only=True)\nawait ctx.git.tag('v1')"
    asked = await conflict(project, engine, body, lambda: project.git("checkout", "-q", "main"))
    assert asked.pending[0].answer_by == "person"


async def test_two_runs_that_each_make_a_branch_each_commit_on_their_own(project, engine):
    body = "await ctx.git.branch.create('{0}', checkout=True)\n" + GATE
    body += "await ctx.fs.write('{0}', 'x')\nawait ctx.git.commit('{0}', paths=['{0}'])"
    one, two = [await engine.run(source=source(body.format(name))) for name in ("one", "two")]
    assert (await reply(engine, two)).status == "complete"
    assert (await reply(engine, await reply(engine, one), "restore")).status == "complete"
    assert [project.git("log", "--format=%s", f"feature..{name}") for name in ("one", "two")] == ["one", "two"]


async def test_a_switch_while_an_agent_works_is_noticed_with_no_wait(project):
    def meddle(request):
        project.git("checkout", "-q", "main")
        return "done"

    engine = project.engine(providers={"mock": MockProvider().on("*", meddle)})
    asked = await engine.run(source=source("await ask(ctx, 'a', provider='mock')\nawait ctx.git.tag('v1')"))
    assert (asked.pending[0].kind, project.git("tag"), "wrong branch" in asked.caveats[0]) == ("conflict", "", True)


async def test_a_push_is_for_the_branch_that_was_approved(project, engine):
    def fast_forward():
        project.git("checkout", "-q", "main")
        project.git("merge", "-q", "--ff-only", "feature")

    asked = await conflict(project, engine, "await ctx.git.push()", fast_forward, "feature", "main")
    project.git("checkout", "-q", "feature")
    assert (await reply(engine, asked, "retry")).status == "complete"
    assert project.git("ls-remote", "origin").split()[1::2] == ["refs/heads/feature"]


@pytest.mark.parametrize(
    ("body", "line", "word"),
    [
        ("await ctx.git.push()", "git remote set-url origin ../elsewhere", "elsewhere"),
        ("await ctx.git.push(force=True)", "git push -q origin main:feature", "remote has moved"),
        ("await ctx.git.reset('main', mode='hard')", "echo mine >> a.txt", "a.txt"),
        ("await ctx.git.reset('main')", "git branch -f main main~1", "main has moved"),
        ("await ctx.git.clean()", "echo mine > notes", "notes"),
        ("await ctx.git.checkout('a.txt', discard=True)", "echo mine >> a.txt", "a.txt"),
        ("await ctx.bash('touch new', risk='high')", "git commit -qm More --allow-empty", "HEAD has moved"),
        (f"{GATE}await ctx.git.tag('v1')", "git commit -qm More --allow-empty", "HEAD has moved"),
        (f"await ctx.fs.write('a.txt', 'x')\nawait ctx.git.stash.push()\n{GATE}await ctx.git.stash.pop()", "echo mine >> b.txt; git stash -q", "stash"),
        (f"await ctx.fs.write('a.txt', 'x')\nawait ctx.git.add(['a.txt'])\n{GATE}await ctx.git.commit('m')", "git rm -q b.txt", "staged"),
        (f"await ctx.fs.write('a.txt', 'x')\n{GATE}await ctx.git.commit('m', paths=['a.txt'])", "echo mine >> a.txt", "a.txt"),
        (f"{FIX}{GATE}await ctx.git.add(['.'])", "echo mine > notes", "notes"),
        (f"{GATE}await ctx.git.add(['.'])", "rm b.txt", "b.txt"),
        (f"{GATE}await ctx.git.commit('m', paths=['.'])", "git rm -q b.txt", "b.txt"),
        (f"{GATE}await ctx.fs.write('a.txt', 'x')", "mv README.md a.txt", "a.txt"),
        (f"{FIX}{GATE}await ctx.integrate(fix)", "git merge -q --no-ff --no-commit $(git commit-tree -p HEAD -m Side HEAD^{tree})", "merge is half finished"),
        (f"{GATE}await ctx.fs.write('new', 'x')", "GIT_SEQUENCE_EDITOR='sed -i s/^pick/edit/' git rebase -qi main", "rebase is half finished"),
        (f"await ctx.fs.read('a.txt')\n{GATE}await ctx.fs.write('./a.txt', 'x')", "rm a.txt", "since this run read it"),
        (f"await ctx.fs.stat('new')\n{GATE}await ctx.fs.write('new', 'x')", "echo mine > new", "found it missing"),
        (f"await ctx.fs.write('.env', 'x')\n{GATE}await ctx.fs.write('.env', 'y')", "echo mine >> .env", "wrote it"),
        (f"{GATE}await ctx.fs.write('a.txt', 'x')", "echo mine >> a.txt", "since this run began"),
    ],
)  # fmt: skip
async def test_whatever_else_an_effect_assumes_is_checked(project, engine, body, line, word):
    await conflict(project, engine, body, lambda: subprocess.run(line, shell=True, cwd=project.root, check=True), word)


async def test_what_was_dirty_before_the_run_and_is_staged_during_it_is_not_committed_unasked(project, engine):
    project.write({"b.txt": "mine"})
    await conflict(project, engine, f"{GATE}await ctx.git.commit('m')", lambda: project.git("add", "b.txt"), "staged")


async def test_what_was_staged_or_deleted_before_the_run_is_no_conflict(project, engine):
    project.git("rm", "-q", "a.txt")
    (project.root / "b.txt").unlink()
    waiting = await engine.run(source=source(f"{GATE}await ctx.git.add(['.'])\nawait ctx.git.commit('m')"))
    assert ((await reply(engine, waiting)).status, project.git("status", "-s")) == ("complete", "")


@pytest.mark.parametrize(
    "change",
    [
        "await ctx.bash('echo run >> a.txt')",
        "await ctx.check('format', exec=['sh', '-c', 'echo run >> a.txt'])",
        f"await ctx.integrate(await edit(ctx, 'fix', {{'a.txt': {changed(2, 'agent') + 'mine'!r}}}))",
    ],
)
async def test_an_edit_before_the_runs_first_change_of_that_file_is_not_taken_for_its_own(project, engine, change):
    waiting = await engine.run(source=source(f"{GATE}{change}\n{GATE}await ctx.git.add(['a.txt'])"))
    project.write({"a.txt": LINES + "mine"})
    asked = await reply(engine, await reply(engine, waiting))
    assert "a.txt has been changed from outside" in asked.pending[0].question


@pytest.mark.parametrize(("action", "text"), [("skip", "mine"), ("proceed", LINES + "run")])
async def test_what_the_user_saved_since_a_read_is_not_overwritten_unasked(project, engine, action, text):
    body = f"old = await ctx.fs.read('a.txt')\n{GATE}await ctx.bash('true')\nawait ctx.fs.write('a.txt', old.content + 'run')"
    done = await reply(engine, await conflict(project, engine, body, lambda: project.write({"a.txt": "mine"})), action)
    assert (done.status, project.read("a.txt")) == ("complete", text)
    assert any("a.txt has been changed from outside" in caveat for caveat in done.caveats)


@pytest.mark.parametrize(("path", "status"), [("a.txt", "waiting"), ("generated", "complete")])
async def test_a_file_that_is_saved_while_a_check_runs_is_the_users_unless_it_is_new(engine, path, status):
    body = f"await ctx.check('tests', exec=['sh', '-c', 'echo saved >> {path}'])\nawait ctx.git.add(['.'])"
    assert (await engine.run(source=source(body))).status == status


async def test_what_cannot_be_undone_is_confirmed_again_after_a_change(project, engine):
    asked = await conflict(project, engine, "await ctx.git.clean()", lambda: project.write({"notes": "mine"}))
    again = await reply(engine, asked, "proceed")
    assert ("notes" in again.pending[0].detail, bool(again.pending[0].confirm), project.read("notes")) == (
        True,
        True,
        "mine",
    )
    assert ((await reply(engine, again)).status, project.read("notes")) == ("complete", None)


async def test_the_runs_own_changes_and_the_users_other_work_are_no_conflict(project, engine):
    body = f"""
{FIX}await ctx.fs.read('a.txt')
await ctx.fs.write('.env', 'x')
{GATE}await ctx.integrate(fix)
await ctx.bash('echo more | tee -a a.txt .env')
await ctx.fs.write('a.txt', 'rewritten')
await ctx.fs.write('.env', 'y')
await ctx.bash('git checkout -qb own && git add a.txt')
await ctx.git.commit('Own')
await ctx.git.tag('v1')
"""
    waiting = await engine.run(source=source(body))
    project.git("checkout", "-q", "main")
    project.git("checkout", "-q", "feature")
    project.commit({"b.txt": "the user's"})
    project.write({"notes": "mine"})
    done = await reply(engine, waiting)
    assert (done.status, project.git("show", "--format=%D", "--name-only")) == (
        "complete",
        "HEAD -> own, tag: v1\n\na.txt",
    )


@pytest.mark.parametrize(
    "line",
    ["touch a.txt b.txt notes", "git stash -qu; git checkout -q main; git checkout -q feature; git stash pop -q"],
)
async def test_a_file_that_only_got_a_new_time_is_no_conflict(project, engine, line):
    project.write({"b.txt": "dirty", "notes": "untracked"})
    body = f"{GATE}await ctx.parallel(['a.txt', 'b.txt', 'feature.txt'], lambda path: ctx.fs.write(path, 'run'))\n"
    waiting = await engine.run(source=source(f"{body}await ctx.git.add(['.'])"))
    subprocess.run(line, shell=True, cwd=project.root, check=True)
    assert ((await reply(engine, waiting)).status, project.read("b.txt")) == ("complete", "run")


@pytest.mark.parametrize("step", ["bash('./release')", "check('release', exec=['./release'])"])
async def test_what_a_script_does_with_git_is_the_runs_own(project, engine, step):
    script = "git switch -qc release && git commit -qm Release --allow-empty && echo x > new && git add new"
    project.write({"release": f"#!/bin/sh\n{script}\n"})
    (project.root / "release").chmod(0o755)
    done = await engine.run(source=source(f"await ctx.{step}\nawait ctx.git.tag('v1')\nawait ctx.git.commit('New')"))
    assert (done.status, project.git("log", "-2", "--format=%s %D")) == (
        "complete",
        "New HEAD -> release\nRelease tag: v1",
    )


async def test_other_lanes_follow_a_commands_switch_before_it_ends(engine):
    body = """
        async def meanwhile():
            await ctx.bash('until [ -e .git/switched ]; do sleep 0.01; done')
            await ctx.bash('touch .git/seen')
        switches = 'git switch -q main; touch .git/switched; until [ -e .git/seen ]; do sleep 0.01; done'
        await asyncio.gather(meanwhile(), ctx.bash(switches, timeout='10s'))
    """
    done = await engine.run(source=source(body))
    assert (done.status, done.caveats) == ("complete", [])


@pytest.mark.parametrize(
    "line",
    [
        "git branch --show-current; git symbolic-ref HEAD; git checkout -- a.txt; git switch missing",
        "git init -q ../other; git -C ../other switch -qc main",
    ],
)
async def test_the_users_switch_during_a_command_is_not_taken_for_the_commands(project, engine, line):
    waits = f"touch .git/begun; until [ -e .git/switched ]; do sleep 0.01; done; {line}; true"
    running = asyncio.create_task(engine.run(source=source(f"await ctx.bash({waits!r})\nawait ctx.git.tag('v1')")))
    await asyncio.to_thread(until, (project.root / ".git/begun").exists)
    project.git("checkout", "-q", "main")
    project.write({".git/switched": ""})
    asked = await running
    assert ("but main is checked out" in asked.pending[0].question, "wrong branch" in asked.caveats[0]) == (True, True)


@pytest.mark.parametrize(
    ("line", "actions"),
    [
        ("git commit -q --amend -m Better", None),
        ("git rebase -q --onto $(git commit-tree -p main -m New main^{tree}) main", None),
        ("git rebase -q --onto HEAD~2 HEAD~1", ["retry", "skip", "abort"]),
    ],
)
async def test_commits_that_were_rebased_or_reworded_are_not_gone(project, engine, line, actions):
    commits = "".join(f"await ctx.fs.write('{n}', 'x')\nawait ctx.git.commit('{n}', paths=['{n}'])\n" for n in "12")
    waiting = await engine.run(source=source(f"{commits}{GATE}await ctx.bash('true')"))
    subprocess.run(line, shell=True, cwd=project.root, check=True)
    then = await reply(engine, waiting)
    assert (None if then.status == "complete" else then.pending[0].schema["properties"]["action"]["enum"]) == actions


async def test_no_commit_is_made_that_a_locked_index_could_not_follow(project, engine):
    body = f"{FIX}await ctx.integrate(fix)\n{GATE}await ctx.git.commit('Fix', patches=fix)"
    waiting, before = await engine.run(source=source(body)), project.git("rev-parse", "HEAD")
    project.write({".git/index.lock": ""})
    failed = await reply(engine, waiting)
    assert ("index.lock" in failed.error.message, project.git("rev-parse", "HEAD")) == (True, before)
    (project.root / ".git/index.lock").unlink()
    assert ((await engine.resume(failed.run_id)).status, project.git("status", "-s")) == ("complete", "")


async def test_a_resume_or_a_child_does_not_run_another_branchs_code(project, engine):
    job = source(f"{GATE}return await ctx.workflow('child')")
    project.commit({".weft/workflows/job.py": job, ".weft/workflows/child.py": source("return 'ours'")})
    waiting = await engine.run("job")
    project.git("checkout", "-qb", "theirs")
    project.commit({".weft/workflows/child.py": source("return 'theirs'")})
    assert "has other code for .weft/workflows/child.py" in (await reply(engine, waiting)).error.message
    project.commit({".weft/workflows/job.py": source("return 'theirs'")})
    with pytest.raises(UsageError, match=r"works on feature, but theirs is checked out.*job\.py"):
        await engine.resume(waiting.run_id)
    project.git("checkout", "-qb", "mended", "feature")
    project.workflow("child", source("return 'mended'"))  # an edit is the user's own, on any branch
    assert (await engine.resume(waiting.run_id)).output == "mended"


async def test_a_fix_at_its_gate_is_not_said_to_fail_the_check_that_it_mends(engine):
    check = "await ctx.check('tests', exec=['grep', 'agent', 'a.txt']{})\n"
    waiting = await engine.run(source=source(f"{check.format('')}{FIX}{check.format(', on=fix')}{GATE}"))
    assert waiting.caveats == []
    waiting = await engine.run(source=source(f"{check.format(', required=True')}{FIX}{check.format(', on=fix')}{GATE}"))
    assert waiting.caveats == [
        "The required check tests failed on your files as they are. It passes with fix, which has not landed."
    ]


async def test_readers_go_on_where_a_new_branch_has_the_same_files(project, engine):
    waiting = await engine.run(source=source(f"{GATE}return await ask(ctx, 'a', **say('x'))"))
    project.git("checkout", "-qb", "renamed")
    assert (await reply(engine, waiting)).output == "x"


async def test_a_landed_patch_is_not_restored_onto_another_branch(project, engine):
    def commit_and_leave():
        project.git("commit", "-qam", "Take the fix")
        project.git("checkout", "-q", "main")

    asked = await conflict(project, engine, f"{FIX}await ctx.integrate(fix)\n{GATE}", commit_and_leave, "main")
    assert (await reply(engine, asked, "switch")).status == "complete"


@pytest.mark.parametrize("options", [[], ["--sparse-index"]])
@pytest.mark.parametrize("path", ["far/real.txt", "far", "far/real.txt/below"])
async def test_a_file_outside_a_sparse_checkout_is_not_created_over(project, engine, options, path):
    project.commit({"far/real.txt": "real", "near/x": "x"})
    project.git("sparse-checkout", "set", *options, "near")
    for body in (f"await ctx.integrate(await edit(ctx, 'w', {{{path!r}: 'x'}}))", f"await ctx.fs.write({path!r}, 'x')"):
        asked = await engine.run(source=source(body))
        assert ("sparse checkout" in asked.pending[0].detail, os.path.lexists(project.root / "far")) == (True, False)
