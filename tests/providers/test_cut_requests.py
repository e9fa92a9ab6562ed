"""OpenAI reports usage last, and bills a request that never gets that far."""

import asyncio
from contextlib import aclosing

import pytest

from tests.providers.steps import request_in
from tests.support.openai_api import INPUT, TOKENS, hang, shell, tool
from tests.support.waits import eventually
from weft_engine.providers.codex import CodexProvider
from weft_engine.providers.openai import OpenAIProvider
from weft_engine.testing.subject import Recorder


@pytest.mark.parametrize(
    ("name", "provider", "call"),
    [("openai", OpenAIProvider, tool("glob", pattern="*")), ("codex", CodexProvider, shell("ls"))],
)
async def test_a_request_that_is_cut_off_is_charged_an_estimate_and_that_is_said(
    project, request, name, provider, call
):
    (api := request.getfixturevalue(name)).script(call, hang())
    heard = Recorder()
    async with aclosing(provider()) as opened, opened.open(request_in(project, model="gpt-5.5"), heard) as session:
        turn = asyncio.create_task(session.turn("Go."))
        await eventually(lambda: len(api.requests) == 2)
        await asyncio.wait([turn], timeout=0.5)  # for the reply to begin, of which nothing can be seen from here
        whole = heard.spent
        turn.cancel()
        await asyncio.wait([turn])
    assert whole.tokens == TOKENS
    assert INPUT <= heard.spent.tokens - TOKENS < INPUT + 200
    assert heard.spent.usd > whole.usd
    assert any("estimated" in caveat for caveat in heard.caveats)
