from typing import Literal

from pydantic import BaseModel

from weft_engine import AgentResult, CheckResult, Ctx, workflow

from ._findings import Count
from ._fixing import HOW_TO_WORK, TestCommand, run_tests, spelled


class Outcome(BaseModel):
    status: Literal["already_passing", "landed", "not_approved", "not_landed", "still_failing"]
    rounds: int = 0
    files: list[str] = []
    summary: str = ""


@workflow
async def fix_tests(ctx: Ctx, test: TestCommand, write: list[str] | None = None, rounds: Count = 3) -> Outcome:
    """Have an agent make the `test` command pass, in at most `rounds` tries and away from your files, then show
    you the diff before it lands. `write` lists the globs that it may change.
    """
    tested = await run_tests(ctx.phase("Baseline"), test, "tests:baseline")
    if tested:
        return Outcome(status="already_passing")

    ctx.phase("Fix")
    fix: AgentResult[str] | None = None
    for number in range(1, rounds + 1):
        earlier, prompt = fix, briefing(test, tested, fix)
        fix = await ctx.agent.detailed(prompt, schema=str, write=write or ["**"], on=earlier, key=f"fix:{number}")
        # With nothing new to test, the same evidence would buy the same answer.
        if not fix.patch or (earlier and earlier.patch and earlier.patch.diff == fix.patch.diff):
            break
        if tested := await run_tests(ctx, test, f"tests:{number}", [fix]):
            break
    assert fix is not None
    if not tested:
        await ctx.discard(fix)
        await ctx.note(
            f"`{spelled(test)}` still fails.", kind="risk", evidence=tested.evidence[-1500:] or tested.summary
        )
        return Outcome(status="still_failing", rounds=number, summary=fix.value)

    if not await ctx.phase("Land").gate("Land the fix that makes the tests pass", detail=fix.value, patch=fix):
        await ctx.discard(fix)
        return Outcome(status="not_approved", rounds=number, summary=fix.value)
    ledger = await ctx.integrate(fix)
    return Outcome(
        status="landed" if ledger.merged else "not_landed", rounds=number, files=ledger.files, summary=fix.value
    )


def briefing(test: TestCommand, tested: CheckResult, earlier: AgentResult[str] | None) -> str:
    history = f"\nThe tree has an earlier attempt, which was not enough. It said: {earlier.value}\n" if earlier else ""
    return f"""\
Make `{spelled(test)}` pass. It fails like this ({tested.summary}):

<output>
{tested.evidence}
</output>
{history}
Read the failing tests and the code that they exercise, and find the cause before you edit. Run only the failing
tests, if you have a shell: the whole command is run for you afterwards.

{HOW_TO_WORK}"""
