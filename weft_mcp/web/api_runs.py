"""The HTTP API of runs. Bodies and replies are those of the MCP tools."""

from __future__ import annotations

from itertools import islice
from typing import Any, Literal

from starlette.requests import Request
from starlette.responses import Response

from weft_engine.errors import UsageError
from weft_engine.service.service import ResumeOptions, StartOptions
from weft_engine.util.json_data import JsonObject
from weft_engine.values.controls import Control
from weft_mcp.web.arguments import budget_text, fields_of, number, required, run_query, switch
from weft_mcp.web.rendering import as_bytes, as_json
from weft_mcp.web.site import site_of

_REUSE = Literal["content", "key"]
_START = {
    "workflow": str,
    "source": str,
    "input": Any,
    "budget": Any,
    "base_ref": str,
    "on_branch": str,
    "worker": str,
    "reuse": _REUSE,
}
_ANSWER = {"request_id": str, "signal": str, "answer": Any, "answers": Any, "confirm": str}
_RESUME = {
    "source": str,
    "budget": Any,
    "reuse": _REUSE,
    "rerun": list[str],
    "retry_failed": bool,
    "fork": bool,
    "dry_run": bool,
    "previewed": str,
}


async def runs(request: Request) -> Response:
    """List runs, newest first. Their spend and step counts are included only with `spend=1`."""
    query = run_query(request)
    found = list(islice(query.select(site_of(request).catalogue), query.limit + 1))
    left_out = () if switch(request, "spend") else ("spent", "inherited", "steps")
    listed = [{name: value for name, value in run.items() if name not in left_out} for run in found[: query.limit]]
    return as_json({"runs": listed} | ({"next_cursor": listed[-1]["run_id"]} if found[query.limit :] else {}))


async def start(request: Request) -> Response:
    """Start a workflow, by its name."""
    site, fields = site_of(request), await fields_of(request, _START | {"wait": Any}, name="workflow")
    if "source" in fields:
        raise UsageError("Only registry names are taken here.", "Save the source in .weft/workflows/, and name it.")
    name = site.signatures.entry(required(fields, "workflow"))["name"]
    if fields.get("reuse") == "key":  # "content" is what every run does
        raise UsageError('A new run has no results for reuse="key" to keep.', "Pass it to /resume, each time.")
    options = StartOptions(
        name,
        None,
        fields.get("input"),
        budget_text(fields.get("budget")),
        fields.get("base_ref"),
        on_branch=fields.get("on_branch"),
        worker=fields.get("worker"),
    )
    return as_json(await site.service.run(site.caller, options, fields.get("wait")))


async def state(request: Request) -> Response:
    """Where a run or a child stands."""
    site, details = site_of(request), site_of(request).details(request)
    if details.view.child:
        pending = list(map(details.request, details.pending()))
        return as_json({**details.facts, "pending": pending, "output": details.view.output, "error": details.error})
    reply = await site.service.wait(site.caller, details.root_id, request.query_params.get("wait"))
    return as_json({**site.details(request).facts, **reply})


async def report(request: Request) -> Response:
    """One page of a run's report."""
    site, given = site_of(request), request.query_params
    run_id, offset = site.details(request).view.run_id, number(request, "offset", 0)
    return as_json(site.service.report(site.caller, run_id, given.get("section", "report"), given.get("step"), offset))


async def tree(request: Request) -> Response:
    """A run's steps, by phase."""
    return as_json(site_of(request).details(request).tree())


async def step(request: Request) -> Response:
    """One step in full, by its name or by `id`."""
    details = site_of(request).details(request)
    exact = request.query_params.get("id")  # steps that are no longer used share their names with others
    return as_json(details.step_detail(exact or request.path_params["step"], by_name=not exact))


async def pending(request: Request) -> Response:
    """A run's open requests."""
    details = site_of(request).details(request)
    return as_json({"pending": list(map(details.request, details.pending()))})


async def request_state(request: Request) -> Response:
    """Whether a request is open, answered or closed."""
    return as_json(site_of(request).details(request).request_state(request.path_params["request"]))


async def artifacts(request: Request) -> Response:
    """What a run has written or shown."""
    return as_json({"artifacts": site_of(request).details(request).artifacts()})


async def artifact(request: Request) -> Response:
    """The bytes of one artifact."""
    return as_bytes(site_of(request).details(request).artifact(request.path_params["sha256"]))


async def patch(request: Request) -> Response:
    """A run's patches, with their diffs."""
    return as_json(site_of(request).details(request).changes())


async def answer(request: Request) -> Response:
    """Answer one request or several, or send a signal."""
    site, (run_id, fields) = site_of(request), await _call(request, _ANSWER, id="request_id")
    return as_json(await site.service.answer(site.caller, run_id, **fields))


async def signal(request: Request) -> Response:
    """Send a signal. A payload that is not an object is sent as its `value`."""
    types = {"signal": str, "answer": Any}
    site, (run_id, fields) = site_of(request), await _call(request, types, name="signal", payload="answer")
    name, payload = required(fields, "signal"), fields.pop("answer", {})
    payload = payload if isinstance(payload, dict) else {"value": payload}
    return as_json(await site.service.answer(site.caller, run_id, payload, signal=name, **fields))


async def control(request: Request) -> Response:
    """Steer a run."""
    site, (run_id, fields) = site_of(request), await _call(request, {"action": str, "step": str, "text": str})
    given = Control.parse(required(fields, "action"), fields.get("step"), fields.get("text") or None)
    return as_json(await site.service.control(site.caller, run_id, given, fields.get("wait")))


async def cancel(request: Request) -> Response:
    """Stop a run."""
    site, (run_id, _) = site_of(request), await _call(request, {})
    return as_json(await site.service.cancel(site.caller, run_id))


async def resume(request: Request) -> Response:
    """Resume a run, or with `dry_run` preview that."""
    site, (run_id, fields) = site_of(request), await _call(request, _RESUME)
    wait, fork, dry = fields.pop("wait", None), fields.pop("fork", False), fields.pop("dry_run", False)
    options = ResumeOptions(**fields | {"budget": budget_text(fields.get("budget"))})
    if dry:
        return as_json(await site.service.dry_run(site.caller, run_id, options, bind=True))
    return as_json(await site.service.resume(site.caller, run_id, options, fork=fork, wait=wait))


async def _call(request: Request, types: JsonObject, **aliases: str) -> tuple[str, JsonObject]:
    """Read the run's id from the address, and the fields from the body. The body may repeat the id."""
    run_id = site_of(request).details(request).view.run_id
    fields = await fields_of(request, types | {"run_id": str, "wait": Any}, **aliases)
    if fields.pop("run_id", run_id) != run_id:
        raise UsageError(f"`run_id` is not {run_id}, which the address names.", "Leave it out.")
    return run_id, fields
