"""Which reads and checks have been found not to describe the files any more. `runtime/staleness.py` finds them."""

from __future__ import annotations

from collections.abc import Iterable

from weft_engine.journal.records import Record


def is_stale(record: Record) -> bool:
    """A check that has run again since it was found stale is current."""
    return record.memo.stale > 0 and record.memo.stale >= _last_taken(record)


def still_relied_on(records: Iterable[Record]) -> list[Record]:
    """The stale ones that the workflow has not read or checked again since."""
    current = [record for record in records if record.current]
    names = {(record.kind, record.label) for record in current if is_stale(record)}
    alike = sorted((record for record in current if (record.kind, record.label) in names), key=_last_taken)
    return [record for record in {(r.kind, r.label): r for r in alike}.values() if is_stale(record)]


def _last_taken(record: Record) -> int:
    again = record.check.again
    return again["position"] if again else record.position or record.id
