"""What a kind of step has to say about itself. `lifecycle.py` does the rest."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeAlias, TypeVar, cast

from weft_engine.journal.events import CallFields, Place
from weft_engine.journal.records import Record
from weft_engine.replay.lanes import RunScope
from weft_engine.replay.loop import Future
from weft_engine.util.json_data import Json
from weft_engine.util.schemas import Schema
from weft_engine.util.secrets import Scrubber

if TYPE_CHECKING:
    from weft_engine.replay.lifecycle import LiveStep

T = TypeVar("T")


class Step(ABC, Generic[T]):
    """One effect. Its identity is its kind, content, schema and key."""

    kind: str
    # All that decides the result. Timeouts, retries, labels and the host's defaults do not.
    content: Json = None
    schema: Schema[Any] | None = None
    key: str | None = None
    label: str | None = None

    # Whether it may simply run again, or go on, when nobody knows how far it got.
    repeatable = True
    # Whether, having no content to know it by, it is matched by its place even after an edit.
    positional = False
    # Whether a resume with `reuse="key"` may give it the record of its key, although its content has changed.
    reusable_by_key = False
    # Whether it reaches outside the runner, so that all it depends on must be on disk first.
    outward = True
    # Whether it takes one of the run's slots.
    heavy = False
    # Whether it may change the user's files.
    mutates = False
    # Whether its result speaks of the tree, and so lapses when an edit puts another change before it.
    observes = False
    # Whether all that it does is wait for someone, or for a time.
    waits = False
    # Whether the engine asks for it, and not the workflow.
    internal = False
    # What it needs of the checkout: the run's own branch, or just that branch's files.
    needs: Literal["branch", "files"] | None = None
    # Entered before its start is on record, and left when it has run. It may wait, and it may hold a lock.
    hold: Callable[[LiveStep], AbstractAsyncContextManager[object]] | None = None
    # Globs of the files that its result stands or falls with.
    reads: tuple[str, ...] = ()

    @abstractmethod
    async def run(self, live: LiveStep) -> Json:
        """Do it, and return the result as JSON. A `StepError` is recorded as the outcome."""

    @abstractmethod
    def decode(self, raw: Json, record: Record) -> T:
        """The value that workflow code gets, live and on replay alike."""

    def check(self) -> None:
        """Raise, to the code that asks for it, what is wrong with a call that no record answers."""
        return

    def prepare(self, secrets: Scrubber) -> None:
        """Raise if it cannot even begin. Its start is not yet on record, so nobody will have to ask if it ran."""
        return

    def outdated(self, record: Record) -> str | None:
        """Why its record will not do, for a reason that only this kind of step knows."""
        return None

    def changed(self, live: LiveStep, before: str, after: str) -> None:
        """Hear the repository's state on both sides of its change, whether it succeeded or failed."""
        return

    def assume_done(self, output: str) -> Json:
        """The result to record when someone vouches that an interrupted run of it went through."""
        raise NotImplementedError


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
    # The record whose place it takes, and why that would not do.
    replaces: Record | None = None
    why: str | None = None
    # Why it may not run without someone's word.
    doubt: str | None = None
    seen: str | None = None

    def address(self) -> Place:
        """What the journal holds of where this call was made."""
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
        """The fields of its first event."""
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
    """What a step is about to do. The step judges and records the result, wherever that comes from."""

    kind: str
    arguments: tuple[Any, ...]
    perform: Callable[[], Awaitable[Any]]
    # The type of a read's result.
    result: Schema[Any] | None = None


World: TypeAlias = Callable[[Effect, Record], Awaitable[Any]]


def real_world(effect: Effect, record: Record) -> Awaitable[Any]:
    return effect.perform()
