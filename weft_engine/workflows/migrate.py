"""The built-in `migrate`: one change in many files, after the example of a pilot that the user has approved."""

import textwrap
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal

from pydantic import Field

from weft_engine import AgentResult, CheckResult, Ctx, StepError, Write, workflow
from weft_engine.patterns import (
    Approved,
    Draft,
    Work,
    approve_stack,
    bisect_patches,
    commit_stack,
    compare,
    failure_report,
    fenced,
    plain,
    run_baseline,
    run_tests,
    spelled,
    try_patches,
    why_rejected,
    write_and_test,
)

from ._branches import (
    Proposal,
    Start,
    free_branch,
    holds,
    left_aside,
    left_aside_now,
    propose,
    start_of_branch,
    tell_of_tests,
    where_it_is_kept,
)
from ._inputs import HAS_TEXT, PATH_PATTERNS, SHELL_LINE_OR_ARGV, matching
from ._text import counted, named, paragraphs, section

_PILOT_FILES = 3
_PILOT_TRIES = 2
_EXAMPLE_PER_FILE = 3000
_LONGEST_EXAMPLE = 24_000
# Well below the default limit on a fan-out.
_LANES = 1000


class Outcome(Proposal):
    """Each file of `paths` is `migrated`, `unchanged` since it needs no change, or in `not_migrated` with why."""

    status: Literal["complete", "partial", "nothing_done"] = "nothing_done"
    migrated: list[str] = Field(default=[])
    unchanged: list[str] = Field(default=[])
    not_migrated: dict[str, str] = Field(default={})


@workflow
async def migrate(
    ctx: Ctx,
    task: Annotated[str, HAS_TEXT],
    paths: Annotated[list[str], PATH_PATTERNS, Field(min_length=1)],
    test: Annotated[str | list[str], SHELL_LINE_OR_ARGV],
    branch: str | None = None,
    open_pr: bool = False,
) -> Outcome:
    """Make the change `task` in each file that `paths` matches. You approve a pilot on a few, which is the example for
    the rest. A file with which the `test` command fails is left out. You see the diffs before they land in your files
    or, with `branch` or `open_pr`, in a commit on a new branch. `open_pr` also opens its pull request.
    """
    files = await matching(ctx, paths, "migrated")
    start = await start_of_branch(ctx, branch) if branch is not None or open_pr or ctx.run.on_branch else None
    work = start.ctx if start else ctx
    migration = Migration(work, task, test, await run_baseline(work.phase("Baseline"), test), files)
    for path in set(files).intersection(start.untracked if start else ()):
        migration.failed[path] = "it is not committed, so the branch would not have it"

    outcome, tests, title = (
        Outcome(),
        "",
        textwrap.shorten(task.strip().splitlines()[0], 72, placeholder="…").rstrip("."),
    )
    if await migration.pilot(paths):
        await migration.fan_out()
        await migration.settle()
        branch = await free_branch(ctx, branch, title) if start else None
        if approved := await migration.approve(branch, left_aside(start.uncommitted) if start else ""):
            landed = await _deliver(ctx.phase("Land"), migration, approved, _message(title, task), start, branch)
            outcome.migrated = [path for path in migration.changed() if path in landed]
            tests = await tell_of_tests(ctx, test, approved.tested, migration.baseline)
            outcome.branch, outcome.title = branch, title
    outcome.unchanged = sorted(set(migration.needless).difference(migration.changed()))
    for path in sorted(set(files).difference(outcome.migrated, outcome.unchanged)):
        outcome.not_migrated[path] = migration.failed.get(path, migration.otherwise)
    if outcome.migrated:
        whole = holds(migration.tested, migration.baseline) and not outcome.not_migrated
        outcome.status = "complete" if whole else "partial"
    await _tell(ctx, outcome, task, tests, migration, open_pr=open_pr)
    return outcome


class Migration:
    """Builds a stack of patches: the pilot, and one for each other file. With them all, the tests give `tested`."""

    def __init__(self, ctx: Ctx, task: str, test: str | list[str], baseline: CheckResult, files: list[str]) -> None:
        self.ctx, self.test, self.baseline, self.files = ctx, test, baseline, files
        # What every agent is told first, in the same bytes, so that the vendor's cache has it.
        self.brief = _brief(task, test)
        self.stack: list[AgentResult[Any]] = []
        self.tested = baseline
        # The patches that are not on the stack yet, by file.
        self.written: dict[str, AgentResult[Work]] = {}
        self.needless: list[str] = []
        self.failed: dict[str, str] = {}
        # The files that the user has unticked at a gate.
        self.left_out: set[str] = set()
        # Why a file that has not `failed` was not migrated, if the run goes no further.
        self.otherwise = "no pilot could be made"

    def changed(self) -> list[str]:
        """The files to be migrated that the stack changes."""
        return sorted({path for made in self.stack for path in made.files}.intersection(self.files) - self.left_out)

    def _adopt(self, approved: Approved) -> None:
        """Go on with what the user has approved of the stack."""
        left_out = {path for made in (*self.stack, *approved.stack) for path in made.files}.difference(approved.files)
        self.stack, self.tested, self.left_out = approved.stack, approved.tested, self.left_out | left_out

    async def pilot(self, paths: list[str]) -> bool:
        """Have one agent migrate a few files, and return whether the user takes its work as the example."""
        ctx = self.ctx.phase("Pilot")
        draft = await self._best_pilot(ctx, paths)
        if draft is None or draft.tested is None:
            return False
        self.stack = [draft.fix]
        others = len(set(self.files).difference(draft.fix.files, self.failed))
        detail = str(draft.fix.value)
        if compare(draft.tested, self.baseline) == "worse":
            detail += "\n\nApprove it only if the tests cannot pass until every file is migrated."
        approved = await approve_stack(
            ctx,
            self.stack,
            f"Migrate {counted(others, 'more file')} like this pilot, with one agent for each",
            self.test,
            tested=draft.tested,
            baseline=self.baseline,
            brief=f"{self.brief}\n\nOnly a pilot is migrated so far, in {named(draft.fix.files, 20)}. Migrate no more.",
            detail=detail,
            key="pilot:approve",
        )
        if not approved:
            self.otherwise = "the pilot was not approved"
            return False
        self._adopt(approved)
        self.brief = _with_example(self.brief, approved)
        self.failed |= dict.fromkeys(sorted(self.left_out.intersection(self.files)), "the approval left it out")
        return True

    async def _best_pilot(self, ctx: Ctx, paths: list[str]) -> Draft | None:
        """Try a pilot and, if it changes nothing or fails the tests, one on other files: the first may be odd ones."""
        left = [path for path in self.files if path not in self.failed]
        drafts: list[Draft] = []
        size = min(_PILOT_FILES, max(1, len(left) // _PILOT_FILES))
        while left and len(drafts) < _PILOT_TRIES:
            sample = left[:: max(1, len(left) // size)][:size]
            prompt, key = f"{self.brief}\n\n{_pilot(sample, paths)}", f"pilot{'-again' * len(drafts)}"
            draft = await write_and_test(ctx, prompt, self.test, baseline=self.baseline, rounds=2, key=key)
            drafts.append(draft)
            if draft.tested is not None and compare(draft.tested, self.baseline) != "worse":
                break
            left = [path for path in left if path not in (*sample, *draft.fix.files)]
        usable = [draft for draft in drafts if draft.tested is not None]
        best = min(usable, key=lambda d: d.tested is None or compare(d.tested, self.baseline) == "worse", default=None)
        await ctx.discard([draft.fix for draft in drafts if draft is not best])
        if drafts and not best:
            said = drafts[-1].fix.value
            self.otherwise = f"the pilot changed nothing that could land: {said.left_undone or said.summary}"
        return best

    async def fan_out(self) -> None:
        """Have each other file migrated by an agent of its own."""
        ctx, rest = self.ctx.phase("Migrate"), sorted(set(self.files).difference(self.changed(), self.failed))
        for first in range(0, len(rest), _LANES):
            await self._write(ctx, dict.fromkeys(rest[first : first + _LANES], ""), "file")

    async def _write(self, ctx: Ctx, feedback: dict[str, str], key: str) -> None:
        """Run a writer for each file in `feedback`. One that has a patch already goes on from it."""
        pilot = list(self.stack)

        async def write(path: str) -> AgentResult[Work]:
            prompt = feedback[path] or f"{self.brief}\n\n{_ONE_FILE}\n\nYour file: {path}"
            # A migration may rename the file, as from .js to .ts.
            scope = Write([path], also=[f"{PurePosixPath(path).with_suffix('')}.*"], mode="strict")
            return await ctx.agent.detailed(
                prompt, schema=Work, write=scope, base=pilot, after=self.written.get(path), key=f"{key}:{path}"
            )

        lanes = await ctx.parallel(feedback, write)
        if len(lanes) > 1 and not self.written and not any(lane.ok for lane in lanes):
            ctx.all(lanes)  # The provider is at fault, not the files, and a resume tries them again.
        ctx.successes(lanes)
        unusable = []
        for path, lane in zip(feedback, lanes, strict=True):
            earlier = self.written.pop(path, None)
            if not lane.ok:
                self.failed.setdefault(path, f"its agent failed: {lane.reason}")
                unusable.append(earlier)
            elif fault := _fault(lane.value):
                self.failed[path] = fault
                unusable.append(lane.value)
            elif lane.value.patch:
                self.written[path] = lane.value
            elif not earlier:
                self.needless.append(path)
        await ctx.discard(unusable)

    async def settle(self) -> None:
        """Stack the patches that the tests accept. The writer of one that they reject gets another try."""
        ctx = self.ctx.phase("Test")
        if compare(self.tested, self.baseline) == "worse":
            await self._settle_as_a_whole(ctx)
        elif rejected := await self._bisect(ctx, "tests"):
            await self._write(ctx, {path: _retry(self.test, tested) for path, tested in rejected.items()}, "retry")
            await self._bisect(ctx, "tests:retried")
            await ctx.discard(list(self.written.values()))

    async def _bisect(self, ctx: Ctx, key: str) -> dict[str, CheckResult]:
        found = await bisect_patches(ctx, self.written, self.test, baseline=self.tested, base=self.stack, key=key)
        self.failed |= {path: why_rejected(tested, self.tested) for path, tested in found.rejected.items()}
        self.tested = found.tested
        for path in found.kept:
            self.stack.append(self.written.pop(path))
            self.failed.pop(path, None)
        return found.rejected

    async def _settle_as_a_whole(self, ctx: Ctx) -> None:
        """The tests fail on any part of the migration, so halving it tells nothing. One agent mends the whole."""
        self.stack += self.written.values()
        self.tested = await try_patches(ctx, self.test, self.stack, key="tests:all")
        if self.tested:
            return
        gaps = f"These files could not be migrated one by one: {named(sorted(self.failed), 50)}." * bool(self.failed)
        prompt = paragraphs(self.brief, _MEND_ALL, gaps, failure_report(self.test, self.tested))
        try:
            draft = await write_and_test(ctx, prompt, self.test, baseline=self.baseline, base=self.stack, key="mend")
        except StepError as error:
            await ctx.note(f"The agent that was to mend the failing tests failed: {error.message}", kind="risk")
            return
        if draft.tested is None:
            await ctx.discard(draft.fix)
        else:
            self.stack, self.tested = [*self.stack, draft.fix], draft.tested

    async def approve(self, branch: str | None, remark: str) -> Approved | None:
        """Show the whole stack to the user, with what is missing from it."""
        changed = set(self.changed())
        left = [f"{path} is left out: {why}" for path, why in sorted(self.failed.items()) if path not in changed]
        action = f"Commit on the branch {branch}" if branch else "Land"
        approved = await approve_stack(
            self.ctx.phase("Land"),
            self.stack,
            f"{action} the migration of {len(changed):,} of {counted(len(self.files), 'file')}",
            self.test,
            tested=self.tested,
            baseline=self.baseline,
            brief=self.brief,
            detail=paragraphs(remark, "\n".join(left[:20]), f"And {len(left) - 20:,} more." * (len(left) > 20)),
        )
        self.otherwise = "it was not approved"
        if approved:
            self._adopt(approved)
        return approved


def _message(title: str, task: str) -> str:
    return title if task.strip().rstrip(".") == title else f"{title}\n\n{task.strip()}"


def _fault(made: AgentResult[Work]) -> str | None:
    if made.patch and made.patch.quarantined:
        return f"its agent also changed {named(made.patch.out_of_scope)}"
    return made.value.left_undone or None


async def _deliver(
    ctx: Ctx, migration: Migration, approved: Approved, message: str, start: Start | None, branch: str | None
) -> set[str]:
    """Commit or land what was approved, and return the files that it changed."""
    if start and branch:
        await commit_stack(ctx, [(message, approved.stack)], branch, start=start.commit)
        return set(approved.files)
    if compare(approved.tested, migration.baseline) != "worse":
        # The user's files may have changed while the gate was open. A required check guards what really lands.
        await run_tests(ctx, migration.test, "tests:landing", approved.stack, migration.baseline)
    ledger = await ctx.integrate(approved.stack)
    migration.failed |= dict.fromkeys(
        set(migration.changed()).difference(ledger.files), "it conflicted with your edits"
    )
    return set(ledger.files)


async def _tell(ctx: Ctx, outcome: Outcome, task: str, tests: str, migration: Migration, *, open_pr: bool) -> None:
    """Note what fell short, write the pull request and with `open_pr` open it, and sum the run up."""
    done, left, total = len(outcome.migrated), outcome.not_migrated, counted(len(migration.files), "file")
    if not done:
        await ctx.note(f"Nothing was migrated: {migration.otherwise.rstrip('.')}.", kind="failure")
        why = plain(migration.otherwise[:1].upper() + migration.otherwise[1:].rstrip("."))
        ctx.summary(paragraphs("## Nothing was migrated", f"{why}.", where_it_is_kept(ctx)))
        return
    if left:
        await ctx.note(f"{len(left):,} of {total} could not be migrated: {named(list(left))}.", kind="failure")
    headline = f"Migrated {done:,} of {total}"
    needless = f"No change was needed in {plain(named(outcome.unchanged))}." * bool(outcome.unchanged)
    details = paragraphs(needless, section("Not migrated", left), tests)
    outcome.body = paragraphs(plain(task), f"{headline}.", details)
    where = "The changes are in your files."
    if outcome.branch:
        where = f"Committed on the branch {plain(outcome.branch)}. {plain(await left_aside_now(ctx))}".strip()
    opened = await propose(ctx, outcome, draft=outcome.status != "complete") if open_pr else ""
    ctx.summary(paragraphs(f"## {headline}", where, opened, details, where_it_is_kept(ctx) * bool(left)))


def _brief(task: str, test: str | list[str]) -> str:
    return f"""\
One change is being made in many files of this repository:

<task>
{task.strip()}
</task>

Change only what the task calls for. Keep all other behaviour, comments and formatting as they are. Do not weaken, \
skip or delete a test, and do not commit. `{spelled(test)}` is run for you afterwards."""


def _pilot(sample: list[str], paths: list[str]) -> str:
    listed = "\n".join(sample)
    return f"""\
You make the pilot. The user will review your diff, and other agents will then follow it in the remaining files, one \
file each. So choose one plain way to do it. If those files will need something in common, such as a helper or a \
dependency, add it now: their agents cannot. Keep the old way working for them, if it can be kept. If a file below \
needs no change, take in its place one that does and that matches {", ".join(paths)}. Migrate no others.

Your files:
{listed}"""


def _with_example(brief: str, pilot: Approved) -> str:
    # Each file's part of a diff starts with this line.
    parts = [part for made in pilot.stack if made.patch for part in f"\n{made.patch.diff}".split("\ndiff --git ")[1:]]
    taken = [part for part in parts if part.partition("\n")[0].rstrip('"').endswith(tuple(pilot.files))] or parts
    example = "\n".join(f"diff --git {_start_of(part)}" for part in taken)
    return paragraphs(
        brief,
        "The user has approved this pilot, which is already in the files. It is the example to follow:",
        fenced(example[:_LONGEST_EXAMPLE], "diff"),
        *(f"The user said of the pilot: {note}" for note in (*pilot.notes, pilot.decision.note) if note),
    )


def _start_of(diff: str) -> str:
    """The start of one file's diff. Every agent pays to read the example, and a lock file must not crowd it."""
    if len(diff) <= _EXAMPLE_PER_FILE:
        return diff
    return diff[:_EXAMPLE_PER_FILE].rpartition("\n")[0] + "\n[The rest is in the file.]"


_ONE_FILE = """\
Migrate the one file named below, in the way of the example. Read all of it, and leave no case out. Other agents are \
migrating the other files, so change none of those, and do not run the whole test suite. If your file needs no change, \
change nothing. If it cannot be migrated safely, or only by changing another file, say why in `left_undone`."""

_MEND_ALL = """\
Other agents have migrated the files one by one, and their work is in the files. Find why the tests fail, and mend it \
in the way of the example, in whichever files that takes."""


def _retry(test: str | list[str], tested: CheckResult) -> str:
    return f"""\
Your change was tested with those to the other files, and is the one that breaks the tests. \
{failure_report(test, tested)}

Mend it in your file. If that cannot be done, say why in `left_undone`."""
