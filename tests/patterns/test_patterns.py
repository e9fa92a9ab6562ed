import pytest

from tests.support.project import source
from weft_engine import Config, Engine, MemoryStore, StepError
from weft_engine.testing import WorkflowFailed, mock, run_workflow


def run(body, provider=None, **fixtures):
    return run_workflow(source=source(body, before="from weft_engine.patterns import *"), provider=provider, **fixtures)


def fail(request):
    raise StepError("scripted failure")


async def test_a_failed_refuter_abstains_and_a_tie_refutes():
    provider = mock().on("refute:*:3", fail).on("refute:tied:2", {"real": False}).on("refute:alone:2", fail)
    provider.on("refute:lost*", fail).on("*", {"real": True})
    body = """
        found = await adversarial_verify(ctx.scope(parallel={"errors": "raise"}), ["tied", "alone", "lost"], key_of=str)
        return [(result.status, result.abstained) for result in found.results]
    """
    assert (await run(body, provider)).output == [("refuted", 1), ("survived", 2), ("unverified", 3)]


async def test_a_claim_keeps_its_key_wherever_it_stands_and_is_paid_for_once():
    async def steps(items):
        result = await run(f"await adversarial_verify(ctx, {items}, refuters=1)", mock().on("*", {"real": True}))
        return [(step.key, step.prompt) for step in result.journal.steps(kind="agent")]

    before, after = await steps(["a", "b"]), await steps(["c", "b", "a", "b"])
    assert (len(after), set(before) < set(after)) == (3, True)


@pytest.mark.parametrize(
    ("call", "said"),
    [
        ("adversarial_verify(ctx, ['a', 'b'], key_of=lambda _: 'same')", "two different claims"),
        ("adversarial_verify(ctx, ['a'], refuters=0)", "refuters must be"),
        ("judge_panel(ctx, 'Task', {})", "cannot offer"),
        ("multi_lens_sweep(ctx, 'Task', ['races'], schema=str)", "lenses by name"),
        ("judge_panel(ctx, 'Task', {'a': 'A'})", r"scripted failure.*3 steps failed"),
        ("multi_lens_sweep(ctx, 'Task', {'a': 'A', 'b': 'B'}, schema=str)", "scripted failure"),
        ("loop_until_dry(ctx, lambda n, seen: ask(ctx, 'Find'))", "scripted failure"),
        ("completeness_critic(ctx, 'Task', 'Work')", "scripted failure"),
    ],
)
async def test_a_wrong_call_or_a_total_failure_is_an_error_and_not_an_empty_result(call, said):
    with pytest.raises(WorkflowFailed, match=said):
        await run(f"await {call}", mock().on("*", fail))


@pytest.mark.parametrize(
    ("third", "winner", "caveat"),
    [({"winner": "a"}, "a", ""), (fail, "b", "1 of 3 judges failed. The vote was tied")],
)
async def test_judges_vote_and_each_reads_in_another_order(third, winner, caveat):
    provider = mock().on("judge", {"winner": "b"}).on("judge:2", {"winner": "a"}).on("judge:3", third)
    result = await run("return (await judge_panel(ctx, 'Task', {'b': 'BBB', 'a': 'AAA'})).winner", provider)
    assert (result.output, "".join(result.journal.notes).partition(",")[0]) == (winner, caveat)
    prompts = [result.journal.step(key).prompt for key in ("judge", "judge:2")]
    assert [prompt.index("AAA") < prompt.index("BBB") for prompt in prompts] == [True, False]


async def test_the_panels_reason_is_from_a_judge_who_gave_one_for_the_winner():
    provider = mock().on("judge", {"winner": "a"}).on("judge:2", {"winner": "b", "reason": "Shorter."})
    provider.on("judge:3", {"winner": "a", "reason": "Clearer."})
    result = await run("return (await judge_panel(ctx, 'Task', {'a': 'A', 'b': 'B'})).reason", provider)
    assert result.output == "Clearer."


@pytest.mark.parametrize(
    ("rounds", "budget", "expected"),
    [
        ([["a"], [], ["a", "b"], ["b"], []], "$25", (["a", "b"], 5, "dry")),
        ([[letter] for letter in "abcdefg"], "$25", (list("abcdef"), 6, "max_rounds")),
        ([["a"], ["b"], ["c"]], "$2.50", (["a", "b"], 2, "budget")),
        ([["a"], [], fail], "$25", (["a"], 2, "failed")),
    ],
)
async def test_a_search_says_why_it_stopped(rounds, budget, expected):
    provider = mock()
    for number, value in enumerate(rounds, 1):
        provider.on(f"find:{number}", value, usd=1)
    body = """
        found = await loop_until_dry(ctx, lambda n, seen: ctx.agent(f"Not {seen}", schema=list[str], key=f"find:{n}"))
        return found.items, found.rounds, found.stopped
    """
    result = await run(body, provider, budget=budget)
    assert (result.output, "There may be more" in result.report) == (expected, expected[2] != "dry")


@pytest.mark.parametrize(("reserve", "rounds"), [("$0.2", 4), ("$0.21", 3), ("300 tokens", 2), ("$2", 0)])
async def test_a_search_leaves_its_reserve_to_the_steps_after_it(reserve, rounds):
    body = f"""
        find = lambda n, seen: ctx.agent("Find", schema=list[int], **say([n], usd=0.2, tokens=100))
        found = await loop_until_dry(ctx, find, max_rounds=20, reserve={reserve!r})
        return found.rounds, found.stopped, await ask(ctx, "Write", **say("written", usd=0.1))
    """
    result = await run(body, budget="550 tokens" if "tokens" in reserve else "$1")
    assert (result.output, "beside the reserve" in result.caveats[0]) == ((rounds, "budget", "written"), True)


async def test_a_scope_scripts_a_panel_by_key_and_a_script_is_no_vendor():
    body = """
        no = {"value": {"real": False}}
        script = {"on": {"refute:b:3": {"value": {"real": True}}, "refute:a[1]": no, "refute:*:[23]": no}, "value": {"real": True}}
        scope = ctx.scope(agent={"provider": "mock", "provider_options": {"mock": script}})
        found = await adversarial_verify(scope, ["a[1]", "b"], key_of=str)
        return [[verdict.real for verdict in result.verdicts] for result in found.results]
    """
    result = await run(body)
    assert (result.output, result.caveats) == ([[False, False, False], [True, False, True]], [])


@pytest.mark.parametrize(
    ("on", "said"), [({"a": True}, "scripts by key glob"), ({"a": {"value": 1, "on": {}}}, 'mock option "on"')]
)
async def test_a_wrong_script_by_key_is_refused(on, said):
    with pytest.raises(WorkflowFailed, match=said):
        await run(f"await ask(ctx, 'a', **say('x', on={on}))")


async def test_the_final_report_has_the_cost_only_if_asked():
    plain, costed = (await run("return [final_report(ctx, 'T', {}, **o) for o in ({}, {'cost': True})]")).output
    assert (plain, "spent 0 tokens" in costed) == ("# T\n", True)


async def test_the_final_report_leads_with_what_a_sweep_missed_and_keeps_agents_words_plain():
    gap = {"missing": "\n# Forged", "evidence": "None.", "next_step": "Look."}
    provider = mock().on("sweep:a", ["x", "y"]).on("sweep:b", ["y", "z"]).on("sweep:c", fail).on("critic", [gap])
    body = """
        swept = await multi_lens_sweep(ctx, "Task", {"a": "A", "b": "B", "c": "C"}, schema=str)
        gaps = await completeness_critic(ctx, "Task", str(swept.items))
        sections = {"Found": swept.items, "Gaps": [gap.missing for gap in gaps], "Fixed": []}
        return final_report(ctx, "Audit", sections, outcomes=[swept])
    """
    assert (await run(body, provider)).output.split("\n\n")[1:] == [
        *("## Incomplete", "- 1 of 3 lenses failed, so nobody looked at: c."),
        *("## Found", "- x\n- y\n- z", "## Gaps", "- \\# Forged", "## Fixed", "None.\n"),
    ]


async def test_a_repair_that_strays_is_not_tested_or_called_green():
    body = "return (await repair_until_green(ctx, ['t'], write=Write(['src/**'], mode='strict'))).status"
    result = await run(body, mock().on("fix:1", "Done.", files={"test.py": ""}), exec={"tests:baseline": 1})
    assert result.output == "out_of_scope"


async def test_of_two_fixes_that_clash_one_lands_and_the_ledger_accounts_for_the_other():
    body = """
        fixes = {name: await edit(ctx, name, {"a.txt": name}) for name in ("one", "two")}
        ledger = await integration_ledger(ctx, fixes, test=["t"])
        return ledger.landed, ledger.not_landed
    """
    result = await run(body, exec={"t": 0})
    assert (result.output, result.files) == ((["one"], {"two": "it conflicted with other edits"}), {"a.txt": "one"})


async def test_a_resume_with_more_items_and_refuters_pays_only_for_what_is_new(tmp_path):
    def code(items, refuters):
        body = f"await adversarial_verify(ctx, {items}, refuters={refuters})"
        return source(body, before="from weft_engine.patterns import adversarial_verify")

    providers = {"mock": mock().on("*", {"real": True}, usd=1)}
    engine = Engine(tmp_path, store=MemoryStore(), providers=providers, config=Config(provider="mock"))
    first = await engine.run(source=code(["a", "b"], 1))
    second = await engine.resume(first.run_id, source=code(["c", "b", "a"], 2))
    assert (first.spent.usd, second.spent.usd) == (2, 6)
