"""The requests that wait on someone, across all runs."""

from __future__ import annotations

from dataclasses import dataclass, field

from typing_extensions import TypedDict

from weft_engine.errors import JournalError, NotFoundError
from weft_engine.reports.catalogue import Catalogue
from weft_engine.reports.status import observe
from weft_engine.service.run_details import QueuedRequest, RunDetails


@dataclass(order=True)
class _Entry:
    """One open request. `place` orders it among its run's, and `shown` is loaded when a page first needs it."""

    # Steps that the assistant does come last, so that a fan-out does not bury a person's gate.
    for_agent: bool
    asked_at: float
    run_id: str
    place: int
    id: str
    shown: QueuedRequest | None = field(default=None, compare=False)


class UnreadableRun(TypedDict):
    """A run whose journal cannot be read, and why."""

    run_id: str
    error: str


@dataclass(frozen=True)
class QueuePage:
    """One page of open requests, and how many there are in all. The `unreadable` runs may have more."""

    pending: list[QueuedRequest]
    total: int
    unreadable: list[UnreadableRun]


class Queue:
    """Lists the open requests of all runs. It reads a run's journal again only if that has changed."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._entries: dict[str, tuple[tuple[int, int], list[_Entry]]] = {}

    def page(self, offset: int, limit: int, run_id: str | None = None) -> QueuePage:
        """One page of requests, oldest first, with agents' steps last. With `run_id`, only those of that run."""
        entries: list[_Entry] = []
        damaged: dict[str, str] = {}
        for summary in self._catalogue.summaries():
            if run_id in (None, summary["run_id"]):
                try:
                    if summary["status"] == "damaged":
                        damaged[summary["run_id"]] = summary["error"]
                    elif summary["pending"]:
                        entries += self._entries_of(summary["run_id"])
                    else:
                        self._entries.pop(summary["run_id"], None)
                except JournalError as error:
                    damaged[summary["run_id"]] = str(error)
        wanted = sorted(entries)[offset : offset + limit]
        for entry in sorted(wanted, key=lambda entry: entry.run_id):  # so that each journal is read once
            try:
                entry.shown = entry.shown or RunDetails(self._catalogue, entry.run_id, transient=True).request(entry.id)
            except JournalError as error:
                damaged[entry.run_id] = str(error)
            except NotFoundError:  # removed this very moment
                continue
        pending = [entry.shown for entry in wanted if entry.shown]
        return QueuePage(pending, len(entries), [{"run_id": run, "error": error} for run, error in damaged.items()])

    def _entries_of(self, run_id: str) -> list[_Entry]:
        """A run's open requests. They are cached here, since more runs may wait than the catalogue has readers."""
        stamp = self._catalogue.store.open(run_id).stamp()
        if run_id not in self._entries or self._entries[run_id][0] != stamp:
            observe(reader := self._catalogue.reader(run_id, transient=True))
            waiting = enumerate(reader.state.pending())
            entries = [_Entry(r.kind == "agent", r.opened_at, run_id, place, r.id) for place, r in waiting]
            self._entries[run_id] = stamp, entries
        return self._entries[run_id][1]
