"""A vendor's edit, through a real worktree, into the user's tree. The model is scripted."""

import os
import shutil
import venv

import pytest

from tests.support import anthropic_api
from tests.support.openai_api import output, shell, tool
from tests.support.project import source
from weft_engine.providers.claude import sandbox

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


@pytest.mark.skipif(not shutil.which("uv") or bool(sandbox.obstacle()), reason="It needs uv and a sandbox")
@pytest.mark.parametrize("provider", ["claude", "codex"])
async def test_uv_run_uses_the_users_packages_in_a_sandbox_with_no_network(project, request, provider):
    declared = '[project]\nname = "shop"\nversion = "1"\nrequires-python = ">=3"\ndependencies = ["dependency"]\n'
    project.commit({"pyproject.toml": declared, ".gitignore": ".venv\n"})
    venv.create(project.root / ".venv", symlinks=True)
    next(project.root.glob(".venv/lib/*/site-packages")).joinpath("dependency.py").write_text("print('installed')")
    # With a deny rule, the other worktrees are hidden. What lies beside the checkout is not, and cannot be changed.
    project.write({"../lib/price": "10", ".claude/settings.json": '{"permissions": {"deny": ["Read(.env)"]}}'})
    line = "(uv run python -c 'import dependency'; cat ../lib/price) > README.md 2>&1; echo > ../lib/price"
    if provider == "claude":
        turns = anthropic_api.tool("Bash", command=line), anthropic_api.output(value="done")
        request.getfixturevalue("anthropic").script(*turns)
    else:
        request.getfixturevalue("codex").script(shell(line), output(value="done"))
    body = f"""
        fix = await ctx.agent.detailed("Fix.", schema=str, provider="{provider}", write=["**"])
        return (await ctx.integrate([fix])).files
    """
    result = await project.engine().run(source=source(body))
    assert (project.read("README.md"), list(result.output)) == ("installed\n10", ["README.md"])
    assert project.read("../lib/price") == "10"
    if provider == "codex":  # its readers have a shell too
        codex = request.getfixturevalue("codex")
        codex.script(shell("uv run python -c 'import dependency; print(6 * 7, 0)'; touch made"), output(value="done"))
        await project.engine().run(source=source('await ask(ctx, "Look.", provider="codex")'))
        assert "42 0" in codex.requests[-1].tool_results[0]
        assert project.read("made") is None
