"""The custom views that a run has rendered."""

from __future__ import annotations

from weft_engine.journal.records import Record
from weft_engine.reports.view import RunView


def standing(view: RunView) -> list[Record]:
    """Those without a slot, and the latest of each slot, in the order in which they first showed."""
    shown: dict[object, Record] = {}
    for record in view.state.of_kind("view"):
        if record.current and record.status == "done" and view.covers(record):
            place = (record.scope, record.view.slot) if record.view.slot is not None else record.id
            if place not in shown or record.view.turn > shown[place].view.turn:
                shown[place] = record
    return list(shown.values())
