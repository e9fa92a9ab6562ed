from typing import Annotated

from pydantic import BaseModel

from weft_engine import AgentResult, CheckResult, Ctx, Settled, Write, workflow
from weft_engine.patterns import (
    HOW_TO_WORK,
    cause_of,
    compare,
    judge_panel,
    new_failure,
    plain,
    revise_until_approved,
    run_baseline,
    run_tests,
    spelled,
)

from ._inputs import ONE_TO_TEN, PATH_PATTERNS, SHELL_LINE_OR_ARGV
from ._text import paragraphs

# Attempts that all take the obvious road are one attempt at several times the price.
APPROACHES = (
    "Take the most direct way.",
    "First list the edge cases and failure modes, and let them shape the change.",
    "First look for code in this repository that does something similar, and build on it.",
)
CRITERIA = """\
Each candidate is a diff that passes the tests. Read the code around it where you need to. First, does it do all of
the task, correctly, also where the tests do not look? One that weakens a test or special-cases its input loses. Then
prefer the smaller and plainer change."""
CRITERIA_DESPITE_FAILURES = CRITERIA.replace(
    "passes the tests.",
    "adds no failure to the tests, which fail without it too. If the task was to make those pass, it has failed.",
)


class Outcome(BaseModel):
    """`winner` is `None` when the tests left no attempt to judge, or the judge would take none.

    `fell_out` says why each other attempt did not win, by its number.
    """

    winner: int | None
    reason: str
    passed: list[int]
    files: list[str] = []
    fell_out: dict[int, str] = {}


@workflow(fresh=True)
async def best_of(
    ctx: Ctx,
    task: str,
    test: Annotated[str | list[str], SHELL_LINE_OR_ARGV],
    attempts: Annotated[int, ONE_TO_TEN] = 3,
    write: Annotated[list[str] | None, PATH_PATTERNS] = None,
) -> Outcome:
    """Have several agents each do `task`, run the `test` command on each attempt, let a judge read the diffs of
    those that pass, and land the winner. `write` lists the globs that they may change.
    """
    baseline = await run_baseline(ctx.phase("Baseline"), test)
    tested: dict[int, CheckResult] = {}
    scope = Write(write or ["**"], mode="strict")  # since nobody may be asked before the winner lands

    async def attempt(number: int) -> tuple[int, AgentResult[str]]:
        approach = APPROACHES[(number - 1) % len(APPROACHES)]
        prompt = f"{task}\n\n{approach} Afterwards `{spelled(test)}` must pass.\n\n{HOW_TO_WORK}"
        made = await ctx.agent.detailed(prompt, schema=str, write=scope, key=f"attempt:{number}")
        if made.patch is not None and not made.patch.quarantined:
            tested[number] = await run_tests(ctx, test, f"tests:{number}", [made], baseline)
        return number, made

    lanes = await ctx.phase("Attempt").parallel(range(1, attempts + 1), attempt)
    done = dict(ctx.successes(lanes) or ctx.all(lanes))
    passed = [number for number in done if tested.get(number)]
    # If none passes, a failure that was there before is not held against an attempt.
    fared = {number: compare(tested[number], baseline) for number in done if number in tested}
    candidates = passed or [number for number in fared if fared[number] in ("better", "same")]
    causes = [cause for number in fared if (cause := cause_of(tested[number], baseline))]
    cause = f" The tests said: {causes[0]}" if causes and not candidates else ""
    if candidates:
        diffs = {number: patch.diff for number in candidates if (patch := done[number].patch)}
        # Even a single attempt is judged: it may have passed by bending the tests.
        criteria = CRITERIA if passed else CRITERIA_DESPITE_FAILURES
        judgement = await judge_panel(ctx.phase("Judge"), task, diffs, criteria=criteria, judges=1, none=0)
        chosen, reason = judgement.winner, judgement.reason
    else:
        chosen, reason = 0, f"No attempt both changed something within its scope and passed the tests.{cause}"
        if "unknown" in fared.values():
            reason += " They fail in the same way without any attempt."
    winner = done.get(chosen)

    ctx.phase("Land")
    await ctx.discard([made for made in done.values() if made is not winner])
    outcome = Outcome(winner=chosen or None, reason=reason, passed=passed)
    for number, lane in enumerate(lanes, 1):
        if number in candidates and number != chosen:
            outcome.fell_out[number] = f"the judge preferred attempt {chosen}" if chosen else "the judge turned it down"
        elif number != chosen:
            outcome.fell_out[number] = why_not_judged(lane, tested.get(number), baseline)
    if not winner:
        await ctx.note(f"No attempt won, so nothing was landed.{cause}", kind="risk", evidence=reason)
        await ctx.note("The task was not done.", kind="failure")
        ctx.summary(summary(outcome))
        return outcome
    await ctx.note(f"Attempt {chosen} won.", kind="decision", evidence=reason)
    if not passed:
        caveat = f"`{spelled(test)}` fails without attempt {chosen} too, and shows no new failure with it."
        await ctx.note(caveat, kind="risk", evidence=tested[chosen].evidence[-1500:])
    revised = await revise_until_approved(
        ctx,
        winner,
        f"Land attempt {chosen}",
        write=scope,
        test=test,
        tested=tested[chosen],
        baseline=baseline,
        detail=reason,
        risk="low" if passed else "medium",
    )
    if revised:
        outcome.files = (await ctx.integrate(revised.fix)).files
    if not outcome.files:
        await ctx.note(f"Attempt {chosen} won, but was not landed.", kind="risk")
    ctx.summary(summary(outcome))
    return outcome


def why_not_judged(
    lane: Settled[tuple[int, AgentResult[str]]], tested: CheckResult | None, baseline: CheckResult
) -> str:
    """Why an attempt did not get as far as the judge. `tested` is the result of the tests with it, if they ran."""
    if not lane.ok:
        return f"it failed: {lane.reason}"
    made = lane.value[1]
    if not made.patch:
        return f"it changed nothing: {made.value}"
    if tested is None:
        return f"it changed files outside its scope: {', '.join(made.patch.out_of_scope)}"
    if (fares := compare(tested, baseline)) == "worse":
        return f"the tests fail with it: {new_failure(tested, baseline)}"
    if fares == "unknown":
        return "the tests fail in the same way without it, so they cannot judge it"
    return "the tests still fail with it, and pass with another attempt"


def summary(outcome: Outcome) -> str:
    """The result as Markdown."""
    title = f"Attempt {outcome.winner} won" if outcome.winner else "No attempt won"
    landed = f"Landed in {plain(', '.join(outcome.files))}." if outcome.files else "Nothing was landed."
    others = "\n".join(f"- Attempt {number}: {plain(why)}" for number, why in outcome.fell_out.items())
    return paragraphs(f"## {title}", plain(outcome.reason), landed, others)
