"""A run's page. Each tab reads only what it shows."""

from __future__ import annotations

from collections.abc import Callable

from starlette.requests import Request
from starlette.responses import Response

from weft_engine.errors import reject_unknown
from weft_engine.service.run_details import RunDetails
from weft_engine.service.run_sections import (
    ChangeList,
    StepFilter,
    StepList,
    TimelineList,
    heading_of,
    log_of,
    running_steps,
    split_result,
    views_of,
)
from weft_engine.util.json_data import JsonObject
from weft_mcp.web.arguments import number
from weft_mcp.web.diffs import PART, PatchPreviews, diff_part
from weft_mcp.web.markup import markdown_pages
from weft_mcp.web.pages import frame_of
from weft_mcp.web.rendering import Pager, page
from weft_mcp.web.site import site_of

_REQUESTS = 2
_STEPS = 100
_AT_WORK = 16
_SAID = 100
_PATCHES = 10
_VIEWS = 10
_LOG_LINES = 50
_REPORT = 50_000


async def run(request: Request) -> Response:
    """A run's page, with the tab that the query names."""
    site, tab = site_of(request), request.query_params.get("tab", "steps")
    reject_unknown("tab", [tab], _TABS)
    frame, details = frame_of(site, "runs")[0], site.details(request)
    pending, previews = details.pending(), PatchPreviews()
    return page(
        request,
        f"run_{tab}.html",
        **frame | {"stream": f"/api/runs/{details.root_id}/events?follow=1&after={details.facts['position']}"},
        **_TABS[tab](request, details),
        tab=tab,
        run=details.facts,
        root_id=details.root_id,
        **vars(heading_of(details)),
        cards=[previews.card(details, details.request(asked)) for asked in pending[:_REQUESTS]],
        more_pending=len(pending[_REQUESTS:]),
    )


async def more_diff(request: Request) -> Response:
    """The next part of a patch, as a fragment that the page appends."""
    patch = site_of(request).details(request).patch(request.path_params["ref"])
    return page(
        request, "diff_part.html", part=diff_part(patch, number(request, "start", 0), PART), url=request.url.path
    )


def _steps(request: Request, details: RunDetails) -> JsonObject:
    chosen = request.query_params.get("step")
    step, steps = details.step_detail(chosen) if chosen else None, StepList(details, _filter(request))
    pager = Pager.of(request, _STEPS, len(steps), default=steps.place_of(step["id"]) // _STEPS + 1 if step else 1)
    context: JsonObject = {"phases": steps.phases(pager.items), "pager": pager, "step": None}
    if step is None:
        # With one page, the running steps are in sight anyway.
        context["at_work"] = running_steps(details, _AT_WORK) if pager.last > 1 else []
        site, output = site_of(request), details.view.output
        return context | {
            "output": output,
            # The API changes only the tasks of the manager's own repository.
            "findings": site.backlog.findings_in(output) if site is site.main else [],
            "log": log_of(details, _LOG_LINES),
            "views": views_of(details)[-2:],
        }
    said = [
        {**entry, "attempt": count}
        for count, attempt in enumerate(step["attempts"], 1)
        for entry in (*attempt["transcript"], *([attempt] if "problem" in attempt else ()))
    ]
    # While an agent works, the last page of its transcript is shown.
    latest = Pager(1, _SAID, len(said)).last if step["status"] == "running" else 1
    said_pager = Pager.of(request, _SAID, len(said), "said", latest)
    diff = step["patch"] and PatchPreviews().patch(details, step["patch"]["ref"])
    context["result"], context["printed"] = split_result(step["kind"], step["output"])
    return context | {"step": step, "said": said[said_pager.items], "said_pager": said_pager, "diff": diff}


def _timeline(request: Request, details: RunDetails) -> JsonObject:
    steps = TimelineList(details, _filter(request))
    pager = Pager.of(request, _STEPS, len(steps))
    return {"pager": pager, "timeline": steps.timeline(pager.items)}


def _views(request: Request, details: RunDetails) -> JsonObject:
    views = views_of(details)
    pager = Pager.of(request, _VIEWS, len(views))
    return {"pager": pager, "views": views[pager.items]}


def _changes(request: Request, details: RunDetails) -> JsonObject:
    changes = ChangeList(details)
    pager, previews = Pager.of(request, _PATCHES, len(changes)), PatchPreviews()
    return {
        "pager": pager,
        "patches": [(made, previews.patch(details, made.ref)) for made in changes.patches(pager.items)],
        "writes": changes.writes(pager.items),
        "landed": sum(made.fate == "landed" for made in details.patches),
        "taken_out": changes.taken_out(),
    }


def _report(request: Request, details: RunDetails) -> JsonObject:
    parts = markdown_pages(details.report(), _REPORT)
    pager = Pager.of(request, 1, len(parts))
    return {"pager": pager, "report": parts[pager.page - 1]}


def _filter(request: Request) -> StepFilter:
    given = request.query_params
    return StepFilter(given.get("q", ""), given.get("status", ""), given.get("phase"))


_TABS: dict[str, Callable[[Request, RunDetails], JsonObject]] = {
    "steps": _steps,
    "timeline": _timeline,
    "views": _views,
    "changes": _changes,
    "report": _report,
}
