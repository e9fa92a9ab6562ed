"""A run's steps along a time axis, on which a long wait takes no more room than a short one."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from weft_engine.journal.records import Record
from weft_engine.reports.events import event_times
from weft_engine.reports.steps import StepRow, row_of
from weft_engine.reports.view import RunView

_COLUMNS = 160
_TICKS = 6
# A pause is drawn at most this wide, as a share of the time that was worked.
_WIDEST_PAUSE = 0.2
_SHORTEST_CUT = 2.0

Span = tuple[float, float]


@dataclass(frozen=True)
class Stretch:
    """A span of time as it is drawn. `left` and `width` are shares of the axis, and `seconds` is its real length."""

    left: float
    width: float
    seconds: float
    waiting: bool = False


@dataclass(frozen=True)
class Timeline:
    """What is needed to draw one page of steps along a time axis.

    `load` is an overview of the whole run: the most steps that ran at once in each column. `window` is the part of it
    that this page covers. The other fields are on the page's own axis, where `ticks` pair a place with the seconds
    since the run began.
    """

    load: list[int]
    window: Stretch
    rows: list[tuple[StepRow, list[Stretch]]]
    pauses: list[Stretch]
    ticks: list[tuple[float, float]]
    resumes: list[float]


class _Axis:
    def __init__(self, whole: Span, work: Iterable[Span]) -> None:
        gaps, reached = [], whole[0]
        for start, end in [*sorted(work), (whole[1], whole[1])]:
            if start > reached:
                gaps.append((reached, start))
            reached = max(reached, end)
        long = [(start, end) for start, end in gaps if end - start > _SHORTEST_CUT]
        worked = max(whole[1] - whole[0] - sum(end - start for start, end in long), 0.001)
        widest = worked * min(_WIDEST_PAUSE, 1 / max(len(long), 1))
        self.pauses = [(start, end) for start, end in long if end - start > widest]
        self._times = [whole[0], *(moment for pause in self.pauses for moment in pause), whole[1]]
        widths = [widest if index % 2 else b - a for index, (a, b) in enumerate(pairwise(self._times))]
        self._places = [place / (sum(widths) or 1) for place in accumulate(widths, initial=0.0)]

    def place(self, moment: float) -> float:
        return _interpolate(moment, self._times, self._places)

    def moment(self, place: float) -> float:
        return _interpolate(place, self._places, self._times)

    def stretch(self, span: Span, *, waiting: bool = False) -> Stretch:
        left = self.place(span[0])
        return Stretch(left, self.place(span[1]) - left, span[1] - span[0], waiting)


def timeline_of(view: RunView, shown: Sequence[Record], now: float) -> Timeline:
    """Lay out the steps in `shown` along a time axis. `shown` is a part of `view.steps`, and must not be empty.

    A step that is still running is drawn up to the time `now`.
    """
    state = view.state
    now = max(now, state.updated_at) if view.status in ("running", "waiting") else state.updated_at
    parts = {record: _parts(view, record, now) for record in view.steps}
    whole, window = _extent(parts.values()), _extent(parts[record] for record in shown)
    work = [span for record, both in parts.items() for span, waits in both if not waits and record.kind != "workflow"]
    overall = _Axis(whole, work)
    axis = _Axis(window, [span for span in work if span[1] >= window[0] and span[0] <= window[1]])
    places = [index / _TICKS for index in range(_TICKS)]
    return Timeline(
        _load(overall, work),
        overall.stretch(window),
        [(row_of(view, r), [axis.stretch(span, waiting=waits) for span, waits in parts[r]]) for r in shown],
        [axis.stretch(pause) for pause in axis.pauses],
        [(place, axis.moment(place) - state.created["at"]) for place in places],
        [axis.place(at) for at in event_times(view.reader, state.resumes[1:]) if window[0] <= at <= window[1]],
    )


def _parts(view: RunView, record: Record, now: float) -> list[tuple[Span, bool]]:
    """The spans of a step, each with whether it was waiting. Time for which the run was ended or dead is left out."""
    parts = [(piece, waits) for span, waits in _work_and_wait(view, record, now) for piece in view.state.spans(*span)]
    return [(span, waits) for span, waits in parts if span[1] > span[0]] or parts[:1]


def _work_and_wait(view: RunView, record: Record, now: float) -> list[tuple[Span, bool]]:
    """Split a step's time at its request. No span has a negative length, even if the clock was set back."""
    start, request = record.started_at, record.request
    end = max(start, view.end_of(record) or now)
    if request is None:
        return [((start, end), record.kind == "sleep")]
    asked = min(max(start, request.opened_at), end)
    answered = min(max(asked, request.answered_at or end), end)
    both = [((start, asked), False), ((asked, answered), True), ((answered, end), False)]
    return [(span, waits) for span, waits in both if waits or span[1] - span[0] > 0.05]


def _extent(parts: Iterable[list[tuple[Span, bool]]]) -> Span:
    spans = [(both[0][0][0], both[-1][0][1]) for both in parts]
    return min(start for start, _ in spans), max(end for _, end in spans)


def _load(axis: _Axis, work: list[Span]) -> list[int]:
    edges = [axis.moment((index + 1) / _COLUMNS) for index in range(_COLUMNS - 1)]
    most, at_work, column = [0] * _COLUMNS, 0, 0
    for moment, change in sorted([*((start, 1) for start, _ in work), *((end, -1) for _, end in work)]):
        while column < len(edges) and moment > edges[column]:
            most[column := column + 1] = at_work
        at_work += change
        most[column] = max(most[column], at_work)
    return most


def _interpolate(value: float, known: list[float], wanted: list[float]) -> float:
    index = min(max(bisect_right(known, value), 1), len(known) - 1)
    length = known[index] - known[index - 1]
    share = min(max((value - known[index - 1]) / length, 0), 1) if length else 0
    return wanted[index - 1] + share * (wanted[index] - wanted[index - 1])
