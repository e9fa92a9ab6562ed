"""Builds a change too large for one agent as a *stack*: patches in order, each made on top of those before it.

Nothing here touches the user's files. `delivery.py` shows a stack to the user, and lands or commits it.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any

from pydantic import BaseModel, Field

from weft_engine.authoring.ctx import Ctx
from weft_engine.errors import StepError, require_count
from weft_engine.patterns.repair import argv_of, new_failure, spelled
from weft_engine.patterns.reporting import fenced
from weft_engine.values.failures import compare
from weft_engine.values.patches import CheckResult, Write
from weft_engine.values.results import AgentResult

_CONFLICTS = "It conflicts with another change"
_WHOLE = "Your summary still describes the whole change, since it becomes the commit's message."


class Work(BaseModel):
    """What a writer says of its change."""

    summary: str = Field(description="One to three sentences for a commit message: what your whole change does.")
    reply: str | None = Field(None, description="Only after feedback: what you did about it.")
    left_undone: str | None = Field(None, description="Only if you could not do all that was asked: what, and why.")

    def __str__(self) -> str:
        return " ".join(filter(None, [self.summary, self.reply, self.left_undone]))


@dataclass(frozen=True)
class Draft:
    """A writer's last version. `tested` is `None` if it has no patch that could land."""

    fix: AgentResult[Work]
    tested: CheckResult | None
    objections: list[str]


@dataclass(frozen=True)
class Bisection:
    """`rejected` has the result of the tests with each patch that was left out, and `tested` that with the `kept`."""

    kept: list[str]
    rejected: dict[str, CheckResult]
    tested: CheckResult


def in_waves(needs: Mapping[str, Sequence[str]]) -> list[list[str]]:
    """Sort names into waves, each of which needs only earlier ones. A cycle or an unknown name raises ValueError."""
    for name, needed in needs.items():
        if unknown := [other for other in needed if other not in needs]:
            raise ValueError(f"{name} depends on {', '.join(unknown)}, which is not one of: {', '.join(needs)}")
    sorter, waves = TopologicalSorter(needs), []
    try:
        sorter.prepare()
    except CycleError as error:
        cycle = " -> ".join(reversed(error.args[1]))
        raise ValueError(f"these depend on each other in a cycle: {cycle}. Drop a dependency, or merge them") from None
    while ready := sorter.get_ready():
        waves.append([name for name in needs if name in ready])
        sorter.done(*ready)
    return waves


async def try_patches(
    ctx: Ctx, test: str | Sequence[str], patches: Sequence[AgentResult[Any]], *, key: str
) -> CheckResult:
    """Run `test` on patches, as a check that only informs. If they do not apply together, that is its failure."""
    try:
        return await ctx.check("tests", exec=argv_of(test), on=patches, key=key)
    except StepError as error:
        if error.code != "conflict":
            raise
        return CheckResult("fail", f"{_CONFLICTS}: {error.message.rpartition('together: ')[2]}", "", "executed")


def why_rejected(tested: CheckResult, baseline: CheckResult) -> str:
    """Say in a line what is wrong with a patch whose result from `try_patches` is worse than `baseline`."""
    if tested.summary.startswith(_CONFLICTS):
        return f"i{tested.summary[1:]}"
    return f"the tests fail with it: {new_failure(tested, baseline)}"


def failure_report(test: str | Sequence[str], tested: CheckResult) -> str:
    """A paragraph for a prompt, which says how `test` fails."""
    if tested.summary.startswith(_CONFLICTS):
        return tested.summary
    output = f"\n\n{fenced(tested.evidence)}" if tested.evidence else ""
    return f"With the change, `{spelled(test)}` fails ({tested.summary}).{output}"


async def write_and_test(
    ctx: Ctx,
    prompt: str,
    test: str | Sequence[str],
    *,
    baseline: CheckResult,
    key: str,
    base: Sequence[AgentResult[Any]] = (),
    write: Sequence[str] | Write = ("**",),
    after: AgentResult[Any] | None = None,
    review: Callable[[Draft], Awaitable[list[str]]] | None = None,
    rounds: int = 3,
) -> Draft:
    """Have an agent write on top of the patches `base`, and test its work. Land or discard the result's `.fix`.

    A failure that `baseline` lacks goes back to the writer, and so do the objections of `review`, which sees each
    version that the writer will not mend further. It ends after `rounds` versions, or when one brings no change.
    """
    require_count("rounds", rounds, 1)
    fix = await ctx.agent.detailed(prompt, schema=Work, write=write, base=base, after=after, key=key)
    number, stalled = 1, False
    while fix.patch and not fix.patch.quarantined:
        if not stalled:
            tested = await try_patches(ctx, test, [*base, fix], key=f"{key}:tests:{number}")
        last, broken = stalled or number == rounds, compare(tested, baseline) == "worse"
        draft = Draft(fix, tested, [])
        if review and (last or not broken):
            draft = Draft(fix, tested, await review(draft))
        if last or not (broken or draft.objections):
            return draft
        number += 1
        feedback = _mend(test, tested) if broken else _answer(draft.objections)
        again = await ctx.agent.detailed(
            feedback, schema=Work, write=write, base=base, after=fix, key=f"{key}:{number}", on_error="none"
        )
        stalled = again is None or (again.patch is not None and again.patch.diff == fix.patch.diff)
        fix = again or fix
    return Draft(fix, None, [])


def _mend(test: str | Sequence[str], tested: CheckResult) -> str:
    return f"""\
{failure_report(test, tested)}

Find the cause, and mend it without weakening a test. If the tests fail only because work that is not yours is still \
to be done, change nothing, and say so in your reply. {_WHOLE}"""


def _answer(objections: list[str]) -> str:
    listed = "\n".join(f"- {objection}" for objection in objections)
    return f"""\
A reviewer read your change, and objects:

{listed}

Check each point against the code. Mend those that are right. If one is wrong, leave the code as it is, and say why in \
your reply. {_WHOLE}"""


async def bisect_patches(
    ctx: Ctx,
    patches: Mapping[str, AgentResult[Any]],
    test: str | Sequence[str],
    *,
    baseline: CheckResult,
    base: Sequence[AgentResult[Any]] = (),
    key: str = "bisect",
) -> Bisection:
    """Test the named patches together, on top of `base`, with which the tests give `baseline`.

    A batch that conflicts or adds a failure is halved, and each half is tested on top of all that has been kept. So one
    bad patch among 500 costs at most 19 runs, and none of the others. Nothing is landed or discarded.
    """
    kept: list[str] = []
    rejected: dict[str, CheckResult] = {}
    standing = baseline

    async def take(batch: list[str], known: CheckResult | None = None) -> None:
        nonlocal standing
        on = [*base, *(patches[name] for name in (*kept, *batch))]
        tested = await try_patches(ctx, test, on, key=f"{key}:{batch[0]}+{len(batch) - 1}") if known is None else known
        if compare(tested, standing) != "worse":
            kept.extend(batch)
            standing = tested
        elif len(batch) == 1:
            rejected[batch[0]] = tested
        else:
            half, before = len(batch) // 2, len(kept)
            await take(batch[:half])
            # If the first half was kept whole, adding the second gives the very tree that has just failed.
            await take(batch[half:], tested if len(kept) == before + half else None)

    if patches:
        await take(list(patches))
    return Bisection(kept, rejected, standing)
