"""The manager's pages, except those of a single run, which are in `run_pages`."""

from __future__ import annotations

from contextlib import suppress
from itertools import islice
from typing import get_args

from starlette.requests import Request
from starlette.responses import Response

from weft_engine.errors import WeftError
from weft_engine.service import settings as configuration
from weft_engine.service import workers
from weft_engine.service.listing import STATUSES, CatalogueEntry, Query, of_repositories, pending_count
from weft_engine.service.run_details import RunDetails
from weft_engine.service.scheduling import list_schedules, waker_is_missing
from weft_engine.service.statistics import by_workflow, durations_of, statistics, total_spent
from weft_engine.service.tasks import TaskPriority, TaskStatus
from weft_engine.util.json_data import JsonObject
from weft_mcp.web import api, charts
from weft_mcp.web.arguments import number, run_query
from weft_mcp.web.diffs import PatchPreviews
from weft_mcp.web.rendering import Pager, page
from weft_mcp.web.site import ON_A_PAGE, Site, site_of

_REQUESTS = 10
_RUNS = 50
_TASKS = 50


def frame_of(site: Site, section: str) -> tuple[JsonObject, list[CatalogueEntry]]:
    """Return the template values for the frame around a page in `section`, and the summaries of all runs."""
    version = site.version(poll=False)  # first, so that no change can fall between the page and its stream
    summaries = list(site.catalogue.summaries())
    frame = {
        "section": section,
        "root": site.places.root,
        "waiting": sum(pending_count(run) for run in summaries),
        "stream": f"/api/changes?after={version}",
    }
    return frame, summaries


def problem(request: Request, status: int, text: str) -> Response:
    """The page for an error."""
    site = site_of(request)
    frame = {"section": "", "root": site.places.root, "waiting": 0, "stream": ""}
    with suppress(WeftError):  # it may be the list of runs that cannot be read
        frame = frame_of(site, "")[0]
    return page(request, "problem.html", status, **frame, status=status, text=text)


async def queue(request: Request) -> Response:
    """The open requests of all runs, oldest first."""
    site, only = site_of(request), request.query_params.get("run") or None
    frame, summaries = frame_of(site, "queue")
    pager = Pager.of(request, _REQUESTS, sum(pending_count(run) for run in summaries if only in (None, run["run_id"])))
    found = site.queue.page(pager.items.start, pager.size, only)
    others = {other.places.root: other.catalogue for other in site.service.others()}
    previews = PatchPreviews()
    details_cache = {
        asked["run_id"]: RunDetails(site.catalogue, asked["run_id"], wording=ON_A_PAGE) for asked in found.pending
    }
    return page(
        request,
        "queue.html",
        **frame,
        cards=[previews.card(details_cache[asked["run_id"]], asked) for asked in found.pending],
        caveats={run_id: details.caveats for run_id, details in details_cache.items()},
        scripted={run_id for run_id, details in details_cache.items() if details.view.scripted},
        pager=pager,
        unreadable=found.unreadable,
        runs=len(summaries),
        elsewhere=[
            run for run in islice(of_repositories(others, Query("open")), _RUNS) if only in (None, run["run_id"])
        ],
    )


async def runs(request: Request) -> Response:
    """The list of runs."""
    site = site_of(request)
    frame, summaries = frame_of(site, "runs")
    found = list(run_query(request).select(site.catalogue, summaries))
    pager = Pager.of(request, _RUNS, len(found))
    return page(
        request,
        "runs.html",
        **frame,
        runs=found[pager.items],
        pager=pager,
        statuses=STATUSES,
        names=sorted({run["workflow"] for run in summaries if run["workflow"]}),
        spent=total_spent(found),
        any_runs=bool(summaries),
        unreadable=[run for run in summaries if run["status"] == "damaged"],
    )


async def workflows(request: Request) -> Response:
    """The list of workflows, with their statistics."""
    site = site_of(request)
    frame, summaries = frame_of(site, "workflows")
    groups = by_workflow(site.places, summaries)
    listed = [(entry, statistics(groups.of(entry["name"]))) for entry in site.signatures.entries()]
    return page(request, "workflows.html", **frame, workflows=listed, unreadable=groups.unreadable)


async def workflow(request: Request) -> Response:
    """One workflow: its statistics, and the form that starts it."""
    site = site_of(request)
    frame, summaries = frame_of(site, "workflows")
    entry, groups = site.signatures.entry(request.path_params["name"]), by_workflow(site.places, summaries)
    own = groups.of(entry["name"])
    durations = durations_of(own)
    return page(
        request,
        "workflow.html",
        **frame,
        workflow=entry,
        stats=statistics(own),
        histogram=charts.histogram(durations) if durations else None,
        unreadable=groups.unreadable,
    )


async def tasks(request: Request) -> Response:
    """The list of tasks, beside the one that is chosen."""
    site, chosen = site_of(request), request.query_params.get("task")
    frame = frame_of(site, "tasks")[0]
    entries, total = api.select_tasks(request, (number(request, "page", 1, 1) - 1) * _TASKS, _TASKS)
    pager = Pager.of(request, _TASKS, total)
    if total and not entries:
        entries, _ = api.select_tasks(request, pager.items.start, _TASKS)
    return page(
        request,
        "tasks.html",
        **frame,
        tasks=[entry.as_json() for entry in entries],
        pager=pager,
        chosen=site.backlog.with_notes(site.backlog.find(chosen)) if chosen else None,
        names=site.backlog.workflows(),
        statuses=get_args(TaskStatus),
        priorities=get_args(TaskPriority),
    )


async def schedules(request: Request) -> Response:
    """The list of schedules, and the form that adds one."""
    site = site_of(request)
    names = [entry["name"] for entry in site.signatures.entries()]
    return page(
        request,
        "schedules.html",
        **frame_of(site, "schedules")[0],
        schedules=list_schedules(site.places),
        names=names,
        waker_is_missing=waker_is_missing(site.places),
    )


async def settings(request: Request) -> Response:
    """The settings in force, and the editor for the repository's config."""
    site = site_of(request)
    file, meta = configuration.read_config(site.places), configuration.describe(site.places)
    groups = [] if "error" in meta else await workers.groups()
    return page(request, "settings.html", **frame_of(site, "settings")[0], file=file, meta=meta, workers=groups)
