"""`weft.list`: the runs, workflows and schedules of a repository, read without running anything."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import get_args

from weft_engine.errors import UsageError, reject_unknown, require_count
from weft_engine.hints import Hint
from weft_engine.journal.state import Status
from weft_engine.journal.store import RUN_ID
from weft_engine.loading.registry import Listing, name_key
from weft_engine.reports.text import finds
from weft_engine.service.catalogue import Catalogue
from weft_engine.service.replies import fitting, fitting_items, size
from weft_engine.util.json_data import JsonObject, shorten

STATUSES = ("open", *get_args(Status), "damaged")

_OPEN = ("running", "waiting", "interrupted")
_MORE_WORKFLOWS = "workflows:"
_SEARCHED = ("run_id", "workflow", "question", "error")
# A model pays for every field that it reads.
_DETAILS = ("ended_at", "seconds", "steps", "pending", "inherited", "origin", "was_killed")


@dataclass(frozen=True)
class Query:
    """Each word of `text` is looked for in a run's id, workflow, input, question and error."""

    status: str | None = None
    workflow: str | None = None
    limit: int = 20
    cursor: str | None = None
    text: str = ""

    def __post_init__(self) -> None:
        reject_unknown("status", filter(None, [self.status]), STATUSES)
        require_count("limit", self.limit, 1)
        if self.cursor and not (RUN_ID.fullmatch(self.cursor) or self.cursor.startswith(_MORE_WORKFLOWS)):
            raise UsageError(f"{self.cursor!r:.80} is not a cursor.", Hint.NEXT_CURSOR)

    def select(self, catalogue: Catalogue, among: list[JsonObject] | None = None) -> Iterator[JsonObject]:
        """The summaries that match, newest first, with no limit: of `among`, or else of all from the cursor on."""
        wanted = _OPEN if self.status == "open" else (self.status,)
        for run in catalogue.summaries(self.cursor or None) if among is None else among:
            if (
                (not self.status or run["status"] in wanted)
                and self.names(run["workflow"])
                and self._finds(catalogue, run)
            ):
                yield run

    def names(self, workflow: str | None) -> bool:
        """By spelling alone, since the workflow of a run may be inline code, or gone."""
        return not self.workflow or (workflow is not None and name_key(workflow) == name_key(self.workflow))

    def _finds(self, catalogue: Catalogue, run: JsonObject) -> bool:
        if not self.text.strip():
            return True
        return finds(self.text, *(run.get(name) or "" for name in _SEARCHED), catalogue.input_words(run))


def list_all(
    catalogue: Catalogue,
    listings: Sequence[Listing],
    schedules: Sequence[JsonObject],
    query: Query,
    room: int,
) -> JsonObject:
    cursor = query.cursor or ""
    only_workflows = cursor.startswith(_MORE_WORKFLOWS)
    named = sorted(listings, key=lambda listing: listing.name)
    entries = [
        _workflow(listing)
        for listing in named
        if query.names(listing.name) and (not only_workflows or listing.name > cursor.partition(":")[2])
    ]
    workflows = fitting_items(entries, room - 600 if only_workflows else room // 2)
    reply: JsonObject = {"runs": [], "workflows": workflows, "schedules": []}
    if workflows and len(workflows) < len(entries):
        more = _MORE_WORKFLOWS + workflows[-1]["name"]
        reply["cut"] = f'{len(entries) - len(workflows)} more workflows: call weft.list with cursor="{more}".'
    if not cursor:
        shown = [_schedule(entry) for entry in schedules if query.names(entry.get("workflow"))]
        reply["schedules"] = fitting_items(shown, room // 5)
        if left_out := len(shown) - len(reply["schedules"]):
            reply["cut"] = f"{reply.get('cut', '')} {left_out} more schedules: `weft schedule ls` shows all.".lstrip()
    room -= size(reply) + 60
    for summary in () if only_workflows else _runs(catalogue, query):
        if len(reply["runs"]) == query.limit or (reply["runs"] and size(summary) > room):
            reply["next_cursor"] = reply["runs"][-1]["run_id"]
            break
        reply["runs"].append(summary)
        room -= size(summary) + 2
    return reply


def _workflow(listing: Listing) -> JsonObject:
    fields = {name: shorten(text, 120) for name, text in list(listing.input.items())[:20]}
    entry = {"name": listing.name, "description": shorten(listing.summary, 300), "input": fields}
    if listing.shadows:
        entry["shadows"] = listing.shadows
    return entry | ({"error": shorten(listing.error, 300)} if listing.error else {})


def _schedule(entry: JsonObject) -> JsonObject:
    short = {name: value for name, value in entry.items() if value or (name == "input" and value is not None)}
    if "input" in short and size(short["input"]) > 120:
        short["input"] = fitting(json.dumps(short["input"], ensure_ascii=False), 120) + "…"
    if (last := short.get("last_firing")) and last["reason"]:
        short["last_firing"] = last | {"reason": shorten(last["reason"], 200)}
    return short


def _runs(catalogue: Catalogue, query: Query) -> Iterator[JsonObject]:
    for summary in query.select(catalogue):
        yield {name: value for name, value in summary.items() if name not in _DETAILS}
