"""A run's heading, steps, views and changes, for a host that shows them a page at a time.

A run may have 100,000 steps, so each list knows its length at once, and works out only the slice that is asked for.
"""

from __future__ import annotations

import time
from dataclasses import dataclass

from typing_extensions import TypedDict

from weft_engine.journal.events import RunFailure
from weft_engine.journal.records import Record
from weft_engine.journal.state import ENDED
from weft_engine.reports import artifacts
from weft_engine.reports.activity import Activity, activities
from weft_engine.reports.artifacts import MadePatch
from weft_engine.reports.status import UNCOUNTED, Resumed, resumed_of, why_held
from weft_engine.reports.step_detail import split_result as split_result
from weft_engine.reports.steps import Phase, StepRow, nested, phases_of, row_of
from weft_engine.reports.steps import StepFilter as StepFilter
from weft_engine.reports.timeline import Timeline, timeline_of
from weft_engine.reports.tree import in_order
from weft_engine.reports.writes import Written, direct_writers, taken_out, written_by
from weft_engine.service.run_details import RunDetails
from weft_engine.service.waiting import why_queued


class SectionCounts(TypedDict):
    """How many items each of a run's lists has."""

    steps: int
    views: int
    changes: int


@dataclass(frozen=True)
class RunHeading:
    """What is shown above every section of a run."""

    # Whether it has ended or its process has died.
    over: bool
    # The moment from which a clock has to count while it goes on, and the seconds so far.
    since: float
    seconds: float
    was_killed: bool
    error: RunFailure | None
    failed_step: Record | None
    failures: list[str]
    summary: str | None
    caveats: list[str]
    resumed: Resumed | None
    # Why it cannot go on, if that is neither a request nor a timer.
    held: str | None
    paused: bool
    agents: list[Activity]
    wakes_at: float | None
    scripted: bool
    on_branch: str | None
    # A child's failed lanes. Those of a root run are among its caveats.
    dropped: int
    counts: SectionCounts


@dataclass(frozen=True)
class ShownView:
    """A custom view that a run shows: the id and name of its step, its page, and its slot."""

    id: int
    name: str
    page: str | None
    slot: str | None


def heading_of(details: RunDetails) -> RunHeading:
    """Gather a run's heading."""
    view, state, status = details.view, details.state, details.view.own_status
    return RunHeading(
        over=status in (*ENDED, "interrupted"),
        since=state.updated_at - details.seconds,
        seconds=details.seconds,
        was_killed=status == "interrupted" or (state.was_killed and not view.child),
        error=details.error,
        failed_step=details.failed_step,
        failures=view.notes("failure"),
        summary=view.summary,
        caveats=details.caveats,
        resumed=resumed_of(view),
        held=(why_queued(state.run_id) if status == "running" else None) or why_held(state),
        paused=bool(state.paused_by),
        agents=activities(view, time.time()),
        wakes_at=state.wakes_at,
        scripted=view.scripted,
        on_branch=state.on_branch,
        dropped=len(view.marks("drop")) if view.child else 0,
        counts={
            "steps": sum(record.kind not in UNCOUNTED for record in view.steps),
            "views": len(artifacts.current_views(view)),
            "changes": len(ChangeList(details)),
        },
    )


def views_of(details: RunDetails) -> list[ShownView]:
    """The custom views that a run shows now, oldest first."""
    return [
        ShownView(r.id, details.state.name_of(r), r.label, r.view.slot) for r in artifacts.current_views(details.view)
    ]


def log_of(details: RunDetails, most: int) -> list[str]:
    """The latest lines that the workflow has logged."""
    return [details.reader.load(mark.content) for mark in details.view.marks("log")[-most:]]


def running_steps(details: RunDetails, most: int) -> list[StepRow]:
    """The first steps that are running, with no nesting."""
    view = details.view
    return [row_of(view, each) | {"depth": 0} for each in StepFilter(status="running").apply(view, view.steps)[:most]]


class StepList:
    """The steps that pass a filter, by phase, with a child's steps under the step that began it."""

    def __init__(self, details: RunDetails, wanted: StepFilter) -> None:
        self._view = view = details.view
        self._phases = in_order(view)
        self._records = wanted.apply(view, [each for steps in self._phases.values() for each in nested(view, steps)])

    def __len__(self) -> int:
        return len(self._records)

    def place_of(self, step_id: int) -> int:
        """Where a step is in the list, or 0 if it is not in it."""
        return next((place for place, record in enumerate(self._records) if record.id == step_id), 0)

    def phases(self, part: slice) -> list[Phase]:
        """Every phase with its totals, and with rows for those of its steps that lie in `part`."""
        return phases_of(self._view, self._phases, self._records[part])


class TimelineList:
    """The steps that pass a filter, in the order in which they began."""

    def __init__(self, details: RunDetails, wanted: StepFilter) -> None:
        self._view = details.view
        self._records = wanted.apply(self._view, self._view.steps)

    def __len__(self) -> int:
        return len(self._records)

    def timeline(self, part: slice) -> Timeline | None:
        """The steps in `part` along a time axis, or `None` if no step passes the filter."""
        return timeline_of(self._view, self._records[part], time.time()) if self._records else None


class ChangeList:
    """A run's patches, then the steps that changed files without a patch."""

    def __init__(self, details: RunDetails) -> None:
        self._view = details.view
        self._changes: list[MadePatch | Record] = [*details.patches, *direct_writers(self._view)]

    def __len__(self) -> int:
        return len(self._changes)

    def patches(self, part: slice) -> list[MadePatch]:
        """The patches in `part`."""
        return [change for change in self._changes[part] if isinstance(change, MadePatch)]

    def writes(self, part: slice) -> list[Written]:
        """The other changes in `part`, each with its diff if the run has kept one."""
        return [written_by(self._view, change) for change in self._changes[part] if isinstance(change, Record)]

    def taken_out(self) -> list[str]:
        """A sentence for each landed patch that was taken out again."""
        return [sentence for sentence, _ in taken_out(self._view)]
