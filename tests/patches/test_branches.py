"""`ctx.git.merge`, `ctx.git.revert` and `commit(branch=)`."""

import pytest

from tests.patches.conftest import LINES, changed
from tests.support.project import source
from tests.support.samples import answer_all


def checkout_of(project):
    index = project.git("ls-files", "--stage")
    return project.git("symbolic-ref", "HEAD"), project.git("rev-parse", "HEAD"), index, project.git("diff", "HEAD")


def side_branch(project, files):
    project.git("switch", "-qc", "side")
    project.write(files)
    project.git("add", "-f", *files)
    project.git("commit", "-qm", "Side")
    project.git("switch", "-q", "main")


async def test_a_merge_is_approved_for_one_commit_and_can_be_reverted(project, engine):
    side_branch(project, {"a.txt": changed(2, "side")})
    project.write({"b.txt": "unsaved work"})
    body = """
        merged = await ctx.git.merge("side", fast_forward="never", message="Take side")
        await ctx.git.revert(merged.sha, mainline=1)
    """
    waiting = await engine.run(source=source(body))
    project.git("branch", "-f", "side", project.git("commit-tree", "side^{tree}", "-p", "side", "-m", "Unseen"))
    done = await answer_all(engine, waiting)
    assert [event["content"]["risk"] for event in project.events(done, "request.opened")] == ["medium"] * 3
    assert project.git("log", "-2", "--first-parent", "--format=%s").splitlines() == ['Revert "Take side"', "Take side"]
    assert (project.read("a.txt"), project.read("b.txt")) == (LINES, "unsaved work")
    project.git("reset", "-q", "HEAD~1")
    assert "no longer on main" in (await engine.resume(done.run_id)).pending[0].detail


@pytest.mark.parametrize(
    ("call", "side", "told"),
    [
        ("merge('side')", {"a.txt": changed(2, "side")}, "conflicts in a.txt"),
        ("merge('side')", {".env": "theirs"}, "does not track: .env"),
        ("revert('main..side')", {"c.txt": "c"}, "does not name one commit"),
        ("revert('side')", {"a.txt": changed(2, "side")}, "conflicts in a.txt"),
    ],
)
async def test_a_merge_or_revert_that_cannot_finish_changes_nothing(project, engine, call, side, told):
    project.configure_user(approval={"tiers": {"medium": "auto"}})
    side_branch(project, side)
    project.commit({"a.txt": changed(2, "main")})
    project.write({"b.txt": "unsaved work", ".env": "mine"})
    before = checkout_of(project)
    assert told in (await engine.run(source=source(f"await ctx.git.{call}"))).error.message
    assert (checkout_of(project), project.read(".env")) == (before, "mine")
    assert not list((project.root / ".git").glob("[MR]E*_HEAD"))


ON_A_BRANCH = f"""
    fix = await edit(ctx, "fix", {{"a.txt": {changed(2, "agent")!r}}})
    await ctx.git.commit("Fix", patches=[fix], branch="topic")
"""


async def test_patches_go_on_a_branch_through_the_hooks_and_the_checkout_stays(project, engine):
    hook = project.root / ".git" / "hooks" / "pre-commit"
    project.write({hook: "#!/bin/sh\ngit branch --show-current >> a.txt && git add -A\n"})
    hook.chmod(0o755)
    project.write({"b.txt": "staged", "notes": "untracked"})
    project.git("add", "b.txt")
    before = checkout_of(project)
    more = f"""\
    again = await edit(ctx, "again", {{"a.txt": {changed(2, "again")!r}}}, on=fix)
    return (await ctx.git.commit("Again", patches=[again], branch="topic")).sha
    """
    done = await engine.run(source=source(ON_A_BRANCH + more))
    assert (done.output, checkout_of(project)) == (project.git("rev-parse", "topic"), before)
    assert project.git("log", "--format=%s", "--name-only", "main..topic").split() == ["Again", "a.txt", "Fix", "a.txt"]
    assert project.git("show", "topic:a.txt") == changed(2, "again") + "topic\ntopic"
    assert "| again | committed |" in engine.report(done.run_id)

    hook.write_text("#!/bin/sh\necho refused; exit 1\n")
    for branch, told in [("other", "refused"), ("main", "is checked out")]:
        failed = await engine.run(source=source(ON_A_BRANCH.replace("topic", branch)))
        assert told in failed.error.message
    assert (project.git("branch", "--format=%(refname:short)").split(), checkout_of(project)) == (
        ["main", "topic"],
        before,
    )


async def test_a_patch_that_failed_a_required_check_is_not_committed_until_it_passes(project, engine):
    check = 'await ctx.check("tests", exec=["test", "-e", "mended"], required=True, on=fix)\n    await ctx.git'
    failed = await engine.run(source=source(ON_A_BRANCH.replace("await ctx.git", check)))
    assert "nothing was committed: tests (Exit code 1)" in failed.error.message
    assert project.git("branch", "--list", "topic") == ""
    project.write({"mended": ""})
    assert (await engine.resume(failed.run_id)).status == "complete"
    assert project.git("log", "--format=%s", "main..topic") == "Fix"


async def test_a_stacked_patch_is_committed_after_a_hook_has_reformatted_its_base(project, engine):
    project.write({".git/hooks/pre-commit": "#!/bin/sh\ntr a-z A-Z < new > copy; mv copy new; git add new\n"})
    (project.root / ".git/hooks/pre-commit").chmod(0o755)
    body = """
        first = await edit(ctx, "first", {"new": "a\\n"})
        second = await edit(ctx, "second", {"new": "a\\nb\\n"}, base=first)
        for made in (first, second):
            await ctx.git.commit(made.key, patches=made, branch="stack")
        return second.patch.stats.insertions
    """
    assert (await engine.run(source=source(body))).output == 1
    assert [project.git("show", f"{ref}:new") for ref in ("stack~", "stack")] == ["A", "A\nB"]
