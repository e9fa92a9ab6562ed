"""The built-in `review`. `review_change` does the work, for a change from any source."""

from dataclasses import dataclass
from typing import Annotated, Literal

from weft_engine import Ctx, StepError, workflow
from weft_engine.patterns import run_baseline, spelled

from ._briefings import finder_prompts
from ._change import Change, FileChange, local_change
from ._checking import merge, refute
from ._findings import (
    SEVERITIES,
    Candidate,
    Finding,
    NotReviewed,
    Place,
    Review,
    Severity,
    anchor,
    fingerprint,
    worst_first,
)
from ._inputs import ONE_TO_TEN, PATH_PATTERNS, SHELL_LINE_OR_ARGV
from ._memory import TASKS, KeptReport, KeptReview, Reports, recall, remember
from ._planning import Assignment, plan, related, uses_elsewhere
from ._proofs import prove
from ._pull_requests import post_review, pull_request_change
from ._summaries import review_summary
from ._text import counted


@dataclass(frozen=True)
class Options:
    """How to review, as `review` takes it."""

    focus: str | None = None
    refuters: int = 1
    test: str | list[str] | None = None
    full: bool = False


@dataclass(frozen=True)
class Search:
    """What each finder reported, the files whose finder failed, and whether every finder across files answered."""

    reports: list[list[Candidate]]
    missed: list[NotReviewed]
    thorough: bool


@workflow(id="weft.review", tasks=TASKS, fresh=True)
async def review(
    ctx: Ctx,
    base: str | None = None,
    focus: str | None = None,
    paths: Annotated[list[str] | None, PATH_PATTERNS] = None,
    refuters: Annotated[int, ONE_TO_TEN] = 1,
    test: Annotated[str | list[str] | None, SHELL_LINE_OR_ARGV] = None,
    fail_on: Literal["high", "medium", "low"] | None = None,
    full: bool = False,
    pr: int | str | None = None,
    post: bool = False,
) -> Review:
    """Find bugs in what has changed since `base` (the default branch), uncommitted work included, or in the files
    that match the globs in `paths`. With a `test` command, prove each by a failing test.

    `focus` says what to look at most. A finding of the severity `fail_on`, or worse, makes the result not ok. A second
    review pays only for what has changed since the first, unless it is `full`. With `pr`, a number or a link, it
    reviews that pull request, and with `post` leaves the review there once you approve.
    """
    if pr is not None and (base or paths):
        raise StepError("`pr` cannot go with `base` or `paths`: a pull request has its own.", "Leave one out.")
    if post and pr is None:
        raise StepError("`post` needs `pr`, the pull request to post on.", "Give its number or link.")
    pull = None if pr is None else await ctx.phase("Scope").github.pull_request(pr)
    change = await (pull_request_change(ctx, pull, post=post) if pull else local_change(ctx, base, paths))
    result = await review_change(ctx, change, Options(focus, refuters, test, full))
    if pull and post and result.reviewed:
        result.posted = await post_review(ctx.phase("Post"), pull, result)
    await conclude(ctx, change, result, fail_on)
    return result


async def review_change(ctx: Ctx, change: Change, options: Options) -> Review:
    """Find, merge, refute and prove, going on from the last review of the same change."""
    result = Review(findings=[], unverified=[], refuted=0, reviewed=[], not_reviewed=list(change.skipped))
    if not change.files:
        return result
    scope = ctx.phase("Scope")
    uses = await uses_elsewhere(scope, change)
    version = fingerprint([file.digest for file in change.files], change.skipped, change.base, change.intent, uses)
    # Another focus or provider is another opinion. Above all, a rehearsal on `mock` must not pass for a review.
    name = f"{change.name}, by {ctx.run.provider}" + (f", for {options.focus}" if options.focus else "")
    memory = await recall(scope, name, version)
    known: list[Candidate] = [*memory.findings, *memory.dismissed]
    for finding in memory.findings:
        anchor(finding, await change.read(scope, finding.file))
    baseline = await run_baseline(change.agents.phase("Baseline"), options.test) if options.test else None

    seen = set() if options.full else set(memory.last.seen)
    touched = {file.path for file in change.files}
    told = [finding for finding in known if finding.id in memory.last.open or touched.intersection(finding.files)]
    reports = await Reports.recall(ctx.phase("Record"), name + ctx.run.id * options.full, version)
    unseen = [file for file in change.files if file.digest not in seen]
    search = await find(change, unseen, uses, told, options.focus, reports)
    new, recurring = await merge(change.agents.phase("Merge"), search.reports, known)

    verifying = change.agents.phase("Verify")
    context, basis = await _grounds(verifying, change, [*memory.findings, *new], options.refuters)
    standing = [each for each in memory.findings if not options.full and memory.last.open[each.id] == basis[each.id]]
    doubtful = [*(each for each in memory.findings if each not in standing), *new]
    checked = await refute(verifying, change, doubtful, context, options.refuters)
    result.findings = sorted([*standing, *checked.confirmed], key=worst_first)
    if options.test and baseline is not None:
        due = [each for each in result.findings if each.tried != spelled(options.test)]
        await prove(change.agents.phase("Prove"), due, options.test, baseline)

    missed = {skipped.file for skipped in search.missed}
    result.unverified = sorted((Candidate(**each.model_dump()) for each in checked.unverified), key=worst_first)
    result.refuted = sum(each in new for each in checked.refuted)
    result.resolved = [each.id for each in checked.refuted if each not in new]
    result.dismissed = [each.id for each in memory.dismissed if each.id in memory.last.open or each.id in recurring]
    result.reviewed = [file.path for file in change.files if file.path not in missed]
    result.unchanged = [file.path for file in change.files if file.digest in seen]
    result.not_reviewed = sorted([*change.skipped, *search.missed], key=lambda skipped: skipped.file)
    kept = KeptReview(
        seen=[f.digest for f in change.files if f.digest in seen or (search.thorough and f.path not in missed)],
        open=dict.fromkeys([*result.dismissed, *(each.id for each in result.unverified)], "")
        | {each.id: basis[each.id] for each in result.findings},
    )
    await remember(ctx.phase("Record"), memory, kept, [*result.findings, *result.unverified], result.resolved, version)
    await reports.forget()
    return result


async def find(
    change: Change,
    files: list[FileChange],
    uses: list[str],
    known: list[Candidate],
    focus: str | None,
    reports: Reports,
) -> Search:
    """Have as many finders as `files` need look for bugs in them, where none of the `reports` has done so."""
    ctx, digests = change.agents.phase("Find"), {file.digest for file in files}
    earlier = [report for report in reports.kept if digests.intersection(report.read)]
    found_before = [finding for report in earlier for finding in report.found]
    for finding in found_before:
        anchor(finding, await change.read(ctx, finding.file))
    done = {(report.lens, digest) for report in earlier for digest in report.read}
    assignments = [
        Assignment(job.lens, left)
        for job in plan(files, whole=change.whole)
        if (left := [file for file in job.files if (job.lens, file.digest) not in done])
    ]
    prompts = finder_prompts(change, assignments, uses, [*known, *found_before], focus)

    async def ask(index: int) -> list[Candidate]:
        job = assignments[index]
        label = f"{job.key} and {len(job.files) - 1} more" if job.lens == "files" and job.files[1:] else job.key
        reads = [file.path for file in job.files]
        found = await ctx.agent(prompts[index], schema=list[Finding], key=job.key, label=label, reads=reads)
        report = [Candidate(**finding.model_dump()) for finding in found]
        for finding in report:
            places: list[Finding | Place] = [finding, *finding.also]
            for place in places:
                place.file = place.file.removeprefix(f"{ctx.run.cwd}/").removeprefix("./")
            anchor(finding, await change.read(ctx, finding.file))
        await reports.keep(KeptReport(lens=job.lens, read=[file.digest for file in job.files], found=report))
        return report

    lanes = await ctx.parallel(range(len(assignments)), ask, errors="settle")
    failed = [(job, lane.reason) for job, lane in zip(assignments, lanes, strict=True) if not lane.ok]
    missed = [
        NotReviewed(file=file.path, reason=f"its reviewer failed: {reason}")
        for job, reason in failed
        for file in job.files
        if job.lens == "files"
    ]
    if files and len(missed) == len(files):
        ctx.all(lanes)  # a review in which every reviewer failed has not found the code clean
    passes = [job.lens for job, _ in failed if job.lens != "files"]
    for lens in passes:
        await ctx.note(f"The review of {lens} across the files failed.", kind="risk")
    return Search([*(report.found for report in earlier), *ctx.successes(lanes)], missed, thorough=not passes)


async def _grounds(
    ctx: Ctx, change: Change, findings: list[Candidate], refuters: int
) -> tuple[dict[str, list[FileChange]], dict[str, str]]:
    """By each finding's id: the changed files that bear on it, and a hash of all that its verdict rests on."""
    context, basis = {}, {}
    for finding in findings:
        texts = [await change.read(ctx, path) or "" for path in finding.files]
        context[finding.id] = related(change, finding.files, [*texts, finding.claim, finding.evidence])
        basis[finding.id] = fingerprint(texts, [file.digest for file in context[finding.id]], refuters)
    return context, basis


async def conclude(ctx: Ctx, change: Change, result: Review, fail_on: Severity | None) -> None:
    """Give the run its summary and caveats, and mark it as not ok if a finding is as bad as `fail_on`."""
    ctx.summary(review_summary(result, ctx.run.id, checked_out=not change.head))
    if not result.reviewed:
        why = "No file has changed (`base` names the ref to compare with)"
        await ctx.note(f"{'Every file was skipped' if change.skipped else why}, so nothing was reviewed.", kind="risk")
    for skipped in result.not_reviewed:
        await ctx.note(f"{skipped.file} was not reviewed: {skipped.reason}", kind="risk")
    if not fail_on:
        return
    failing = SEVERITIES[: SEVERITIES.index(fail_on) + 1]
    # What could not be checked does not pass: a gate in CI would otherwise open whenever a vendor is down.
    if count := sum(finding.severity in failing for finding in (*result.findings, *result.unverified)):
        worse = " or worse" * (fail_on != "high")
        await ctx.note(f"The review has {counted(count, 'finding')} of the severity {fail_on}{worse}.", kind="failure")
    if unread := len(result.not_reviewed) - len(change.skipped):
        await ctx.note(f"The reviewers of {counted(unread, 'file')} failed.", kind="failure")
