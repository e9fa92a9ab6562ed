"""Workflows as people and models really write them."""

import asyncio

import pytest

from tests.support.project import line_of, source
from weft_engine import Config, MockProvider, UsageError, workflow
from weft_engine.testing import WorkflowFailed, mock, run_workflow


async def test_a_long_chain_runs_and_one_past_the_limit_is_refused_at_its_line(engine):
    def chain(terms):
        return source(
            f"({' + '.join(['TERM'] * terms)}).strip()\nreturn {' + '.join(['1'] * terms)}", before="TERM = 'a'"
        )

    assert (await engine.run(source=chain(400))).output == 400
    with pytest.raises(UsageError, match=f"inline.py:{line_of(chain(700), 'strip')}: The code is chained"):
        await engine.run(source=chain(700))
    with pytest.raises(UsageError, match="The code is chained"):
        await engine.run(source=chain(20_000))


async def test_polling_with_no_delay_sees_its_step_end_and_replays(project):
    engine = project.engine()
    body = """
        step = asyncio.create_task(ask(ctx, "a", **say("done", delay="1ms")))
        polls = 0
        while not step.done():
            polls += 1
            await asyncio.sleep(0)
        return [step.result(), polls]
    """
    first = await engine.run(source=source(body))
    assert first.output[0] == "done"
    assert (await engine.resume(first.run_id)).output == first.output


async def test_polling_ends_in_a_function_that_is_passed_to_the_engine_and_can_be_cancelled(project):
    async def poll(done):
        while not done():
            await asyncio.sleep(0)

    @workflow
    async def polls(ctx) -> str:
        endless = asyncio.create_task(poll(lambda: False))
        step = asyncio.create_task(ctx.agent("Say it.", schema=str, provider="mock"))
        await poll(step.done)
        endless.cancel()
        await asyncio.wait([endless])
        return step.result()

    engine = project.engine(providers={"mock": MockProvider().on("*", "done")})
    assert (await engine.run(polls)).output == "done"


async def test_a_typed_dict_from_typing_is_a_schema_on_every_python(project):
    engine = project.engine()
    before = "from typing import NotRequired, TypedDict\nclass Pair(TypedDict):\n    a: int\n    b: NotRequired[int]"
    code = source("return await ctx.agent('a', schema=Pair, **say({'a': '1'}))", before=before)
    assert (await engine.run(source=code)).output == {"a": 1}


@pytest.mark.parametrize(
    ("code", "said"),
    [
        (f"```python\n{source('pass')}```", "Markdown fence"),
        (source("pass").replace("\n", "\\n"), "Do not escape it twice"),
        (source("pass", before="@agent\ndef f(): ..."), "Write @agent(schema=...)."),
        (source("pass", before="@agent(schema=str)\nasync def f(): ..."), "cannot be async"),
        (source("pass", before="@recipe()\nasync def f(ctx): ..."), "Write @recipe."),
        (source("pass", before="from ._empty import NAME"), "cannot import name 'NAME' from '_empty' (_empty.py)"),
    ],
    ids=range(6),
)
async def test_a_slip_of_form_is_named(project, engine, code, said):
    project.workflow("_empty", "")
    with pytest.raises(UsageError) as refusal:
        await engine.run(source=code)
    assert said in str(refusal.value)


async def test_a_childs_budget_may_leave_an_axis_open(engine):
    child = "@workflow\nasync def child(ctx): return ctx.budget.remaining.usd"
    code = source(
        "return [await ctx.workflow(child(), budget=b) for b in ({'tokens': None, 'usd': 2}, Budget(usd=3))]",
        before=child,
    )
    assert (await engine.run(source=code)).output == [2, 3]


JUDGED = """
    @check(required=True)
    async def judged():
        await ask(ctx, "judge")
        await ctx.sleep("1h")
        return True

    result = await ctx.check(judged(), {})
    return [result.disposition, result.summary]
"""


async def test_the_function_of_a_waived_check_is_not_called():
    result = await run_workflow(source=source(JUDGED.format("waive=Waiver('Flaky')")))
    assert (result.output, result.journal.steps(kind="agent")) == (["waived", "Not run: Flaky"], [])


async def test_the_function_of_a_check_is_held_to_its_timeout():
    with pytest.raises(WorkflowFailed) as failure:
        await run_workflow(source=source(JUDGED.format("timeout='1m'")), provider=mock().on("*", "fine"))
    assert failure.value.result.journal.steps(kind="check")[0].output["summary"] == "judged did not end within 1m."


async def test_a_fetch_fixture_is_held_to_the_allow_list():
    code, config = source("return (await ctx.fetch(url)).body", "url: str"), Config(fetch_allow=("a.example",))
    assert (
        await run_workflow(source=code, input="https://A.example/x", fetch={"*": "ok"}, config=config)
    ).output == "ok"
    with pytest.raises(WorkflowFailed, match=r"b\.example is not in fetch_allow"):
        await run_workflow(source=code, input="https://b.example/x", fetch={"*": "ok"}, config=config)
