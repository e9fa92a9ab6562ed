"""The review loop: a denial's note goes back to the writer, and its new patch is put up for approval again."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from weft_engine.authoring.ctx import Ctx
from weft_engine.errors import require_count
from weft_engine.patterns.repair import run_tests, spelled
from weft_engine.values.failures import compare
from weft_engine.values.patches import CheckResult, Write
from weft_engine.values.results import AgentResult, Decision, Risk

_NO_NEW_FAILURE = "The tests fail without it too, and show no new failure with it."
_TEST_VERDICTS = {
    "passes": "The tests pass with it.",
    "better": _NO_NEW_FAILURE,
    "same": _NO_NEW_FAILURE,
    "unknown": "The tests fail in the same way without it, so they cannot judge it.",
    "worse": "The tests fail with it, so it cannot land. Deny it with a note to have that mended.",
}


@dataclass(frozen=True)
class Revised:
    """`fix` is the last version, and `revisions` counts the notes that went back to its writer.

    `check` is the result of the tests with it, if that is known.
    """

    status: Literal["approved", "denied", "no_changes", "max_rounds"]
    revisions: int
    fix: AgentResult[Any]
    decision: Decision | None
    check: CheckResult | None = None

    def __bool__(self) -> bool:
        return self.status == "approved"


async def revise_until_approved(
    ctx: Ctx,
    fix: AgentResult[Any],
    action: str,
    *,
    write: Sequence[str] | Write,
    test: str | Sequence[str] | None = None,
    tested: CheckResult | None = None,
    baseline: CheckResult | None = None,
    detail: str | None = None,
    rounds: int = 5,
    risk: Risk = "medium",
    person_only: bool = False,
    key: str | None = None,
) -> Revised:
    """Ask at a gate whether a writer's patch may land. A denial with a note goes back to that writer, in the same
    conversation and within `write`, and the gate opens again. A denial without one ends it.

    `test` runs on each revision, and `tested` is its result with `fix`. The gate shows `detail`, the writer's words,
    and how the tests compare with `baseline`. If the result is true, integrate `.fix`. Otherwise it is discarded.
    """
    require_count("rounds", rounds, 1)
    key = key or f"{fix.key}:revise"
    status: Literal["denied", "no_changes", "max_rounds"] = "no_changes"
    revisions, decision = 0, None
    while fix.patch:
        said = fix.value if isinstance(fix.value, str) else None
        verdict = None if tested is None else _TEST_VERDICTS[compare(tested, baseline)]
        shown = "\n\n".join(filter(None, [detail, said, verdict])) if detail or verdict else said
        decision = await ctx.gate(action, risk=risk, detail=shown, patch=fix, person_only=person_only)
        if decision:
            return Revised("approved", revisions, fix, decision, tested)
        if revisions == rounds:  # The note is left unread, so that the run says that nothing came of it.
            status = "max_rounds"
            break
        if not (note := (decision.note or "").strip()):
            status = "denied"
            break
        revisions += 1
        prompt = _feedback(note, test, tested)
        fix = await ctx.agent.detailed(prompt, schema=str, write=write, after=fix, key=f"{key}:{revisions}")
        if test is not None and fix.patch:
            tested = await run_tests(ctx, test, f"{key}:{revisions}:tests", [fix], baseline)
    await ctx.discard(fix)
    return Revised(status, revisions, fix, decision, tested)


def _feedback(note: str, test: str | Sequence[str] | None, tested: CheckResult | None) -> str:
    tests = "" if test is None else f"\n`{spelled(test)}` must pass afterwards.\n"
    if tested is not None and not tested:
        tests += f"It now fails like this ({tested.summary}):\n\n<output>\n{tested.evidence}\n</output>\n"
    return f"""\
Your change was reviewed, and not approved. The reviewer wrote:

<note>
{note}
</note>
{tests}
The files have your change. Revise it as the note asks, leave the rest as it is, and do not commit.
Your result is two sentences for the reviewer: what the whole change does now, and what you did about the note."""
