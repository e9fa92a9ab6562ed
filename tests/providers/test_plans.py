"""A subscription's allowance, as the real programs hear of it from a scripted API."""

import json
import os
import time
from dataclasses import replace

import pytest

from tests.providers.steps import ask, asleep
from tests.support import anthropic_api as claude
from tests.support import openai_api as gpt
from tests.support.project import source
from weft_engine import UsageError

LOOK, DONE = claude.tool("Read", file_path="README.md"), claude.output(value="done")
TWO = "return [await ask(ctx, 'a'), await ask(ctx, 'b')]"


@pytest.fixture
def reset():
    return int(time.time()) + 3000


@pytest.fixture
def subscription(anthropic):
    del os.environ["ANTHROPIC_API_KEY"]
    os.environ["CLAUDE_CODE_OAUTH_TOKEN"] = "dummy-token"
    return anthropic


async def test_a_run_parks_at_its_share_of_the_plan_and_goes_on_when_that_is_raised(project, subscription, reset):
    subscription.script(*(replace(LOOK, headers=claude.plan(used, reset)) for used in (0.5, 0.92)), claude.hang())
    parked = await asleep(project, ask(project))
    assert (parked.wakes_at, "share is 0.9" in parked.report) == (reset, True)

    project.configure_user(limits={"plan_share": 1})
    subscription.script(
        replace(LOOK, headers=claude.plan(0.95, reset)), replace(DONE, headers=claude.plan(0.99, reset))
    )
    assert (await project.engine().resume(parked.run_id)).output == "done"
    assert len(subscription.requests[0].tool_results) == 2
    assert "99% of its five-hour allowance" in project.engine().report(parked.run_id)


async def test_paid_overage_is_asked_about_once_and_waited_out_if_declined(project, subscription, reset):
    project.configure_user(approval={"tiers": {"high": "auto"}})
    subscription.script(replace(DONE, headers=claude.plan(1, reset, "allowed")))
    engine = project.engine()
    asked = await engine.run(source=source("await ask(ctx, 'first')\n" + TWO))
    (request,) = asked.pending
    assert ("beyond claude's plan" in request.question, len(subscription.requests)) == (True, 1)

    declined = await asleep(project, engine.answer(asked.run_id, request.id, {"approved": False}))
    assert (declined.wakes_at, len(subscription.requests)) == (reset, 1)

    (again,) = (await engine.resume(asked.run_id)).pending
    done = await engine.answer(asked.run_id, again.id, {"approved": True})
    assert done.output == ["done", "done"]
    assert any("billed" in caveat for caveat in done.caveats)


async def test_one_request_learns_that_the_plan_is_used_up_and_a_later_run_makes_none(project, subscription, reset):
    subscription.script(replace(DONE, headers=claude.plan(1, reset, "allowed"), lags=0.3))
    engine, fan_out = project.engine(), source("return await asyncio.gather(*(ask(ctx, name) for name in 'abc'))")
    for _ in range(2):
        asked = await engine.run(source=fan_out)
        assert ("beyond claude's plan" in asked.pending[0].question, len(subscription.requests)) == (True, 1)
    done = await engine.answer(asked.run_id, asked.pending[0].id, {"approved": True})
    assert (done.output, len(subscription.requests)) == (["done"] * 3, 4)


@pytest.mark.parametrize(("used", "bought"), [(95, "false"), (100, "true")])
async def test_codex_is_held_to_its_plan_too(project, codex, reset, used, bought):
    said = {"primary-used-percent": used, "primary-window-minutes": 300, "primary-reset-at": reset}
    said |= {"credits-has-credits": bought, "credits-unlimited": "false"}
    codex.script(replace(gpt.output(value="done"), headers={f"x-codex-{name}": str(said[name]) for name in said}))
    project.configure_user(defaults={"provider": "codex"})
    run = project.engine().run(source=source(TWO))
    if bought == "true":
        asked = await run
        assert (len(asked.pending), asked.plan_usage) == (1, {"codex": {"five-hour": 1}})
    else:
        assert (await asleep(project, run)).wakes_at == reset
    assert len(codex.requests) == 1


@pytest.mark.parametrize(
    ("share", "said"), [(0.95, "loosens limits.plan_share"), (90, "plan_share"), (0, "plan_share")]
)
async def test_a_repository_may_only_lower_the_share(project, share, said):
    project.write({".weft/config.json": json.dumps({"limits": {"plan_share": share}})})
    with pytest.raises(UsageError, match=said):
        await ask(project)
