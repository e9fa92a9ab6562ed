"""A relative path that leaves the repository leads to the same files from every copy of the checkout."""

import subprocess

import pytest

from tests.support.project import Project, source
from weft_engine import MockProvider, sandbox
from weft_engine.config.places import all_worktrees

READ = "cat ../lib/price ../../shared/tax linked/price ../app/a.txt"


@pytest.fixture
def app(project, home):
    Project(home).write({"code/lib/price": "10 ", "shared/tax": "2 ", "code/.ssh/notes": "", ".ssh/id": "private"})
    with Project(home / "code/app") as made:
        made.copy_of(project)
        (made.root / "linked").symlink_to("../lib")
        made.git("add", "linked")
        made.commit({"a.txt": "old"})
        yield made


@pytest.mark.skipif(bool(sandbox.obstacle()), reason="It needs a sandbox")
async def test_a_command_and_an_agent_see_the_neighbours_as_they_are_now_also_after_a_move(app, home):
    def look(request):
        return subprocess.run(READ, shell=True, cwd=request.cwd, capture_output=True, text=True).stdout

    body = f"""
        fix = await edit(ctx, "fix", {{"a.txt": "new"}})
        looked = await ctx.agent.detailed("Look.", schema=str, key="look", write=["**"], on=fix, provider="mock")
        seen = await ctx.bash("{READ} ../../.ssh/id; echo 0 > ../lib/price; echo 0 > ../own", on=fix)
        await ctx.discard(looked)
        return [looked.value, seen.stdout]
    """
    providers = {"mock": MockProvider().on("look", look)}
    assert (await app.engine(providers=providers).run(source=source(body))).output == ["10 2 10 new"] * 2
    assert (app.read("../lib/price"), app.read("../own")) == ("10 ", None)

    (home / "code").rename(home / "work")
    with Project(home / "work/app") as moved:
        moved.write({"../lib/price": "11 "})
        assert (await moved.engine(providers=providers).run(source=source(body))).output == ["11 2 11 new"] * 2


async def test_a_commit_hook_sees_them(app):
    app.write({".git/hooks/pre-commit": f'#!/bin/sh\ntest "$({READ})" = "10 2 10 new"\n'})
    (app.root / ".git/hooks/pre-commit").chmod(0o755)
    body = """
        await ctx.integrate(fix := await edit(ctx, "fix", {"a.txt": "new"}))
        await ctx.git.commit("Fix", patches=[fix])
    """
    run = await app.engine().run(source=source(body))
    assert (run.error, app.git("show", "HEAD:a.txt")) == (None, "new")


async def test_a_run_on_a_branch_sees_them(app):
    run = await app.engine().run(source=source(f"return (await ctx.bash({READ!r})).stdout"), on_branch="weft/try")
    assert (run.output, list(all_worktrees().glob("*.runs/*")), app.read("../lib/price")) == ("10 2 10 old", [], "10 ")


async def test_in_a_folder_like_tmp_only_what_the_project_names_is_linked(app, home):
    (home / "code").chmod(0o1700)
    app.write({"../other/file": ""})
    body = """
        seen = await ctx.bash("ls ..", on=(fix := await edit(ctx, "fix", {"a.txt": "new"})))
        await ctx.discard(fix)
        return seen.stdout.split()
    """
    run = await app.engine().run(source=source(body))
    assert (run.error, run.output) == (None, ["app", "lib"])
