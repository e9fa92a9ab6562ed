from typing import Annotated

from pydantic import BaseModel

from weft_engine import AgentResult, Ctx, Write, workflow
from weft_engine.patterns import HOW_TO_WORK, integration_ledger, run_baseline

from ._inputs import ONE_TO_TEN, PATH_PATTERNS, SHELL_LINE_OR_ARGV
from .review import Confirmed, Review, review


class Outcome(BaseModel):
    """`fixed` lists the files whose fix landed. `not_fixed` says why for each other file with a finding."""

    audit: Review
    fixed: list[str] = []
    not_fixed: dict[str, str] = {}


@workflow(fresh=True)
async def audit_and_fix(
    ctx: Ctx,
    test: Annotated[str | list[str], SHELL_LINE_OR_ARGV],
    paths: Annotated[list[str] | None, PATH_PATTERNS] = None,
    base: str | None = None,
    refuters: Annotated[int, ONE_TO_TEN] = 3,
) -> Outcome:
    """Find bugs in the changed files, or in those that match the globs in `paths`, and have a panel try to refute
    each. Once you approve, fix them file by file, and land the fixes with which the `test` command has no new failure.
    """
    baseline = await run_baseline(ctx.phase("Baseline"), test)
    audit = await ctx.phase("Audit").workflow(review(base=base, paths=paths, refuters=refuters), key="audit")
    outcome = Outcome(audit=audit)
    by_file: dict[str, list[Confirmed]] = {}
    for finding in audit.findings:
        if finding.file in audit.reviewed:
            by_file.setdefault(finding.file, []).append(finding)
        else:  # an agent's word alone does not open a file for writing
            outcome.not_fixed[finding.file] = "it is not among the files that were audited"
    for path, reason in outcome.not_fixed.items():
        await ctx.note(f"{path} was not fixed: {reason}", kind="risk")
    if not by_file:
        return outcome

    listed = "\n".join(f"{f.file}:{f.line} ({f.severity}): {f.claim}" for found in by_file.values() for f in found)
    if not await ctx.phase("Fix").gate(f"Fix the bugs found in {len(by_file)} file(s)", detail=listed):
        outcome.not_fixed |= dict.fromkeys(by_file, "the fix was not approved")
        await ctx.note(f"The bugs in {len(by_file)} file(s) were not fixed: that was not approved.", kind="risk")
        return outcome

    lanes = await ctx.parallel(by_file, lambda path: fix(ctx, path, by_file[path]))
    fixes = dict(zip(by_file, lanes, strict=True))
    ledger = await integration_ledger(ctx.phase("Land"), fixes, test=test, baseline=baseline)
    outcome.fixed = ledger.landed
    outcome.not_fixed |= ledger.not_landed
    return outcome


async def fix(ctx: Ctx, path: str, findings: list[Confirmed]) -> AgentResult[str]:
    bugs = "\n\n".join(f'<bug line="{f.line}">\n{f.claim}\n\n{f.evidence}\n</bug>' for f in findings)
    prompt = f"""\
Fix these bugs in {path}. Other reviewers have confirmed them.

{bugs}

Change no other file: others are being fixed at the same time, and a fix that strays is thrown away. If a bug cannot
be fixed within this file, or turns out not to be one, leave it and say so.

{HOW_TO_WORK}"""
    return await ctx.agent.detailed(prompt, schema=str, write=Write([path], mode="strict"), key=f"fix:{path}")
