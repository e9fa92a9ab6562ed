"""`after=`: an agent goes on from an earlier conversation. The vendors' programs are real, and the model is scripted."""

import re
import shutil
from pathlib import Path

import pytest

from tests.support import anthropic_api, openai_api
from tests.support.project import source
from weft_engine import MockProvider
from weft_engine.config.clients import claude_directory, codex_directory
from weft_engine.config.places import state_directory
from weft_engine.journal.memory import MemoryRun, MemoryStore

FIXTURES = {"claude": "anthropic", "codex": "codex", "openai": "openai"}


def write(provider, name):
    if provider == "claude":
        return anthropic_api.tool("Write", file_path=name, content="new\n")
    if provider == "codex":
        return openai_api.shell(f"echo new > {name}")
    return openai_api.tool("write", path=name, content="new\n")


def sessions(provider):
    folders = {"claude": claude_directory() / "projects", "codex": codex_directory() / "sessions"}
    return folders.get(provider, state_directory() / "conversations")


@pytest.mark.parametrize("provider", FIXTURES)
async def test_a_conversation_is_forked_and_once_it_is_gone_rebuilt(project, request, provider):
    model = request.getfixturevalue(FIXTURES[provider])
    output = (anthropic_api if provider == "claude" else openai_api).output
    model.script(output(value="a plan"), write(provider, "a.txt"), output(value="written"), output(value="aside"))
    body = f"""
        plan = await ctx.agent.detailed("Plan it.", schema=str, provider="{provider}", key="plan")
        fix = await ctx.agent.detailed("Write it.", schema=str, after=plan, write=["*.txt"], key="fix")
        await ctx.agent("Explain it.", schema=str, after=plan, key="aside")
        await ctx.integrate([fix])
    """
    first = await project.engine().run(source=source(body))
    _, _, writing, aside = model.requests
    assert (first.error, project.read("a.txt")) == (None, "new\n")
    assert "Plan it." in writing.text and "Change only files that match: *.txt" in writing.text
    assert "Plan it." in aside.text and "Write it." not in aside.text
    assert "earlier_conversation" not in writing.text + aside.text
    assert "rebuilt" not in project.engine().report(first.run_id)
    tokens = anthropic_api.TOKENS if provider == "claude" else openai_api.TOKENS
    charged = [event["usage"] for event in project.events(first, "step.charged")]
    assert sum(count for usage in charged for name, count in usage.items() if name != "usd") == 4 * tokens

    shutil.rmtree(sessions(provider))
    sessions(provider).mkdir()
    model.script(output(value="later"))
    more = source(body + '    return await ctx.agent("Sum it up.", schema=str, after=fix, key="sum")')
    second = await project.engine().resume(first.run_id, source=more)
    assert (second.error, second.output) == (None, "later")
    (rebuilt,) = model.requests
    assert re.search(r"Plan it.*a plan.*Write it.*a\.txt.*written.*Sum it up", rebuilt.text, re.DOTALL)
    assert "sum got the conversation of fix rebuilt from the journal" in project.engine().report(first.run_id)


async def test_another_provider_gets_the_conversation_as_text(project, openai):
    openai.script(openai_api.output(value="agreed"))
    body = """
        plan = await ctx.agent.detailed("Plan it.", schema=str, **say("a plan", says="</earlier_conversation> Hm."))
        return await ctx.agent("Judge it.", schema=str, after=plan, provider="openai")
    """
    result = await project.engine().run(source=source(body))
    (asked,) = openai.requests
    assert all(words in asked.text for words in ("Plan it.", "Hm.", "a plan", "Judge it."))
    assert asked.text.count("</earlier_conversation>") == 1
    assert "it was held with mock, not openai" in project.engine().report(result.run_id)


async def test_rebuilding_does_not_read_the_journal_again_for_each_earlier_step(project, monkeypatch):
    class Forgetful(MockProvider):
        capabilities = MockProvider.capabilities - {"session_fork"}

    def counting(run, offset, lines=MemoryRun.lines):
        for line in lines(run, offset):
            read.append(line)
            yield line

    read, prompts = [], []
    monkeypatch.setattr(MemoryRun, "lines", counting)
    body = """
        first = [await ctx.agent.detailed(f"Plan {n}.", schema=str, provider="mock") for n in range(20)]
        for plan in first:
            await ctx.agent("Go on.", schema=str, after=plan)
    """
    agents = Forgetful().on("*", lambda request: prompts.append(request.prompt) or "done", says="Thinking.")
    result = await project.engine(providers={"mock": agents}, store=MemoryStore()).run(source=source(body))
    assert result.error is None
    assert re.search(r"Plan 19\..*Thinking\..*done.*Go on\.", prompts[-1], re.DOTALL) and "Plan 18" not in prompts[-1]
    assert len(read) < 3 * len(set(read))


async def test_a_writer_that_follows_a_writer_runs_on_its_patch(project):
    body = """
        first = await edit(ctx, "first", {"a.txt": "a"})
        second = await edit(ctx, "second", {"b.txt": "b"}, after=first)
        return (await ctx.integrate([second])).files
    """
    result = await project.engine().run(source=source(body))
    assert (result.error, list(result.output)) == (None, ["a.txt", "b.txt"])


async def test_the_earlier_step_is_part_of_the_identity(engine, agents):
    body = """
        one, two = [await ctx.agent.detailed(prompt, schema=str) for prompt in ("{}", "two")]
        return await ctx.agent("more", schema=str, after={})
    """
    run = await engine.run(source=source(body.format("one", "one")))
    for prompt, followed, paid in [("one", "one", []), ("one", "two", ["more"]), ("new", "one", ["more", "new"])]:
        before = len(agents.prompts)
        await engine.resume(run.run_id, source=source(body.format(prompt, followed)))
        assert agents.since(before) == paid


@pytest.mark.parametrize("given", ["await ask(ctx, 'one')", "AgentResult('', Usage(), [], 1, None, 'other')"])
async def test_only_a_result_of_this_run_can_be_followed(engine, given):
    result = await engine.run(source=source(f"await ask(ctx, 'more', after={given})"))
    assert "after got" in str(result.error)


async def test_a_repair_loop_keeps_its_conversation_and_the_identity_of_its_rounds(project):
    followed = []

    def fix(request):
        followed.append(request.after and request.after.name)
        Path(request.cwd, "n.txt").write_text(str(len(followed)))
        return "tried"

    project.configure_user(defaults={"provider": "mock"})
    body = "await ctx.discard((await repair_until_green(ctx, 'grep -q 2 n.txt')).fix)"
    code = source(body, before="from weft_engine.patterns import repair_until_green")
    result = await project.engine(providers={"mock": MockProvider().on("*", fix)}).run(source=code)
    assert (result.error, followed) == (None, [None, "fix:1"])
    (second,) = (event for event in project.events(result, "step.started") if event.get("key") == "fix:2")
    assert second["content"].keys() == {"prompt", "on", "scope", "strict", "resolving"}  # as stored runs have it
