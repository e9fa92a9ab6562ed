"""Finds the record that a call is a replay of.

A call matches by its identity: a hash of its kind, content, schema and key. Calls without a key can share one identity,
such as two `ctx.exec(["make"])`. These are *twins*, and are told apart by their *place*: the lane that made the call,
and how many identical calls that lane made before it.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property

from weft_engine.journal.records import Record
from weft_engine.replay.lanes import unnumbered
from weft_engine.replay.step import StepCall


class Ambiguous(Exception):
    """Raised when the workflow was edited, and it is no longer certain which twin's record belongs to a call."""


class _Twins:
    """The records that share one identity, indexed by place. `stale` holds those from before the latest edit."""

    def __init__(self, records: list[Record]) -> None:
        self.records = records
        self.by_place = {(record.lane, record.occurrence): record for record in records}
        self.by_source_and_place = {(r.source, r.lane, r.occurrence): r for r in records}
        self.by_lane: dict[str, list[Record]] = {}
        for record in records:
            self.by_lane.setdefault(unnumbered(record.lane), []).append(record)
        self.stale: set[Record] | None = None


def _same_lane(record: Record, call: StepCall) -> bool:
    return unnumbered(record.lane) == unnumbered(call.lane)


class Matcher:
    """Hands out each record at most once, in constant time."""

    def __init__(self, records: Iterable[Record]) -> None:
        self.unclaimed = {record: None for record in records if not record.replaced}
        self._records = list(self.unclaimed)
        self._by_identity: dict[tuple[str, str], list[Record]] = {}
        for record in self._records:
            self._by_identity.setdefault((record.scope, record.identity), []).append(record)
        self._twins: dict[tuple[str, str], _Twins] = {}

    def claim(self, call: StepCall, *, by_key: bool = False) -> Record | None:
        """Return the call's record, which no other call can then claim, or `None`. Raise `Ambiguous` if in doubt.

        With `by_key`, a finished record with the same key is accepted when none has the same content.
        """
        name = (call.scope.id, call.identity)
        records = self._by_identity.get(name)
        if records is None:
            record = self.predecessor(call) if by_key and call.step.key else None
            record = record if record and record.status == "done" else None
        elif call.step.key:
            record = records[-1]
        else:
            record = self._among_twins(name, records, call)
        if record not in self.unclaimed:
            return None
        del self.unclaimed[record]
        return record

    def predecessor(self, call: StepCall) -> Record | None:
        """Return the record of an earlier version of a changed call: the one with the same key, or from the
        same line.
        """
        return self._by_site.get((call.scope.id, call.step.kind, call.step.key or call.where))

    @cached_property
    def _by_site(self) -> dict[tuple[str, str, str | None], Record]:
        in_use_last = sorted(self._records, key=lambda record: not record.unused)
        return {(record.scope, record.kind, record.key or record.where): record for record in in_use_last}

    def _among_twins(self, name: tuple[str, str], records: list[Record], call: StepCall) -> Record | None:
        """Choose the record for a call without a key: by exact place or, after an edit, by the name of its lane."""
        source, place = call.scope.source, (call.lane, call.occurrence)
        if len(records) == 1:
            only = records[0]
            edited = only.source != source and not call.step.positional
            # An answer or a side effect belongs to one lane's item, so a twin in another lane must not take it.
            bound = (only.request and only.request.answered_by) or not call.step.repeatable
            if edited and bound and not _same_lane(only, call):
                raise Ambiguous
            return only if edited or (only.lane, only.occurrence) == place else None
        twins = self._twins.get(name) or self._twins.setdefault(name, _Twins(records))
        if call.step.positional:
            return twins.by_place.get(place)
        if record := twins.by_source_and_place.get((source, *place)):
            return record
        if twins.stale is None:
            twins.stale = {record for record in records if record.source != source}
        in_lane = twins.by_lane.get(unnumbered(call.lane), [])
        if len(in_lane) == 1:
            record = in_lane[0] if in_lane[0] in twins.stale else None
            twins.stale.discard(in_lane[0])
            return record
        if twins.stale:
            raise Ambiguous
        return None
