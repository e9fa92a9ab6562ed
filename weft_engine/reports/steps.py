"""A page of a run's steps, filtered and by phase."""

from __future__ import annotations

from collections import Counter

from weft_engine.journal.records import Record
from weft_engine.reports.status import UNCOUNTED, status_in, was_replayed
from weft_engine.reports.tree import node_of
from weft_engine.reports.view import RunView, by_phase, total
from weft_engine.values.budgets import Usage
from weft_engine.values.frozen import frozen
from weft_engine.values.wire import JsonObject


@frozen
class StepFilter:
    """`text` is looked for in a step's name, label and kind. A `phase` of "" means the steps without one."""

    text: str = ""
    status: str = ""
    phase: str | None = None

    def apply(self, view: RunView, records: list[Record]) -> list[Record]:
        text = self.text.strip().casefold()
        if self.phase is not None:
            records = [record for record in records if (record.phase or "") == self.phase]
        if self.status == "replayed":
            records = [record for record in records if was_replayed(view.state, record)]
        elif self.status:
            records = [record for record in records if status_in(view, record) == self.status]
        if text:
            records = [r for r in records if text in f"{view.state.name_of(r)} {r.label or ''} {r.kind}".casefold()]
        return records


@frozen
class Phase:
    """`counts` and `usage` are of all its steps, `rows` only those on the page."""

    name: str | None
    counts: Counter[str]
    usage: Usage
    rows: list[JsonObject]


def row_of(view: RunView, record: Record) -> JsonObject:
    facts = {"id": record.id, "depth": len(_parents(view, record)), "started_at": record.started_at}
    return node_of(view, record) | facts | {"replayed": was_replayed(view.state, record)}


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
