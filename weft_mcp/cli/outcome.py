"""How a command that moves a run ends: the output on stdout, the rest on stderr, and an exit code."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.text import Text

from weft_engine.service.replies import PendingRequest, RunReply, quiet_agents, with_prompt_once
from weft_engine.util.markdown import visible
from weft_engine.util.text import counted, json_text
from weft_engine.values.budgets import dollars
from weft_mcp.cli.asking import heading
from weft_mcp.cli.following import AttachedRun
from weft_mcp.cli.terminal import STYLES, Terminal, one_line, print_json, print_rendered, say

_EXIT_CODES = {"complete": 0, "waiting": 3, "running": 3}
# The exit code of any mistake in a command.
_REFUSED = 2
_NOT_OK = 4
_REQUESTS_SHOWN = 10
_PROMPT_SHOWN = 200


def exit_code(reply: RunReply) -> int:
    """0 for a complete run, 4 if it is not ok, 3 for one that goes on or waits, and otherwise 1."""
    return _NOT_OK if reply.get("ok") is False else _EXIT_CODES.get(reply["status"], 1)


@contextmanager
def detaching(run_id: str | None) -> Iterator[None]:
    """On Ctrl-C, say that the run goes on and how to come back. `run_id` is `None` while it is being started."""
    try:
        yield
    except KeyboardInterrupt:
        ways = f"  Come back: weft status {run_id}\n  Stop it:   weft cancel {run_id}"
        told = f"Detached. The run is not stopped.\n{ways}" if run_id else "It may have begun: `weft ls` shows."
        say(Terminal(stderr=True), f"\n{told}")
        raise


def conclude(
    run: AttachedRun,
    *,
    watch: bool,
    detach: bool,
    json: bool,
    first: RunReply | None = None,
    refused: dict[str, str] | None = None,
) -> int:
    """Stay with the run as the flags ask, print how it stands, and return the exit code.

    `first` is the reply to a start or a resume. It says whose account may pay, which is shown before any waiting.
    `refused` has the reasons for answers that were not taken, which make the command fail.
    """
    announced = first.get("billing", {}) if first else {}
    if not json:
        _print_billing(run.console, announced, "Any step on {} will bill {}.")
    for request_id, why in (refused or {}).items():
        say(run.console, one_line(f"The answer to {request_id} was not taken: {why}"), "red")
    with detaching(run.run_id):
        reply = run.now() if detach else run.watch() if watch else run.settle()
    if refused:
        reply["refused"] = refused
    if json:
        ahead = announced if reply["status"] in ("running", "waiting") else {}
        print_json(reply | {"billing": ahead | reply.get("billing", {})} if ahead else reply)
    else:
        if not watch:
            say(run.console, summary(reply))
        if detach:
            print(run.run_id, flush=True)
        else:
            print_result(run.console, reply)
        unannounced = {name: account for name, account in reply.get("billing", {}).items() if name not in announced}
        print_needs(run.console, reply | {"billing": unannounced})
    if refused:
        return _REFUSED
    return 0 if detach and reply["status"] in _EXIT_CODES else exit_code(reply)


def summary(reply: RunReply) -> Text:
    """One line with the run's status, steps and cost."""
    progress, status = reply["progress"], reply["status"]
    facts = [f"{counted(progress['done'], 'step')} done", dollars(reply["spent"]["usd"])]
    facts += [f"{progress['failed']:,} failed"] if progress["failed"] else []
    if resumed := reply.get("resumed"):
        facts.append(f"{resumed['kept']:,} kept and {resumed['ran']:,} run since the resume")
    facts += [f"on the branch {one_line(reply['branch'])}"] if "branch" in reply else []
    facts += ["scripted agents"] if reply.get("scripted") else []
    title = f"{one_line(reply['workflow'])} {reply['run_id']} "
    state = ("complete, but not ok", "red") if reply.get("ok") is False else (status, STYLES.get(status, ""))
    return Text.assemble(title, state, f": {', '.join(facts)}")


def print_result(console: Console, reply: RunReply) -> None:
    """Print the summary for a person, and the output. At a terminal, the summary takes the output's place."""
    screen = Terminal()
    if text := reply.get("summary"):
        print_rendered(screen if screen.is_terminal else console, text)
    if (output := reply.get("output")) is not None and not (text and screen.is_terminal):
        print(visible(output) if isinstance(output, str) else json_text(output), flush=True)


def _print_billing(console: Console, billing: dict[str, str], sentence: str) -> None:
    for provider, account in billing.items():
        say(console, one_line(sentence.format(provider, account)), "dim")


def _prompt_in_brief(request: PendingRequest) -> str:
    """The start and the end of an agent's prompt. Those of a fan-out mostly differ at the end."""
    prompt, half = with_prompt_once(request)["question"], _PROMPT_SHOWN // 2
    return prompt if len(prompt) <= _PROMPT_SHOWN else f"{prompt[:half]}…{prompt[-half:]}"


def print_needs(console: Console, reply: RunReply) -> None:
    """Print who pays, the caveats, what failed, quiet agents, the open requests and what to type next."""
    _print_billing(console, reply.get("billing", {}), "{} bills {}.")
    for provider, windows in reply.get("plan_usage", {}).items():
        used = ", and ".join(f"{share:.0%} of its {name} allowance" for name, share in windows.items())
        say(console, one_line(f"The plan of {provider} last stood at {used}."), "dim")
    for caveat in reply.get("caveats", ()):
        say(console, one_line(caveat), "yellow")
    for failure in reply.get("failures", ()):
        say(console, one_line(failure), "red")
    if error := reply.get("error"):
        say(console, ": ".join(filter(None, [error["where"], error["step"], error["message"]])), "red")
        if error["hint"]:
            say(console, error["hint"])
    if quiet := quiet_agents(reply.get("agents", [])):
        say(console, one_line(quiet), "yellow")
    for request in reply["pending"][:_REQUESTS_SHOWN]:
        question = _prompt_in_brief(request) if request["kind"] == "agent" else request["question"]
        say(console, f"{heading(request)} {one_line(question)}", "yellow")
        if request["kind"] == "budget":  # a new total cannot be chosen without the forecast
            say(console, one_line(request.get("detail", "")))
    if rest := reply["pending"][_REQUESTS_SHOWN:]:
        say(console, f"… and {counted(len(rest), 'more request')}", "yellow")
    say(console, reply["next"], "dim")
