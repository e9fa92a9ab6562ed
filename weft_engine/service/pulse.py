"""Noticing that some run has changed, at a cost that does not grow with the number of runs."""

from __future__ import annotations

import time
from collections import deque
from contextlib import suppress
from itertools import islice

from weft_engine.service.catalogue import Catalogue
from weft_engine.values.errors import WeftError

INTERVAL = 1.0

_TURN = 40
_Stamp = tuple[int, int] | None


class Pulse:
    """Each beat looks at the runs that have a process, and at all of them once a writer has touched their folder.

    A few more take turns, for a journal that is changed by something other than Weft.
    """

    def __init__(self, catalogue: Catalogue) -> None:
        self._store = catalogue.store
        self._folder = self._folder_stamp()
        self._stamps = {run_id: self._stamp(run_id) for run_id in self._store.run_ids()}
        ended = {run["run_id"] for run in catalogue.summaries() if "ended_at" in run}
        self._live = self._stamps.keys() - ended
        self._turns = deque(self._stamps)
        self._beaten_at = 0.0
        # From the clock, so that a version from before a restart is never taken for this one's.
        self.version = time.time_ns() // 1_000_000
        self.beat()

    def beat(self) -> int:
        """The version, which changes with any run."""
        if time.monotonic() - self._beaten_at >= INTERVAL / 2:
            self._beaten_at = time.monotonic()
            touched = self._relist()
            for run_id in self._stamps if touched else {*self._live, *self._next_in_turn()}:
                self._look_at(run_id)
        return self.version

    def _look_at(self, run_id: str) -> None:
        if (stamp := self._stamp(run_id)) != self._stamps[run_id]:
            self._stamps[run_id] = stamp
            self._live.add(run_id)
            self.version += 1
        elif run_id in self._live and not self._held(run_id):  # it has parked or ended, or was killed
            self._live.remove(run_id)
            self.version += 1

    def _relist(self) -> bool:
        """Whether the folder has been touched."""
        if (folder := self._folder_stamp()) == self._folder:
            return False
        self._folder, known = folder, self._stamps
        self._stamps = {run_id: known.get(run_id) for run_id in self._store.run_ids()}
        if self._stamps.keys() != known.keys():
            self._live &= self._stamps.keys()
            self._turns = deque(self._stamps)
            self.version += 1
        return True

    def _next_in_turn(self) -> list[str]:
        self._turns.rotate(-_TURN)
        return list(islice(self._turns, _TURN))

    def _folder_stamp(self) -> int | None:
        with suppress(OSError):
            return self._store.directory.stat().st_mtime_ns
        return None

    def _stamp(self, run_id: str) -> _Stamp:
        with suppress(OSError):  # becoming unreadable is a change too, which a listing then explains
            status = self._store.directory.joinpath(run_id, "journal.jsonl").stat()
            return status.st_size, status.st_mtime_ns
        return None

    def _held(self, run_id: str) -> bool:
        with suppress(WeftError):
            return self._store.open(run_id).held()
        return False
