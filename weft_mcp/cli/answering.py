"""`weft answer` and `weft signal`."""

from __future__ import annotations

from functools import partial
from typing import Annotated

import anyio
from cyclopts import Parameter

from weft_engine.errors import UsageError
from weft_engine.service.inputs import json_or_text
from weft_engine.service.replies import takes_files
from weft_mcp.cli.asking import answer_in_place, can_ask
from weft_mcp.cli.calling import connect_to
from weft_mcp.cli.following import AttachedRun
from weft_mcp.cli.options import AsJson, Detach, Run, Watch, parse_json, reject_watch_with_detach
from weft_mcp.cli.outcome import conclude, detaching
from weft_mcp.cli.terminal import Terminal


def answer(
    run: Run,
    request: Annotated[str | None, Parameter(help="The request's id, such as h1. Left out, the only open one.")] = None,
    answer: Annotated[
        str | None,
        Parameter(allow_leading_hyphen=True, help="A JSON object; `-` reads stdin. Left out, it is asked for."),
    ] = None,
    /,
    *,
    files: Annotated[
        list[str] | None,
        Parameter(
            negative=(),
            consume_multiple=True,
            help="Approve only these files or folders of the request's patches, named from the repository's root.",
        ),
    ] = None,
    answers: Annotated[
        str | None,
        Parameter(allow_leading_hyphen=True, help="Several answers, as a JSON object by request id; `-` reads stdin."),
    ] = None,
    confirm: Annotated[str | None, Parameter(help="The token that an irreversible approval shows.")] = None,
    watch: Watch = False,
    detach: Detach = False,
    json: AsJson = False,
) -> int:
    """Answer a run's request, as a person."""
    reject_watch_with_detach(watch, detach)
    service, caller, run_id = connect_to(run)
    attached = AttachedRun(service, caller, run_id, Terminal(stderr=True))
    if answers is not None:
        if request is not None or files is not None:
            raise UsageError("--answers goes without a request's id, an answer or --files.", "Put every answer in it.")
        several = parse_json("--answers", answers) or {}
        reply = anyio.run(partial(service.answer, caller, run_id, answers=several, confirm=confirm, wait="0s"))
        return conclude(attached, watch=watch, detach=detach, json=json, refused=reply.get("refused"))
    if answer is None and request and request.lstrip().startswith("{"):
        request, answer = service.open_request(run_id, None)["id"], request
    if answer is not None or files is not None:
        given = {"approved": True} if answer is None else parse_json("The answer", answer)
        if files is not None:
            pending = service.open_request(run_id, request)
            if not takes_files(pending):
                raise UsageError(f"--files is for an approval of patches, and {pending['id']} is not one.")
            request, given = pending["id"], {**given, "files": files} if isinstance(given, dict) else given
        anyio.run(partial(service.answer, caller, run_id, given, request_id=request, confirm=confirm, wait="0s"))
    else:
        pending = service.open_request(run_id, request)
        if not can_ask() and pending["answer_by"] == "person":
            raise UsageError(
                f"Only a person may answer {pending['id']}, and there is no terminal to ask one on.",
                f"An assistant must leave this to its user, who can run `weft answer {run_id} {pending['id']}` "
                "in a terminal of their own, or answer in `weft ui`.",
            )
        if not can_ask():
            raise UsageError("There is no terminal to ask on.", "Give the answer as JSON, after the request's id.")
        try:
            with detaching(run_id):
                answer_in_place(attached.console, service, caller, run_id, pending)
        except EOFError:
            raise UsageError("No answer was sent: the input ended.") from None
    return conclude(attached, watch=watch, detach=detach, json=json)


def signal(
    run: Run,
    name: Annotated[str, Parameter(help="The signal's name. One sent early is kept.")],
    payload: Annotated[str, Parameter(help="A JSON object. Anything else is sent as its `value`.")] = "{}",
    /,
    *,
    watch: Watch = False,
    detach: Detach = False,
    json: AsJson = False,
) -> int:
    """Send a run a signal."""
    reject_watch_with_detach(watch, detach)
    service, caller, run_id = connect_to(run)
    given = parse_json("The payload", payload) if payload.lstrip().startswith("{") else {"value": json_or_text(payload)}
    anyio.run(partial(service.answer, caller, run_id, given, signal=name, wait="0s"))
    return conclude(AttachedRun(service, caller, run_id, Terminal(stderr=True)), watch=watch, detach=detach, json=json)
