"""What an agent's shell inherits in a program that uses Weft as a library, and what it leaves running."""

import os

import pytest

from tests.support import anthropic_api, openai_api
from tests.support.project import source
from tests.support.waits import alive

LINE = """\
python -c "import subprocess as s; print(s.Popen(['sleep', '600'], start_new_session=True, stdout=-3, stderr=-3).pid)" \
> README.md; echo "$TARGET,${ONLY_LATER-unset},${GIT_INDEX_FILE-unset}" >> README.md"""


@pytest.mark.parametrize("provider", ["claude", "codex"])
async def test_it_has_the_runs_variables_and_its_daemon_ends_with_the_step(project, request, provider):
    project.configure_user(providers={provider: {"sandbox": False}})
    if provider == "claude":
        turns = anthropic_api.tool("Bash", command=LINE), anthropic_api.output(value="done")
        request.getfixturevalue("anthropic").script(*turns)
    else:
        request.getfixturevalue("codex").script(openai_api.shell(LINE), openai_api.output(value="done"))
    body = f"""
        await ctx.human.approve("Go")
        await ctx.integrate([await ctx.agent.detailed("Fix.", schema=str, provider="{provider}", write=["**"])])
    """
    os.environ["TARGET"] = "staging"
    waiting = await project.engine().run(source=source(body))
    os.environ.update(TARGET="production", ONLY_LATER="leaked", GIT_INDEX_FILE=str(project.root / ".git/index"))
    assert (await project.engine().answer(waiting.run_id, "h1", {"approved": True})).error is None
    pid, seen = project.read("README.md").split()
    assert (seen, alive(int(pid))) == ("staging,unset,unset", False)
