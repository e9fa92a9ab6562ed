"""How a fan-out on Codex or `openai` shares OpenAI's prompt cache. The model is scripted, and the cache is modelled."""

import json
import os
import re
import time
from contextlib import aclosing
from dataclasses import replace

import pytest

from tests.providers.steps import request_in
from tests.support.openai_api import output, shell
from tests.support.openai_cache import OpenAICache, refusals
from tests.support.project import source
from weft_engine.config.settings import ProviderSettings
from weft_engine.providers.codex import CodexProvider
from weft_engine.providers.openai import OpenAIProvider
from weft_engine.providers.openai_cache import CacheKeys
from weft_engine.testing.subject import Recorder

BRIEF = "Keep to the rules of the house.\n" * 500
DONE = output(value="done")
FAN_OUT = f"""
def ask(name):
    return ctx.agent.detailed({BRIEF!r} + f"Mend {{name}}/x.py.", schema=str, write=[f"{{name}}/**"], **OPTIONS)
return [lane.value for lane in ctx.all(await ctx.parallel(["a", "b"], ask))]
"""


async def fan_out(project, api, act=None, **options):
    """Run two writers, check the report's hit rate, and return the tokens that each first request read."""
    cache, read = OpenAICache(), []

    def model(request):
        usage = cache.usage(request.body, latency=0.1)
        if not request.tool_results:
            read.append(usage["input_tokens_details"]["cached_tokens"])
        time.sleep(0.1)
        return replace(act if act and not request.tool_results else DONE, usage=usage)

    api.script(model)
    engine = project.engine()
    result = await engine.run(source=source(FAN_OUT, before=f"OPTIONS = {options}"))
    assert result.output == ["done", "done"], result.error
    assert (result.spent.cache_read, result.spent.cache_write) == (cache.spent["read"], cache.spent["write"])
    hits = cache.spent["read"] / (cache.spent.total() - cache.spent["output"])
    assert f"| {hits:.0%} |" in engine.report(result.run_id)
    assert len({request.body.get("prompt_cache_key") for request in api.requests}) == 1
    return read


def said_by(role, request):
    return json.dumps([item for item in request.items if item.get("role") == role])


@pytest.mark.parametrize("model", ["gpt-6.2-sol", "gpt-5.5"])
async def test_openai_writers_pay_once_for_the_instructions_and_the_start_of_their_prompts(project, openai, model):
    project.commit({"AGENTS.md": "Be plain.\n" * 500})
    first, second = await fan_out(project, openai, provider="openai", model=model)
    assert (first, second > (len(BRIEF) + 5000) // 4) == (0, True)
    for request in openai.requests:
        assert re.search(r"Mend (\w)/x.py.\n\nChange only files that match: \1/\*\*.$", request.text)
        assert ("Be plain." in said_by("system", request), "the house" in said_by("system", request)) == (True, False)


async def test_codex_writers_share_their_instructions_and_each_keeps_its_own(project, codex):
    skill = "---\nname: mending\ndescription: How to mend.\n---\nMend well."
    guides = {f"{name}/AGENTS.md": f"Rule of {name}." for name in "ab"} | {"a/x.py": "", "b/x.py": ""}
    project.commit({"AGENTS.md": "Be plain.", ".agents/skills/mending/SKILL.md": skill, **guides})
    first, second = await fan_out(project, codex, shell("touch made ../escaped; pwd; ls . .."), provider="codex")
    assert (first, second > 10_000) == (0, True)
    places = set()
    for request in (request for request in codex.requests if request.tool_results):
        name = re.search(r"Mend (\w)/x.py.\n\nChange only files that match: \1/\*\*.", request.text)[1]
        told = said_by("developer", request)
        assert re.findall(r"Be plain|Rule of \w|the house", told) == ["Be plain", f"Rule of {name}"]
        assert ("How to mend." in told, told.count("<permissions instructions>")) == (True, 1)
        (place,) = re.findall("<cwd>(.*)</cwd>", request.text)
        assert set(re.findall(r"worktrees/\w+/\d+", request.text)) == {re.search(r"worktrees/\w+/\d+", place)[0]}
        assert (place in request.tool_results[0], os.path.exists(f"{place}/../escaped")) == (True, False)
        places.add(place)
    assert len(places) == 2


async def test_a_codex_thread_that_shares_a_key_can_be_continued_once_it_has_had_its_prompt(project, codex, codex_home):
    codex.script(DONE)
    request, idle, asked = request_in(project), Recorder(), Recorder()
    async with aclosing(CodexProvider()) as provider, provider.open(request, Recorder()):
        async with provider.open(request, idle), provider.open(request, asked) as session:
            await session.turn("The first task.")
    assert len(list(codex_home.glob("sessions/**/*.jsonl"))) == 2  # the template is gone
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
