"""`weft.list`: the runs, workflows and schedules of a repository, read without running anything."""

from __future__ import annotations

import heapq
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NotRequired, cast, get_args

from typing_extensions import TypedDict

from weft_engine.errors import UsageError, reject_unknown, require_count
from weft_engine.hints import Hint
from weft_engine.journal.state import Status
from weft_engine.journal.store import RUN_ID
from weft_engine.loading.registry import Listing, name_key
from weft_engine.reports.catalogue import Catalogue
from weft_engine.reports.catalogue import CatalogueEntry as CatalogueEntry
from weft_engine.reports.catalogue import DamagedRun as DamagedRun
from weft_engine.reports.stored_files import ListedRun as ListedRun
from weft_engine.service.fitting import fit_items, fit_text, size
from weft_engine.service.scheduling import BriefSchedule, ScheduleEntry
from weft_engine.util.json_data import printable, shorten
from weft_engine.util.text import finds

STATUSES = ("open", *get_args(Status), "damaged")

_OPEN = ("running", "waiting", "interrupted")
_MORE_WORKFLOWS = "workflows:"
_SEARCHED = ("run_id", "workflow", "question", "error")
# The fields of a summary that are left out, since a model pays for every field that it reads.
_DETAILS = ("ended_at", "seconds", "steps", "pending", "inherited", "origin", "was_killed")


class ListedWorkflow(TypedDict):
    """A workflow that can be run here. `input` gives the type and default of each parameter."""

    name: str
    description: str
    input: dict[str, str]
    shadows: NotRequired[str]
    error: NotRequired[str]


class ListReply(TypedDict):
    """The reply of `weft.list`. `next_cursor` leads to older runs, and `cut` says what else was left out."""

    runs: list[ListedRun | DamagedRun]
    workflows: list[ListedWorkflow]
    schedules: list[BriefSchedule]
    cut: NotRequired[str]
    next_cursor: NotRequired[str]


@dataclass(frozen=True)
class Query:
    """Which runs to list. Each word of `text` is looked for in a run's id, workflow, input, question and error.

    With `everywhere`, they are those of every repository on this machine.
    """

    status: str | None = None
    workflow: str | None = None
    limit: int = 20
    cursor: str | None = None
    text: str = ""
    everywhere: bool = False

    def __post_init__(self) -> None:
        reject_unknown("status", filter(None, [self.status]), STATUSES)
        require_count("limit", self.limit, 1)
        if self.cursor and not (RUN_ID.fullmatch(self.cursor) or self.cursor.startswith(_MORE_WORKFLOWS)):
            raise UsageError(f"{self.cursor!r:.80} is not a cursor.", Hint.NEXT_CURSOR)

    def select(self, catalogue: Catalogue, among: list[CatalogueEntry] | None = None) -> Iterator[CatalogueEntry]:
        """All runs that match, newest first. They are taken from `among`, or else from the cursor on."""
        wanted = _OPEN if self.status == "open" else (self.status,)
        for run in catalogue.summaries(self.cursor or None) if among is None else among:
            if (
                (not self.status or run["status"] in wanted)
                and self.names(run["workflow"])
                and self._finds(catalogue, run)
            ):
                yield run

    def names(self, workflow: str | None) -> bool:
        """Whether the query allows this workflow. Only the names are compared, since a run's file may be gone."""
        return not self.workflow or (workflow is not None and name_key(workflow) == name_key(self.workflow))

    def _finds(self, catalogue: Catalogue, run: CatalogueEntry) -> bool:
        if not self.text.strip():
            return True
        return finds(self.text, *(str(run.get(name) or "") for name in _SEARCHED), catalogue.input_words(run))


def list_all(
    runs: Iterator[ListedRun | DamagedRun],
    listings: Sequence[Listing],
    schedules: Sequence[ScheduleEntry],
    query: Query,
    room: int,
) -> ListReply:
    """The reply of `weft.list`, cut to `room` bytes. Workflows take at most half of that, and schedules a fifth."""
    cursor = query.cursor or ""
    only_workflows = cursor.startswith(_MORE_WORKFLOWS)
    named = sorted(listings, key=lambda listing: listing.name)
    entries = [
        _workflow(listing)
        for listing in named
        if query.names(listing.name) and (not only_workflows or listing.name > cursor.partition(":")[2])
    ]
    workflows = fit_items(entries, room - 600 if only_workflows else room // 2)
    reply: ListReply = {"runs": [], "workflows": workflows, "schedules": []}
    if workflows and len(workflows) < len(entries):
        more = _MORE_WORKFLOWS + workflows[-1]["name"]
        reply["cut"] = f'{len(entries) - len(workflows)} more workflows: call weft.list with cursor="{more}".'
    if not cursor:
        shown = [brief for brief in map(_schedule, schedules) if query.names(brief.get("workflow"))]
        reply["schedules"] = fit_items(shown, room // 5)
        if left_out := len(shown) - len(reply["schedules"]):
            reply["cut"] = f"{reply.get('cut', '')} {left_out} more schedules: `weft schedule ls` shows all.".lstrip()
    room -= size(reply) + 60
    for summary in () if only_workflows else runs:
        if len(reply["runs"]) == query.limit or (reply["runs"] and size(summary) > room):
            reply["next_cursor"] = reply["runs"][-1]["run_id"]
            break
        reply["runs"].append(summary)
        room -= size(summary) + 2
    return reply


def _workflow(listing: Listing) -> ListedWorkflow:
    fields = {name: shorten(text, 120) for name, text in list(listing.input.items())[:20]}
    entry: ListedWorkflow = {"name": listing.name, "description": shorten(listing.summary, 300), "input": fields}
    if listing.shadows:
        entry["shadows"] = listing.shadows
    if listing.error:
        entry["error"] = shorten(listing.error, 300)
    return entry


def _schedule(entry: ScheduleEntry) -> BriefSchedule:
    kept = {name: value for name, value in entry.items() if value or (name == "input" and value is not None)}
    short = cast(BriefSchedule, kept)
    if "input" in short and size(short["input"]) > 120:
        short["input"] = fit_text(json.dumps(short["input"], ensure_ascii=False), 120) + "…"
    if (last := short.get("last_firing")) and last["reason"]:
        short["last_firing"] = last | {"reason": shorten(last["reason"], 200)}
    return short


def pending_count(run: CatalogueEntry) -> int:
    """How many requests are known to be open in a run."""
    return 0 if run["status"] == "damaged" else run["pending"]


def of_repositories(catalogues: Mapping[Path, Catalogue], query: Query) -> Iterator[ListedRun | DamagedRun]:
    """The runs that match in these repositories, newest first, each with its `repository`."""

    def located(root: Path) -> Iterator[ListedRun | DamagedRun]:
        for run in of_catalogue(catalogues[root], query):
            run["repository"] = printable(str(root))
            yield run

    return heapq.merge(*map(located, catalogues), key=lambda run: run["run_id"], reverse=True)


def of_catalogue(catalogue: Catalogue, query: Query) -> Iterator[ListedRun | DamagedRun]:
    """The runs that match in one repository, newest first."""
    for summary in query.select(catalogue):
        yield cast(ListedRun | DamagedRun, {name: value for name, value in summary.items() if name not in _DETAILS})
