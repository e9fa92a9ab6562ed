"""How a fan-out on Codex or `openai` shares OpenAI's prompt cache. The model is scripted, and the cache is modelled."""

import asyncio
import json
import re
import shutil
import time
from contextlib import aclosing
from dataclasses import replace

import pytest

from tests.providers.steps import request_in
from tests.support.openai_api import output, shell
from tests.support.openai_cache import OpenAICache, refusals
from tests.support.project import source
from weft_engine.config.settings import ProviderSettings
from weft_engine.providers import sharing
from weft_engine.providers.codex import CodexProvider
from weft_engine.providers.openai import OpenAIProvider
from weft_engine.providers.openai_cache import CacheKeys
from weft_engine.testing.subject import Recorder

BRIEF = "Keep to the rules of the house.\n" * 500
DONE = output(value="done")
SCOPED = r"Mend (\w)/x.py.\n\nChange only files that match: \1/\*\*."


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr(sharing, "HEAD_START_SECONDS", 60)  # a busy machine may take longer than a model


def priced(api, *replies):
    """Have `api` answer after a moment with the modelled usage. Return the cache, and what first requests read."""
    cache, read = OpenAICache(), []

    def model(request):
        usage = cache.usage(request.body, latency=0.1)
        if not request.tool_results:
            read.append(usage["input_tokens_details"]["cached_tokens"])
        time.sleep(0.1)
        return replace([*replies, DONE][len(request.tool_results)], usage=usage)

    api.script(model)
    return cache, read


async def two_writers(provider, project, **fields):
    """Run two writers at once, each in a copy of the project, and return those copies."""
    copies = {name: project.root.with_name(f"copy-{name}") for name in "ab"}

    async def write(name):
        shutil.copytree(project.root, copies[name])
        request = request_in(project, write=(f"{name}/**",), **fields)
        request = replace(request, prompt=f"{BRIEF}Mend {name}/x.py.", cwd=str(copies[name]), project=request.cwd)
        async with provider.open(request, Recorder()) as session:
            assert (await session.turn(request.prompt)).output == {"value": "done"}

    async with aclosing(provider):
        await asyncio.gather(*map(write, copies))
    return copies


def said_by(role, request):
    return json.dumps([item for item in request.items if item.get("role") == role])


@pytest.mark.parametrize("model", ["gpt-6.2-sol", "gpt-5.5"])
async def test_openai_writers_pay_once_for_the_instructions_and_the_start_of_their_prompts(project, openai, model):
    project.commit({"AGENTS.md": "Be plain.\n" * 500})
    _, read = priced(openai)
    await two_writers(OpenAIProvider(), project, model=model)
    assert read[0] == 0
    assert read[1] > (len(BRIEF) + 5000) // 4
    for request in openai.requests:
        assert re.search(SCOPED + "$", request.text)
        assert ("Be plain." in said_by("system", request), "the house" in said_by("system", request)) == (True, False)


async def test_codex_writers_share_their_instructions_and_each_keeps_its_own(project, codex):
    skill = "---\nname: mending\ndescription: How to mend.\n---\nMend well."
    guides = {f"{name}/AGENTS.md": f"Rule of {name}." for name in "ab"} | {"a/x.py": "", "b/x.py": ""}
    project.commit({"AGENTS.md": "Be plain.", ".agents/skills/mending/SKILL.md": skill, **guides})
    _, read = priced(codex, shell("touch made ../escaped; touch ../copy-a/by-$(basename $PWD)"))
    copies = await two_writers(CodexProvider(), project)
    assert (read[0], read[1] > 10_000) == (0, True)
    for request in codex.requests:
        name, told = re.search(SCOPED, request.text)[1], said_by("developer", request)
        assert re.findall(r"Be plain|Rule of \w|the house", told) == ["Be plain", f"Rule of {name}"]
        assert ("How to mend." in told, told.count("<permissions instructions>")) == (True, 1)
        assert re.findall("<cwd>(.*)</cwd>", request.text) == [str(copies[name])]
        assert set(re.findall(r"copy-\w", request.text)) == {f"copy-{name}"}
    made = [copies["a"] / "made", copies["b"] / "made", copies["a"] / "by-copy-b", project.root.with_name("escaped")]
    assert [path.exists() for path in made] == [True, True, False, False]


@pytest.mark.parametrize("provider", ["codex", "openai"])
async def test_the_report_has_the_hit_rate_of_a_fan_out_with_one_key(project, codex, openai, provider):
    cache, _ = priced(openai)
    ask = f"lambda n: ctx.agent({BRIEF!r} + str(n), schema=str, provider={provider!r})"
    engine = project.engine()
    result = await engine.run(source=source(f"return ctx.all(await ctx.parallel(range(2), {ask}))"))
    assert (result.spent.cache_read, result.spent.cache_write) == (cache.spent["read"], cache.spent["write"])
    hits = cache.spent["read"] / (cache.spent.total() - cache.spent["output"])
    assert (hits > 0.3, f"| {hits:.0%} |" in engine.report(result.run_id)) == (True, True)
    assert len({request.body["prompt_cache_key"] for request in openai.requests}) == 1


async def test_a_codex_reader_hears_what_was_said_during_the_head_start_and_has_its_own_tmpdir(project, codex):
    look = shell("mkdir $TMPDIR/build && echo written")
    codex.script(lambda request: DONE if request.tool_results else look)
    request = request_in(project)
    async with (
        aclosing(CodexProvider()) as provider,
        provider.open(request, Recorder()),
        provider.open(request, Recorder()) as first,
        provider.open(request, heard := Recorder()) as second,
    ):
        unsaid = ["Be brief."]  # the first checkpoint comes when its wait ends
        heard.on_checkpoint = lambda: unsaid and second.mailbox.post(unsaid.pop())
        await asyncio.gather(first.turn("One."), second.turn("Two."))
    assert {"Be brief." in one.text for one in codex.requests if "Two." in one.text} == {True}
    assert ["written" in result for one in codex.requests for result in one.tool_results] == [True, True]
    assert len({said_by("developer", one) for one in codex.requests}) == 1


async def test_a_codex_thread_that_shares_a_key_can_be_continued_once_it_has_had_its_prompt(project, codex, codex_home):
    codex.script(DONE)
    request, idle, asked = request_in(project), Recorder(), Recorder()
    async with (
        aclosing(CodexProvider()) as provider,
        provider.open(request, Recorder()),
        provider.open(request, idle),
        provider.open(request, asked) as session,
    ):
        await session.turn("The first task.")
    assert len(list(codex_home.glob("sessions/**/*.jsonl"))) == 1  # the template and the idle copy are gone
    async with aclosing(CodexProvider()) as provider:
        async with provider.open(replace(request, session=asked.sessions[-1]), Recorder()) as session:
            assert (session.continued, (await session.turn("Go on.")).output) == (True, {"value": "done"})
        async with provider.open(replace(request, session=idle.sessions[-1]), Recorder()) as session:
            assert not session.continued
    before, after = codex.requests
    assert ("The first task." in after.text, after.body["prompt_cache_key"]) == (True, before.body["prompt_cache_key"])


@pytest.mark.parametrize("endpoint", ["chat", "configured", "gateway"])
async def test_a_compatible_endpoint_works_without_the_cache_fields(project, openai, endpoint):
    openai.chat_only, openai.refuses_cache_fields = endpoint == "chat", True
    settings = ProviderSettings(base_url=f"{openai.url}/v1", model="gpt-6.2-sol") if endpoint != "gateway" else None
    openai.script(DONE)
    async with aclosing(OpenAIProvider(settings)) as provider:
        for _ in range(2):
            async with provider.open(request_in(project), Recorder()) as session:
                assert (await session.turn(BRIEF)).output == {"value": "done"}
    assert openai.refused_cache_fields == (endpoint == "gateway")


@pytest.mark.parametrize(("model", "keys"), [("gpt-6.2-sol", 1), ("gpt-5.6", 1), ("gpt-5.5", 3), ("o3", 3)])
def test_only_older_models_spread_a_wide_fan_out_over_several_keys(project, model, keys):
    shared, request = CacheKeys(), request_in(project, model=model)
    uses = [shared.use(request) for _ in range(9)]
    assert len({use.__enter__().key for use in uses}) == keys


def test_the_stand_in_refuses_what_the_api_refuses():
    part = {"type": "input_text", "text": "Go.", "prompt_cache_breakpoint": {"mode": "explicit"}}
    body = {"model": "gpt-5.6", "input": [{"role": "user", "content": [part]}], "prompt_cache_key": "k" * 64}
    wrong = [{"model": "gpt-5.5"}, {"prompt_cache_key": "k" * 65}]
    wrong.append({"input": [{"role": "assistant", "content": [part | {"type": "output_text"}]}]})
    assert [len(list(refusals(body | change))) for change in [{}, *wrong]] == [0, 1, 1, 1]
