from typing import Annotated

from pydantic import BaseModel

from weft_engine import AgentResult, Ctx, Write, workflow
from weft_engine.patterns import HOW_TO_WORK, judge_panel, run_tests, spelled

from ._inputs import ONE_TO_TEN, PATH_PATTERNS, SHELL_LINE_OR_ARGV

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


class Outcome(BaseModel):
    """`winner` is `None` when no attempt passed, or the judge would take none."""

    winner: int | None
    reason: str
    passed: list[int]
    files: list[str] = []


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

    async def attempt(number: int) -> tuple[int, AgentResult[str], bool]:
        approach = APPROACHES[(number - 1) % len(APPROACHES)]
        prompt = f"{task}\n\n{approach} Afterwards `{spelled(test)}` must pass.\n\n{HOW_TO_WORK}"
        # Strict, since nobody is asked before the winner lands.
        made = await ctx.agent.detailed(
            prompt, schema=str, write=Write(write or ["**"], mode="strict"), key=f"attempt:{number}"
        )
        usable = made.patch is not None and not made.patch.quarantined
        return number, made, usable and bool(await run_tests(ctx, test, f"tests:{number}", [made]))

    lanes = await ctx.phase("Attempt").parallel(range(1, attempts + 1), attempt)
    done = ctx.successes(lanes) or ctx.all(lanes)
    passing = {number: made for number, made, passed in done if passed}
    chosen, reason = await judge(ctx.phase("Judge"), task, passing)
    winner = passing.get(chosen)

    ctx.phase("Land")
    await ctx.discard([made for _, made, _ in done if made is not winner])
    outcome = Outcome(winner=chosen or None, reason=reason, passed=list(passing))
    if winner:
        await ctx.note(f"Attempt {chosen} won.", kind="decision", evidence=reason)
    else:
        await ctx.note("No attempt won, so nothing was landed.", kind="risk", evidence=reason)
    if winner and await ctx.gate(f"Land attempt {chosen}", risk="low", detail=reason, patch=winner):
        outcome.files = (await ctx.integrate(winner)).files
    else:
        await ctx.discard(winner)
    if winner and not outcome.files:
        await ctx.note(f"Attempt {chosen} won, but was not landed.", kind="risk")
    return outcome


async def judge(ctx: Ctx, task: str, passing: dict[int, AgentResult[str]]) -> tuple[int, str]:
    """The winner, or 0, and why. Even a single attempt is judged: it may have passed by bending the tests."""
    if not passing:
        return 0, "No attempt both changed something within its scope and passed the tests."
    diffs = {number: made.patch.diff for number, made in passing.items() if made.patch}
    judgement = await judge_panel(ctx, task, diffs, criteria=CRITERIA, judges=1, none=0)
    return judgement.winner, judgement.reason
