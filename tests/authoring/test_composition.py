import json

import pytest

from tests.support.project import source
from weft_engine import Config, MockProvider

DEFINITIONS = """
    @agent(schema=str, effort="high")
    def reviewer(path: str) -> str:
        return f"review {path}"

    @recipe
    async def both(ctx: Ctx, paths: list[str]) -> int:
        return len([await ctx.agent(reviewer(path=p), key=p) for p in paths])

    @workflow
    async def child(ctx: Ctx, name: str) -> str:
        said = await ask(ctx, f"about {name}", key="same")
        return f"{said} at depth {ctx.run.depth}"

    @workflow
    async def asking(ctx: Ctx, name: str) -> str:
        return f"{name}:{await ctx.human.ask('Which?', schema=str)}"
"""


def composed(body):
    return source(body, before=DEFINITIONS)


async def test_recipes_and_bound_agents_run_in_their_callers_run(engine):
    result = await engine.run(source=composed("return await ctx.recipe(both(['a', 'b']))"))
    assert result.output == 2
    assert "review b" in engine.report(result.run_id, step="b")


@pytest.mark.parametrize(
    ("call", "said"),
    [
        ("reviewer(pth='a')", 'Did you mean "path"?'),
        ("reviewer(path=3)", "reviewer.path: Input should be a valid string"),
        ("await both(paths=[])", "Run it with `await ctx.recipe(both(...))`"),
        ("await ctx.recipe(both)", "Call the definition with its arguments first: both(...)"),
        ("await ctx.workflow('revew')", 'Did you mean "review"?'),
    ],
)
async def test_a_wrong_use_of_a_definition_is_explained(engine, call, said):
    error = (await engine.run(source=composed(call))).error
    assert said in f"{error.message} {error.hint}"


async def test_routing_goes_step_definition_scope_workflow_config_and_models_stay_with_their_vendor(project):
    def echo(name):
        return MockProvider().on("*", lambda request: f"{name} {request.model} {request.effort}")

    body = """
        deep = ctx.scope(agent={"model": "scoped", "effort": "low"})
        calls = [ask(ctx, "a"), ask(deep, "b"), deep.agent(reviewer("c")), deep.agent(reviewer("d"), effort="max")]
        return await asyncio.gather(*calls, ask(deep, "e", provider="second"))
    """
    config = Config(provider="mock", model="configured", effort="medium")
    engine = project.engine(providers={"mock": echo("mock"), "second": echo("second")}, config=config)
    assert (await engine.run(source=composed(body))).output == [
        "mock configured medium",
        "mock scoped low",
        "mock scoped high",
        "mock scoped max",
        "second None low",
    ]


async def test_sequence_gives_each_item_its_own_keys_and_phase(project, engine, agents):
    body = "return await ctx.sequence({}, lambda s, item: ask(item.ctx, s, key=item.key('go')), key='deploy')"
    result = await engine.run(source=source(body.format(["api", "web"])))
    steps = [(event["key"], event["phase"]) for event in project.events(result, "step.started")]
    assert steps == [("deploy:api:go", "api"), ("deploy:web:go", "web")]
    reordered = await engine.resume(result.run_id, source=source(body.format(["web", "db", "api"])))
    assert reordered.output == ["web#2", "db#3", "api#1"]
    assert 'gives "a" for two items' in (await engine.run(source=source(body.format(["a", "a"])))).error.message


async def test_waves_overlap_keep_planned_order_and_collect_or_fail(engine, agents):
    agents.failing = {"review b"}
    body = """
        calls = [reviewer(path=p) for p in "abc"]
        one, two = await asyncio.gather(ctx.wave("one", calls, on_failure={!r}), ctx.wave("two", [calls[0]] * 2))
        return one.name, one.outputs, [(r.status, r.error) for r in one.results], len({{r.task_id for r in two.results}})
    """
    statuses = [("completed", None), ("failed", "scripted failure of review b"), ("completed", None)]
    collected = await engine.run(source=composed(body.format("collect")))
    assert collected.output == ("one", ["review a#1", "review c#3"], statuses, 2)
    assert (await engine.run(source=composed(body.format("fail")))).error.step.startswith("one:")


async def test_children_have_their_own_keys_journal_and_report(project, engine):
    body = "return await asyncio.gather(*(ctx.workflow(child(name=n), key=f'child:{n}') for n in 'ab'))"
    result = await engine.run(source=composed(body))
    assert result.output == ["about a#1 at depth 1", "about b#2 at depth 1"]
    assert "child:b/same" in engine.report(result.run_id, "tree")

    first = sorted((project.directory(result) / "children").iterdir())[0]
    events = [json.loads(line) for line in first.read_text().splitlines()]
    assert [event["type"] for event in events] == ["step.started", "step.ended"]
    report = engine.report(f"{result.run_id}.{first.stem}")
    assert "# child: complete" in report
    assert "about a#1" in report
    assert "about b" not in report


async def test_identical_questions_in_lanes_and_children_reach_their_own_askers(engine):
    body = """
        async def lane(name):
            return f"{name}:{await ctx.human.ask('Which?', schema=str)}"

        return await asyncio.gather(lane("a"), lane("b"), ctx.workflow(asking("c")), ctx.workflow(asking("d")))
    """
    result = await engine.run(source=composed(body))
    for request in reversed(result.pending):
        result = await engine.answer(result.run_id, request.id, {"value": request.id})
    assert result.output == ["a:h1", "b:h2", "c:h3", "d:h4"]


async def test_a_child_by_name_is_edited_on_resume_and_kept_on_a_wake(project, engine, agents):
    steps = "return [await ask(ctx, 'one', key='1'), await ask(ctx, {!r}, key='2'), n]"
    project.workflow("inner", source(steps.format("two"), "n: int"))
    body = "got = await ctx.workflow('inner', {'n': 1})\nawait ctx.human.approve('Go?')\nreturn got"
    waiting = await engine.run(source=source(body))
    project.workflow("inner", "broken(")
    assert (await engine.answer(waiting.run_id, "h1", {"approved": True})).output == ["one#1", "two#2", 1]
    project.workflow("inner", source(steps.format("reworded"), "n: int"))
    assert (await engine.resume(waiting.run_id)).output == ["one#1", "reworded#3", 1]


async def test_a_childs_failure_can_be_caught_and_its_strays_are_stopped(engine, agents):
    failing = """
        @workflow
        async def failing(ctx: Ctx):
            asyncio.create_task(ctx.human.approve("Stray?"))
            await ask(ctx, "bad", key="bad")
    """
    body = """
        try:
            await ctx.workflow(failing(), key="kid")
        except StepError as error:
            await ctx.human.approve(error.step)
    """
    agents.failing = {"bad"}
    result = await engine.run(source=source(body, before=failing))
    assert [request.question for request in result.pending] == ["kid/bad"]
    assert "kid: failed" in engine.report(result.run_id)


async def test_nesting_stops_at_the_depth_limit(engine, agents):
    result = await engine.run(source=source("await ask(ctx, 'level')\nawait ctx.workflow(main())"))
    assert "depth limit of 3" in result.error.message
    assert len(agents.prompts) == 4
