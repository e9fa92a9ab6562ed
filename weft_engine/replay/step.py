"""The base class of all steps, what a running step can do, one call of a step, and its effect on the world.

A subclass of `Step` says what identifies it and how to run it. `lifecycle.py` does the rest.
"""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from dataclasses import dataclass
from typing import Any, Generic, Literal, Protocol, TypeAlias, TypeVar, cast

from weft_engine.journal.events import CallFields, Place
from weft_engine.journal.memos import SavedFields
from weft_engine.journal.records import Record, Request
from weft_engine.journal.writer import Journal
from weft_engine.replay.inbox import Question
from weft_engine.replay.lanes import RunScope
from weft_engine.replay.loop import Future
from weft_engine.util.json_data import Json
from weft_engine.util.schemas import Schema
from weft_engine.util.secrets import Scrubber
from weft_engine.values.budgets import Usage
from weft_engine.values.controls import Control

T = TypeVar("T")
TreeMark = Callable[[], Awaitable[str | None]]


@dataclass(frozen=True)
class At:
    """The files that a step sees in place of the user's: those of the commit or the tree `revision`.

    `untrusted` ones, such as a pull request's, are confined as a patch is.
    """

    revision: str
    untrusted: bool = False


class Step(ABC, Generic[T]):
    """One journaled operation of a workflow, such as an agent, a command or a question.

    Its *identity* is a hash of its kind, content, schema and key. A replay reuses the record with the same identity.
    The flags below tell the lifecycle how to treat this kind of step.
    """

    kind: str
    # Everything that determines the result. That excludes timeouts, retries, labels and the host's defaults.
    content: Json = None
    schema: Schema[Any] | None = None
    key: str | None = None
    label: str | None = None
    # The entry of `workers` on which it runs, or `None` for this machine. It is not part of the step's identity.
    worker: str | None = None

    # Whether it is safe to run again after an interruption. If not, someone is asked first.
    repeatable = True
    # Whether it is matched by its place even after an edit, because it has no content to identify it.
    positional = False
    # Whether a resume with `reuse="key"` may give it the record of its key, although its content has changed.
    reusable_by_key = False
    # Whether it acts outside the runner, so that the journal must be synced before it starts.
    outward = True
    # Whether it takes one of the run's concurrency slots.
    heavy = False
    # If it is `heavy`: whether it also counts towards `limits.machine`.
    starts_agent = False
    # If it is `heavy` and `repeatable`: how many seconds a pause lets it go on before stopping it.
    pause_grace = 15.0
    # Whether it may change the user's files.
    mutates = False
    # Whether its result describes the files, and so is invalid once an edit puts a different change before it.
    observes = False
    # Whether all that it does is wait for someone, or for a time.
    waits = False
    # Whether the engine asks for it, and not the workflow.
    internal = False
    # What it needs of the checkout: the run's own branch, or just that branch's files.
    needs: Literal["branch", "files"] | None = None
    # A context manager that is entered before the step takes a slot. It may wait for the step's turn.
    turn: Callable[[LiveStep], AbstractAsyncContextManager[object]] | None = None
    # A context manager that is entered before the start is journaled, and left after `run`. It may wait or lock.
    hold: Callable[[LiveStep], AbstractAsyncContextManager[object]] | None = None
    # Globs of the files that its result depends on. It runs again if one of them changes.
    reads: tuple[str, ...] = ()
    # What its worktree starts from, if not from the user's files.
    at: At | None = None

    @abstractmethod
    async def run(self, live: LiveStep) -> Json:
        """Perform the step, and return its result as JSON. A `StepError` is recorded as the outcome."""

    @abstractmethod
    def decode(self, raw: Json, record: Record) -> T:
        """Convert the recorded JSON to the value that workflow code gets. This is used both live and on replay."""

    def place_at(self, at: At) -> None:
        """Called in a `ctx.scope(at=...)`. Only the steps that can run in a worktree take notice."""
        return

    def check(self) -> None:
        """Raise in the calling workflow code if the call is invalid. It is skipped when a record is replayed."""
        return

    def prepare(self, secrets: Scrubber) -> None:
        """Raise if the step cannot begin. Its start is not journaled yet, so nobody will be asked whether it ran."""
        return

    def outdated(self, record: Record) -> str | None:
        """Return a reason, specific to this kind of step, why `record` cannot be reused. `None` means that it can."""
        return None

    def changed(self, live: LiveStep, before: str, after: str) -> None:
        """Receive the tree marks from before and after the step changed files, whether it succeeded or failed."""
        return

    def accept(self, control: Control) -> None:
        """Raise `UsageError` if this running step cannot take a say, a skip or a retry."""
        return

    def steered(self) -> None:
        """Called while the step runs, when it has been given a message."""
        return

    def must_go_on(self) -> bool:
        """Return True if stopping it for a pause would waste paid work. It is asked after each `pause_grace`."""
        return False

    def start_afresh(self, live: LiveStep) -> None:
        """Discard the step's saved progress, such as an agent's conversation, because someone told it to retry."""
        return

    async def give_up(self, live: LiveStep) -> None:
        """Save what the step has made and release what it holds, because someone has told it to skip."""
        return

    def assume_done(self, output: str) -> Json:
        """Return the result to record when someone confirms that an interrupted attempt took effect."""
        raise NotImplementedError


class Placeable(Step[T]):
    """A step that can run in a worktree of other files than the user's. Its `content` is a dict."""

    def place_at(self, at: At) -> None:
        self.at, self.needs, self.reads, self.mutates = at, None, (), False
        self.content |= {"at": at.revision}


class LiveStep(Protocol):
    """What a running step can do: save state, charge, ask and wait. `Step.run` receives it as `live`."""

    call: StepCall
    journal: Journal
    # Whether the step's outcome is in the journal.
    ended: bool

    @property
    def record(self) -> Record:
        """The step's record. It exists once the step's start is in the journal."""

    async def reach(self, effect: Effect) -> Any:
        """Perform an effect on the outside world: a request, read or git write. Tests intercept it here."""

    def charge(self, usage: Usage, model: str) -> None:
        """Journal what the step has just spent on `model`."""

    def attempted(self, problem: str, value: Json = None) -> None:
        """Record an attempt that failed, and the output that was turned down if it gave one."""

    def save_now(self, *memos: SavedFields, on: Record | None = None) -> None:
        """Add to the memo of this step's record, or of `on`. A step that is continued after a crash finds it there."""

    def save_at_end(self, *memos: SavedFields) -> None:
        """Add to its memo in the event that ends the step. That saves a line, but a crash before then loses it."""

    def judging(self, raw: Json) -> AbstractContextManager[None]:
        """Wrap the author's validators.

        If one crashes, save `raw`, so that a resume can validate it without a rerun.
        """

    def kept(self) -> list[Json]:
        """Return the result that an earlier attempt saved, as a list of one.

        It is empty if no valid result was saved.
        """

    def changing(self, mark: TreeMark | None = None) -> AbstractAsyncContextManager[None]:
        """Record what the block does to the user's files, whether it succeeds or fails.

        The files are scanned before and after it, unless `mark` can tell their state.
        """

    def finish(self, raw: Json) -> None:
        """Record the result. A step calls this itself only if the result must be recorded before it cleans up."""

    async def ask(self, question: Question, *, again: bool = False) -> Request:
        """Wait until the question is answered, by someone or by its deadline."""

    async def sleep_until(self, deadline: float) -> None:
        """Wait until `deadline`, in seconds since the epoch. The run may be parked meanwhile."""

    async def pause(self, seconds: float) -> None:
        """Sleep briefly and free the concurrency slot meanwhile.

        The run does not count as waiting, so it cannot park.
        """

    async def wait_for(self, event: asyncio.Future[None]) -> None:
        """Wait until another step resolves `event`. This step's concurrency slot is free meanwhile."""

    async def block(self, reason: str) -> None:
        """Park the run until it is resumed from somewhere that does not have the problem `reason`.

        This never returns.
        """

    async def unpaused(self) -> None:
        """Wait for as long as the run is paused. The run may be parked meanwhile."""

    async def join(self, internal: str) -> None:
        """Wait for the internal step of this kind, and start it unless another lane has."""

    def under_way(self, internal: str) -> bool:
        """Return True if an internal step of this kind is running."""

    def went_away(self) -> None:
        """Have the repository reconciled before the next effect, as it is after any wait of the workflow's."""

    async def reconciled(self) -> None:
        """Wait until the repository has been checked for outside changes since the run last waited."""

    def cancel_run(self) -> None:
        """End the whole run as cancelled."""


@dataclass(slots=True, eq=False)
class StepCall:
    """One call of a step, from the workflow asking for it to the workflow getting its result."""

    step: Step[Any]
    future: Future[Any]
    identity: str
    scope: RunScope
    lane: str
    occurrence: int
    phase: str | None
    where: str | None
    # The record that it continues or has begun.
    record: Record | None = None
    # The record that this call replaces, and why that record could not be reused.
    replaces: Record | None = None
    why: str | None = None
    # Why someone must confirm before it runs: one of the reasons in `uncertain.py`.
    doubt: str | None = None
    # The latest tree mark that the workflow knew of when it made the call.
    seen: str | None = None

    def address(self) -> Place:
        """Return the event fields that say which call this is and where it was made."""
        place = Place(identity=self.identity, source=self.scope.source)
        if self.lane:
            place["lane"] = self.lane
        if self.occurrence:
            place["occurrence"] = self.occurrence
        if self.step.label:
            place["label"] = self.step.label
        if self.phase:
            place["phase"] = self.phase
        if self.where:
            place["where"] = self.where
        return place

    def opening(self) -> CallFields:
        """Return the fields of the call's first event, `step.started` or `mark`."""
        event = cast("CallFields", self.address())
        event["kind"] = self.step.kind
        if self.scope.id:
            event["scope"] = self.scope.id
        if self.step.key:
            event["key"] = self.step.key
        if self.seen:
            event["seen"] = self.seen
        if self.step.internal:
            event["aside"] = True
        if self.step.content is not None:
            event["content"] = self.step.content
        if self.replaces:
            event["replaces"] = self.replaces.id
        if self.doubt:
            event["doubt"] = self.doubt
        return event


@dataclass(frozen=True)
class Effect:
    """One action of a step on the outside world, as passed to `LiveStep.reach`.

    A real run calls `perform`. The test harness looks up a fixture by `kind` and `arguments` instead. Either way, the
    step validates and records the result.
    """

    kind: str
    arguments: tuple[Any, ...]
    perform: Callable[[], Awaitable[Any]]
    # The type of a read's result.
    result: Schema[Any] | None = None


World: TypeAlias = Callable[[Effect, Record], Awaitable[Any]]


def real_world(effect: Effect, record: Record) -> Awaitable[Any]:
    """Perform the effect for real. This is the `World` of every run outside the test harness."""
    return effect.perform()
