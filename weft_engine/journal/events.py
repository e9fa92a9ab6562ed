"""The events of journal format 1, as one tagged union. `docs/storage.md` describes them for readers of the file.

An event is a plain dict, so these types cost nothing at run time. Testing `event["type"]` tells mypy which one it
is. A field of the type `Json` holds a value of the workflow's own, whose shape only its author's schema knows.
"""

from __future__ import annotations

from typing import Literal, NotRequired, TypeAlias, TypedDict

from weft_engine.util.json_data import Json
from weft_engine.values.requests import Shown

Answerer: TypeAlias = Literal["person", "assistant", "timeout"]
RunEnding: TypeAlias = Literal["complete", "failed", "cancelled"]
StepEnding: TypeAlias = Literal["done", "failed", "stopped"]


class Origin(TypedDict):
    """Where a resume looks for today's code. Only a file and a built-in have a `path`."""

    kind: Literal["file", "built-in", "inline", "function"]
    path: NotRequired[str]


class Routing(TypedDict):
    """The default provider that a run chose when it started, and the providers that had a login then."""

    provider: str
    model: str | None
    effort: str | None
    logged_in: list[str]
    # The providers in `logged_in` that `provider="other"` may pick.
    others: NotRequired[list[str]]
    # The providers that its agents are likely to run on, and whose account pays for each provider.
    expected: NotRequired[list[str]]
    billing: NotRequired[dict[str, str]]


class Logins(TypedDict):
    """Which of the vendors' variables were set when a run started, and where their config was. It holds no key."""

    locations: dict[str, str | None]
    credentials: list[str]
    unset: list[str]
    # Whether the whole environment is kept for a wake as well. Format 1 allows runs that have only this summary.
    kept: NotRequired[bool]


class StepFailure(TypedDict):
    """A `StepError`, from which a replay raises the same error again."""

    message: str
    hint: str | None
    code: str


class RunFailure(TypedDict):
    """Why a run failed. `where` and `traceback` name the author's lines, not the engine's."""

    message: str
    step: str | None
    where: str | None
    hint: str
    traceback: str


class Stamp(TypedDict, total=False):
    """What any event may have. The journal adds the position `n`, the time `at` and `blobs` as it writes."""

    n: int
    at: float
    # The fields that were too large for the line, and the blob that holds each.
    blobs: dict[str, str]
    # The id of the call that caused the event, by which a repeated call is recognized.
    message: str


class Ceiling(TypedDict):
    """A run's budget. `usd_given` says that someone named the dollars, so every model must have a known price."""

    budget: dict[str, Json]
    usd_given: bool


class Source(Stamp):
    """The digest of a workflow's code and, the first time that it is named, its files as `value`."""

    source: str
    value: NotRequired[Json]


class Place(Stamp):
    """Which call a record belongs to, and where in the code that call was made."""

    identity: str
    source: str
    lane: NotRequired[str]
    occurrence: NotRequired[int]
    label: NotRequired[str]
    phase: NotRequired[str]
    where: NotRequired[str]


class CallFields(Place):
    """The fields that describe a call, in the first event of a step or a mark."""

    kind: str
    scope: NotRequired[str]
    key: NotRequired[str]
    seen: NotRequired[str]
    # True for an internal step, which the engine asked for and the workflow did not.
    aside: NotRequired[bool]
    content: NotRequired[Json]
    replaces: NotRequired[int]
    doubt: NotRequired[str]


class StartFields(Source, Ceiling):
    """What a start or a resume decides. A wake keeps all of it."""

    workflow: str
    origin: Origin
    cwd: str
    home: str
    branch: NotRequired[str]
    head: NotRequired[str]
    routing: Routing
    environment: Logins


class Sent(Stamp):
    """Who sent an answer or a signal, and through which channel."""

    by: Answerer
    via: str


class RunCreated(StartFields):
    """The first event of every journal. `content` is the workflow's input."""

    type: Literal["run.created"]
    format: int
    content: Json
    base_ref: str | None
    checkout: NotRequired[str | None]
    scheduled: NotRequired[bool]
    # A digest of what was staged when the run began, and the tracked files that had been deleted by then.
    staged: NotRequired[str]
    deleted: NotRequired[list[str]]
    # A digest of each file that was modified or untracked then, as far as they were few and small.
    dirty: NotRequired[dict[str, str]]
    # The commit of the newest stash, or "none".
    stash: NotRequired[str]
    # The new branch on which it works, in a checkout of its own. `cwd` is still the user's working tree.
    on_branch: NotRequired[str | None]
    # The entry of `workers` for the steps that name none.
    worker: NotRequired[str | None]
    # The folder of the project in which it was started, or "" for the root.
    folder: NotRequired[str]


class RunStarted(StartFields):
    """The run was resumed, possibly with edited code."""

    type: Literal["run.started"]
    # The steps that are to run again, each with the reason.
    retire: list[tuple[int, str]]
    reuse: str


class RunWoken(Stamp):
    """A parked run was continued with the code that it kept."""

    type: Literal["run.woken"]


class RunForked(Stamp):
    """The events before this one were copied from the run `parent`."""

    type: Literal["run.forked"]
    parent: str


class RunReplayed(Stamp):
    """The replay has finished. `unused` lists the records that the code no longer asked for."""

    type: Literal["run.replayed"]
    unused: list[int]


class RunWaiting(Stamp):
    """Every live step is waiting. `wakes_at` is the earliest deadline."""

    type: Literal["run.waiting"]
    wakes_at: float | None
    sleeping: bool
    blocked: str | None


class RunPaused(Sent):
    """Someone paused the run or, with `paused` false, resumed it before it had come to a stop."""

    type: Literal["run.paused"]
    paused: bool


class RunEnded(Stamp):
    """The run completed with the output `value`, failed or was cancelled. `ended_by` lists the steps that failed it."""

    type: Literal["run.ended"]
    status: RunEnding
    value: NotRequired[Json]
    error: NotRequired[RunFailure]
    ended_by: NotRequired[list[int]]


class BranchSaved(Stamp):
    """The work of an `on_branch` run was put on its branch, which is now at `commit`.

    With a `problem`, some or all of it is only in the run's `checkout`.
    """

    type: Literal["branch.saved"]
    commit: str | None
    problem: NotRequired[str]
    checkout: NotRequired[str]


class RunNotified(Stamp):
    """A notification about these `requests` is being sent or, with `failed`, could not be."""

    type: Literal["run.notified"]
    requests: list[str]
    failed: NotRequired[bool]


class SourceRetained(Source):
    """The code of the child workflow named `child` was loaded and stored."""

    type: Literal["source.retained"]
    child: str


class StepStarted(CallFields):
    """A step began. This event's position is the step's id."""

    type: Literal["step.started"]


class StepContinued(Stamp):
    """A stopped step is running again, under the same record."""

    type: Literal["step.continued"]
    step: int


class StepReused(Place):
    """A record was matched to a call at a new place, usually after an edit."""

    type: Literal["step.reused"]
    step: int


class StepNoted(Stamp):
    """Fields were added to a step's memo. See `memos.py`."""

    type: Literal["step.noted"]
    step: int
    memo: dict[str, Json]


class StepAttempted(Stamp):
    """One attempt of a step failed. `value` is the output that was rejected, if there was one."""

    type: Literal["step.attempted"]
    step: int
    problem: str
    value: NotRequired[Json]


class StepCharged(Stamp):
    """A step spent tokens or money on a model."""

    type: Literal["step.charged"]
    step: int
    model: str
    usage: dict[str, Json]


class StepSaid(Stamp):
    """One entry of an agent's transcript."""

    type: Literal["step.said"]
    step: int
    role: str
    text: str
    tool: NotRequired[str]


class StepSteered(Sent):
    """Someone told a running step to skip or to retry, or gave its agent the message `text`."""

    type: Literal["step.steered"]
    step: int
    action: str
    text: str | None


class StepObeyed(Stamp):
    """A step began the retry that it was told, or its agent was sent the messages, up to the position `until`."""

    type: Literal["step.obeyed"]
    step: int
    what: Literal["retry", "messages"]
    until: int


class StepEnded(Stamp):
    """A step succeeded with `value`, failed with `error`, or was stopped and may be continued."""

    type: Literal["step.ended"]
    step: int
    status: StepEnding
    value: NotRequired[Json]
    error: NotRequired[StepFailure]
    memo: NotRequired[dict[str, Json]]


class BudgetSet(Stamp, Ceiling):
    """The run's budget was changed."""

    type: Literal["budget.set"]


class ProviderLimited(Stamp):
    """A provider is not to be called before `until`, because of a usage limit or of `why`."""

    type: Literal["provider.limited"]
    provider: str
    until: float
    text: str
    why: NotRequired[str]


class Marked(CallFields):
    """A mark: a record that is written in one event, without suspending the workflow."""

    type: Literal["mark"]
    value: NotRequired[Json]


class RequestOpened(Stamp):
    """A step asked a question. `content` is what the answerer is shown."""

    type: Literal["request.opened"]
    id: str
    step: int
    kind: str
    question: str
    answer_by: Literal["person", "assistant"]
    content: Shown
    deadline: float | None
    confirm: str | None


class RequestEscalated(Stamp):
    """A request's deadline passed, and it stays open without one."""

    type: Literal["request.escalated"]
    id: str


class RequestAnswered(Sent):
    """A request was answered by a person, an assistant or its deadline."""

    type: Literal["request.answered"]
    id: str
    value: Json
    # The position of the early signal that it used.
    signal: NotRequired[int | None]


class SignalReceived(Sent):
    """A signal arrived before the workflow waited for it, and is kept until it does."""

    type: Literal["signal.received"]
    name: str
    value: Json


class SignalRejected(Stamp):
    """The early signal at the position `signal` was dropped, because it did not fit the wait's schema."""

    type: Literal["signal.rejected"]
    signal: int
    why: str


Event: TypeAlias = (
    RunCreated
    | RunStarted
    | RunWoken
    | RunForked
    | RunReplayed
    | RunWaiting
    | RunPaused
    | RunEnded
    | BranchSaved
    | RunNotified
    | SourceRetained
    | StepStarted
    | StepContinued
    | StepReused
    | StepNoted
    | StepAttempted
    | StepCharged
    | StepSaid
    | StepSteered
    | StepObeyed
    | StepEnded
    | BudgetSet
    | ProviderLimited
    | Marked
    | RequestOpened
    | RequestEscalated
    | RequestAnswered
    | SignalReceived
    | SignalRejected
)
