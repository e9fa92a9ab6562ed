"""Where a run stands: its status, progress, open requests and result."""

from __future__ import annotations

import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, cast

from typing_extensions import TypedDict

from weft_engine.errors import JournalError, UsageError
from weft_engine.hints import AS_WRITTEN, Wording
from weft_engine.journal.outcomes import CheckRun, patch_namer
from weft_engine.journal.reader import Reader
from weft_engine.journal.records import Record, Request
from weft_engine.journal.state import RunState, Status
from weft_engine.journal.store import RunStore, unknown_run
from weft_engine.reports.activity import Activity, activities
from weft_engine.reports.caveats import caveats
from weft_engine.reports.requests import PendingRequest
from weft_engine.reports.verdicts import FAILURES, failed_on
from weft_engine.reports.view import RunView
from weft_engine.util.durations import format_time
from weft_engine.util.json_data import JsonObject, shorten
from weft_engine.util.text import capped, counted, listed
from weft_engine.values.budgets import Usage
from weft_engine.values.requests import RequestExtras

# Kinds of step that are bookkeeping, and do not count as progress.
UNCOUNTED = frozenset({"note", "view", "workflow"})


@dataclass(frozen=True)
class Pending:
    """A request that waits for an answer. `about` holds what a review, a view, a signal or a default adds."""

    id: str
    kind: str
    question: str
    answer_by: str
    schema: JsonObject
    detail: str | None
    risk: str | None
    confirm: str | None
    deadline: str | None
    escalated: bool
    about: RequestExtras

    def as_json(self) -> PendingRequest:
        """The request as a reply has it: the fields that are set, with those of `about` beside them."""
        fields = {name: value for name, value in vars(self).items() if value and name != "about"}
        return cast(PendingRequest, {**fields, **self.about})


class Spent(TypedDict):
    """What a run or a step has cost, as replies and stored files have it."""

    tokens: int
    usd: float


class StepCounts(TypedDict):
    """`Progress` as replies and stored files have it."""

    phase: str | None
    done: int
    running: int
    failed: int
    dropped: int


@dataclass(frozen=True)
class Progress:
    """How many steps are in each state, and the latest phase. `dropped` counts failed lanes that were left out."""

    phase: str | None
    done: int
    running: int
    failed: int
    dropped: int

    def as_json(self) -> StepCounts:
        """The same fields, as a dict."""
        return StepCounts(
            phase=self.phase, done=self.done, running=self.running, failed=self.failed, dropped=self.dropped
        )


@dataclass(frozen=True)
class Resumed:
    """Of the finished steps, how many the latest resume took from the journal, and how many have run since."""

    kept: int
    ran: int


@dataclass(frozen=True)
class Failure:
    """`where` is the author's `file:line`, and `traceback` has the author's frames alone."""

    message: str
    step: str | None
    where: str | None
    hint: str | None
    traceback: str


@dataclass(frozen=True)
class RunResult:
    """`output` is set once the run is complete, and `error` once it has failed. `caveats` qualify either."""

    run_id: str
    workflow: str
    status: Status
    pending: list[Pending]
    progress: Progress
    spent: Usage
    output: Any
    error: Failure | None
    wakes_at: str | None
    scripted: bool
    caveats: list[str]
    resumed: Resumed | None
    # By provider and period, the share of a subscription's allowance that was used when its vendor last said.
    plan_usage: dict[str, dict[str, float]]
    # The branch that has its work, if it was started with `on_branch`.
    branch: str | None
    agents: list[Activity]
    # Whether someone has paused it. Its status is "running" until the steps at work have come to a stop.
    paused: bool
    # What the workflow gave to `ctx.summary`, and its notes of the kind "failure".
    summary: str | None
    failures: list[str]
    # After a call with several answers: by request id, why an answer was not taken.
    refused: dict[str, str] = field(default_factory=dict, kw_only=True)

    @property
    def ok(self) -> bool:
        """Whether the run is complete, and its workflow has noted no failure."""
        return self.status == "complete" and not self.failures


def observe(reader: Reader) -> Status:
    """Bring `reader` up to date, and return the run's status.

    A run whose lock is free, but which has neither ended nor parked, was killed. Its status is "interrupted".
    """
    reader.refresh()
    while reader.state.status == "running" and not reader.storage.held():
        if not reader.refresh():  # it may have ended between the two looks
            if reader.state.position == 0:
                raise unknown_run(reader.storage.id)
            return "interrupted"
    return reader.state.status


def status_of_run(store: RunStore, run_id: str) -> str | None:
    """A run's status, "damaged" if it cannot be read, or `None` if there is no such run."""
    try:
        return observe(Reader(store.open(run_id)))
    except UsageError:
        return None
    except JournalError:
        return "damaged"


def result_of(reader: Reader, status: Status, wording: Wording = AS_WRITTEN) -> RunResult:
    """Gather a run's result. Hints are put in the host's `wording`."""
    state = reader.state
    view = RunView(reader, status, wording=wording)
    return RunResult(
        state.run_id,
        state.workflow,
        status,
        [pending_of(reader, request) for request in state.pending()],
        progress_of(view),
        state.spent,
        view.output,
        Failure(**failure) if (failure := view.failure) else None,
        format_time(state.wakes_at) if state.wakes_at else None,
        view.scripted,
        all_caveats(view),
        resumed_of(view),
        {name: {window.name: window.used for window in plan.windows} for name, plan in state.plans.items()},
        state.on_branch,
        activities(view, time.time()),
        bool(state.paused_by) and status != "interrupted",
        view.summary,
        view.notes("failure"),
    )


def all_caveats(view: RunView) -> list[str]:
    """The caveats, led by one on dropped lanes. The report does not use this, as it has a section for those."""
    if view.child or not (drops := view.state.current_marks("drop")):
        return caveats(view)
    first = view.reader.load(drops[0].content)
    why = f"{first['step'] or drops[0].where}: {shorten(first['message'], 200)}"
    return [f"Partial: {losses(progress_of(view))}. The first left out is {why}", *caveats(view)]


def losses(progress: Progress) -> str:
    """The failed steps and dropped lanes in words. The total is given too, to show how large a share they are."""
    failed, dropped = progress.failed, counted(progress.dropped, "failed lane")
    share = f"{failed:,} of {counted(failed + progress.done, 'step')} failed, and " if failed else ""
    return f"{share}the result leaves out {dropped}"


def was_replayed(state: RunState, record: Record) -> bool:
    """Whether the latest resume took its result from the journal, and did not run it."""
    ended = record.status in ("done", "failed") and record.kind != "workflow"
    return ended and record.current and not state.replaying and record.position < state.resumes[-1]


def resumed_of(view: RunView) -> Resumed | None:
    """What the latest resume kept and ran. It is `None` if there was none, or if its replay is still going on."""
    if len(view.state.resumes) < 2 or view.state.replaying:
        return None
    ended = [r for r in view.steps if r.status in ("done", "failed") and r.kind not in UNCOUNTED]
    kept = sum(was_replayed(view.state, record) for record in ended)
    return Resumed(kept, len(ended) - kept)


def pending_of(reader: Reader, request: Request) -> Pending:
    """Load what an open request shows. Checks that failed on its patches are added to its detail."""
    about = dict(reader.load(request.shown))
    if not request.deadline:  # it was first asked with no deadline, so a default never applies
        about.pop("default", None)
    told = []
    if failed := failed_on(reader.state, {patch["id"] for patch in about.get("patches", ())}):
        about["failed_checks"], told = list(dict.fromkeys(run.name for run in failed)), _told(reader.state, failed)
    return Pending(
        request.id,
        request.kind,
        request.question,
        request.answer_by,
        about.pop("schema"),
        "\n".join(filter(None, [*told, about.pop("detail", None)])) or None,
        about.pop("risk", None),
        request.confirm,
        format_time(request.deadline) if request.deadline else None,
        request.escalated,
        cast(RequestExtras, about),
    )


def _told(state: RunState, failed: list[CheckRun]) -> list[str]:
    """A line for each failed check. Someone who is asked about a patch must see these, whatever the workflow shows."""
    name_of = patch_namer(state)
    lines = [
        f"The check {run.name} failed on the patch {listed([*map(name_of, run.on)])}. {run.summary}".strip()
        for run in failed
    ]
    return capped(lines, "The report lists the checks.")


def step_status(record: Record, run: Status) -> str:
    """A step's status, where one that has not ended is "running", "waiting" or "interrupted"."""
    if record.status != "running":
        return record.status
    if run == "waiting" or record.kind == "sleep" or (record.request and not record.request.answered_by):
        return "waiting"
    return "interrupted" if run == "interrupted" else "running"


def status_in(view: RunView, record: Record) -> str:
    """A step's status as a reader is shown it. A finished step with a bad result is "failed", "denied" or "skipped"."""
    if record.kind == "workflow":
        return view.child_status(f"c{record.id}")
    return verdict.status if (verdict := view.verdict(record)) else step_status(record, view.status)


def progress_of(view: RunView) -> Progress:
    """The counts of the run's tree, where a failed check or a denied gate is a failure."""
    counts: Counter[str] = Counter()
    phase = None
    for record in view.state.current_steps():
        phase = record.phase or phase
        if record.kind not in UNCOUNTED:
            counts[status_in(view, record)] += 1
    failed = sum(counts[status] for status in FAILURES)
    return Progress(phase, counts["done"], counts["running"], failed, len(view.state.current_marks("drop")))


def spent_json(spent: Usage) -> Spent:
    """The total tokens and dollars of a `Usage`."""
    return {"tokens": spent.tokens, "usd": round(spent.usd, 6)}


def why_held(state: RunState) -> str | None:
    """Why a waiting run cannot go on, such as a usage limit. It is `None` if it waits for a request or a timer."""
    if state.paused_by and state.status == "running":
        return f"The run was paused by the {state.paused_by}, and waits for open requests and commands to end."
    if state.status == "running" and (stalled := why_stalled(state)):
        return stalled
    limited = [name for name, until in state.limited.items() if state.wakes_at and until >= state.wakes_at]
    return state.blocked or " ".join(_why_limited(state, name) for name in limited) or None


def why_stalled(state: RunState) -> str | None:
    """What a running run's jobs are waiting for, if that is a worker, the Temporal server or the store."""
    stalled = (
        record.remote.stalled for record in state.steps.values() if record.status == "running" and record.current
    )
    return " ".join(dict.fromkeys(filter(None, stalled))) or None


def _why_limited(state: RunState, provider: str) -> str:
    until = format_time(state.limited[provider])
    if why := state.why_limited.get(provider):
        return f"{why} It is tried again at {until}."
    return f"The usage limit of {provider} is reached, until {until}."
