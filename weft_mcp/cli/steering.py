"""`weft say`, `skip`, `retry`, `pause` and `undo`."""

from __future__ import annotations

from typing import Annotated

import anyio
from cyclopts import Parameter

from weft_engine.errors import UsageError
from weft_engine.service.replies import RunReply, pause_waits_for
from weft_engine.service.steering import UNDO_UNFINISHED
from weft_engine.values.controls import Control
from weft_mcp.cli import terminal
from weft_mcp.cli.calling import connect_to
from weft_mcp.cli.options import AsJson, Run
from weft_mcp.cli.outcome import detaching, print_needs, summary

Step = Annotated[str | None, Parameter(help="The step's key or name. Left out, the only one that is running.")]
# Long enough for a run to act on a control, so that the summary shows the outcome.
_SETTLE = "1s"
# The exit code of a run that waits.
_UNFINISHED = 3


def say(
    run: Run,
    /,
    *words: Annotated[str, Parameter(name="[STEP] TEXT", help="The agent, and what to tell it in quotes.")],
    step: Annotated[str | None, Parameter(help="The agent's key or name. Left out, the only running one.")] = None,
    text: Annotated[str | None, Parameter(help="What to tell it.")] = None,
    json: AsJson = False,
) -> None:
    """Tell a running agent something, before its next request."""
    rest = list(words)
    if text is None and rest:
        text = rest.pop()
    if step is None and rest:
        step = rest.pop()
    if rest or text is None or (step is None and _names_an_agent(run, text)):
        raise UsageError("Give one message, in quotes.", "Write: weft say RUN [STEP] 'What to tell the agent'")
    send(run, Control.parse("say", step, text), "0s", json=json)


def skip(run: Run, step: Step = None, *, json: AsJson = False) -> None:
    """Stop one step and count it as failed. What it wrote is kept."""
    send(run, Control.parse("skip", step), _SETTLE, json=json)


def retry(
    run: Run,
    step: Step = None,
    text: Annotated[str | None, Parameter(help="For an agent: something to add to its prompt.")] = None,
    *,
    json: AsJson = False,
) -> None:
    """Start one step again. What it wrote is kept."""
    send(run, Control.parse("retry", step, text), _SETTLE, json=json)


def pause(run: Run, *, json: AsJson = False) -> None:
    """Park a run until it is resumed, once what is under way has come to a stop."""
    service, caller, run_id = connect_to(run)
    with detaching(run_id):
        reply = anyio.run(service.control, caller, run_id, Control.parse("pause"), _SETTLE)
        if reply["status"] == "running":
            terminal.say(terminal.Terminal(stderr=True), terminal.one_line(pause_waits_for(reply.get("agents", []))))
            reply = anyio.run(service.wait, caller, run_id, "45s")
    _show(reply, json=json)


def undo(
    run: Run,
    patch: Annotated[str | None, Parameter(help="The key or name of the patch's writer. Left out, all.")] = None,
    *,
    json: AsJson = False,
) -> int:
    """Take what a run landed back out of your files. Your later edits stay, and so do commits."""
    reply = send(run, Control.parse("undo", patch), "10m", json=json)
    return _UNFINISHED if reply["next"].startswith(UNDO_UNFINISHED) else 0


def _names_an_agent(run: str, text: str) -> bool:
    """Whether what was taken for the message is a running agent's name, so that the message itself was left out."""
    service, caller, run_id = connect_to(run)
    return any(agent["step"] == text for agent in anyio.run(service.wait, caller, run_id, "0s").get("agents", ()))


def send(run: str, control: Control, wait: str, *, json: bool) -> RunReply:
    """Send a control, wait up to `wait` for news, and print where the run stands."""
    service, caller, run_id = connect_to(run)
    with detaching(run_id):
        reply = anyio.run(service.control, caller, run_id, control, wait)
    _show(reply, json=json)
    return reply


def _show(reply: RunReply, *, json: bool) -> None:
    if json:
        terminal.print_json(reply)
    else:
        terminal.say(console := terminal.Terminal(), summary(reply))
        print_needs(console, reply)
