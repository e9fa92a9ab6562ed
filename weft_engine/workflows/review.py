from fnmatch import fnmatch
from pathlib import PurePosixPath
from typing import Annotated

from pydantic import BaseModel

from weft_engine import Ctx, StepError, workflow
from weft_engine.patterns import adversarial_verify

from ._findings import DOUBTS, PROOF, SEVERITIES, WHAT_COUNTS, Finding, as_claim
from ._inputs import ONE_TO_TEN, PATH_PATTERNS

# Nobody writes these by hand, and reading them costs more than all the rest.
GENERATED = ("*.lock", "*-lock.json", "*-lock.yaml", "go.sum", "*.min.js", "*.min.css", "*.map", "*.snap")
LARGEST_FILE = 400_000
LONGEST_DIFF = 40_000


class Confirmed(Finding):
    verification: str


class NotReviewed(BaseModel):
    file: str
    reason: str


class Review(BaseModel):
    """`findings` survived refutation. `unverified` ones were found, but their refuters failed."""

    findings: list[Confirmed]
    unverified: list[Finding]
    refuted: int
    reviewed: list[str]
    not_reviewed: list[NotReviewed]


class Skipped(BaseModel):
    reason: str


@workflow(fresh=True)
async def review(
    ctx: Ctx,
    base: str | None = None,
    focus: str | None = None,
    paths: Annotated[list[str] | None, PATH_PATTERNS] = None,
    refuters: Annotated[int, ONE_TO_TEN] = 1,
) -> Review:
    """Find bugs in the files changed since `base` (the default branch), uncommitted work included, or in all that
    match the globs in `paths`. Keep those that other agents cannot refute. `focus` says what to look at most.
    """
    ctx.phase("Scope")
    since, files = await scope(ctx, base, paths)
    result = Review(findings=[], unverified=[], refuted=0, reviewed=[], not_reviewed=[])

    async def find(path: str, status: str, old_path: str | None) -> list[Finding] | Skipped:
        if reason := "it was deleted" if status == "D" else await unreadable(ctx, path):
            return Skipped(reason=reason)
        diff = ""
        if since and status != "A":
            literal = [f":(literal){name}" for name in (old_path, path) if name]
            diff = (await ctx.git.diff(since, paths=literal)).patch
            if diff and "\n@@ " not in diff:
                return Skipped(reason="only its name or mode changed")
        # A resume after the user has fixed a file reviews that file again, and no other.
        prompt = briefing(path, diff, focus)
        return await ctx.phase("Find").agent(prompt, schema=list[Finding], key=f"review:{path}", reads=[path])

    lanes = await ctx.parallel(files, lambda file: find(*file))
    candidates: dict[str, Finding] = {}
    for (path, _, _), lane in zip(files, lanes, strict=True):
        if not lane.ok:
            result.not_reviewed.append(NotReviewed(file=path, reason=f"its reviewer failed: {lane.error}"))
        elif isinstance(lane.value, Skipped):
            result.not_reviewed.append(NotReviewed(file=path, reason=lane.value.reason))
        else:
            result.reviewed.append(path)
            for finding in lane.value:
                finding.file = finding.file.removeprefix(f"{ctx.run.cwd}/").removeprefix("./")
                candidates.setdefault(finding.name, finding)
    if not result.reviewed:
        ctx.all(lanes)  # a review in which every reviewer failed has not found the code clean
    ctx.successes(lanes)

    await verify(ctx.phase("Verify"), list(candidates.values()), refuters, result)
    if not result.reviewed:
        why = "Every file was skipped" if files else "No file has changed (`base` names the ref to compare with)"
        await ctx.note(f"{why}, so nothing was reviewed.", kind="risk")
    for skipped in result.not_reviewed:
        await ctx.note(f"{skipped.file} was not reviewed: {skipped.reason}", kind="risk")
    return result


async def scope(
    ctx: Ctx, base: str | None, paths: list[str] | None
) -> tuple[str | None, list[tuple[str, str, str | None]]]:
    """The commit to compare with, and each file's path, status and former path."""
    if paths:
        if base:
            await ctx.note("`base` was not used: with `paths`, whole files are reviewed, and no diff.", kind="risk")
        return None, [(path, "A", None) for path in await matching(ctx, paths)]
    changes = await ctx.git.changed_since(base)
    if changes.caveat and not changes.files:
        raise StepError(f"Nothing was reviewed. {changes.caveat}", "Name a ref as `base`, or files as `paths`.")
    if changes.caveat:
        await ctx.note(f"Only uncommitted work was reviewed. {changes.caveat}", kind="risk")
    return changes.base, [(file.path, file.status, file.old_path) for file in changes.files]


async def matching(ctx: Ctx, paths: list[str]) -> list[str]:
    """Each pattern has to match: a misspelt one would pass for files in which nothing was found."""
    found = (await ctx.fs.glob(paths)).paths
    unmatched = paths
    if found:
        unsure = [path for path in paths if len(paths) > 1 and path not in found and not path.startswith("!")]
        unmatched = [path for path in unsure if not (await ctx.fs.glob(path)).paths]
    if unmatched:
        raise StepError(
            f"No file matches {', '.join(map(repr, unmatched))} in `paths`, so nothing was reviewed.",
            f"Paths count from {ctx.run.cwd}. Wildcards leave out ignored files, and names that start with a dot.",
        )
    return found


async def unreadable(ctx: Ctx, path: str) -> str | None:
    """Why no agent should be paid to read this file."""
    if any(fnmatch(PurePosixPath(path).name, pattern) for pattern in GENERATED):
        return "it is generated"
    try:
        stat = await ctx.fs.stat(path)
        if not stat.is_file:
            return "it is not a regular file"
        if (stat.size or 0) > LARGEST_FILE:
            return f"it has {stat.size:,} bytes, more than the {LARGEST_FILE:,} that one reviewer is given"
        content = (await ctx.fs.read(path)).content
    except StepError as error:
        return error.message
    return "it is binary" if "\0" in content else None if content.strip() else "it is empty"


def briefing(path: str, diff: str, focus: str | None) -> str:
    emphasis = f"\n\nLook most closely at: {focus}" if focus else ""
    if not diff:
        return f"""\
Review the whole of {path} for bugs. Read it first. Then read only what you need to judge it: the definitions that
it relies on, and how it is called. Other files have reviewers of their own.{emphasis}

{WHAT_COUNTS}"""
    rest = "\n[The diff goes on. Review the rest of the file too.]" if len(diff) > LONGEST_DIFF else ""
    return f"""\
Review {path} for bugs that this change introduces or exposes:

<diff>
{diff[:LONGEST_DIFF]}</diff>{rest}

Read {path} first. Then read only what you need to judge the change: the definitions that it relies on, and
the callers of anything whose behaviour it alters. Other changed files have reviewers of their own, and faults
that were there before are out of scope unless the change makes them reachable.{emphasis}

{WHAT_COUNTS}"""


async def verify(ctx: Ctx, findings: list[Finding], refuters: int, result: Review) -> None:
    verified = await adversarial_verify(
        ctx, findings, claim=as_claim, key_of=lambda f: f.name, refuters=refuters, doubts=DOUBTS, proof=PROOF
    )
    result.unverified, result.refuted = verified.unverified, len(verified.refuted)
    for outcome in verified.results:
        if outcome.status == "survived":
            reason = next(verdict.reason for verdict in outcome.verdicts if verdict.real)
            result.findings.append(Confirmed(**outcome.item.model_dump(), verification=reason))
    result.findings.sort(key=lambda f: (SEVERITIES.index(f.severity), f.file, f.line))
