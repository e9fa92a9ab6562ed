"""Requests that cost more than the standard price, or that the vendor's program does not stream."""

import asyncio
from dataclasses import replace
from unittest.mock import Mock

import pytest

from tests.providers.steps import one_turn, request_in
from tests.support import openai_api
from tests.support.anthropic_api import TOKENS, USAGE, broken, hang, output, text, tool
from tests.support.waits import eventually
from weft_engine import StepError
from weft_engine.providers.claude import ClaudeProvider
from weft_engine.providers.codex import CodexProvider
from weft_engine.testing.subject import Recorder

LOOK, DONE = tool("Glob", pattern="*"), output(value="done")


async def test_one_hour_cache_writes_have_their_own_price_in_a_step_that_is_cut_off(project, anthropic):
    kept = {"ephemeral_1h_input_tokens": 60_000, "ephemeral_5m_input_tokens": 40_000}
    usage = {"input_tokens": 0, "cache_creation_input_tokens": 100_000, "cache_creation": kept}
    anthropic.script(replace(hang(), usage=usage))
    heard = Recorder()
    async with ClaudeProvider().open(request_in(project, model="claude-sonnet-4-5"), heard) as session:
        turn = asyncio.create_task(session.turn("Go."))
        await eventually(lambda: heard.spent.tokens)
        turn.cancel()
        await asyncio.wait([turn])
    assert heard.spent.usd == pytest.approx(0.06 * 6 + 0.04 * 3.75, abs=1e-4)


async def test_the_fallback_and_a_compaction_count_as_tokens_too(project, anthropic):
    anthropic.script(broken(), DONE)
    first = await one_turn(ClaudeProvider(), request_in(project))
    assert first.spent.tokens == TOKENS

    anthropic.script(broken(), DONE)
    continued = await one_turn(ClaudeProvider(), request_in(project, session=first.sessions[0]))
    assert (continued.spent.tokens, continued.spent.usd) == (TOKENS, pytest.approx(first.spent.usd))

    compacting = LOOK, LOOK, replace(LOOK, usage=USAGE | {"input_tokens": 990_100}), text("<summary>s</summary>"), DONE
    anthropic.script(*compacting)
    assert (await one_turn(ClaudeProvider(), request_in(project))).spent.tokens == 5 * TOKENS + 990_000

    anthropic.script(*compacting)
    estimated = await one_turn(ClaudeProvider(), request_in(project, session=first.sessions[0]))
    assert (estimated.spent.cache_read > 990_000, "estimated" in estimated.caveats[0]) == (True, True)


async def test_a_reply_is_counted_whole_though_its_tool_answers_before_it_has_ended(project, anthropic):
    """Neither a result that does not fit nor a budget that has run out may cut off the count at the end of a reply."""
    anthropic.script(*(replace(reply, lags=0.3) for reply in (output(value=[]), DONE, LOOK)))
    heard = Recorder()
    async with ClaudeProvider().open(request_in(project), heard) as session:
        assert ((await session.turn("Go.")).output, heard.spent.tokens) == ({"value": []}, TOKENS)
        assert ((await session.turn("Again.")).output, heard.spent.tokens) == ({"value": "done"}, 2 * TOKENS)
        heard.checkpoint = Mock(side_effect=StepError("It is spent."))
        with pytest.raises(StepError, match="It is spent"):
            await session.turn("More.")
    assert (len(anthropic.requests), heard.spent.tokens) == (3, 3 * TOKENS)


async def test_codexs_priority_tier_has_its_own_price(project, codex, codex_home):
    (codex_home / "config.toml").write_text(codex.codex_config('service_tier = "fast"'))
    codex.script(openai_api.output(value="done"))
    heard = await one_turn(CodexProvider(), request_in(project, model="gpt-5.5"))
    assert codex.requests[0].body["service_tier"] == "priority"
    assert heard.spent.usd == pytest.approx((600 * 12.5 + 400 * 1.25 + 100 * 75) / 1e6)
