"""Finding a run by what a person types, and reading it."""

from __future__ import annotations

from weft_engine.config.places import Places
from weft_engine.errors import UsageError
from weft_engine.journal.files import FileStore
from weft_engine.journal.store import RUN_ID, unknown_run
from weft_engine.reports.comparison import compare
from weft_engine.reports.overview import Follower
from weft_engine.reports.status import observe
from weft_engine.reports.view import RunView
from weft_engine.util.json_data import JsonObject


def full_id(places: Places, typed: str) -> str:
    """For `last`, or the start of an id with or without its `r-`. A child's suffix is kept."""
    start, dot, child = typed.strip().partition(".")
    if RUN_ID.fullmatch(start):
        return start + dot + child
    store = FileStore(places.runs)
    fitting = (name for name in store.run_ids() if start == "last" or name.startswith((start, f"r-{start}")))
    begun = (name for name in fitting if store.open(name).stamp()[0])
    if not start or not (found := next(begun, None)):
        raise unknown_run(typed)
    if start != "last" and (other := next(begun, None)):
        raise UsageError(f'"{start}" fits several runs, such as {found} and {other}.', "Type more of the id.")
    return found + dot + child


def follow(places: Places, run_id: str) -> Follower:
    return Follower(FileStore(places.runs).open(run_id))


def difference(places: Places, before: str, after: str) -> JsonObject:
    return compare(_view(places, before), _view(places, after))


def _view(places: Places, run_id: str) -> RunView:
    root_id, _, child = run_id.partition(".")
    reader = follow(places, root_id)
    return RunView(reader, observe(reader), child)


class NotFoundError(UsageError):
    """A name or an id that means nothing here."""


class StaleError(UsageError):
    """What was to be replaced has changed since it was read."""
