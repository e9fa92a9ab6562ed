"""Deciding, for each call that workflow code makes, between its record and running it."""

from __future__ import annotations

import heapq
from collections.abc import Callable
from typing import Any

from weft_engine.journal.records import Record
from weft_engine.journal.writer import Journal
from weft_engine.runtime import uncertain
from weft_engine.runtime.matcher import Ambiguous, Matcher
from weft_engine.runtime.reads import ReadSets
from weft_engine.runtime.staleness import Mark, Staleness
from weft_engine.runtime.step import Ticket
from weft_engine.runtime.trees import TreeHistory
from weft_engine.values.errors import InvalidValueError, StepError
from weft_engine.values.wire import Json

_OVERTAKEN = "an earlier step now leaves a different tree"
_AMBIGUOUS = "it has no key, and since the edit it cannot be told from its identical twins"


class Replay:
    """Holds the results that are ready, recorded or live, and gives them out in journal order."""

    def __init__(self, journal: Journal, reads: ReadSets) -> None:
        self.steps = Matcher(record for record in journal.state.steps.values() if not record.aside)
        self._trees = TreeHistory(journal.state)
        self._marks = Matcher(journal.state.marks.values())
        self._journal = journal
        self._reads = reads
        self._reuse_by_key = journal.state.reuse_by_key
        self._staleness: Staleness | None = None
        self._ready: list[tuple[int, Ticket, Record, Any]] = []

    def watch_for_edits(self, mark: Mark) -> Staleness:
        """From now on, compare reads and checks with the user's files."""
        self._staleness = Staleness(self._journal, mark, resuming=self._reads.resuming)
        return self._staleness

    def match(self, ticket: Ticket) -> bool:
        """Whether a recorded result is on its way. If not, the ticket says how the step is to run."""
        recorded = self._match(ticket)
        if self._staleness and not recorded:
            self._staleness.starting(ticket.step)
        return recorded

    def _match(self, ticket: Ticket) -> bool:
        step = ticket.step
        if step.observes:
            ticket.seen = self._trees.known
        try:
            record = self.steps.claim(ticket, by_key=self._reuse_by_key and step.reusable_by_key)
        except Ambiguous:
            ticket.why, ticket.doubt = _AMBIGUOUS, None if step.repeatable else uncertain.TWIN
            return False
        if record is None:
            return False
        value = None
        self._judge(ticket, record)
        if record.status == "done" and not ticket.why:
            try:
                value = step.decode(self._journal.load(record.value), record)
            except InvalidValueError as error:
                ticket.why = f"its recorded value is no longer valid: {error.message}"
                ticket.doubt = None if step.repeatable else uncertain.REJECTED
        if ticket.why:
            ticket.replaces = record
            return False
        self._rebind(ticket, record)
        ticket.record = record
        if record.status in ("running", "stopped"):
            return False
        self.offer(ticket, record, value, live=False)
        return True

    def mark(self, ticket: Ticket, compute: Callable[[], Json]) -> Json:
        """The value recorded at this place, or else the one computed now."""
        if record := self._marks.claim(ticket):
            self._rebind(ticket, record)
            return self._journal.load(record.value)
        value = compute()
        self._journal.append({"type": "mark", "value": value, **ticket.opening()})
        return value

    def offer(self, ticket: Ticket, record: Record, value: Any, *, live: bool = True) -> None:
        if self._staleness:
            self._staleness.ended(ticket, record, live=live)
        heapq.heappush(self._ready, (record.position, ticket, record, value))

    def deliver(self) -> Record | None:
        """Give the workflow one result: the earliest that it has asked for and still wants."""
        while self._ready:
            _, ticket, record, value = heapq.heappop(self._ready)
            self._reads.delivered(record)
            self._trees.delivered(record)
            if ticket.future.done():
                continue
            if record.error is None:
                ticket.future.set_result(value)
            else:
                error = StepError(record.error["message"], record.error["hint"], code=record.error["code"])
                error.step, error.where = self._journal.state.name_of(record), ticket.where
                error.record = record.id
                ticket.future.set_exception(error)
            return record
        return None

    def undelivered_failures(self) -> list[int]:
        """Failures that the workflow never saw, and so cannot have tolerated."""
        return [record.id for _, ticket, record, _ in self._ready if record.error]

    def conclude(self) -> None:
        """Record what the code has not asked for, so that readers show only what it has."""
        if self._journal.state.replaying:
            unused = [r.id for matcher in (self.steps, self._marks) for r in matcher.unclaimed if not r.unused]
            self._journal.append({"type": "run.replayed", "unused": unused})

    def _judge(self, ticket: Ticket, record: Record) -> None:
        """Note on the ticket why its own record will not do, if it will not."""
        step = ticket.step
        ticket.why = record.retired or step.outdated(record)
        if ticket.why:
            return
        if path := self._reads.changed(record):
            ticket.why = f"it reads {path}, which has changed"
        elif step.observes and self._trees.overtaken(record):
            if step.repeatable:
                ticket.why = _OVERTAKEN
            elif record.status in ("done", "failed") and self._trees.by_a_later_resume(record):
                ticket.why, ticket.doubt = _OVERTAKEN, uncertain.OVERTAKEN
        elif self._staleness:
            ticket.why = self._staleness.why_again(ticket, record)

    def _rebind(self, ticket: Ticket, record: Record) -> None:
        """Tie the record to its place in today's code, where the next replay will look for it."""
        moved = record.source != ticket.scope.source or record.identity != ticket.identity
        if moved or record.unused or record.phase != ticket.phase:
            self._journal.append({"type": "step.reused", "step": record.id, **ticket.address()})
