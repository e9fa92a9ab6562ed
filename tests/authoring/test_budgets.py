import shutil
import time

import pytest

from tests.support.anthropic_api import TOKENS, error, output, tool
from tests.support.chat import Refused
from tests.support.isolation import NOWHERE
from tests.support.project import source
from tests.support.terminal import in_process
from weft_engine import Config, MockProvider, UsageError, UsageLimitError

PAY = "def pay(ctx, name, usd=1, **options):\n    return ask(ctx, name, key=name, **say(name, usd=usd, tokens=100), **options)"


def paying(body, before=""):
    return source(body, before=f"{PAY}\n{before}")


async def test_at_the_ceiling_the_run_asks_and_no_lane_is_dropped(project):
    engine = project.engine()
    parked = await engine.run(
        source=paying("return [await pay(ctx, str(n), on_error='none') for n in range(4)]"), budget="$2"
    )
    assert ([request.kind for request in parked.pending], parked.spent.usd, parked.progress.dropped) == (
        ["budget"],
        2,
        0,
    )
    for wrong, said in (({"budget": "$2"}, "spent already"), ({"budget": "lots"}, "cannot be read"), ({}, "either")):
        with pytest.raises(UsageError, match=said):
            await engine.answer(parked.run_id, "h1", wrong)
    again = await engine.answer(parked.run_id, "h1", {"budget": "$3"})
    stopped = await engine.answer(parked.run_id, again.pending[0].id, {"stop": True})
    assert (stopped.status, stopped.spent.usd) == ("cancelled", 3)
    assert [request.id for request in (await engine.resume(parked.run_id)).pending] == ["h3"]
    done = await engine.resume(parked.run_id, budget="$10")
    assert (done.output, done.spent.usd) == (["0", "1", "2", "3"], 4)


@pytest.mark.parametrize(("budget", "usd", "steps"), [(None, 13, 2), ("250 tokens", 0, 3)])
async def test_the_default_ceiling_and_one_in_tokens(project, budget, usd, steps):
    parked = await project.engine().run(
        source=paying(f"for n in range(9):\n  await pay(ctx, str(n), {usd})"), budget=budget
    )
    assert (parked.pending[0].kind, parked.progress.done) == ("budget", steps)


async def test_real_agents_are_stopped_at_the_ceiling_and_go_on_in_their_sessions(project, anthropic):
    anthropic.script(tool("Glob", pattern="*"))
    engine = project.engine()
    code = source("return ctx.all(await ctx.parallel(['a', 'b'], lambda p: ask(ctx, p)))")
    parked = await engine.run(source=code, budget=f"{4 * TOKENS} tokens")
    assert [request.kind for request in parked.pending] == ["budget"]
    assert (
        4 <= len(anthropic.requests) <= 4 + 2 * 2
    )  # the request in flight at the ceiling, and one that raced the stop

    anthropic.script(output(value="done"))
    assert (await engine.answer(parked.run_id, "h1", {"budget": "1M"})).output == ["done", "done"]
    assert any("README.md" in "".join(request.tool_results) for request in anthropic.requests)


async def test_a_fan_out_that_will_not_fit_asks_after_three_lanes(project):
    code = paying("return len(ctx.all(await ctx.parallel(range(10), lambda n: pay(ctx, str(n)))))")
    engine = project.engine(config=Config(concurrency=1))
    asked = await engine.run(source=code, budget="$6")
    assert (asked.spent.usd, "the rest need 700 tokens and $7.00 more" in asked.pending[0].detail) == (3, True)
    at_ceiling = await engine.answer(asked.run_id, "h1", {"budget": "$6"})
    assert at_ceiling.spent.usd == 6
    assert [result.pending[0].question for result in (asked, at_ceiling)] == [
        f"The run's budget of $6.00 {trouble}. Raise it, or stop?" for trouble in ("will not be enough", "is spent")
    ]
    assert (await engine.answer(asked.run_id, "h2", {"budget": "$10"})).output == 10
    assert (await engine.run(source=code, budget="$10")).output == 10


async def test_a_wide_fan_out_is_forecast_from_the_workflows_earlier_runs_before_it_begins(project):
    width = "int((await ctx.fs.read('n')).content)"
    lanes = f"len(ctx.all(await ctx.parallel(range({width}), lambda n: pay(ctx, str(n), 2))))"
    code, runs = paying(f"return {lanes}"), project.root / ".git/weft/runs"

    async def run(width, code=code):
        (project.root / "n").write_text(str(width))
        return await project.engine(config=Config(concurrency=1)).run(source=code, budget="$12")

    earlier = [await run(2), await run(6), await run(1)]
    assert [result.output for result in earlier] == [2, 6, 1]
    (runs / earlier[2].run_id / "fan_outs.json").write_text('{"workflow": ')
    assert (await run(10, paying(f"return 0 + {lanes}"))).spent.usd == 6  # another script goes by its own lanes
    asked = await run(10)
    basis = "Going by 8 lanes in 2 earlier runs of this workflow, a fan-out's 10 lanes need 1,000 tokens and $20.00"
    assert (asked.spent.usd, basis in asked.pending[0].detail) == (0, True)
    for result in earlier:  # the answer counts, whatever has become of those runs
        shutil.rmtree(runs / result.run_id)
    assert (await project.engine().answer(asked.run_id, "h1", {"budget": "$20"})).output == 10


def test_a_chat_and_a_terminal_both_show_the_forecast_from_an_earlier_run(project, chat, monkeypatch, capsys):
    project.workflow("fan", paying("return len(ctx.all(await ctx.parallel(range(4), lambda n: pay(ctx, str(n)))))"))
    assert chat.run(workflow="fan")["output"] == 4
    forecast = "Going by 4 lanes in 1 earlier run of this workflow, a fan-out's 4 lanes need 400 tokens and $4.00 more."
    asked = chat.run(workflow="fan", budget="$3")
    assert (asked["spent"]["usd"], forecast in asked["pending"][0]["detail"]) == (0, True)
    assert chat.answer(asked, {"stop": True})["status"] == "cancelled"
    parked = in_process(project, monkeypatch, capsys)("run", "fan", "--budget", "$3")
    assert (parked.code, forecast in " ".join(parked.err.split())) == (3, True)


CHILD = """
@workflow
async def spender(ctx: Ctx, steps: int):
    ctx.log(f"left {ctx.budget.remaining.usd}")
    for n in range(steps):
        await pay(ctx, str(n), on_error="none")
    return ctx.budget.spent.usd
"""


@pytest.mark.parametrize("budget", [{"fraction": 0.2}, {"usd": 2, "fraction": 0.9}, {"tokens": 200}, "$2"], ids=str)
async def test_a_childs_ceiling_fails_the_child_alone(project, budget):
    body = f"""
        await pay(ctx, "own", 2)
        try:
            await ctx.workflow(spender(steps=5), key="kid", budget={budget!r})
        except StepError as error:
            return error.code, await pay(ctx, "after"), ctx.budget.spent.usd
    """
    done = await project.engine().run(source=paying(body, CHILD), budget="$12")
    assert (done.output, done.progress.dropped) == (("budget", "after", 5), 0)


async def test_raising_the_runs_budget_raises_a_childs_fraction_and_spend_outlives_the_child(project):
    engine = project.engine()
    code = paying("return await ctx.workflow(spender(steps=3), key='kid', budget={'fraction': 0.5})", CHILD)
    failed = await engine.run(source=code, budget="$4")
    assert failed.error.message.startswith("The child kid has spent its budget")
    assert "left 2.0" in engine.report(failed.run_id)
    assert (await engine.resume(failed.run_id, budget="$8")).output == 3
    without = await engine.resume(failed.run_id, source=paying("return ctx.budget.remaining.usd"))
    assert (without.output, without.spent.usd) == (5, 3)
    assert "The spend includes 300 tokens, $3.00 on 3 steps no longer used" in engine.report(failed.run_id)


async def test_a_ceiling_in_dollars_refuses_an_unpriced_model_before_the_first_call(project):
    project.configure_user(providers={"local": {"base_url": NOWHERE, "model": "homemade"}})
    failed = await project.engine().run(source=source("await ask(ctx, 'a', provider='local')"), budget="$5")
    assert "price of homemade on local is not known" in failed.error.message


async def test_a_usage_limit_holds_back_that_vendor_until_its_reset(project):
    calls, resets_at = [], time.time() + 1

    def limited(request):
        calls.append((request.prompt, time.time() >= resets_at))
        if len(calls) == 1:
            raise UsageLimitError("scripted limit", resets_at=resets_at)
        return "ok"

    providers = {"mock": MockProvider().on("*", limited), "second": MockProvider().on("*", "elsewhere")}
    engine = project.engine(providers=providers, config=Config(provider="mock", concurrency=1))
    body = "return await asyncio.gather(*(ask(ctx, p, repair=0, on_error='none') for p in 'ab'), ask(ctx, 'c', provider='second'))"
    done = await engine.run(source=source(body))
    assert (done.output, sorted(calls[1:])) == (["ok", "ok", "elsewhere"], [("a", True), ("b", True)])
    assert project.events(done, "run.waiting")[0]["wakes_at"] >= resets_at


def test_a_real_usage_limit_parks_the_run_and_a_resume_tries_at_once(project, anthropic):
    anthropic.script(error(429))
    chat = project.connect(env={"CLAUDE_CODE_MAX_RETRIES": "0"})
    parked = chat.run(source("return await ask(ctx, 'a', on_error='none')"), wait="30s")
    assert (parked["status"], "wakes_at" in parked, "usage limit of claude" in parked["next"]) == (
        "waiting",
        True,
        True,
    )
    anthropic.script(output(value="back"))
    assert chat.on(parked, "resume")["output"] == "back"


def test_a_budget_raise_can_be_left_to_a_person(project, chat):
    project.configure(approval={"person_only": ["budget"]})
    parked = chat.run(paying("await pay(ctx, 'a')\nawait pay(ctx, 'b')"), budget="$1")
    with pytest.raises(Refused, match="Only a person"):
        chat.answer(parked, {"budget": "$9"})
    with pytest.raises(Refused, match="Only a person"):
        chat.on(parked, "resume", budget="$9")


async def test_the_report_has_cost_by_phase_model_and_step_and_every_attempts_transcript(project, anthropic):
    anthropic.script(tool("Read", file_path="README.md"), output(value="many"), output(value=2))
    engine = project.engine()
    done = await engine.run(source=source("await ctx.phase('Count').agent('How many?', schema=int, key='count')"))
    report, model = engine.report(done.run_id), anthropic.requests[0].body["model"]
    for row in (
        "| Count | 1 done | 3,390 |",
        " | 90% |\n",
        f"| {model} | 300 | 60 | 3,000 | 30 |",
        "| count | 2 | 3,390 |",
    ):
        assert row in report, report
    first, second = engine.report(done.run_id, step="count").split("## Attempt ")[1:]
    assert all(said in first for said in ("How many?", "(Read)", "# A project", "Not accepted"))
    assert "was not accepted" in second
