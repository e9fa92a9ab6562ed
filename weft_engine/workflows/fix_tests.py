from typing import Annotated, Literal

from pydantic import BaseModel

from weft_engine import Ctx, workflow
from weft_engine.patterns import plain, repair_until_green, revise_until_approved, run_tests

from ._inputs import ONE_TO_TEN, PATH_PATTERNS, SHELL_LINE_OR_ARGV
from ._text import counted, paragraphs

HEADLINES = {
    "already_passing": "The tests pass already",
    "landed": "The fix has landed",
    "not_approved": "The fix was not approved",
    "not_landed": "The fix did not land",
    "still_failing": "The tests still fail",
}


class Outcome(BaseModel):
    status: Literal["already_passing", "landed", "not_approved", "not_landed", "still_failing"]
    rounds: int = 0
    files: list[str] = []
    summary: str = ""


@workflow(fresh=True)
async def fix_tests(
    ctx: Ctx,
    test: Annotated[str | list[str], SHELL_LINE_OR_ARGV],
    write: Annotated[list[str] | None, PATH_PATTERNS] = None,
    rounds: Annotated[int, ONE_TO_TEN] = 3,
) -> Outcome:
    """Have an agent make the `test` command pass, in at most `rounds` tries and away from your files, then show
    you the diff before it lands. Deny it with a note to have it revised. `write` lists the globs that it may change.
    """
    outcome = await make_pass(ctx, test, write or ["**"], rounds)
    changed = f"Changed {plain(', '.join(outcome.files))}." if outcome.files else ""
    ctx.summary(paragraphs(f"## {HEADLINES[outcome.status]}", plain(outcome.summary), changed))
    return outcome


async def make_pass(ctx: Ctx, test: str | list[str], write: list[str], rounds: int) -> Outcome:
    """Repair, ask and land."""
    baseline = await run_tests(ctx.phase("Baseline"), test, "tests:baseline")
    repair = await repair_until_green(ctx.phase("Fix"), test, write=write, rounds=rounds, baseline=baseline)
    fix, number = repair.fix, repair.rounds
    if fix is None:
        return Outcome(status="already_passing")
    if repair.status != "green":
        await ctx.note(f"The tests still fail after {counted(number, 'round')}, so nothing was landed.", kind="failure")
        return Outcome(status="still_failing", rounds=number, summary=fix.value)

    action = "Land the fix that makes the tests pass"
    revised = await revise_until_approved(ctx.phase("Land"), fix, action, write=write, test=test, tested=repair.check)
    fix = revised.fix
    if not revised:
        return Outcome(status="not_approved", rounds=number, summary=fix.value)
    ledger = await ctx.integrate(fix)
    if not ledger.merged:
        await ctx.note("The fix did not land, so the tests still fail.", kind="failure")
    return Outcome(
        status="landed" if ledger.merged else "not_landed", rounds=number, files=ledger.files, summary=fix.value
    )
