"""Listing a repository's runs. A journal is read again only as far as it has changed."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal, NotRequired

from typing_extensions import TypedDict

from weft_engine.errors import JournalError, UsageError
from weft_engine.journal.reader import Reader
from weft_engine.journal.store import RunStorage, RunStore
from weft_engine.reports.events import input_of
from weft_engine.reports.status import observe
from weft_engine.reports.stored_files import RunSummary, restore_projections, stored_summary, summarize
from weft_engine.util.json_data import Json
from weft_engine.util.text import brief

_READERS_KEPT = 64


class DamagedRun(TypedDict):
    """What a list has in the place of a run whose journal cannot be read."""

    run_id: str
    workflow: None
    status: Literal["damaged"]
    error: str
    repository: NotRequired[str]


CatalogueEntry = RunSummary | DamagedRun


class Catalogue:
    """A cache of the readers and summaries of runs. A summary is used only while its journal is unchanged."""

    def __init__(self, store: RunStore) -> None:
        self.store = store
        self._readers: OrderedDict[str, Reader] = OrderedDict()
        self._known: dict[str, tuple[RunStorage, tuple[int, int], RunSummary]] = {}
        self._inputs: dict[str, str] = {}

    def reader(self, run_id: str, *, transient: bool = False) -> Reader:
        """The cached reader of a run. It may be behind the journal: `observe` brings it up to date.

        Set `transient` when going through many runs. Such a reader is evicted first, so the pass does not empty the
        cache.
        """
        if run_id not in self._readers:
            reader = Reader(self.store.open(run_id))
            if len(self._readers) == _READERS_KEPT:
                self._readers.popitem(last=False)
            self._readers[run_id] = reader
            self._readers.move_to_end(run_id, last=False)
        if not transient:
            self._readers.move_to_end(run_id)
        return self._readers[run_id]

    def summaries(self, before: str | None = None) -> Iterator[CatalogueEntry]:
        """The runs, newest first. With `before`, only those older than that id. Copy one before changing it."""
        for run_id in self.store.run_ids():
            if before is None or run_id < before:
                try:
                    yield self._summary(run_id)
                except JournalError as error:
                    yield {"run_id": run_id, "workflow": None, "status": "damaged", "error": str(error)}
                except UsageError:  # it is only just being started, or never was
                    continue

    def input_words(self, summary: CatalogueEntry) -> str:
        """The words of a run's whole input, for a search. A summary has only the start of a long input."""
        run_id, given = summary["run_id"], summary.get("input")
        if not (isinstance(given, str) and given.endswith("…")):
            return _words(given)
        if run_id not in self._inputs:
            with suppress(JournalError, UsageError, ValueError):  # it has been removed or damaged just now
                self._inputs[run_id] = _words(given, input_of(self.store.open(run_id)))
        return self._inputs.get(run_id, given)

    def _summary(self, run_id: str) -> RunSummary:
        if known := self._known.get(run_id):
            run, stamp, summary = known
            status = summary["status"]
            if stamp == run.stamp() and (
                status not in ("running", "interrupted") or run.held() == (status == "running")
            ):
                return summary
        run = self.store.open(run_id)
        stamp = run.stamp()
        summary = stored_summary(run) or _folded_summary(self.reader(run_id, transient=not run.held()))
        self._known[run_id] = run, stamp, summary
        return summary


def _words(*values: Json) -> str:
    """The distinct words of these values, both as a row shows them and as they were given."""
    texts = [text for value in values for text in (brief(value), *_strings(value))]
    return " ".join(dict.fromkeys(" ".join(texts).split()))


def _strings(value: Json) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)


def _folded_summary(reader: Reader) -> RunSummary:
    status = observe(reader)
    if reader.state.position == 0:
        raise UsageError("The run has not begun.")
    if not reader.storage.held():
        restore_projections(reader, status)
    return summarize(reader, status)
