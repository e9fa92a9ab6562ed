from pydantic import BaseModel

from weft_engine import AgentResult, Ctx, Write, workflow

from ._findings import Count
from ._fixing import HOW_TO_WORK, TestCommand, run_tests
from .review import Confirmed, Review, review


class Outcome(BaseModel):
    """`fixed` lists the files whose fix landed. `not_fixed` says why for each other file with a finding."""

    audit: Review
    fixed: list[str] = []
    not_fixed: dict[str, str] = {}


@workflow
async def audit_and_fix(
    ctx: Ctx, test: TestCommand, paths: list[str] | None = None, base: str | None = None, refuters: Count = 3
) -> Outcome:
    """Find bugs in the changed files, or in those that match the globs in `paths`, and have a panel try to refute
    each. Once you approve, fix them file by file, and land the fixes with which the `test` command passes.
    """
    audit = await ctx.phase("Audit").workflow(review(base=base, paths=paths, refuters=refuters), key="audit")
    outcome = Outcome(audit=audit)
    by_file: dict[str, list[Confirmed]] = {}
    for finding in audit.findings:
        if finding.file in audit.reviewed:
            by_file.setdefault(finding.file, []).append(finding)
        else:  # an agent's word alone does not open a file for writing
            outcome.not_fixed[finding.file] = "it is not among the files that were audited"
    if not by_file:
        return outcome

    listed = "\n".join(f"{f.file}:{f.line} ({f.severity}): {f.claim}" for found in by_file.values() for f in found)
    if not await ctx.phase("Fix").gate(f"Fix the bugs found in {len(by_file)} file(s)", detail=listed):
        outcome.not_fixed |= dict.fromkeys(by_file, "the fix was not approved")
        return outcome

    lanes = await ctx.parallel(by_file, lambda path: fix(ctx, path, by_file[path]))
    made, fixes = ctx.successes(lanes), {}
    for path, lane in zip(by_file, lanes, strict=True):
        if not lane.ok:
            outcome.not_fixed[path] = f"its agent failed: {lane.error}"
        elif not lane.value.patch or lane.value.patch.quarantined:
            outcome.not_fixed[path] = "the fix changed other files" if lane.value.patch else lane.value.value
        else:
            fixes[path] = lane.value

    good = await passing(ctx.phase("Test"), test, fixes)
    ctx.phase("Land")
    await ctx.discard([result for result in made if result not in good])
    merged = (await ctx.integrate(good)).merged
    for path, result in fixes.items():
        if result.key in merged:
            outcome.fixed.append(path)
        else:
            outcome.not_fixed[path] = "it conflicted with other edits" if result in good else "the tests fail with it"
    for path, reason in outcome.not_fixed.items():
        await ctx.note(f"{path} was not fixed: {reason}", kind="risk")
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


async def passing(ctx: Ctx, test: TestCommand, fixes: dict[str, AgentResult[str]]) -> list[AgentResult[str]]:
    """All of the fixes if they pass together. Otherwise each is kept if it passes with those kept before it."""
    if not fixes or await run_tests(ctx, test, "tests:all", list(fixes.values())):
        return list(fixes.values())
    kept: list[AgentResult[str]] = []
    for path, result in fixes.items() if len(fixes) > 1 else ():
        if await run_tests(ctx, test, f"tests:{path}", [*kept, result]):
            kept.append(result)
    return kept
