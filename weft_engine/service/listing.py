"""`weft.list`: the runs and the workflows of a repository, read without running anything."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import get_args

from weft_engine.journal.files import FileStore
from weft_engine.journal.reader import Reader
from weft_engine.journal.state import Status
from weft_engine.journal.store import RUN_ID
from weft_engine.loading.registry import Listing
from weft_engine.reports.projections import restore_projections, stored_summary, summarize
from weft_engine.reports.status import observe
from weft_engine.service.replies import fitting_items, size
from weft_engine.values.errors import JournalError, UsageError, reject_unknown, require_count
from weft_engine.values.wire import JsonObject, shorten

STATUSES = ("open", *get_args(Status), "damaged")

_OPEN = ("running", "waiting", "interrupted")
_MORE_WORKFLOWS = "workflows:"


@dataclass(frozen=True)
class Query:
    status: str | None = None
    workflow: str | None = None
    limit: int = 20
    cursor: str | None = None


def list_all(
    store: FileStore, reader_of: Callable[[str], Reader], listings: Sequence[Listing], query: Query, room: int
) -> JsonObject:
    reject_unknown("status", filter(None, [query.status]), STATUSES)
    require_count("limit", query.limit, 1)
    cursor = query.cursor or ""
    if cursor and not (RUN_ID.fullmatch(cursor) or cursor.startswith(_MORE_WORKFLOWS)):
        raise UsageError(f"{cursor!r:.80} is not a cursor.", "Pass the `next_cursor` of an earlier reply.")
    only_workflows = cursor.startswith(_MORE_WORKFLOWS)
    named = sorted(listings, key=lambda listing: listing.name)
    entries = [
        _workflow(listing)
        for listing in named
        if query.workflow in (None, listing.name) and (not only_workflows or listing.name > cursor.partition(":")[2])
    ]
    workflows = fitting_items(entries, room - 600 if only_workflows else room // 2)
    reply: JsonObject = {"runs": [], "workflows": workflows, "schedules": []}
    if workflows and len(workflows) < len(entries):
        more = _MORE_WORKFLOWS + workflows[-1]["name"]
        reply["cut"] = f'{len(entries) - len(workflows)} more workflows: call weft.list with cursor="{more}".'
    room -= size(reply) + 60
    for summary in () if only_workflows else _runs(store, reader_of, query):
        if len(reply["runs"]) == query.limit or (reply["runs"] and size(summary) > room):
            reply["next_cursor"] = reply["runs"][-1]["run_id"]
            break
        reply["runs"].append(summary)
        room -= size(summary) + 2
    return reply


def _workflow(listing: Listing) -> JsonObject:
    fields = {name: shorten(text, 120) for name, text in list(listing.input.items())[:20]}
    entry = {"name": listing.name, "description": shorten(listing.summary, 300), "input": fields}
    return entry | ({"error": shorten(listing.error, 300)} if listing.error else {})


def _runs(store: FileStore, reader_of: Callable[[str], Reader], query: Query) -> Iterator[JsonObject]:
    wanted = _OPEN if query.status == "open" else (query.status,)
    for run_id in store.run_ids():
        if query.cursor and run_id >= query.cursor:
            continue
        try:
            summary = stored_summary(store.open(run_id)) or _fresh_summary(reader_of(run_id))
        except JournalError as error:
            summary = {"run_id": run_id, "workflow": None, "status": "damaged", "error": str(error)}
        except UsageError:  # it is only just being started, or never was
            continue
        if (not query.status or summary["status"] in wanted) and query.workflow in (
            None,
            summary["workflow"],
        ):
            yield summary


def _fresh_summary(reader: Reader) -> JsonObject:
    status = observe(reader)
    if reader.state.position == 0:
        raise UsageError("The run has not begun.")
    if not reader.storage.held():
        restore_projections(reader, status)
    return summarize(reader, status)
