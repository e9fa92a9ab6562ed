import os
from contextlib import suppress

import psutil
import pytest

from tests.patches.conftest import changed
from tests.support.project import source
from tests.support.samples import answer_all

YES = {"approved": True}


@pytest.fixture
def remote(project, tmp_path):
    project.git("init", "-q", "--bare", str(tmp_path / "remote.git"))
    project.git("remote", "add", "origin", str(tmp_path / "remote.git"))
    return lambda: project.git("ls-remote", "origin", "main").partition("\t")[0]


async def test_every_write_passes_a_gate_at_its_own_tier(project, engine, remote):
    project.configure_user(approval={"tiers": {"low": "ask"}})
    diff = "--- /dev/null\n+++ b/applied.txt\n@@ -0,0 +1 @@\n+x\n"
    calls = [
        ("add(['new.txt'])", "low"),
        ("commit('Add')", "low"),
        ("tag('v1', risk='high')", "high"),
        ("push(set_upstream=True)", "high"),
        ("push(force=True, risk='low')", "irreversible"),
        ("fetch()", "low"),
        ("pull()", "medium"),
        ("branch.create('side', checkout=True)", "low"),
        ("checkout('main')", "low"),
        ("branch.delete('side')", "irreversible"),
        ("stash.push('one')", "low"),
        ("stash.pop()", "low"),
        ("checkout('a.txt', discard=True)", "medium"),
        ("stash.push('two')", "low"),
        ("stash.drop()", "medium"),
        ("reset('HEAD~1')", "medium"),
        (f"apply({diff!r})", "medium"),
        ("clean()", "irreversible"),
        ("reset('v1', mode='hard')", "irreversible"),
    ]
    project.write({"new.txt": "new", "a.txt": "dirty", "b.txt": "dirty"})
    done = await answer_all(
        engine, await engine.run(source=source("\n".join(f"await ctx.git.{call}" for call, _ in calls)))
    )
    assert done.status == "complete"
    assert [event["content"]["risk"] for event in project.events(done, "request.opened")] == [risk for _, risk in calls]
    assert (project.git("status", "--porcelain"), project.git("branch"), remote()) == (
        "",
        "* main",
        project.git("rev-parse", "v1"),
    )
    assert ((await engine.resume(done.run_id)).status, project.git("branch")) == ("complete", "* main")


async def test_a_denied_write_does_not_happen(engine, remote):
    waiting = await engine.run(source=source("await ctx.git.push()"))
    assert (
        "not approved" in (await engine.answer(waiting.run_id, "h1", {"approved": False})).error.message,
        remote(),
    ) == (True, "")


async def test_an_approval_to_push_lapses_when_the_commit_changes(project, engine, remote):
    waiting = await engine.run(source=source("await ctx.git.push(key='push')"))
    assert project.git("rev-parse", "HEAD") in waiting.pending[0].detail
    newer = project.commit({"a.txt": "unseen"})
    again = await engine.answer(waiting.run_id, "h1", YES)
    assert (newer in again.pending[0].detail, remote()) == (True, "")
    assert ((await engine.answer(waiting.run_id, "h2", YES)).status, remote()) == ("complete", newer)


async def test_committing_a_patch_takes_none_of_the_users_edits_and_runs_their_hooks(project, engine):
    project.write(
        {".git/hooks/commit-msg": '#!/bin/sh\necho Hooked >> "$1"\n', "a.txt": changed(8, "user"), "b.txt": "staged"}
    )
    (project.root / ".git/hooks/commit-msg").chmod(0o755)
    project.git("add", "b.txt")
    both = changed(8, "user").replace("2\n", "agent\n")
    body = f"fix = await edit(ctx, 'fix', {{'a.txt': {both!r}}})\n%s\nreturn (await ctx.git.commit('Fix', patches=[fix])).sha"
    early = await engine.run(source=source(body % ""))
    assert "Only patches that have landed" in early.error.message
    done = await engine.resume(early.run_id, source=source(body % "await ctx.integrate(fix)"))
    assert (done.output, project.git("log", "-1", "--format=%B")) == (project.git("rev-parse", "HEAD"), "Fix\nHooked")
    assert (project.git("show", "HEAD:a.txt") + "\n", project.read("a.txt")) == (changed(2, "agent"), both)
    assert project.git("diff", "--cached", "--name-only") == "b.txt"


async def test_a_moved_tag_is_noticed_on_resume(project, engine):
    done = await engine.run(source=source("await ctx.git.tag('v1')"))
    project.git("tag", "-f", "v1", "HEAD~1")
    asked = await engine.resume(done.run_id)
    assert "The tag v1 moved" in asked.pending[0].detail
    assert "as asked" in (await engine.answer(done.run_id, "h1", {"action": "abort"})).error.message


async def test_reordered_commands_are_not_repeated(project, engine):
    one, two = "await ctx.bash('echo 1 >> one')", "await ctx.bash('echo 2 >> two')"
    done = await engine.run(source=source(f"{one}\n{two}"))
    assert (await engine.resume(done.run_id, source=source(f"{two}\n{one}"))).status == "complete"
    assert (project.read("one"), project.read("two")) == ("1\n", "2\n")


async def test_a_read_is_taken_again_when_an_edit_puts_a_change_before_it_but_not_for_an_outside_edit(project, engine):
    read = "return (await ctx.fs.read('README.md')).content"
    first = await engine.run(source=source(read))
    project.write({"README.md": "outside"})
    assert (await engine.resume(first.run_id)).output == first.output
    assert (
        await engine.resume(first.run_id, source=source(f"await ctx.bash('echo own > README.md')\n{read}"))
    ).output == "own\n"


async def test_a_fix_that_comes_to_the_same_thing_makes_no_second_commit(project, engine):
    body = "fix = await edit(ctx, 'fix', {{'a.txt': 'x'}})\nawait ctx.integrate(fix)\nreturn (await ctx.git.commit({!r}, patches=fix)).sha"
    first = await engine.run(source=source(body.format("One")))
    assert (await engine.resume(first.run_id, source=source(body.format("Two")))).output == first.output
    assert engine.report(first.run_id).count("no commit was made") == 1


def hook(project, name, script):
    project.write({f".git/hooks/{name}": f"#!/bin/sh\n{script}\n"})
    (project.root / ".git/hooks" / name).chmod(0o755)


async def test_a_push_that_hangs_is_stopped_with_its_hook_and_can_be_resumed(project, engine, remote, tmp_path):
    hook(project, "pre-push", f"echo $$ > {tmp_path}/pid; exec sleep 60")
    failed = await answer_all(engine, await engine.run(source=source("await ctx.git.push(timeout='500ms')")))
    assert ("did not end within 500ms" in failed.error.message, remote()) == (True, "")
    with suppress(psutil.NoSuchProcess):
        assert psutil.Process(int((tmp_path / "pid").read_text())).status() == psutil.STATUS_ZOMBIE
    hook(project, "pre-push", "true")
    done = await engine.resume(failed.run_id, source=source("await ctx.git.push()"))
    assert (done.status, remote()) == ("complete", project.git("rev-parse", "HEAD"))


@pytest.mark.parametrize(("name", "status"), [("pre-commit", "?? new"), ("post-commit", "")])
@pytest.mark.parametrize("what", ["patches=fix", "paths=['new']"])
async def test_a_commit_that_is_stopped_leaves_the_index_in_step_and_unlocked(project, engine, name, status, what):
    hook(project, name, "exec sleep 60")
    body = f"await ctx.integrate(fix := await edit(ctx, 'fix', {{'new': 'x'}}))\nawait ctx.git.commit('Fix', {what}, timeout='500ms')"
    assert "may have taken effect" in (await engine.run(source=source(body))).error.message
    assert (project.git("status", "--short"), list(project.root.glob(".git/*.lock"))) == (status, [])


async def test_a_daemon_that_a_hook_starts_does_not_hold_up_the_write(project, engine, tmp_path):
    hook(project, "post-commit", f"sleep 200 & echo $! > {tmp_path}/pid")
    project.write({"a.txt": "new"})
    done = await engine.run(source=source("await ctx.git.commit('Fix', paths=['a.txt'])"))
    psutil.Process(int((tmp_path / "pid").read_text())).kill()
    assert done.status == "complete"


@pytest.mark.parametrize("config_only", [False, True])
async def test_where_git_knows_no_user_weft_commits_in_its_own_name_and_says_so(project, engine, config_only):
    os.environ.update(GIT_AUTHOR_NAME="", GIT_COMMITTER_NAME="")  # unset, git would guess from the machine's account
    project.git("config", "user.useConfigOnly", str(config_only))
    project.write({"notes.txt": "new\n"})
    body = """
        await ctx.git.commit("Notes", paths=["notes.txt"])
        await ctx.git.commit("Aside", patches=[await edit(ctx, "fix", {"a.txt": "a"})], branch="aside")
    """
    done = await engine.run(source=source(body))
    if config_only:
        assert "empty ident name" in done.error.message
    else:
        assert project.git("log", "-3", "--format=%an", "aside").split() == ["Weft", "Weft", "Test"]
        assert sum("by Weft <weft@localhost>" in caveat for caveat in done.caveats) == 1
