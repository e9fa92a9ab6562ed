"""One Claude Code serves agent after agent, and nothing of one reaches the next. The model is scripted."""

import os
import re
from contextlib import aclosing
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from tests.providers.steps import request_in
from tests.support.anthropic_api import TOKENS, USAGE, error, output, tool
from tests.support.waits import alive, eventually
from weft_engine.config.settings import ProviderSettings
from weft_engine.providers.claude import ClaudeProvider, pool, sandbox
from weft_engine.providers.claude.scratch import Scratch
from weft_engine.providers.protocol import EarlierStep
from weft_engine.testing.subject import Recorder

DONE = output(value="done")


@pytest.fixture(autouse=True)
def patient_pool(monkeypatch):
    monkeypatch.setattr(pool, "IDLE_SECONDS", 600)


@pytest.fixture
async def provider(project, anthropic):
    """A provider that has had a step before, as it must before it keeps a reader's process."""
    async with aclosing(ClaudeProvider()) as made:
        made._shared.join(request_in(project))
        yield made


def claudes():
    return {child.pid for child in psutil.Process().children() if "claude" in child.name() and alive(child.pid)}


async def step(provider, request, prompt="Go."):
    recorder = Recorder()
    async with provider.open(replace(request, prompt=prompt), recorder) as session:
        assert (await session.turn(prompt)).output == {"value": "done"}
    return recorder


@pytest.mark.skipif(bool(sandbox.obstacle()), reason=f"No sandbox: {sandbox.obstacle()}")
async def test_the_next_agent_gets_the_process_and_nothing_else(project, anthropic, provider):
    project.commit({"CLAUDE.md": "Rule of the house.", "sub/CLAUDE.md": "Rule of the folder.", "sub/a.py": "first = 1"})
    # With this model, Claude Code refuses to overwrite a file that the agent has not read.
    request, read = request_in(project, write=("**",), model="claude-sonnet-4-5"), tool("Read", file_path="sub/a.py")
    leave = (
        "export LEFT=behind; left() { :; }; touch $TMPDIR/left; umask 077; echo more >> README.md; cd sub; sleep 60 &"
    )
    anthropic.script(read, tool("Bash", command=leave), DONE)
    first, running = await step(provider, request, "Alpha."), claudes()
    opening, entries = anthropic.requests[0], len(first.entries)

    look = tool("Bash", command='echo "[$LEFT] [$(type -t left)] $PWD $(umask)"; ls $TMPDIR/left; touch ../outside')
    anthropic.script(tool("Write", file_path="sub/a.py", content="x"), read, look, DONE)
    second = await step(provider, request, "Beta.")
    assert (claudes(), len(running)) == (running, 1)
    assert anthropic.requests[0].body["system"][1:] == opening.body["system"][1:]
    assert "M README.md" in anthropic.requests[0].text
    seen = str(anthropic.requests[-1].body)
    assert ("Alpha." in seen, "Rule of the house." in seen, "Rule of the folder." in seen) == (False, True, True)
    written, _, shell = anthropic.requests[-1].tool_results
    assert "has not been read yet" in written
    assert (f"[] [] {project.root} 00" in shell, "0077" in shell) == (True, False)
    assert re.search(r"/weft-tmp-\w+/claude-\d+/left'?: No such file", shell)
    assert not (project.root.parent / "outside").exists()
    assert (first.spent.tokens, second.spent.tokens, len(first.entries)) == (3 * TOKENS, 4 * TOKENS, entries)
    assert second.spent.usd == pytest.approx(first.spent.usd * 4 / 3)

    for earlier, said, other in ((first, "Alpha.", "Beta."), (second, "Beta.", "Alpha.")):
        anthropic.script(DONE)
        (session,) = earlier.sessions
        await step(provider, replace(request, after=EarlierStep("earlier", session, request.cwd, request.write)))
        assert (said in anthropic.requests[0].text, other in anthropic.requests[0].text) == (True, False)
    await provider.aclose()
    assert not claudes()


def test_a_writers_temporary_files_are_kept_only_for_its_own_conversation(tmp_path):
    mine, other = (Scratch(worktree, {"CLAUDE_CODE_TMPDIR": str(tmp_path)}) for worktree in ("/one", "/two"))
    assert mine.variables != other.variables
    (backup := Path(*mine.variables.values(), f"claude-{os.getuid()}", "backup")).mkdir(parents=True)
    mine.keep_for("paused")
    mine.prepare("paused")
    assert backup.exists()
    mine.prepare("from-another-worktree")
    assert not backup.exists()


async def test_an_agent_whose_rules_have_changed_gets_a_new_process_and_few_old_ones_stay(
    project, anthropic, provider, monkeypatch
):
    monkeypatch.setattr(pool, "SPARE", 1)
    anthropic.script(DONE)
    await step(provider, request_in(project))
    project.commit({"CLAUDE.md": "A new rule."})
    await step(provider, request_in(project))
    assert "A new rule." in str(anthropic.requests[-1].body["system"])
    os.environ["ANTHROPIC_API_KEY"] = "another-dummy"
    await step(provider, request_in(project))
    assert "another-dummy" in anthropic.requests[-1].headers.values()
    await eventually(lambda: len(claudes()) == 2)


async def test_the_fallback_model_of_one_agent_is_not_the_next_ones(project, anthropic, provider):
    request = request_in(project, model="opus", options={"fallback_model": "haiku"})
    anthropic.script(lambda r: error(404) if "Alpha." in r.text and "opus" in r.body["model"] else DONE)
    await step(provider, request, "Alpha.")
    assert "haiku" in anthropic.requests[-1].body["model"]
    await step(provider, request, "Beta.")
    assert "opus" in anthropic.requests[-1].body["model"]


async def test_what_an_agent_left_running_ends_with_its_step(project, anthropic):
    anthropic.script(tool("Bash", command="setsid sleep 60 > /dev/null 2>&1 & echo $!"), DONE)
    async with aclosing(ClaudeProvider(ProviderSettings(sandbox=False))) as provider:
        await step(provider, request_in(project, write=("**",)))
        assert (alive(int(anthropic.requests[-1].tool_results[0])), claudes()) == (False, set())


async def test_a_process_that_has_used_many_tokens_is_not_kept(project, anthropic, provider):
    anthropic.script(replace(DONE, usage=USAGE | {"cache_read_input_tokens": 600_000}))
    await step(provider, request_in(project))
    assert claudes()
    await step(provider, request_in(project))
    assert not claudes()


async def test_an_idle_process_may_be_killed_and_ends_by_itself(project, anthropic, provider, monkeypatch):
    anthropic.script(DONE)
    await step(provider, request_in(project))
    psutil.Process(*claudes()).kill()
    monkeypatch.setattr(pool, "IDLE_SECONDS", 0.01)
    await step(provider, request_in(project))
    await eventually(lambda: not claudes())


async def test_a_conversation_that_ended_before_its_prompt_is_not_continued(project, provider):
    recorder = Recorder()
    async with provider.open(request_in(project), recorder):
        pass
    async with provider.open(request_in(project, session=recorder.sessions[0]), recorder) as session:
        assert (session.continued, len(set(recorder.sessions))) == (False, 2)
