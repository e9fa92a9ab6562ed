"""A run at a glance: each phase's progress, and the steps that most need a look."""

from __future__ import annotations

import heapq
from collections import Counter
from dataclasses import dataclass

from weft_engine.config.places import Places
from weft_engine.journal.files import FileStore
from weft_engine.journal.reader import Reader
from weft_engine.journal.records import Record
from weft_engine.journal.state import Status
from weft_engine.reports.activity import doing
from weft_engine.reports.status import UNCOUNTED, observe, status_in, why_stalled
from weft_engine.reports.verdicts import FAILURES
from weft_engine.reports.view import RunView, by_phase, total
from weft_engine.values.budgets import Usage

_URGENCY = {"waiting": 3, "running": 2, "interrupted": 2, "failed": 1, "denied": 1}
_LONGEST_NOTE = 300


@dataclass(frozen=True)
class StepLine:
    """One step of an overview. `note` is what its agent last said or did, why it failed, or what it waits for.

    `started_at` is moved forward by the time for which the run was stopped, so that a clock counts only working time.
    """

    name: str
    status: str
    started_at: float
    ended_at: float | None
    usage: Usage
    note: str

    @property
    def failed(self) -> bool:
        """Whether it failed or was denied."""
        return self.status in FAILURES


@dataclass(frozen=True)
class PhaseLine:
    """One phase of an overview. `counts` and `usage` cover all its steps, and `steps` only those that are shown."""

    name: str | None
    counts: Counter[str]
    usage: Usage
    steps: list[StepLine]

    @property
    def failed(self) -> int:
        """How many of its steps failed or were denied."""
        return sum(self.counts[status] for status in FAILURES)


@dataclass(frozen=True)
class Overview:
    """A run at a glance. `earlier` counts the phases for which there was no room."""

    run_id: str
    workflow: str
    status: Status
    started_at: float
    updated_at: float
    spent: Usage
    scripted: bool
    phases: list[PhaseLine]
    earlier: int


class RunWatcher:
    """Follows one run for a live display. `overview` reads the journal, and the properties tell what it found."""

    def __init__(self, places: Places, run_id: str) -> None:
        self._reader = _Follower(FileStore(places.runs).open(run_id))
        self._status: Status = "running"
        self._latest: tuple[object, Overview] | None = None

    def overview(self, rows: int) -> Overview:
        """The run as it is now, in at most `rows` lines. It is made anew only if something has changed."""
        self._status = observe(self._reader)
        version = self._reader.state.position, self._status, rows
        if self._latest is None or self._latest[0] != version:
            self._latest = version, self._reader.overview(self._status, rows)
        return self._latest[1]

    def stalled(self) -> str | None:
        """Read the journal, and return what the run's jobs on workers are waiting for, if anything."""
        return why_stalled(self._reader.state) if observe(self._reader) == "running" else None

    @property
    def has_result(self) -> bool:
        """Whether the run has completed or failed."""
        return self._status in ("complete", "failed")

    @property
    def has_stopped(self) -> bool:
        """Whether only a resume would move the run: it has ended, is blocked, or waits for nothing."""
        state = self._reader.state
        idle = self._status == "waiting" and not (state.pending() or state.wakes_at)
        return self._status not in ("running", "waiting") or bool(state.blocked) or idle

    @property
    def question(self) -> str | None:
        """The id of the oldest request to put to the watcher. A signal is someone else's to send, and is left out."""
        return next((request.id for request in self._reader.state.pending() if request.kind != "signal"), None)


class _Follower(Reader):
    """A reader that makes overviews."""

    def overview(self, status: Status, rows: int) -> Overview:
        """Phases and steps take at most `rows` lines together, however many there are."""
        state, view = self.state, RunView(self, status)
        records = [record for record in state.current_steps() if record.kind not in UNCOUNTED]
        statuses = {record: status_in(view, record) for record in records}

        def urgency(record: Record) -> tuple[int, float]:
            return _URGENCY.get(statuses[record], 0), record.ended_at or -record.id

        phases = by_phase(records)
        kept = set(heapq.nlargest(max(1, rows // 2), phases, key=lambda name: max(map(urgency, phases[name]))))
        shown = set(heapq.nlargest(rows - len(kept), (r for r in records if r.phase in kept), key=urgency))
        lines = [
            PhaseLine(
                name,
                Counter(statuses[record] for record in members),
                total(members),
                [self._row(view, record, statuses[record]) for record in members if record in shown],
            )
            for name, members in phases.items()
            if name in kept
        ]
        times = state.updated_at - state.seconds(state.began_at, state.updated_at), state.updated_at
        return Overview(
            state.run_id, state.workflow, status, *times, state.spent, view.scripted, lines, len(phases) - len(kept)
        )

    def _row(self, view: RunView, record: Record, status: str) -> StepLine:
        note = ""
        if error := view.error_of(record):
            note = error
        elif status == "waiting" and record.request:
            note = f"asks {record.request.id}"
        elif status == "running" and record.remote.stalled:
            note = record.remote.stalled
        elif status == "running" and record.latest:
            note = doing(record)
        elif status == "running" and record.remote.ran_on:
            note = f"on {record.remote.ran_on[-1]}"
        elif status == "running" and record.remote.job:
            note = f"sent to {record.remote.worker}"
        name, end = self.state.name_of(record), record.ended_at or self.state.updated_at
        start = end - self.state.seconds(record.started_at, end)
        return StepLine(name, status, start, record.ended_at, record.usage, note[:_LONGEST_NOTE])
