"""The `weft` command."""

from __future__ import annotations

import asyncio
import json
import sys
from collections.abc import Coroutine
from importlib.metadata import version
from typing import Any, NoReturn

from cyclopts import App

from weft_engine.values.errors import UsageError, WeftError
from weft_engine.values.wire import JsonObject

_EXIT_CODES = {"complete": 0, "waiting": 3, "running": 3}
_BAD_CALL = 2

app = App(
    name="weft",
    help="Durable multi-agent coding workflows. `weft-mcp` with no arguments serves MCP on stdio.",
    version=lambda: version("weft-mcp"),
)


@app.command
def demo(*, keep: bool = False) -> None:
    """Watch a run in a scratch repository, with scripted agents. It needs no key.

    Parameters
    ----------
    keep
        Leave the scratch repository in place.
    """
    from weft_mcp.cli.demo import run_demo

    _finish(run_demo(keep=keep))


@app.command
def answer(run: str, request: str, answer: str | None = None, /, *, confirm: str | None = None) -> None:
    """Answer a run's request as a person, and wait until the run ends or waits again.

    Parameters
    ----------
    run
        The run's id.
    request
        The request's id, such as h1.
    answer
        A JSON object, such as '{"approved": true}'. Left out, it is asked for.
    confirm
        The token that an irreversible approval shows.
    """
    _finish(_answer(run, request, answer, confirm))


async def _answer(run_id: str, request_id: str, given: str | None, confirm: str | None) -> JsonObject:
    from weft_engine.reports.text import json_text
    from weft_mcp.cli.asking import ask
    from weft_mcp.cli.calling import connect

    service, caller = connect()
    pending = (await service.wait(caller, run_id, "0s"))["pending"]
    if given is None and (request := next((item for item in pending if item["id"] == request_id), None)):
        if not sys.stdin.isatty():
            raise UsageError("There is no terminal to ask on.", "Give the answer as JSON, after the request's id.")
        typed, confirm = ask(request)
        given = json.dumps(typed)
    reply = await service.answer(caller, run_id, given or "{}", request_id=request_id, confirm=confirm)
    print(json_text(reply))
    return reply


def _finish(work: Coroutine[Any, Any, JsonObject]) -> NoReturn:
    from weft_engine.reports.text import visible

    try:
        reply = asyncio.run(work)
    except WeftError as error:
        print(f"weft: {visible(str(error))}", file=sys.stderr)
        sys.exit(_BAD_CALL)
    sys.exit(_EXIT_CODES.get(reply["status"], 1))


app.command("weft_mcp.cli.schedule:schedule", name="schedule", help="Run workflows at set times.")
app.command("weft_mcp.cli.gc:gc", name="gc", help="Remove old finished runs, their pins, and idle worktrees.")
app.command("weft_mcp.cli.task:task", name="task", help="Read and edit the tasks that workflows keep.")
