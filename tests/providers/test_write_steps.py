"""A vendor's edit, through a real worktree, into the user's tree. The model is scripted."""

import os

import pytest

from tests.support.openai_api import output, shell, tool
from tests.support.project import source

EDITS = {
    "codex": shell("git status --short && echo fixed > README.md && touch $TMPDIR/scratch"),
    "openai": tool("write", path="README.md", content="fixed\n"),
}


@pytest.mark.parametrize("provider", EDITS)
async def test_an_edit_becomes_a_patch_of_that_file_alone(project, request, provider):
    request.getfixturevalue(provider).script(EDITS[provider], output(value="done"))
    body = f"""
        fix = await ctx.agent.detailed("Fix.", schema=str, provider="{provider}", write=["*.md"], key="fix")
        return (await ctx.integrate([fix])).files
    """
    result = await project.engine().run(source=source(body))
    assert (result.error, list(result.output), project.read("README.md")) == (None, ["README.md"], "fixed\n")


async def test_an_agents_shell_imports_the_worktrees_code_and_not_the_checkouts(project, codex):
    project.commit({"src/mine.py": ""})
    os.environ["PYTHONPATH"] = str(project.root / "src")
    codex.script(shell('test "$PYTHONPATH" = "$PWD/src" && echo own > README.md'), output(value="done"))
    body = 'await ctx.integrate([await ctx.agent.detailed("Fix.", schema=str, provider="codex", write=["*.md"])])'
    result = await project.engine().run(source=source(body))
    assert (result.error, project.read("README.md")) == (None, "own\n")
