"""A run's page. Each tab reads only what it shows."""

from __future__ import annotations

import time
from collections.abc import Callable

from starlette.requests import Request
from starlette.responses import Response

from weft_engine.errors import reject_unknown
from weft_engine.journal.records import Record
from weft_engine.journal.state import ENDED
from weft_engine.reports import artifacts
from weft_engine.reports.artifacts import Made
from weft_engine.reports.report import render_report
from weft_engine.reports.status import UNCOUNTED, resumed_of, why_held
from weft_engine.reports.step_detail import detail_of, split_result
from weft_engine.reports.steps import StepFilter, nested, phases_of, row_of
from weft_engine.reports.timeline import timeline_of
from weft_engine.reports.tree import in_order
from weft_engine.reports.writes import direct_writers, taken_out, written_by
from weft_engine.service.run_details import RunDetails
from weft_engine.util.json_data import JsonObject
from weft_mcp.web.arguments import number
from weft_mcp.web.diffs import diff_part
from weft_mcp.web.evidence import PART, Evidence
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
    site, tab = site_of(request), request.query_params.get("tab", "steps")
    reject_unknown("tab", [tab], _TABS)
    frame, details = frame_of(site, "runs")[0], site.details(request)
    view, state, facts = details.view, details.state, details.facts
    pending, evidence = details.pending(), Evidence()
    steps = sum(record.kind not in UNCOUNTED for record in view.steps)
    return page(
        request,
        f"run_{tab}.html",
        **frame | {"stream": f"/api/runs/{details.root_id}/events?follow=1&after={state.position}"},
        **_TABS[tab](request, details),
        tab=tab,
        run=facts,
        root_id=details.root_id,
        over=facts["status"] in (*ENDED, "interrupted"),
        since=state.updated_at - details.seconds,
        seconds=details.seconds,
        was_killed=facts["status"] == "interrupted" or (state.was_killed and not view.child),
        error=details.error,
        failed_step=details.failed_step,
        caveats=details.caveats,
        resumed=resumed_of(view),
        held=why_held(state),
        wakes_at=state.wakes_at,
        scripted=view.scripted,
        dropped=len(view.marks("drop")) if view.child else 0,
        counts={
            "steps": steps,
            "views": len(artifacts.standing(view)),
            "changes": len(details.patches) + len(direct_writers(view)),
        },
        cards=[evidence.card(details, details.request(asked)) for asked in pending[:_REQUESTS]],
        more_pending=len(pending[_REQUESTS:]),
    )


async def more_diff(request: Request) -> Response:
    patch = site_of(request).details(request).patch(request.path_params["ref"])
    return page(
        request, "diff_part.html", part=diff_part(patch, number(request, "start", 0), PART), url=request.url.path
    )


def _steps(request: Request, details: RunDetails) -> JsonObject:
    view, chosen = details.view, request.query_params.get("step")
    phases, record = in_order(view), details.step(chosen) if chosen else None
    records = _filter(request).apply(view, [each for members in phases.values() for each in nested(view, members)])
    pager = Pager.of(
        request, _STEPS, len(records), default=records.index(record) // _STEPS + 1 if record in records else 1
    )
    context: JsonObject = {"phases": phases_of(view, phases, records[pager.items]), "pager": pager, "step": None}
    if record is None:
        log = [details.reader.load(mark.content) for mark in view.marks("log")[-_LOG_LINES:]]
        # Only where the page may not have them.
        at_work = StepFilter(status="running").apply(view, view.steps)[:_AT_WORK] if pager.last > 1 else []
        context["at_work"] = [row_of(view, each) | {"depth": 0} for each in at_work]
        return context | {"output": view.output, "log": log, "views": _shown(artifacts.standing(view)[-2:], details)}
    step = detail_of(view, record)
    said = [
        entry | {"attempt": count}
        for count, attempt in enumerate(step["attempts"], 1)
        for entry in (*attempt["transcript"], *([attempt] if "problem" in attempt else ()))
    ]
    # While an agent works, the end of its transcript is the news.
    latest = Pager(1, _SAID, len(said)).last if step["status"] == "running" else 1
    said_pager = Pager.of(request, _SAID, len(said), "said", latest)
    diff = step["patch"] and Evidence().patch(details, step["patch"]["ref"])
    context["result"], context["printed"] = split_result(record.kind, step["output"])
    return context | {"step": step, "said": said[said_pager.items], "said_pager": said_pager, "diff": diff}


def _timeline(request: Request, details: RunDetails) -> JsonObject:
    records = _filter(request).apply(details.view, details.view.steps)
    pager = Pager.of(request, _STEPS, len(records))
    return {
        "pager": pager,
        "timeline": timeline_of(details.view, records[pager.items], time.time()) if records else None,
    }


def _views(request: Request, details: RunDetails) -> JsonObject:
    records = artifacts.standing(details.view)
    pager = Pager.of(request, _VIEWS, len(records))
    return {"pager": pager, "views": _shown(records[pager.items], details)}


def _changes(request: Request, details: RunDetails) -> JsonObject:
    view = details.view
    changes: list[Made | Record] = [*details.patches, *direct_writers(view)]
    pager, evidence = Pager.of(request, _PATCHES, len(changes)), Evidence()
    shown = changes[pager.items]
    return {
        "pager": pager,
        "patches": [(made, evidence.patch(details, made.ref)) for made in shown if isinstance(made, Made)],
        "writes": [written_by(view, record) for record in shown if isinstance(record, Record)],
        "taken_out": [told for told, _ in taken_out(view)],
    }


def _report(request: Request, details: RunDetails) -> JsonObject:
    parts = markdown_pages(render_report(details.view), _REPORT)
    pager = Pager.of(request, 1, len(parts))
    return {"pager": pager, "report": parts[pager.page - 1]}


def _filter(request: Request) -> StepFilter:
    given = request.query_params
    return StepFilter(given.get("q", ""), given.get("status", ""), given.get("phase"))


def _shown(records: list[Record], details: RunDetails) -> list[JsonObject]:
    return [{"id": r.id, "name": details.state.name_of(r), "page": r.label, "slot": r.view.slot} for r in records]


_TABS: dict[str, Callable[[Request, RunDetails], JsonObject]] = {
    "steps": _steps,
    "timeline": _timeline,
    "views": _views,
    "changes": _changes,
    "report": _report,
}
