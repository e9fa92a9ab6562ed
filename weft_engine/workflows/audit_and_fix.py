"""The built-in `audit-and-fix`: one tested patch for each root cause, each shown before it lands."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, create_model

from weft_engine import AgentResult, CheckResult, Ctx, StepError, workflow
from weft_engine.patterns import (
    HOW_TO_WORK,
    compare,
    new_failure,
    plain,
    revise_until_approved,
    run_baseline,
    run_tests,
    spelled,
)

from ._briefings import MATERIAL
from ._findings import Confirmed, Review, anchor, described, quoted
from ._inputs import ONE_TO_TEN, PATH_PATTERNS, SHELL_LINE_OR_ARGV
from ._memory import dismissed_among
from ._proofs import prove
from ._text import counted
from .review import review

# A root cause may lie in any file. What keeps a fix in bounds is that someone approves its diff.
ANYWHERE = ["**"]


class Fix(BaseModel):
    """What became of the finding `id`. `reason` is what its fixer did, or why nothing landed.

    `regression_test` is true if the fix has a test that was seen to fail without it, and to pass with it.
    """

    id: str
    status: Literal["landed", "not_fixed", "not_approved", "not_chosen"]
    reason: str
    files: list[str] = []
    regression_test: bool = False


class Outcome(BaseModel):
    """`fixes` has each finding. `fixed` lists the files whose findings were fixed, and `not_fixed` says why not."""

    audit: Review
    fixed: list[str] = []
    not_fixed: dict[str, str] = {}
    fixes: list[Fix] = []


@workflow(fresh=True)
async def audit_and_fix(
    ctx: Ctx,
    test: Annotated[str | list[str], SHELL_LINE_OR_ARGV],
    paths: Annotated[list[str] | None, PATH_PATTERNS] = None,
    base: str | None = None,
    refuters: Annotated[int, ONE_TO_TEN] = 3,
    findings: str | None = None,
    only: list[str] | None = None,
) -> Outcome:
    """Review as `review` does, or take the `findings` of an earlier review by its run's id. Fix each at its root,
    with a regression test, and show you each diff with which `test` has no new failure, before it lands.

    `only` lists the ids of the findings to fix. Deny a diff with a note to have it revised.
    """
    if findings and (paths or base):
        raise StepError("`findings` goes without `paths` and `base`.", "That review has chosen its files already.")
    earlier = await _earlier_review(ctx.phase("Audit"), findings) if findings else None
    chosen, note = await _choose(ctx, earlier.findings, only, ask=True) if earlier else ([], "")
    baseline = await run_baseline(ctx.phase("Baseline"), test)
    call = review(base=base, paths=paths, refuters=refuters)
    audit = earlier or await ctx.phase("Audit").workflow(call, key="audit", label="review")
    if not earlier:
        chosen, note = await _choose(ctx, audit.findings, only, ask=False)
    await prove(ctx.phase("Prove"), [each for each in chosen if each.tried != spelled(test)], test, baseline)

    fixes = await Fixer(ctx, test, baseline, note).fix_all(chosen)
    outcome = Outcome(audit=audit)
    for finding in audit.findings:
        fix = fixes.get(finding.id) or Fix(id=finding.id, status="not_chosen", reason="it was not chosen")
        outcome.fixes.append(fix)
        if fix.status != "landed":
            outcome.not_fixed.setdefault(finding.file, fix.reason)
        elif finding.file not in outcome.fixed:
            outcome.fixed.append(finding.file)
        if fix.status in ("not_fixed", "not_approved"):
            await ctx.note(f"{finding.where} was not fixed: {fix.reason}", kind="risk")
    for unverified in audit.unverified:
        await ctx.note(f"{unverified.where} was not fixed: its finding could not be verified.", kind="risk")
    if chosen and all(fix.status == "not_fixed" for fix in fixes.values()):
        await ctx.note("None of the findings could be fixed.", kind="failure")
    ctx.summary(_summary(outcome))
    return outcome


async def _earlier_review(ctx: Ctx, run_id: str) -> Review:
    earlier = await ctx.output_of(run_id, schema=Review)
    for index, finding in enumerate(earlier.findings):
        if not finding.id:  # Weft 0.1 gave none
            anchor(finding, None)
            finding.id += f"-{index}"
    ids = [finding.id for finding in earlier.findings]
    dismissed = await ctx.workflow(dismissed_among(ids), key="dismissed", label="dismissed findings")
    earlier.findings = [finding for finding in earlier.findings if finding.id not in dismissed]
    earlier.dismissed += dismissed
    return earlier


async def _choose(
    ctx: Ctx, findings: list[Confirmed], only: list[str] | None, *, ask: bool
) -> tuple[list[Confirmed], str]:
    """Return the findings to fix, and what the user wants their fixers to know."""
    ids, note = [finding.id for finding in findings], ""
    if unknown := [name for name in only or () if name not in ids]:
        raise StepError(f"The review has no finding {', '.join(unknown)}.", f"It has: {', '.join(ids) or 'none'}.")
    if ask and only is None and len(findings) > 1:
        one_of: Any = Literal[tuple(ids)]
        form = create_model(
            "Choice",
            fix=(list[one_of], Field(default=ids, description="The ids of those to fix.")),
            note=(str, Field(default="", description="Anything that their fixers should know.")),
        )
        detail = "\n".join(f"{each.id}  {each.where} ({each.severity}): {each.headline}" for each in findings)
        choice = (await ctx.human.ask("Which findings should be fixed?", schema=form, detail=detail)).model_dump()
        only, note = choice["fix"], choice["note"].strip()
    return [finding for finding in findings if only is None or finding.id in only], note


@dataclass(frozen=True)
class Fixer:
    """Makes, tests, shows and lands fixes. `note` is what the user has asked of them."""

    ctx: Ctx
    test: str | list[str]
    baseline: CheckResult
    note: str

    async def fix_all(self, findings: list[Confirmed]) -> dict[str, Fix]:
        """Fix the findings side by side, and land those that are approved. Return what became of each, by its id."""
        ctx = self.ctx
        fixes: dict[str, Fix] = {}
        lanes = await ctx.parallel(findings, lambda each: self._approved(each, f"fix:{each.id}"), errors="settle")
        together: list[tuple[Confirmed, AgentResult[str]]] = []
        for finding, made in zip(findings, ctx.all(lanes), strict=True):
            if isinstance(made, Fix):
                fixes[finding.id] = made
            elif not together or await self._fit([*(patch for _, patch in together), made]):
                together.append((finding, made))
            else:
                await ctx.discard(made)
        fixes |= await self._land(together)
        for finding in [finding for finding in findings if finding.id not in fixes]:
            # The fixes in its way may even have cured it. A new one, made on top of them, is shown like the first.
            made = await self._approved(finding, f"fix:{finding.id}:again")
            fixes |= {finding.id: made} if isinstance(made, Fix) else await self._land([(finding, made)])
        return fixes

    async def _approved(self, finding: Confirmed, key: str) -> AgentResult[str] | Fix:
        """Return a patch that is tested and approved, or else why there is none."""
        ctx = self.ctx.phase("Fix")
        made = await ctx.agent.detailed(self._prompt(finding), schema=str, write=ANYWHERE, key=key, on_error="none")
        if made is None:
            return _not_fixed(finding, "its agent failed")
        tested = await self._tested(ctx, made)
        if tested is not None and compare(tested, self.baseline) == "worse":
            again = f"With your change, `{spelled(self.test)}` fails like this. Mend that.\n\n{quoted(tested.evidence)}"
            mended = await ctx.agent.detailed(
                f"{again}\n\n{HOW_TO_WORK}", schema=str, write=ANYWHERE, after=made, key=f"{key}:2", on_error="none"
            )
            if mended is not None:
                made, tested = mended, await self._tested(ctx, mended)
        if tested is not None and compare(tested, self.baseline) != "worse":
            revised = await revise_until_approved(
                self.ctx.phase("Land"),
                made,
                f"Land the fix for {finding.where}: {finding.headline}",
                write=ANYWHERE,
                test=self.test,
                tested=tested,
                baseline=self.baseline,
                detail=finding.claim,
            )
            if not revised:
                return Fix(id=finding.id, status="not_approved", reason="the fix was not approved")
            made, tested = revised.fix, revised.check
        if tested is not None and compare(tested, self.baseline) != "worse":
            return made
        await ctx.discard(made)
        if tested is not None:
            return _not_fixed(finding, f"the tests fail with it: {new_failure(tested, self.baseline)}")
        return _not_fixed(finding, "it broke a deny rule" if made.patch else f"nothing was changed: {made.value}")

    async def _tested(self, ctx: Ctx, made: AgentResult[str]) -> CheckResult | None:
        if not made.patch or made.patch.quarantined:
            return None
        return await run_tests(ctx, self.test, f"{made.key}:tests", [made], self.baseline)

    async def _fit(self, patches: list[AgentResult[str]]) -> bool:
        """Whether patches apply together, and then add no failure."""
        key = f"{patches[-1].key}:together"
        try:
            tested = await run_tests(self.ctx.phase("Land"), self.test, key, patches, self.baseline)
        except StepError as error:
            if error.code != "conflict":
                raise
            return False
        return compare(tested, self.baseline) != "worse"

    async def _land(self, approved: list[tuple[Confirmed, AgentResult[str]]]) -> dict[str, Fix]:
        ledger, fixes = await self.ctx.phase("Land").integrate([made for _, made in approved]), {}
        for finding, made in approved:
            if made.key in ledger.merged:
                files = [path for path in made.files if path in ledger.files]
                proved = _has_proof(made, finding, files)
                fix = Fix(id=finding.id, status="landed", reason=made.value, files=files, regression_test=proved)
            else:
                clash = made.key in ledger.conflicts
                fix = _not_fixed(finding, "it conflicted with other edits" if clash else "it was left out")
            fixes[finding.id] = fix
        return fixes

    def _prompt(self, finding: Confirmed) -> str:
        asked = f"\n\nThe user adds: {self.note}" if self.note else ""
        test = "Add a regression test that fails without your fix, if a test can show the bug."
        if finding.not_proved:
            test += f" An earlier attempt at one came to nothing:\n{quoted(finding.not_proved)}"
        if finding.proof:
            test = f"This test fails because of it. Add it unchanged, and make it pass:\n{quoted(finding.proof.diff)}"
        return f"""\
Fix the bug below, which other reviewers have confirmed. Fix its root cause once, in whichever files that takes, and \
not each symptom where it shows. The suggested fix is only a suggestion, and line numbers may have moved. Other bugs \
are being fixed at the same time, so leave them alone. If this one is already fixed, or turns out not to be a bug, \
change nothing and say so. `{spelled(self.test)}` will be run for you afterwards.

{HOW_TO_WORK}

{MATERIAL}{asked}

The bug:
{described(finding)}

{test}"""


def _not_fixed(finding: Confirmed, reason: str) -> Fix:
    return Fix(id=finding.id, status="not_fixed", reason=reason)


def _has_proof(made: AgentResult[str], finding: Confirmed, landed: list[str]) -> bool:
    """Whether a patch, of which the files `landed` did, adds every line of the test that proved the finding."""

    def added(diff: str) -> set[str]:
        return {line for line in diff.splitlines() if line.startswith("+") and line[1:].strip()}

    proof, patch = finding.proof, made.patch
    return bool(proof and patch and set(proof.files) <= set(landed) and added(proof.diff) <= added(patch.diff))


def _summary(outcome: Outcome) -> str:
    if not outcome.fixes:
        return "## No findings to fix" if outcome.audit.reviewed else "## Nothing was reviewed"
    landed = sum(fix.status == "landed" for fix in outcome.fixes)
    parts = [f"## Fixed {landed} of {counted(len(outcome.fixes), 'finding')}"]
    for finding, fix in zip(outcome.audit.findings, outcome.fixes, strict=True):
        parts.append(f"### {'Fixed' if fix.status == 'landed' else 'Not fixed'}: {plain(finding.headline)}")
        parts.append(f"{plain(finding.where)} · {finding.severity} · id `{finding.id}`")
        parts.append(plain(fix.reason[:1].upper() + fix.reason[1:].rstrip(".") + "."))
        if fix.status == "landed":
            test = "Its regression test fails without it." if fix.regression_test else "No test was seen to prove it."
            parts.append(f"Changed {plain(', '.join(fix.files))}. {test}")
    return "\n\n".join(parts)
