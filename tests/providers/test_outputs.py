"""An agent's output is never misread. The models are scripted."""

import json
from dataclasses import replace
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, ConfigDict, Field, computed_field

from tests.support import anthropic_api, openai_api
from weft_engine import Ctx, MockProvider, workflow
from weft_engine.providers.projection import OPENAI, Projection
from weft_engine.util.schemas import schema_of


class Loose(BaseModel):
    model_config = ConfigDict(extra="allow")
    name: str = ""


class Report(BaseModel):
    findings: list[str] = []
    counts: dict[str, int] = {}


class Mixed(BaseModel):
    reports: list[Report] = []
    loose: Loose | None = None


class Titled(BaseModel):
    title: Annotated[str, Field(max_length=80)]

    @computed_field
    def size(self) -> int:
        return len(self.title)


class Named(BaseModel):
    output: Report = Report()


BUG = {"findings": ["a bug"]}
LONG = "The last item is left out of the total. " * 10


async def run(project, schema, provider, providers=None, **options):
    @workflow
    async def main(ctx: Ctx):
        return await ctx.agent("Go.", schema=schema, key="find", provider=provider, **options)

    engine = project.engine(providers=providers or {})
    return await engine.run(main)


async def scripted(project, schema, *answers, **options):
    """The run's result, and why answers were turned down. Every answer must be asked for."""
    left = list(answers)
    result = await run(project, schema, "mock", {"mock": MockProvider().on("*", lambda _: left.pop(0))}, **options)
    assert not left, result
    return result, [event["problem"] for event in project.events(result, "step.attempted")]


@pytest.mark.parametrize(
    ("schema", "given", "meant"),
    [
        (Report, {"output": BUG}, Report(**BUG)),
        (Report, {"Report": BUG}, Report(**BUG)),
        (Report, {"result": {"data": json.dumps(BUG)}}, Report(**BUG)),
        (Named, {"output": BUG}, Named(output=BUG)),
        (dict[str, list[str]], {"output": ["a"]}, {"output": ["a"]}),
        (Loose, {"data": {"more": 1}}, Loose(data={"more": 1})),
        (Mixed, {"loose": {"more": 1}}, Mixed(loose=Loose(more=1))),
        (Titled, Titled(title="a"), Titled(title="a")),
    ],
)
async def test_what_is_unambiguous_needs_no_repair(project, schema, given, meant):
    result, _ = await scripted(project, schema, given)
    assert result.output == meant


@pytest.mark.parametrize(
    ("schema", "given", "said"),
    [
        (Report, {"finding": ["a bug"]}, 'output.finding: Unknown field. Did you mean "findings"?'),
        (Report, {"error": BUG}, "output.error: Unknown"),
        (Report, {"output": BUG, "findings": []}, "output.output: Unknown"),
        (Report, {"output": {"bugs": ["a bug"]}}, "output.output: Unknown"),
        (Report | None, {"output": BUG}, "output.output: Unknown"),
        (Mixed, {"reports": [{"bugs": ["a bug"]}], "loose": {"more": 1}}, "output.reports[0].bugs: Unknown"),
    ],
)
async def test_an_unknown_key_is_repaired_and_not_dropped(project, schema, given, said):
    result, (problem,) = await scripted(project, schema, given, {})
    assert (result.status, said in problem, "more" in problem) == ("complete", True, False)


@pytest.mark.parametrize(("fields", "status"), [({"counts": {}, **BUG}, "complete"), ({"counts": {}}, "failed")])
async def test_a_fixed_script_may_have_more_keys_only_beside_all_the_fields(project, fields, status):
    script = {"mock": {"value": [{"bugs": ["a bug"], **fields}]}}
    assert (await run(project, list[Report], "mock", provider_options=script)).status == status


@pytest.mark.parametrize(
    ("schema", "answers", "doubted"),
    [
        (Titled, [{"title": LONG}, {"title": "test"}, {"title": "test"}], True),
        (Titled, [{"title": LONG}, {"title": "test"}, {"title": LONG[:39]}], False),
        (Titled, [{"title": LONG}, {"title": LONG[:39]}], False),
        (Report, [{"bugs": [LONG * 500]}, {}, {}], True),
        (Report, [{"bugs": ["a bug"]}, {}], False),
        (Literal["yes", "no"], [LONG, "no"], False),
    ],
)
async def test_a_tiny_answer_after_a_long_one_is_challenged_once(project, schema, answers, doubted):
    result, _ = await scripted(project, schema, *answers, repair=1)
    assert result.output == schema_of(schema).parse(answers[-1])
    assert ["find" in caveat and "placeholder" in caveat for caveat in result.caveats] == [True] * doubted


@pytest.mark.parametrize(
    "text",
    [
        '{"findings": ["a bug"], "findings": []}',
        '{"counts": {"entries": [{"key": "a", "value": 1}, {"key": "a", "value": 2}]}}',
    ],
)
def test_a_key_with_two_values_is_a_problem(text):
    assert "given twice" in Projection(schema_of(Report).object_schema, OPENAI).read(text).problem


async def test_two_results_in_one_reply_are_repaired(project, anthropic, openai):
    whole = Report(findings=["one", "two"])
    halves = [{"findings": [finding]} for finding in whole.findings]
    blocks = [anthropic_api.output(**half).blocks[0] for half in halves]
    anthropic.script(anthropic_api.Reply(blocks), anthropic_api.output(findings=whole.findings))
    first, second = (openai_api.tool(openai_api.RESULT_TOOL, **half) for half in halves)
    openai.script(replace(second, before=(first.item,)), openai_api.output(findings=whole.findings))
    assert [(await run(project, Report, name)).output for name in ("claude", "openai")] == [whole, whole]


def test_a_code_fence_and_an_envelope_come_off_before_strict_forms_are_restored():
    text = '```json\n{"output": {"findings": null, "counts": {"entries": [{"key": "a", "value": 1}]}}}\n```'
    assert Projection(schema_of(Report).object_schema, OPENAI).read(text).output == {"counts": {"a": 1}}


@pytest.mark.parametrize(
    ("provider", "fixture", "api"),
    [("claude", "anthropic", anthropic_api), ("codex", "codex", openai_api), ("openai", "openai", openai_api)],
)
async def test_each_vendor_is_repaired_challenged_and_unwrapped(project, request, provider, fixture, api):
    model = request.getfixturevalue(fixture)
    model.script(api.output(bugs=[LONG]), api.output(findings=["test"]), api.output(output={"findings": [LONG]}))
    result = await run(project, Report, provider, repair=1)
    assert (result.output, result.caveats, len(model.requests)) == (Report(findings=[LONG]), [], 3)
    assert "Unknown field" in model.requests[1].text
    assert "placeholder" in model.requests[2].text
