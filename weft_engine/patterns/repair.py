"""The repair loop: an agent edits a worktree until a test command passes. The user's files are not touched."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from weft_engine.authoring.ctx import Ctx
from weft_engine.errors import require_count
from weft_engine.values.failures import Failures, cause_of
from weft_engine.values.patches import CheckResult, Write
from weft_engine.values.results import AgentResult

HOW_TO_WORK = """\
Make the smallest change that does the job at its root, in the style of the code around it. Do not weaken, skip or
delete a test, and do not special-case a test's input. Leave unrelated code alone, and do not commit.
Your result is two sentences: what you changed, and why that is right. If you could not do it, say so."""


@dataclass(frozen=True)
class Repair:
    status: Literal["already_passing", "green", "stalled", "out_of_scope", "max_rounds"]
    rounds: int
    fix: AgentResult[str] | None
    check: CheckResult
    caveat: str | None = None


def spelled(test: str | Sequence[str]) -> str:
    """Return a shell line or an argv as the text that someone would type."""
    return test if isinstance(test, str) else shlex.join(test)


def new_failure(result: CheckResult, baseline: CheckResult | None = None) -> str:
    """One line of a failed check's output that says what fails and did not in `baseline`, or else its summary."""
    lines = Failures.of(result.evidence).beyond(Failures.of("" if baseline is None else baseline.evidence))
    return cause_of(result, baseline) or (lines[-1] if lines else result.summary)


def argv_of(test: str | Sequence[str]) -> Sequence[str]:
    """Return a shell line or an argv as an argv."""
    return ["bash", "-c", test] if isinstance(test, str) else test


async def run_baseline(
    ctx: Ctx, test: str | Sequence[str], key: str = "tests:unpatched", checkout: CheckResult | None = None
) -> CheckResult:
    """Run `test`, a shell line or an argv, with `ctx.baseline`. Call it before you pay agents for patches."""
    return await ctx.baseline(argv_of(test), checkout=checkout, key=key)


async def run_tests(
    ctx: Ctx,
    test: str | Sequence[str],
    key: str,
    on: Sequence[AgentResult[Any]] | None = None,
    baseline: CheckResult | None = None,
) -> CheckResult:
    """Run `test` as a check. On the user's own tree it only informs.

    With the patches `on` it is required to pass, or else to be no worse than `baseline`.
    """
    return await ctx.check("tests", exec=argv_of(test), required=bool(on), on=on, baseline=baseline, key=key)


async def repair_until_green(
    ctx: Ctx,
    test: str | Sequence[str],
    *,
    write: Sequence[str] | Write = ("**",),
    rounds: int = 3,
    baseline: CheckResult | None = None,
    key: str = "fix",
    check_key: str = "tests",
) -> Repair:
    """Have a write agent build on its last try until `test` passes. Pass `baseline` if you have just run it.

    The run stops first if `test` cannot run in a worktree.
    If the status is "green", integrate or discard `.fix`. Otherwise it is discarded already.
    """
    require_count("rounds", rounds, 1)
    tested = await run_tests(ctx, test, f"{check_key}:baseline") if baseline is None else baseline
    if not tested:
        tested = await run_baseline(ctx, test, f"{check_key}:unpatched", tested)
    if tested:
        return Repair("already_passing", 0, None, tested)
    status: Literal["stalled", "out_of_scope", "max_rounds"] = "max_rounds"
    fix: AgentResult[str] | None = None
    for number in range(1, rounds + 1):
        earlier, prompt = fix, _briefing(test, tested, fix)
        fix = await ctx.agent._next_round(prompt, write=write, after=earlier, key=f"{key}:{number}")
        # If the patch is empty or unchanged, another round would see the same failure and give the same answer.
        if not fix.patch or (earlier and earlier.patch and earlier.patch.diff == fix.patch.diff):
            status = "stalled"
            break
        if fix.patch.quarantined:
            status = "out_of_scope"
            break
        if tested := await run_tests(ctx, test, f"{check_key}:{number}", [fix]):
            return Repair("green", number, fix, tested)
    await ctx.discard(fix)
    caveat = f"`{spelled(test)}` still fails" + (f": {cause}" if (cause := cause_of(tested)) else ".")
    await ctx.note(caveat, kind="risk", evidence=tested.evidence[-1500:] or tested.summary)
    return Repair(status, number, fix, tested, caveat)


def _briefing(test: str | Sequence[str], tested: CheckResult, earlier: AgentResult[str] | None) -> str:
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
