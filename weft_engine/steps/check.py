"""The step behind `ctx.check`: a pass or a fail, from a command's exit code or from the check's own function."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import asdict, dataclass, replace
from datetime import UTC
from typing import NamedTuple

from weft_engine.config.sandbox import Sandbox
from weft_engine.errors import StepError, UsageError
from weft_engine.jobs.protocol import NoExitCode
from weft_engine.journal import outcomes
from weft_engine.journal.memos import CheckMemo, CheckVerdict, FirstVerdict, LaterVerdict, Memo
from weft_engine.journal.records import Record
from weft_engine.journal.state import RunState
from weft_engine.replay.step import LiveStep, Placeable
from weft_engine.steps.command_changes import record_changes
from weft_engine.steps.conflicts.branch_guard import ConflictGuard
from weft_engine.steps.dispatch import Command, Dispatcher, OnPatches
from weft_engine.steps.repository import RunRepository
from weft_engine.util.json_data import Json, digest, plain, shorten
from weft_engine.values.controls import Control
from weft_engine.values.failures import Failures, compare, notable_lines, without_colour
from weft_engine.values.patches import CheckOutcome, CheckResult, Trust, Waiver
from weft_engine.values.results import CommandResult

_EVIDENCE = 12_000


@dataclass(frozen=True)
class CheckSpec:
    """All that identifies a check step. `how` is the command to run, or the outcome that the check's function gave."""

    name: str
    revision: str | None
    input: Json
    how: list[str] | CheckOutcome
    required: bool
    on: tuple[str, ...]
    trust: Trust | None
    waive: Waiver | None

    @property
    def subject(self) -> str:
        """A hash that is the same for every run of one check, whichever tree it runs on."""
        return digest([self.name, self.revision, self.input])


class Seen(NamedTuple):
    """The tree that a check ran on, and the tree afterwards."""

    tested: str | None = None
    left: str | None = None


class CheckStep(Placeable[CheckResult]):
    """Runs a check, unless it is waived or trusted, and records which tree it tested."""

    kind = "check"
    heavy = True
    observes = True
    needs = "files"

    def __init__(
        self,
        spec: CheckSpec,
        sandbox: Sandbox | bool,
        timeout: float,
        repo: RunRepository,
        guard: ConflictGuard,
        jobs: Dispatcher,
        other_run: Callable[[str], RunState],
    ) -> None:
        self.label = spec.name
        self._on = OnPatches(spec.on, sandbox)
        self.content = plain(asdict(spec), "check") | self._on.content
        self._spec = spec
        self._timeout = timeout
        self._repo = repo
        self._guard = guard
        self._jobs = jobs
        self._other_run = other_run
        self._baseline: CheckResult | None = None

    def place_on(self, worker: str | None) -> None:
        """Have its command run on these workers, also when the engine runs it again."""
        self._on = replace(self._on, worker=worker).in_place_of_checkout()

    def compare_with(self, baseline: CheckResult | None) -> None:
        """Let a required check fail without consequence if it is no worse than `baseline`."""
        if baseline is not None and not baseline:
            self._baseline, known = baseline, Failures.of(baseline.evidence)
            self.content |= {"baseline": digest([baseline.summary, sorted(known.lines), known.failed, known.passed])}

    def accept(self, control: Control) -> None:
        if control.action == "skip" and self._spec.required:
            raise UsageError(
                f"The check {self.label} is required, so it cannot be skipped.", "Retry it, or cancel the run."
            )

    @property
    def required(self) -> bool:
        """Whether the call made it required. The journal says it was not, if its failure was tolerated."""
        return self._spec.required

    def tolerates(self, result: CheckResult) -> bool:
        """Whether `result` is a failure that is no worse than the baseline."""
        return compare(result, self._baseline) not in ("passes", "worse")

    async def run(self, live: LiveStep) -> Json:
        spec, seen = self._spec, Seen()
        if spec.waive and not _expired(spec.waive, live.journal.clock.now()):
            issue = f" ({spec.waive.issue})" if spec.waive.issue else ""
            result = CheckResult("pass", f"Not run: {spec.waive.reason}{issue}", "", "waived")
        elif spec.trust:
            result = self._trusted(spec.trust)
        elif isinstance(spec.how, CheckOutcome):
            result = CheckResult(
                spec.how.status, spec.how.summary, spec.how.evidence, "executed", self.content["how"]["details"]
            )
        else:
            if in_worktree := bool(spec.on or self.at):
                await self._jobs.authorize(live, Command(spec.how, ".", {}, None), self._on)
            result, seen = await self._execute(live, await self._repo.tree_with(live, spec.on) if in_worktree else None)
            if seen.tested and seen.left:
                record_changes(live, self._repo, seen.tested, seen.left)
        required = spec.required and not self.tolerates(result)
        verdict = FirstVerdict(
            name=spec.name, subject=spec.subject, required=required, on=spec.on, **verdict_of(result, seen)
        )
        live.save_at_end(CheckMemo(check=verdict))
        return asdict(result)

    def decode(self, raw: Json, record: Record) -> CheckResult:
        self._repo.checks[record.id] = self
        return CheckResult(**raw)

    async def again(self, live: LiveStep, tree: str | None) -> tuple[CheckResult, LaterVerdict]:
        """Run the check again on `tree` or, with `None`, in the user's files. The caller saves the verdict."""
        result, seen = await self._execute(live, tree)
        return result, LaterVerdict(
            position=live.journal.state.position, again=live.record.kind, **verdict_of(result, seen)
        )

    async def _execute(self, live: LiveStep, tree: str | None) -> tuple[CheckResult, Seen]:
        repo = self._repo
        assert isinstance(self._spec.how, list)
        command = Command(self._spec.how, ".", {}, None)
        if tree is None and self._on.worker:
            tree = await repo.tree_with(live, ())
        if tree is not None:
            return await self._judge(self._jobs.run(live, command, self._timeout, tree=tree, on=self._on)), Seen(
                tree, tree
            )
        before = await repo.mark(fresh=True)
        async with self._guard.following_command(live) as variables:
            result = await self._judge(self._jobs.run(live, command, self._timeout, weft_env=variables))
        after = await repo.mark(fresh=True)
        live.save_at_end(Memo(found=after))
        return result, Seen(before and outcomes.tree_of(before), after and outcomes.tree_of(after))

    async def _judge(self, running: Awaitable[CommandResult]) -> CheckResult:
        try:
            done = await running
        except NoExitCode as error:
            return CheckResult("fail", error.message, "", "executed")
        whole = [without_colour(done.stdout), without_colour(done.stderr)]
        whole = self._repo.journal.secrets.scrub(whole)  # before any of it is cut short
        streams = [stream.strip() for stream in whole if stream.strip()]
        evidence = "\n".join(_tail(stream, _EVIDENCE // len(streams)) for stream in streams)
        return CheckResult("fail" if done.exit_code else "pass", f"Exit code {done.exit_code}", evidence, "executed")

    def _trusted(self, trust: Trust) -> CheckResult:
        try:
            other = self._other_run(trust.run)
        except UsageError as error:
            raise StepError(f"{self.label} cannot be trusted: {error.message}") from None
        own = [run for run in outcomes.counting(other) if run.subject == self._spec.subject]
        if other.status != "complete" or not own or not own[-1].passed or own[-1].disposition != "executed":
            raise StepError(
                f"{self.label} cannot be trusted: run {trust.run} did not complete with a pass of this check, "
                "at this revision and with this input.",
                "Leave out trust= to run it.",
            )
        return CheckResult("pass", f"Not run here: it passed in {trust.run}. {trust.reason}", "", "trusted")


def verdict_of(result: CheckResult, seen: Seen) -> CheckVerdict:
    """What the journal keeps of one run of a check, besides its output."""
    return {
        "status": result.status,
        "disposition": result.disposition,
        "summary": shorten(result.summary, 300),
        "tested": seen.tested,
        "left": seen.left,
    }


def _expired(waiver: Waiver, now: float) -> bool:
    end = waiver.expires_at
    return end is not None and end.replace(tzinfo=end.tzinfo or UTC).timestamp() <= now


def _tail(text: str, limit: int) -> str:
    """Shorten an output to about `limit` characters: its end, and any earlier lines about failures."""
    if len(text) <= limit:
        return text
    room = limit // 4
    start = text.find("\n", len(text) - limit + room, len(text) - limit // 2) + 1 or len(text) - limit + room
    notable = "".join(f"{line}\n" for line in notable_lines(text[:start]))[:room].rpartition("\n")[0]
    return f"{notable}\n[... {start - len(notable):,} characters cut ...]\n{text[start:]}".lstrip()
