"""The HTTP API for everything but runs, which are in `api_runs`."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any

import anyio.to_thread
from starlette.requests import Request
from starlette.responses import Response

from weft_engine.errors import InvalidValueError, UsageError
from weft_engine.service import settings
from weft_engine.service.run_details import find_blob
from weft_engine.service.scheduling import add_schedule, list_schedules, remove_schedule
from weft_engine.service.statistics import by_workflow, statistics
from weft_engine.service.tasks import Entry, selector_for
from weft_engine.util.json_data import plain
from weft_engine.util.schemas import schema_of
from weft_mcp.web.arguments import body_of, budget_text, fields_of, number, required, switch
from weft_mcp.web.rendering import as_bytes, as_json
from weft_mcp.web.site import site_of


async def meta(request: Request) -> Response:
    """The repository, Weft's version, and the settings in force."""
    return as_json(settings.describe(site_of(request).places))


async def pending(request: Request) -> Response:
    """One page of the open requests of all runs."""
    offset, limit = number(request, "offset", 0), number(request, "limit", 500, 1)
    page = site_of(request).queue.page(offset, limit)
    return as_json(vars(page) | {"next_offset": offset + limit if offset + limit < page.total else None})


async def blob(request: Request) -> Response:
    """The bytes of a blob, from any run."""
    return as_bytes(find_blob(site_of(request).service.store, request.path_params["ref"]))


async def workflows(request: Request) -> Response:
    """The workflows that can be run here."""
    return as_json({"workflows": site_of(request).signatures.entries()})


async def workflow(request: Request) -> Response:
    """One workflow, with the schemas of its input and output."""
    return as_json(await site_of(request).signatures.with_schemas(request.path_params["name"]))


async def workflow_stats(request: Request) -> Response:
    """The statistics of one workflow's recent runs."""
    site = site_of(request)
    name = site.signatures.entry(request.path_params["name"])["name"]
    groups = by_workflow(site.places, site.catalogue.summaries())
    return as_json({"workflow": name, **statistics(groups.of(name)), "unreadable": groups.unreadable})


async def config(request: Request) -> Response:
    """Read the repository's config, or replace it.

    The body of a PUT is the config itself, or has it as `config`, or has the file's `text`.
    """
    places = site_of(request).places
    if request.method == "PUT":
        if not request.headers.get("content-length", "").strip("0") and "transfer-encoding" not in request.headers:
            raise UsageError("The body is missing.", "Send {} to empty the config.")
        body = await body_of(request)
        if body.keys() == {"text"}:
            text = schema_of(str).check(body["text"], "text")
        else:
            text = json.dumps(body["config"] if body.keys() == {"config"} else body, indent=2) + "\n"
        if switch(request, "dry_run"):
            settings.check_config(places, text)
            return as_json({"valid": True})
        settings.write_config(places, text, request.headers.get("if-match", "").strip('"') or None)
    file, parsed = settings.read_config(places), None
    with suppress(ValueError, RecursionError, InvalidValueError):
        parsed = plain(json.loads(file["text"].strip() or "{}"), "config")
    reply = {**file, "config": parsed, "error": settings.describe(places).get("error")}
    return as_json(reply, headers={"ETag": f'"{file["revision"]}"'})


def select_tasks(request: Request, offset: int, limit: int) -> tuple[list[Entry], int]:
    """One page of the tasks that the query asks for, and how many match in all."""
    given = request.query_params
    tags = [tag for typed in given.getlist("tag") for tag in _tags_in(typed)]
    selector = selector_for(list(filter(None, given.getlist("status"))), tags, offset + limit)
    entries, total = site_of(request).backlog.select(given.get("workflow") or None, selector, given.get("q", ""))
    return entries[offset:], total


def _tags_in(typed: str) -> list[str]:
    """The tags that typed text may mean: one tag with a space in it, or several."""
    return [tag for tag in dict.fromkeys([typed.strip(), *typed.replace(",", " ").split()]) if tag]


async def tasks(request: Request) -> Response:
    """One page of tasks."""
    entries, total = select_tasks(request, number(request, "offset", 0), number(request, "limit", 50, 1))
    return as_json({"total": total, "tasks": [entry.as_json() for entry in entries]})


async def task(request: Request) -> Response:
    """Read one task with its notes, change it first on a POST, or delete it."""
    backlog = site_of(request).backlog
    entry = backlog.find(request.path_params["task"])
    if request.method == "DELETE":
        fields = await fields_of(request, {"if_revision": Any})
        return as_json({"deleted": await anyio.to_thread.run_sync(backlog.delete, entry, fields.get("if_revision"))})
    if request.method == "POST":
        entry = await anyio.to_thread.run_sync(backlog.apply_json, entry, await body_of(request))
    return as_json(backlog.with_notes(entry))


async def schedules(request: Request) -> Response:
    """List the schedules, or on a POST add one."""
    site = site_of(request)
    if request.method != "POST":
        return as_json({"schedules": list_schedules(site.places)})
    fields = await fields_of(
        request,
        {"workflow": str, "cron": str, "tz": str, "input": Any, "budget": Any, "on_branch": str},
        name="workflow",
    )
    name, cron = site.signatures.entry(required(fields, "workflow"))["name"], required(fields, "cron")
    budget = budget_text(fields.get("budget"))
    tz, given, on_branch = (fields.get(field) for field in ("tz", "input", "on_branch"))
    return as_json(await add_schedule(site.places, name, cron, tz, given, budget, on_branch))


async def unschedule(request: Request) -> Response:
    """Remove a schedule."""
    return as_json({"removed": remove_schedule(site_of(request).places, request.path_params["schedule"])})
