"""Lands several agents' patches, and reports for each whether it landed and, if not, why."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from weft_engine.authoring.ctx import Ctx
from weft_engine.errors import StepError
from weft_engine.patterns.panels import disclose
from weft_engine.patterns.repair import run_tests, spelled
from weft_engine.values.failures import cause_of, compare
from weft_engine.values.patches import CheckResult
from weft_engine.values.results import AgentResult, Failed, Ok, Settled

_CONFLICTED = "it conflicted with other edits"
_OUTPUT_SHOWN = 1500


@dataclass(frozen=True)
class Integration:
    landed: list[str]
    not_landed: dict[str, str]
    files: list[str]
    caveat: str | None


async def integration_ledger(
    ctx: Ctx,
    fixes: Mapping[str, AgentResult[Any] | Settled[AgentResult[Any]]],
    *,
    test: str | Sequence[str] | None = None,
    baseline: CheckResult | None = None,
    on_conflict: Literal["ask", "fail", "skip", "agent"] = "ask",
    key: str = "tests",
) -> Integration:
    """Land the named fixes with which `test` passes. Discard the others, and say why in `.not_landed`.

    Each fix is the result of a write agent, or a settled lane that holds one. A failure that `baseline` has too, from
    `run_baseline`, is not held against a fix.
    """
    lanes = {name: fix if isinstance(fix, Ok | Failed) else Ok(fix) for name, fix in fixes.items()}
    made = ctx.successes(lanes.values())
    usable: dict[str, AgentResult[Any]] = {}
    not_landed: dict[str, str] = {}
    for name, lane in lanes.items():
        if not lane.ok:
            not_landed[name] = f"its agent failed: {lane.reason}"
        elif not lane.value.patch:
            not_landed[name] = f"its agent changed nothing: {lane.value.value}"
        elif lane.value.patch.quarantined:
            not_landed[name] = "the fix changed other files"
        else:
            usable[name] = lane.value

    if test is not None:
        not_landed |= await _objections(ctx, test, usable, key, baseline)
    good = [result for name, result in usable.items() if name not in not_landed]
    await ctx.discard([result for result in made if result not in good])
    ledger = await ctx.integrate(good, on_conflict=on_conflict)
    for name, result in usable.items():
        if result.key not in ledger.merged:
            not_landed.setdefault(name, _CONFLICTED if result.key in ledger.conflicts else "it was left out")
    reasons = "; ".join(f"{name} ({reason})" for name, reason in not_landed.items())
    caveat = f"{len(not_landed)} of {len(fixes)} fixes did not land: {reasons}." if not_landed else None
    await disclose(ctx, caveat)
    return Integration([name for name in usable if name not in not_landed], not_landed, ledger.files, caveat)


async def _objections(
    ctx: Ctx, test: str | Sequence[str], fixes: dict[str, AgentResult[Any]], key: str, baseline: CheckResult | None
) -> dict[str, str]:
    """Return why each failing fix is rejected, by name.

    The fixes are tested together first. If they add a failure, each is tested on top of those that were kept before it.
    """
    # How the tests fare with the fixes that have been kept so far, and how that compares with the step before.
    standing, comparison = baseline, "passes"

    async def objection(check_key: str, on: list[AgentResult[Any]]) -> str | None:
        nonlocal standing, comparison
        try:
            tested = await run_tests(ctx, test, check_key, on, standing)
        except StepError as error:
            if error.code != "conflict":
                raise
            return _CONFLICTED
        if (found := compare(tested, standing)) == "worse":
            return "the tests fail with it" + (f": {cause}" if (cause := cause_of(tested, standing)) else "")
        standing, comparison = tested, found
        return None

    objections = {}
    together = await objection(f"{key}:all", list(fixes.values())) if fixes else None
    if together and len(fixes) == 1:
        objections = dict.fromkeys(fixes, together)
    elif together:
        kept: list[AgentResult[Any]] = []
        for name, result in fixes.items():
            if found := await objection(f"{key}:with:{name}", [*kept, result]):
                objections[name] = found
            else:
                kept.append(result)
    good = {name: result for name, result in fixes.items() if name not in objections}
    if standing is not None and comparison != "passes":
        if comparison == "unknown" and not await _land_untested(ctx, test, list(good.values()), standing, key):
            return objections | dict.fromkeys(good, "the tests fail without it too, and landing it was not approved")
        caveat = f"`{spelled(test)}` fails without the fixes too, and shows no new failure with them."
        await ctx.note(caveat, kind="risk", evidence=standing.evidence[-_OUTPUT_SHOWN:] or standing.summary)
    return objections


async def _land_untested(
    ctx: Ctx, test: str | Sequence[str], fixes: list[AgentResult[Any]], tested: CheckResult, key: str
) -> bool:
    """Ask at a gate whether to land fixes that the tests cannot judge, and return True if it is approved.

    The tests fail with and without the fixes, and none is seen to pass. `tested` is their result.
    """
    detail = (
        f"`{spelled(test)}` fails in the same way with and without them, and that may hide other failures "
        f"({tested.summary}).\n\n{tested.evidence[-_OUTPUT_SHOWN:]}"
    )
    return bool(await ctx.gate("Land fixes that the tests cannot judge", detail=detail, patch=fixes, key=f"{key}:land"))
