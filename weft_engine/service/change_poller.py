"""Noticing that a run, a task or a schedule has changed, at a cost that does not grow with the number of runs."""

from __future__ import annotations

import time
from collections import deque
from contextlib import suppress
from itertools import islice
from pathlib import Path

from weft_engine.config.places import Places
from weft_engine.errors import WeftError
from weft_engine.journal.files import FileStore
from weft_engine.reports.catalogue import Catalogue
from weft_engine.service.scheduling import waker_is_missing

INTERVAL = 1.0

_TURN = 40
_Stamp = tuple[int, int] | None


class ChangePoller:
    """Keeps a version number that rises whenever something that a page shows has changed.

    Each poll looks at the runs that have a process, and at all runs if a writer has touched their folder. It also looks
    at a few others in turn, in case something other than Weft has changed a journal.
    """

    def __init__(self, places: Places, catalogue: Catalogue) -> None:
        self._places = places
        self._store = FileStore(places.runs)
        self._others = self._other_stamps()
        self._folder = self._folder_stamp()
        self._stamps = {run_id: self._stamp(run_id) for run_id in self._store.run_ids()}
        ended = {run["run_id"] for run in catalogue.summaries() if "ended_at" in run}
        self._live = self._stamps.keys() - ended
        self._turns = deque(self._stamps)
        self._polled_at = 0.0
        # From the clock, so that a version from before a restart is never taken for this one's.
        self.version = time.time_ns() // 1_000_000
        self.poll()

    def poll(self) -> int:
        """Look for changes to runs, tasks, schedules, the config and the waker, and return the version."""
        if time.monotonic() - self._polled_at >= INTERVAL / 2:
            self._polled_at = time.monotonic()
            if (others := self._other_stamps()) != self._others:
                self._others, self.version = others, self.version + 1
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
        """List the runs again if their folder has been touched, and return whether it has."""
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

    def _folder_stamp(self) -> _Stamp:
        return _stamp_of(self._store.directory)

    def _stamp(self, run_id: str) -> _Stamp:
        return _stamp_of(self._store.directory / run_id / "journal.jsonl")

    def _other_stamps(self) -> tuple[list[_Stamp], bool]:
        paths = self._store.database.path, self._places.home / "schedules", self._places.config
        return [_stamp_of(path) for path in paths if path], waker_is_missing(self._places)

    def _held(self, run_id: str) -> bool:
        with suppress(WeftError):
            return self._store.open(run_id).held()
        return False


def _stamp_of(path: Path) -> _Stamp:
    with suppress(OSError):  # becoming unreadable is a change too, which a listing then explains
        status = path.stat()
        return status.st_size, status.st_mtime_ns
    return None
