"""Whether a record still speaks for the tree that replay has arrived at."""

from __future__ import annotations

from bisect import bisect

from weft_engine.journal.records import Record
from weft_engine.journal.state import RunState


class TreeHistory:
    """Only the run's own changes count. Comparing with the live tree would let any edit rewrite history."""

    def __init__(self, state: RunState) -> None:
        self.known: str | None = None
        self._state = state
        self._latest_change = 0

    def delivered(self, record: Record) -> None:
        if after := record.memo.after:
            self.known = after
            if after != record.memo.before:
                self._latest_change = max(self._latest_change, record.position)

    def overtaken(self, record: Record) -> bool:
        """Whether a change that was recorded after it now comes before it, and has left another tree."""
        saw = record.memo.before if record.memo.after else record.seen
        return self._latest_change > (record.position or record.id) and saw != self.known

    def by_a_later_resume(self, record: Record) -> bool:
        """Whether that change is new work, and not the same work in another order."""
        resumes = self._state.resumes
        return bisect(resumes, self._latest_change) > bisect(resumes, record.position)
