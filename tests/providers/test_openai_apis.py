"""`openai` on Responses and on Chat Completions, with the real SDK and a scripted model."""

import json
import os
from dataclasses import replace

import pytest

from tests.providers.steps import one_turn, request_in
from tests.support.openai_api import TOKENS, Reply, dropped, error, failed, output, refusal, tool
from weft_engine.config.places import state_directory
from weft_engine.config.settings import ProviderSettings
from weft_engine.errors import HaltError, StepError, TransientError
from weft_engine.providers.openai import OpenAIProvider
from weft_engine.testing.subject import Recorder

DONE = output(value="done")
GLOB = tool("glob", pattern="*")
# The default model goes through Responses, and one that is not OpenAI's through Chat Completions.
either_api = pytest.mark.parametrize("model", [None, "small"], ids=["responses", "chat"])


@pytest.mark.parametrize(
    ("configured", "model", "chat_only", "path"),
    [
        (False, None, False, "/v1/responses"),
        (False, None, True, "/v1/chat/completions"),
        (False, "qwen", False, "/v1/chat/completions"),
        (False, "gpt-oss-20b", False, "/v1/chat/completions"),
        (True, "gpt-4.1", False, "/v1/chat/completions"),
        (True, "gpt-6.2-sol", False, "/v1/responses"),
    ],
)
async def test_each_server_is_asked_through_an_api_that_works_there(
    project, openai, configured, model, chat_only, path
):
    openai.chat_only = chat_only
    openai.script(GLOB, DONE)
    settings = ProviderSettings(base_url=os.environ["OPENAI_BASE_URL"] if configured else None, model=model)
    heard = await one_turn(OpenAIProvider(settings), request_in(project))
    assert ([request.path for request in openai.requests], heard.spent.tokens) == ([path] * 2, 2 * TOKENS)


@pytest.mark.parametrize("encrypted", [{"encrypted_content": "sealed"}, {}])
async def test_reasoning_goes_back_if_it_can_be_read_without_the_store(project, openai, encrypted):
    thought = {"type": "reasoning", "id": "rs_1", "summary": [], **encrypted}
    openai.script(replace(GLOB, before=(thought,)), DONE)
    await one_turn(OpenAIProvider(), request_in(project))
    last = openai.requests[-1]
    assert (last.body["store"], thought in last.items, len(last.tool_results)) == (False, bool(encrypted), 1)


def part(arguments, name=None, **more):
    return {"tool_calls": [{"function": {"arguments": arguments, **({"name": name} if name else {})}, **more}]}


A, B = (json.dumps({"path": name, "line": 1}) for name in "ab")


@pytest.mark.parametrize(
    "deltas",
    [
        [part(A, "read", index=0, id="1"), part(B[:5], "read", index=0, id="2"), part(B[5:], index=0)],
        [part(A[:5], "read", id="1"), part(A[5:]), part(B, "read", id="2")],
        [part(A, "read"), part(B, "read")],
        [part(A, "read", index=0, id="same"), part(B, "read", index=1, id="same")],
        [part("", "read", index=0, id="1"), part("", "read", index=0, id="2"), part(A, id="1"), part(B, id="2")],
        [part(A[:5], "read", index=0), part(B, "read", index=1), part(A[5:], "read", index=0)],
    ],
    ids=["one index", "no index", "nor id", "one id", "interleaved", "name repeated"],
)
async def test_parallel_calls_are_kept_apart(project, openai, deltas):
    project.write({"a": "first", "b": "second"})
    openai.script(Reply(deltas=tuple(deltas)), DONE)
    await one_turn(OpenAIProvider(), request_in(project, model="small"))
    assert [result.split() for result in openai.requests[-1].tool_results] == [["1", "first"], ["1", "second"]]


async def test_what_an_endpoint_adds_to_a_reply_goes_back_to_it(project, openai):
    signature = {"google": {"thought_signature": "signed"}}
    thoughts = ({"reasoning_content": "Let me "}, {"reasoning_content": "look."})
    openai.script(Reply(deltas=(*thoughts, part(A, "read", index=0, id="1", extra_content=signature))), DONE)
    await one_turn(OpenAIProvider(), request_in(project, model="small"))
    said = openai.requests[-1].items[-2]
    assert (said["reasoning_content"], said["tool_calls"][0]["extra_content"]) == ("Let me look.", signature)


@either_api
@pytest.mark.parametrize(
    ("reply", "said"),
    [
        (refusal("I cannot help with that."), "refused the task: I cannot help with that"),
        (replace(tool("write", path="half.txt", content="x"), cut_off=True), "was cut off"),
    ],
)
async def test_a_refusal_or_a_cut_off_reply_is_charged_and_named(project, openai, model, reply, said):
    openai.script(reply)
    heard = Recorder()
    with pytest.raises(StepError, match=said):
        await one_turn(OpenAIProvider(), request_in(project, model=model, write=("**",)), heard)
    assert (len(openai.requests), heard.spent.tokens, (project.root / "half.txt").exists()) == (1, TOKENS, False)


@either_api
@pytest.mark.parametrize(
    ("reply", "raised"),
    [
        (dropped(), TransientError),
        (replace(dropped(), headers={"content-length": "99999"}), TransientError),
        (failed("server_is_overloaded"), TransientError),
        (failed("insufficient_quota"), HaltError),
        (failed("bio_policy"), StepError),
        (error(429, "insufficient_quota", {"x-should-retry": "false"}), HaltError),
        (error(404, "model_not_found"), HaltError),
    ],
)
async def test_a_failure_is_classed_by_its_cure(project, openai, model, reply, raised):
    openai.script(reply)
    with pytest.raises(raised) as caught:
        await one_turn(OpenAIProvider(), request_in(project, model=model))
    assert (caught.type, len(openai.requests)) == (raised, 1)


@either_api
async def test_a_conversation_that_was_interrupted_in_version_0_1_goes_on(project, openai, model):
    def call(identity):
        return {"id": identity, "type": "function", "function": {"name": "read", "arguments": A}}

    stored = [
        {"role": "user", "content": "The first words."},
        {"role": "assistant", "content": "", "tool_calls": [call("call_1"), call("call_2")]},
        {"role": "tool", "tool_call_id": "call_1", "content": "paid for"},
    ]
    (folder := state_directory() / "conversations").mkdir(parents=True)
    (folder / "old.jsonl").write_text("".join(f"\n{json.dumps(message)}" for message in stored))
    openai.script(DONE)
    await one_turn(OpenAIProvider(), request_in(project, model=model, session="old"))
    (request,) = openai.requests
    assert "The first words." in request.text
    assert request.tool_results == ["paid for", "Interrupted: it may not have run."]
