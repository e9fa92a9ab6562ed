"""Deciding whether each call gets its recorded result or runs, and delivering the results in journal order."""

from __future__ import annotations

import heapq
from bisect import bisect
from collections.abc import Callable
from typing import Any

from weft_engine.errors import InvalidValueError, StepError
from weft_engine.journal.records import Record
from weft_engine.journal.state import RunState
from weft_engine.journal.writer import Journal
from weft_engine.replay import uncertain
from weft_engine.replay.matcher import Ambiguous, Matcher
from weft_engine.replay.read_sets import ReadSets
from weft_engine.replay.staleness import Mark, Staleness
from weft_engine.replay.step import StepCall
from weft_engine.util.json_data import Json

_OVERTAKEN = "an earlier step now leaves a different tree"
_AMBIGUOUS = "it has no key, and since the edit it cannot be told from its identical twins"


class Replay:
    """Holds the results that are ready, recorded or live, and gives them out in journal order."""

    def __init__(self, journal: Journal, reads: ReadSets) -> None:
        self.steps = Matcher(record for record in journal.state.steps.values() if not record.internal)
        self._trees = TreeHistory(journal.state)
        self._marks = Matcher(journal.state.marks.values())
        self._journal = journal
        self._reads = reads
        self._reuse_by_key = journal.state.reuse_by_key
        self._staleness: Staleness | None = None
        self._ready: list[tuple[int, StepCall, Record, Any]] = []

    def watch_for_edits(self, mark: Mark) -> Staleness:
        """Start comparing recorded reads and checks with the user's files. `mark` returns the current tree mark."""
        self._staleness = Staleness(self._journal, mark, resuming=self._reads.resuming)
        return self._staleness

    def match(self, call: StepCall) -> bool:
        """Look for the call's record, and return True if its result is now queued for delivery.

        Otherwise the step has to run. `call.record` is then the unfinished record to continue, if there is one, and
        `call.why` says why a finished record could not be used.
        """
        recorded = self._match(call)
        if self._staleness and not recorded:
            self._staleness.starting(call.step)
        return recorded

    def _match(self, call: StepCall) -> bool:
        step = call.step
        if step.observes:
            call.seen = self._trees.known
        try:
            record = self.steps.claim(call, by_key=self._reuse_by_key and step.reusable_by_key)
        except Ambiguous:
            call.why, call.doubt = _AMBIGUOUS, None if step.repeatable else uncertain.TWIN
            return False
        if record is None:
            return False
        value = None
        self._check_reusable(call, record)
        if record.status == "done" and not call.why:
            try:
                value = step.decode(self._journal.load(record.value), record)
            except InvalidValueError as error:
                call.why = f"its recorded value is no longer valid: {error.message}"
                call.doubt = None if step.repeatable else uncertain.REJECTED
        if call.why:
            call.replaces = record
            return False
        self._rebind(call, record)
        call.record = record
        if record.status in ("running", "stopped"):
            return False
        self.offer(call, record, value, live=False)
        return True

    def mark(self, call: StepCall, compute: Callable[[], Json]) -> Json:
        """Return the value of the mark that was recorded for this call. If there is none, compute and record it."""
        if record := self._marks.claim(call):
            self._rebind(call, record)
            return self._journal.load(record.value)
        value = compute()
        self._journal.append({"type": "mark", "value": value, **call.opening()})
        return value

    def offer(self, call: StepCall, record: Record, value: Any, *, live: bool = True) -> None:
        """Queue a finished step's result for delivery. `live` is False for a result that comes from the journal."""
        if self._staleness:
            self._staleness.ended(call, record, live=live)
        heapq.heappush(self._ready, (record.position, call, record, value))

    def deliver(self) -> Record | None:
        """Give the workflow one result: the earliest that it has asked for and still wants."""
        while self._ready:
            _, call, record, value = heapq.heappop(self._ready)
            self._reads.delivered(record)
            self._trees.delivered(record)
            if call.future.done():
                continue
            if record.error is None:
                call.future.set_result(value)
            else:
                error = StepError(record.error["message"], record.error["hint"], code=record.error["code"])
                error.step, error.where = self._journal.state.name_of(record), call.where
                error.record = record.id
                call.future.set_exception(error)
            return record
        return None

    def undelivered_failures(self) -> list[int]:
        """Return the ids of failed steps whose errors the workflow never received, and so cannot have handled."""
        return [record.id for _, call, record, _ in self._ready if record.error]

    def conclude(self) -> None:
        """End the replay. Records that the code did not ask for are journaled as unused, so reports leave them out."""
        if self._journal.state.replaying:
            unused = [r.id for matcher in (self.steps, self._marks) for r in matcher.unclaimed if not r.unused]
            self._journal.append({"type": "run.replayed", "unused": unused})

    def _check_reusable(self, call: StepCall, record: Record) -> None:
        """Set `call.why` if the matching record cannot be reused, and `call.doubt` if a rerun must be confirmed."""
        step = call.step
        call.why = record.retired or step.outdated(record)
        if call.why:
            return
        if path := self._reads.changed(record):
            call.why = f"it reads {path}, which has changed"
        elif step.observes and self._trees.overtaken(record):
            if step.repeatable:
                call.why = _OVERTAKEN
            elif record.status in ("done", "failed") and self._trees.by_a_later_resume(record):
                call.why, call.doubt = _OVERTAKEN, uncertain.OVERTAKEN
        elif self._staleness:
            call.why = self._staleness.why_again(call, record)

    def _rebind(self, call: StepCall, record: Record) -> None:
        """Journal the record's new place if the call has moved in the code, so that the next replay finds it there."""
        moved = record.source != call.scope.source or record.identity != call.identity
        if moved or record.unused or record.phase != call.phase:
            self._journal.append({"type": "step.reused", "step": record.id, **call.address()})


class TreeHistory:
    """Tracks the state of the repository that the results delivered so far have left.

    It finds steps that an edit of the workflow has put behind a different change. For example, the workflow ran the
    tests, and the author then adds a `ctx.fs.write` above them. The recorded test result is now *overtaken*.

    Only the run's own changes count. Comparing with the user's current files would make any edit of theirs invalidate
    recorded steps.
    """

    def __init__(self, state: RunState) -> None:
        self.known: str | None = None
        self._state = state
        self._latest_change = 0

    def delivered(self, record: Record) -> None:
        """Take note of the tree that a delivered step left behind."""
        if after := record.memo.after:
            self.known = after
            if after != record.memo.before:
                self._latest_change = max(self._latest_change, record.position)

    def overtaken(self, record: Record) -> bool:
        """Return True if a change that was recorded after `record` now comes before it, and left a different tree."""
        saw = record.memo.before if record.memo.after else record.seen
        return self._latest_change > (record.position or record.id) and saw != self.known

    def by_a_later_resume(self, record: Record) -> bool:
        """Return True if the overtaking change is new work of a later resume, not the same work in another order."""
        resumes = self._state.resumes
        return bisect(resumes, self._latest_change) > bisect(resumes, record.position)
