import asyncio

import pytest

from tests.support.project import line_of, source
from weft_engine import Config, Ctx, Engine, MemoryStore, MockProvider, workflow


async def test_parallel_settles_in_order_and_successes_reports_the_dropped(engine, agents):
    agents.failing = {"b"}
    body = """
        lanes = await ctx.parallel(["a", "b", "c"], lambda p: ask(ctx, p, key=p))
        return [[lane.ok for lane in lanes], lanes[1].error.step, ctx.successes(lanes)]
    """
    result = await engine.run(source=source(body))
    assert result.output == [[True, False, True], "b", ["a#1", "c#3"]]
    assert (result.progress.done, result.progress.failed, result.progress.dropped) == (2, 1, 1)
    assert "Lane b: scripted failure of b" in engine.report(result.run_id)


@pytest.mark.parametrize("call", ["ctx.all(await ctx.parallel(ps, go))", "await ctx.parallel(ps, go, errors='raise')"])
async def test_a_required_fan_out_lets_every_lane_finish_before_it_raises(engine, agents, call):
    agents.failing = {"a"}
    result = await engine.run(source=source(f"ps, go = ['a', 'b', 'c'], lambda p: ask(ctx, p, key=p)\n{call}"))
    assert (result.status, result.error.step, result.progress.done) == ("failed", "a", 2)


@pytest.mark.parametrize(
    ("limit", "lanes", "peak"),
    [
        (16, "ctx.parallel(range(8), lambda i: ask(ctx, str(i)))", 8),
        (2, "ctx.parallel(range(8), lambda i: ask(ctx, str(i)))", 2),
        (16, "ctx.parallel(range(8), lambda i: ask(ctx, str(i)), concurrency=3)", 3),
        (16, "ctx.parallel([ask(ctx, str(i)) for i in range(8)], concurrency=3)", 3),
        (16, "ctx.scope(parallel={'concurrency': 4}).pipeline(range(8)).step(lambda i: ask(ctx, str(i))).run()", 4),
    ],
)
async def test_as_many_lanes_run_at_once_as_the_limits_allow(project, limit, lanes, peak):
    running, seen, full = set(), [], asyncio.Event()

    async def answer(request):
        running.add(request.prompt)
        seen.append(len(running))
        if len(running) == peak:
            full.set()
        await full.wait()
        await asyncio.sleep(0)
        running.remove(request.prompt)
        return "ok"

    config = Config(provider="mock", concurrency=limit)
    engine = project.engine(providers={"mock": MockProvider().on("*", answer)}, config=config)
    assert (await engine.run(source=source(f"return len(ctx.all(await {lanes}))"))).output == 8
    assert max(seen) == peak


async def test_pipeline_stages_take_what_they_ask_for_and_branch_freely(engine):
    body = """
        base = ctx.pipeline([1, 2, 3, 4]).step(lambda n, scale=10: ask(ctx, str(n * scale))).map(lambda s: s[:2])
        even = base.filter(lambda value, item: item % 2 == 0).map(lambda value, item, index: (value, item, index))
        return ctx.all(await even.run()), ctx.all(await base.map(int).run())
    """
    assert (await engine.run(source=source(body))).output == ([("20", 2, 1), ("40", 4, 3)], [10, 20, 30, 40])


async def test_a_pipeline_has_no_barrier_between_its_stages(engine, agents):
    body = """
        first = lambda item: ctx.human.approve("Go?") if item == "slow" else ask(ctx, "one")
        await ctx.pipeline(["slow", "fast"]).step(first).step(lambda value, item: ask(ctx, f"two {item}")).run()
    """
    assert (await engine.run(source=source(body))).status == "waiting"
    assert agents.prompts == ["one", "two fast"]


async def test_phases_label_their_own_lane_and_nest(project, engine):
    body = """
        ctx.phase("A")
        await ask(ctx, "1", key="1")
        review = ctx.phase("Review")

        async def lane(name):
            ctx.phase(name)
            await ask(ctx, name, key=name)

        await ctx.parallel(["x", "y"], lane)
        await ask(ctx, "2", key="2")
        await ask(review.phase("Verify"), "3", key="3")
    """
    result = await engine.run(source=source(body))
    phases = {event["key"]: event["phase"] for event in project.events(result, "step.started")}
    assert phases == {"1": "A", "x": "x", "y": "y", "2": "Review", "3": "Review / Verify"}


async def test_retry_starts_afresh_and_on_error_none_drops_the_step(project):
    answers = iter(["no", "no", 7])
    provider = MockProvider().on("flaky", lambda request: next(answers), tokens=10).on("*", "never a number")
    body = """
        flaky = await ctx.agent.detailed("a", schema=int, key="flaky", repair=1, retry=1)
        return flaky.value, flaky.attempts, flaky.usage.tokens, await ctx.agent("b", schema=int, on_error="none")
    """
    result = await project.engine(providers={"mock": provider}, config=Config(provider="mock")).run(source=source(body))
    assert (result.output, result.progress.dropped) == ((7, 3, 30, None), 1)


async def test_a_hung_agent_frees_its_slot_and_time_in_the_queue_does_not_count(project):
    body = """
        hung = ask(ctx, "hung", timeout="600ms", on_error="none", **say("late", delay="1h"))
        return await asyncio.gather(hung, ask(ctx, "queued", timeout="500ms", **say("in time")))
    """
    result = await project.engine(config=Config(concurrency=1)).run(source=source(body))
    assert result.output == [None, "in time"]


@pytest.mark.parametrize("ending", ["return 1", "raise ValueError('no')"])
async def test_steps_in_flight_are_stopped_and_recorded_before_the_final_event(project, ending):
    body = f"""
        asyncio.create_task(ask(ctx, "slow", key="slow", **say("x", delay="1h")))
        asyncio.create_task(ctx.bash("touch began; sleep 600"))
        await ctx.bash("until test -e began; do sleep 0.01; done")
        {ending}
    """
    events = project.events(await project.engine().run(source=source(body)))
    assert [event.get("status") for event in events[-3:-1]] == ["stopped", "stopped"]
    assert events[-1]["type"] == "run.ended"


async def test_except_exception_swallows_neither_a_park_a_cancel_nor_a_budget_stop(project):
    body = """
        for n in range(3):
            try:
                await (ask(ctx, str(n), **say("x", usd=1)) if paid else ctx.human.approve("Go?"))
            except Exception:
                ctx.log("swallowed")
            finally:
                await ctx.note(f"after {n}")
        return "went on"
    """
    engine, code = project.engine(), source(body, "paid: bool")
    parked = await engine.run(source=code, input=False)
    assert (parked.status, (await engine.cancel(parked.run_id)).status) == ("waiting", "cancelled")
    assert "after 0" not in engine.report(parked.run_id)
    stopped = await engine.run(source=code, input=True, budget="$2")
    assert (stopped.output, stopped.spent.usd) == (None, 2)
    assert "swallowed" not in engine.report(parked.run_id) + engine.report(stopped.run_id)
    assert (await engine.resume(stopped.run_id, budget="$5")).spent.usd == 3


@pytest.mark.parametrize(
    ("call", "said"),
    [
        ("await ctx.agent('a', shema=str)", 'Unknown option "shema". Did you mean "schema"?'),
        ("await ctx.agent('a')", "needs schema="),
        ("await ctx.agent('a', schema={'name': 'string'})", "cannot be a schema"),
        ("await ask(ctx, 'a', timeout=30)", "Write a number with its unit"),
        ("await ask(ctx, 'a', effort='hgih')", 'Did you mean "high"?'),
        ("await ctx.gate('a', risk='severe')", 'Use one of "low", "medium"'),
        ("await ctx.gate()", "missing 1 required positional argument: 'action'"),
        ("await ctx.exec('ls -l')", "exec takes a list"),
        ("await ctx.git.changedSince('main')", 'Did you mean "changed_since"?'),
        ("await ctx.fs.read('a', encoding='x')", 'Unknown option "encoding"'),
        ("await ctx.pipeline([1]).map(str)", "End it with `.run()`"),
        ("await ctx.parallel([1, 2])", "cannot be awaited"),
        ("await ctx.parallel(range(10_001), str)", "over the limit of 10,000 items"),
        ("ctx.successes(await ctx.parallel([1, 2], lambda n: ctx.agent('a', shema=str)))", "Unknown option"),
        ("await asyncio.Event().wait()", "The workflow is stuck"),
    ],
)
async def test_a_mistake_says_what_to_write_instead(engine, call, said):
    result = await engine.run(source=source(call))
    assert said in f"{result.error.message} {result.error.hint}"


async def test_a_key_used_twice_names_both_lines(engine):
    code = source("await ctx.now(key='k')\nawait asyncio.gather(ctx.uuid(key='k'))")
    error = (await engine.run(source=code)).error
    assert f"inline.py:{line_of(code, 'ctx.now')} and at inline.py:{line_of(code, 'ctx.uuid')}" in error.message


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("return {'a': [1.0, float('nan')]}", "output.a[1] is nan"),
        ("return {'raw': b'x'}", "output.raw is bytes"),
        ("return [chr(0xD800)]", "output[0] is text with a lone surrogate"),
        ("return object()", "output cannot be written as JSON"),
        ("await ask(ctx, chr(0xD800))", "The prompt is text with a lone surrogate"),
        ("await ctx.gate('a', detail=chr(0xD800))", "gate.detail is text with a lone surrogate"),
        ("await ask(ctx, 'a', label=chr(0xD800))", "label is text with a lone surrogate"),
        ("raise ValueError(chr(0xD800))", "ValueError: \\ud800"),
    ],
)
async def test_a_value_that_json_cannot_carry_is_named_and_the_journal_stays_whole(engine, body, said):
    result = await engine.run(source=source(f"await ask(ctx, 'paid', key='paid')\n{body}"))
    assert said in result.error.message
    assert (
        await engine.resume(result.run_id, source=source("return await ask(ctx, 'paid', key='paid')"))
    ).output == "paid#1"


async def test_a_function_runs_on_a_memory_store_and_gives_typed_output(tmp_path):
    @workflow(provider="mock")
    async def double(ctx: Ctx, n: int) -> tuple[int, ...]:
        factor = await ctx.human.ask("By how much?", schema=int)
        return [n * factor, await ctx.agent("Pick.", schema=int, key="pick")]

    engine = Engine(tmp_path, store=MemoryStore(), providers={"mock": MockProvider().on("pick", "5")})
    waiting = await engine.run(double(n=4))
    assert (await engine.answer(waiting.run_id, "h1", {"value": 2})).output == (8, 5)
    assert list(tmp_path.iterdir()) == []
