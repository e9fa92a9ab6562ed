"""Lands several agents' patches, and reports for each whether it landed and, if not, why."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from weft_engine.authoring.ctx import Ctx
from weft_engine.errors import StepError
from weft_engine.patterns.panels import disclose
from weft_engine.patterns.repair import run_tests
from weft_engine.values.results import AgentResult, Failed, Ok, Settled

_CONFLICTED = "it conflicted with other edits"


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
    on_conflict: Literal["ask", "fail", "skip", "agent"] = "ask",
    key: str = "tests",
) -> Integration:
    """Land the named fixes with which `test` passes. Discard the others, and say why in `.not_landed`.

    Each fix is the result of a write agent, or a settled lane that holds one.
    """
    lanes = {name: fix if isinstance(fix, Ok | Failed) else Ok(fix) for name, fix in fixes.items()}
    made = ctx.successes(lanes.values())
    usable: dict[str, AgentResult[Any]] = {}
    not_landed: dict[str, str] = {}
    for name, lane in lanes.items():
        if not lane.ok:
            not_landed[name] = f"its agent failed: {lane.error}"
        elif not lane.value.patch:
            not_landed[name] = f"its agent changed nothing: {lane.value.value}"
        elif lane.value.patch.quarantined:
            not_landed[name] = "the fix changed other files"
        else:
            usable[name] = lane.value

    if test is not None:
        not_landed |= await _objections(ctx, test, usable, key)
    good = [result for name, result in usable.items() if name not in not_landed]
    await ctx.discard([result for result in made if result not in good])
    ledger = await ctx.integrate(good, on_conflict=on_conflict)
    for name, result in usable.items():
        if result.key not in ledger.merged:
            not_landed.setdefault(name, _CONFLICTED)
    reasons = "; ".join(f"{name} ({reason})" for name, reason in not_landed.items())
    caveat = f"{len(not_landed)} of {len(fixes)} fixes did not land: {reasons}." if not_landed else None
    await disclose(ctx, caveat)
    return Integration([name for name in usable if name not in not_landed], not_landed, ledger.files, caveat)


async def _objections(
    ctx: Ctx, test: str | Sequence[str], fixes: dict[str, AgentResult[Any]], key: str
) -> dict[str, str]:
    """Return why each failing fix is rejected, by name.

    The fixes are tested together first. If that fails, each is tested on top of those that were kept before it.
    """

    async def objection(check_key: str, on: list[AgentResult[Any]]) -> str | None:
        try:
            return None if await run_tests(ctx, test, check_key, on) else "the tests fail with it"
        except StepError as error:
            if error.code != "conflict":
                raise
            return _CONFLICTED

    together = await objection(f"{key}:all", list(fixes.values())) if fixes else None
    if together is None or len(fixes) == 1:
        return dict.fromkeys(fixes, together) if together else {}
    kept: list[AgentResult[Any]] = []
    objections = {}
    for name, result in fixes.items():
        if found := await objection(f"{key}:with:{name}", [*kept, result]):
            objections[name] = found
        else:
            kept.append(result)
    return objections
