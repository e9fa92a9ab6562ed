"""Every adapter against the shipped checks, with the real binaries and SDKs and a scripted model."""

import asyncio
import json
import os
import subprocess
import sys
from contextlib import aclosing

import pytest

from tests.support import anthropic_api, openai_api
from weft_engine import MockProvider
from weft_engine.providers.claude import ClaudeProvider
from weft_engine.providers.codex import CodexProvider
from weft_engine.providers.openai import OpenAIProvider
from weft_engine.testing import conformance
from weft_engine.testing.subject import Answer, Hang, Prose, ReadFile, Refuse, Subject, WriteFile


class Wire:
    def __init__(self, stand_in, api, read, write):
        self.tokens = api.TOKENS
        self._stand_in, self._api, self._read, self._write = stand_in, api, read, write

    def script(self, *moves):
        self._stand_in.script(*map(self._reply, moves))

    def requests(self):
        return [json.dumps(request.body) for request in self._stand_in.requests]

    def _reply(self, move):
        match move:
            case Answer(value):
                return self._api.output(**value)
            case Prose(text):
                return self._api.text(text)
            case ReadFile(path):
                return self._read(str(path))
            case WriteFile(path, text):
                return self._write(str(path), text)
            case Refuse(status):
                return self._api.error(status, headers={"retry-after-ms": "1"})
            case Hang():
                return self._api.hang()


def claude(stand_in):
    os.environ["CLAUDE_CODE_MAX_RETRIES"] = "0"
    return ClaudeProvider(), Wire(
        stand_in,
        anthropic_api,
        lambda path: anthropic_api.tool("Read", file_path=path),
        lambda path, text: anthropic_api.tool("Write", file_path=path, content=text),
    )


def codex(stand_in):
    patch = "*** Begin Patch\n*** Add File: {}\n+{}*** End Patch"
    return CodexProvider(), Wire(
        stand_in,
        openai_api,
        lambda path: openai_api.shell(f"cat {path}"),
        lambda path, text: openai_api.codex_tool("apply_patch", patch.format(path, text)),
    )


def openai(stand_in):
    return OpenAIProvider(), Wire(
        stand_in,
        openai_api,
        lambda path: openai_api.tool("read", path=path, line=1),
        lambda path, text: openai_api.tool("write", path=path, content=text),
    )


@pytest.mark.parametrize(
    ("adapter", "fixture"),
    [(claude, "anthropic"), (codex, "codex"), (openai, "openai")],
    ids=["claude", "codex", "openai"],
)
async def test_an_adapter_conforms(project, request, adapter, fixture):
    provider, model = adapter(request.getfixturevalue(fixture))
    async with aclosing(provider):
        for check in conformance.CHECKS:  # on one provider, as the steps of a run are
            await check(Subject(provider, model, project.root))
            project.git("clean", "-fdq")


class Fixtures:
    tokens = 100

    def script(self, move):
        self._move, self._requests = move, []

    def requests(self):
        return self._requests

    async def answer(self, request):
        self._requests.append(request.prompt)
        return await asyncio.Future() if self._move == Hang() else self._move.value["value"]


@pytest.mark.parametrize(
    "check",
    [
        conformance.output_comes_back_in_the_authors_shape,
        conformance.usage_is_charged_in_full,
        conformance.cancelling_stops_a_turn_that_can_then_go_on,
        conformance.an_unknown_option_is_refused_before_anything_is_paid,
    ],
)
async def test_the_mock_conforms_where_no_model_is_needed(project, check):
    model = Fixtures()
    await check(Subject(MockProvider().on("*", model.answer, tokens=100, usd=0.1), model, project.root))


async def test_a_provider_that_undercharges_is_caught(project):
    model = Fixtures()
    subject = Subject(MockProvider().on("*", model.answer, tokens=99, usd=0.1), model, project.root)
    with pytest.raises(AssertionError, match="Every token"):
        await conformance.usage_is_charged_in_full(subject)


def test_neither_the_checks_nor_routing_import_pytest_or_an_sdk():
    probe = """
import sys, weft_engine.testing.conformance
from weft_engine.providers import registry
from weft_engine.providers import routing
routing.run_routing(registry.Providers({}, {}), routing.Defaults(), None, None)
print({"pytest", "acp", "openai", "openai_codex", "claude_agent_sdk", "genai_prices", "jsonschema"} & set(sys.modules))
"""
    assert subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True).stdout == "set()\n"
