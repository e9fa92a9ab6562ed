"""A page of a run's steps, filtered and by phase."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from weft_engine.journal.records import Record
from weft_engine.reports.status import UNCOUNTED, status_in, was_replayed
from weft_engine.reports.tree import StepNode, node_of
from weft_engine.reports.verdicts import FAILURES
from weft_engine.reports.view import RunView, by_phase, total
from weft_engine.util.text import finds
from weft_engine.values.budgets import Usage


class StepRow(StepNode):
    """A step as a list shows it. `depth` is the number of child runs that it is nested in."""

    id: int
    depth: int
    started_at: float
    # The moment from which a clock has to count while the step goes on.
    since: float
    replayed: bool


@dataclass(frozen=True)
class StepFilter:
    """Which steps to list. `text` is looked for in a step's name, label, kind and error.

    A `phase` of "" means the steps outside any phase, and `None` means all phases.
    """

    text: str = ""
    status: str = ""
    phase: str | None = None

    def apply(self, view: RunView, records: list[Record]) -> list[Record]:
        """The records that pass, in the same order."""
        if self.phase is not None:
            records = [record for record in records if (record.phase or "") == self.phase]
        if self.status == "replayed":
            records = [record for record in records if was_replayed(view.state, record)]
        elif self.status:
            wanted = {"failed": FAILURES, "done": ("done", "complete")}.get(self.status, (self.status,))
            records = [record for record in records if status_in(view, record) in wanted]
        return [record for record in records if self._finds(view, record)] if self.text.strip() else records

    def _finds(self, view: RunView, record: Record) -> bool:
        texts = view.state.name_of(record), record.label, record.kind, view.error_of(record)
        return finds(self.text, *filter(None, texts))


@dataclass(frozen=True)
class Phase:
    """One phase in a list of steps. `counts` and `usage` cover all its steps, and `rows` only those on the page."""

    name: str | None
    counts: Counter[str]
    usage: Usage
    rows: list[StepRow]


def row_of(view: RunView, record: Record) -> StepRow:
    """A step's row in a list."""
    return {
        **node_of(view, record),
        "id": record.id,
        "depth": len(_parents(view, record)),
        "started_at": record.started_at,
        "since": view.state.updated_at - view.state.seconds(record.started_at, view.state.updated_at),
        "replayed": was_replayed(view.state, record),
    }


def nested(view: RunView, members: list[Record]) -> list[Record]:
    """One phase's steps, with those of a child under the step that began it."""
    if not view.state.has_any("workflow"):
        return members
    places = {record: place for place, record in enumerate(members)}
    return sorted(members, key=lambda record: [places.get(each, -1) for each in (*_parents(view, record), record)])


def _parents(view: RunView, record: Record) -> list[Record]:
    """The steps that began the children that it is in, outermost first, as far as they are in its phase."""
    if record.scope in ("", view.child) or (parent := view.state.child(record.scope)).phase != record.phase:
        return []
    return [*_parents(view, parent), parent]


def phases_of(view: RunView, phases: dict[str | None, list[Record]], shown: list[Record]) -> list[Phase]:
    """Every phase with its totals, and with rows for those of its steps that are in `shown`."""
    rows = by_phase(shown)
    return [
        Phase(
            name,
            Counter(status_in(view, record) for record in members if record.kind not in UNCOUNTED),
            total(members),
            [row_of(view, record) for record in rows.get(name, ())],
        )
        for name, members in phases.items()
    ]
