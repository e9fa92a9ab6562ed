"""A fan-out pays once for what its lanes share. The binary is real, the model scripted, and the cache modelled."""

import asyncio
import os
import re
import time
from dataclasses import replace

import httpx2
import pytest

from tests.providers.steps import one_turn, request_in
from tests.support import anthropic_api
from tests.support.anthropic_api import USAGE, error, output, text, tool
from tests.support.project import source
from tests.support.prompt_cache import PromptCache, blocks_of, lifetimes, refusal
from weft_engine.providers import sharing
from weft_engine.providers.claude import ClaudeProvider, sandbox
from weft_engine.providers.claude.options import FIVE_MINUTE_MESSAGES
from weft_engine.providers.protocol import AgentRequest

BRIEF = "Keep to the rules of the house.\n" * 500
DONE = output(value="done")
FAN_OUT = f"""
def ask(name):
    return ctx.agent.detailed({BRIEF!r} + f"Mend {{name}}.", schema=str, write=[name], **OPTIONS)
first, _ = ctx.all(await ctx.parallel(["a.py", "b.py"], ask))
return await ctx.agent({BRIEF!r} + "Why?", schema=str, after=first)
"""


def join(shared, *prompts, model=None):
    return [shared.join(AgentRequest(prompt, {}, False, "/", model=model)) for prompt in prompts]


def wait(lane):
    return asyncio.create_task(lane.wait(lambda: None))


async def held(task):
    return bool((await asyncio.wait([task], timeout=0.02))[1])


@pytest.fixture
def subscription(anthropic):
    del os.environ["ANTHROPIC_API_KEY"]
    os.environ["CLAUDE_CODE_OAUTH_TOKEN"] = "dummy-token"


# For the older model, Claude Code itself would put each writer's paths before the prompt.
@pytest.mark.parametrize("options", [{}, {"model": "claude-sonnet-4-5", "cwd": "src"}], ids=["default", "older model"])
async def test_writers_on_a_subscription_pay_once_for_what_they_share_and_can_be_followed(
    project, anthropic, subscription, options
):
    project.commit({"src/a.py": ""})
    cache, usages = PromptCache(), []

    def model(request):
        usages.append(usage := cache.usage(request.body, latency=0.3))
        time.sleep(0.3)
        return replace(DONE, usage=usage)

    anthropic.script(model)
    assert (await project.engine().run(source=source(FAN_OUT, before=f"OPTIONS = {options}"))).output == "done"
    first, second, _ = anthropic.requests
    # This fails if Claude Code stops honouring `FIVE_MINUTE_MESSAGES`.
    assert [lifetimes(request.body) for request in anthropic.requests] == [["1h", "1h", "5m", "5m"]] * 3
    shared = blocks_of(first.body)[: [b.get("text") for b in blocks_of(first.body)].index(BRIEF) + 1]
    assert blocks_of(second.body)[: len(shared)] == shared
    assert shared[-1]["role"] == "user"
    assert usages[1]["cache_read_input_tokens"] > usages[0]["cache_creation"]["ephemeral_1h_input_tokens"] + 4000
    assert "Primary working directory: <project>" in str(shared)
    assert sandbox.obstacle() or str(shared).count("Bash command sandbox") == 1
    assert sandbox.obstacle() or "/dev/{stdout,stderr,null," in str(shared)
    own = (str(blocks_of(request.body)[len(shared) :]) for request in (first, second))
    assert all(len(rest) < 1000 for rest in own)
    ends = r"Mend (.*)\.\n\nYour copy of the project is (/.*)\nChange only files that match: \1\."
    names, places = zip(*(re.search(ends, request.text).groups() for request in (first, second)), strict=True)
    assert (sorted(names), len(set(places))) == (["a.py", "b.py"], 2)


async def test_only_one_agent_is_refused_if_claude_code_ignores_the_lifetime_of_messages(
    project, anthropic, subscription, monkeypatch
):
    monkeypatch.delitem(FIVE_MINUTE_MESSAGES, "CLAUDE_CODE_MESSAGES_PROMPT_CACHE_TTL")
    refused = set()

    def refusing(body):
        if reason := refusal(body):
            refused.add(body["metadata"]["user_id"])  # which has the session's id
        return reason

    monkeypatch.setattr(anthropic_api, "refusal", refusing)
    anthropic.script(DONE)
    assert (await project.engine().run(source=source(FAN_OUT, before="OPTIONS = {}"))).output == "done"
    assert (len(refused), len(anthropic.requests)) == (1, 3)


async def test_a_writer_still_has_its_scope_and_its_setup_after_a_compaction(project, anthropic):
    look = tool("Read", file_path="README.md")
    full = replace(look, usage=USAGE | {"input_tokens": 990_100})
    anthropic.script(look, look, full, text("<summary>In brief.</summary>"), DONE)
    await one_turn(ClaudeProvider(), request_in(project, write=("src/**",)))
    last = anthropic.requests[-1].text
    assert ("In brief." in last, "Go." in last, "Change only files that match: src/**." in last) == (True, False, True)
    assert (last.count("Primary working directory"), f"Your copy of the project is {project.root}" in last) == (1, True)
    assert sandbox.obstacle() or last.count("Bash command sandbox") == 1


@pytest.mark.parametrize("refused", [True, False], ids=["refused by the endpoint", "turned off by the user"])
async def test_an_agent_goes_without_the_breakpoint(project, anthropic, refused):
    os.environ["DISABLE_PROMPT_CACHING"] = "0" if refused else "1"
    full = error(400, message="A maximum of 3 blocks with cache_control may be provided.")
    anthropic.script(lambda request: full if len(lifetimes(request.body)) > 3 else DONE)
    provider, request = ClaudeProvider(), replace(request_in(project), prompt=BRIEF + "Go.")
    provider._shared.join(request)
    await one_turn(provider, request)
    assert len(lifetimes(anthropic.requests[0].body)) == (4 if refused else 0)
    assert anthropic.requests[-1].text.count(BRIEF + "Go.") == 1


async def test_a_conversation_with_a_breakpoint_goes_on_after_the_user_chooses_an_hour(project, anthropic):
    anthropic.script(DONE)
    provider = ClaudeProvider()
    first = await one_turn(provider, request_in(project))
    os.environ["CLAUDE_CODE_PROMPT_CACHE_TTL"] = "1h"
    await one_turn(provider, request_in(project, session=first.sessions[0]))
    assert lifetimes(anthropic.requests[-1].body) == ["5m"] * 4


@pytest.mark.parametrize(
    ("prompts", "start"),
    [
        ([BRIEF + "See f1.", BRIEF + "See f10.", "Other."], BRIEF),
        ([BRIEF + "x\n" * 600 + "a", BRIEF + "x\n" * 600 + "b", BRIEF + "c"], BRIEF),
        (["One line. " * 200 + "See a.", "One line. " * 200 + "See b."], "One line. " * 200),
        ([BRIEF + "Same.\n\n"] * 2, BRIEF),
        (["\n" * 2000 + "a", "\n" * 2000 + "b"], sharing.HEADING),
        (["Short.\na", "Short.\nb"], sharing.HEADING),
        ([BRIEF], sharing.HEADING),
    ],
    ids=["common", "most saved", "one line", "identical", "blank", "short", "alone"],
)
async def test_the_shared_start_ends_at_a_break_and_leaves_some_text(prompts, start):
    assert await wait(join(sharing.SharedStarts(), *prompts)[0]) == start


@pytest.mark.parametrize("first_lane", ["answered", "failed", "slow"])
async def test_lanes_wait_for_the_first_but_not_for_long_nor_for_another_model(first_lane, monkeypatch):
    monkeypatch.setattr(sharing, "HEAD_START_SECONDS", 0.5 if first_lane == "slow" else 600)
    shared = sharing.SharedStarts()
    first, second = join(shared, BRIEF + "a", BRIEF + "b")
    await wait(first)
    assert await held(waiting := wait(second))
    assert not await held(wait(*join(shared, BRIEF + "c", model="haiku")))
    if first_lane != "slow":
        first.settle(cached=first_lane == "answered")
    assert await asyncio.wait_for(waiting, 10) == BRIEF


async def test_a_later_fan_out_has_a_head_start_of_its_own_and_a_later_lane_does_not():
    shared = sharing.SharedStarts()
    first, second, third, fourth = join(shared, *(BRIEF + name for name in "abcd"))
    await wait(first)
    first.settle(cached=True)
    assert not await held(wait(second))
    first.leave()
    second.leave()
    assert await wait(third) == BRIEF
    assert await held(waiting := wait(fourth))
    third.settle(cached=True)
    assert await waiting == BRIEF


@pytest.mark.parametrize(("ttls", "status"), [("1h 1h 5m 5m", 200), ("5m 5m 5m 5m 5m", 400), ("5m 1h", 400)])
def test_the_stand_in_refuses_the_breakpoints_that_the_api_refuses(anthropic, ttls, status):
    content = [{"type": "text", "text": "a", "cache_control": {"type": "ephemeral", "ttl": t}} for t in ttls.split()]
    body = {"model": "m", "messages": [{"role": "user", "content": content}]}
    for login in ({"x-api-key": "dummy-key"}, {"authorization": "Bearer dummy-token"}):
        assert httpx2.post(f"{anthropic.url}/v1/messages", json=body, headers=login).status_code == status


async def test_a_prompt_that_is_only_the_shared_start_leaves_no_blank_block():
    first, _, bare = join(sharing.SharedStarts(), BRIEF + "a", BRIEF + "b", BRIEF)
    await wait(first)
    first.settle(cached=True)
    assert BRIEF.removeprefix(await wait(bare)).strip()
