"""`weft run`, `resume`, `replay` and `cancel`."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import anyio
from cyclopts import Parameter

from weft_engine.errors import UsageError
from weft_engine.service.inputs import Listing, find_workflow, flag_of, from_directory, read_flags, read_source
from weft_engine.service.replies import PreviewReply
from weft_engine.service.service import ResumeOptions, StartOptions
from weft_engine.util.json_data import Json, JsonObject
from weft_engine.util.text import counted, listed
from weft_engine.values.budgets import dollars
from weft_mcp.cli.calling import connect, connect_to
from weft_mcp.cli.following import AttachedRun
from weft_mcp.cli.options import (
    AsJson,
    Budget,
    Detach,
    Run,
    Switch,
    Watch,
    parse_json,
    reject_watch_with_detach,
    workflow_names,
)
from weft_mcp.cli.outcome import conclude, detaching, print_needs, summary
from weft_mcp.cli.terminal import Terminal, one_line, print_json, say

Source = Annotated[Path | None, Parameter(help="A file whose code replaces the run's.")]
Reuse = Annotated[Literal["content", "key"], Parameter(help="`key` keeps agent results although prompts changed.")]
Rerun = Annotated[list[str] | None, Parameter(negative="", help="A glob of step keys to run again. May be repeated.")]
RetryFailed = Annotated[Switch, Parameter(help="Also retry the failures that the workflow tolerated.")]


def run(
    *words: Annotated[
        str,
        Parameter(
            name="WORKFLOW",
            completer=workflow_names,
            allow_leading_hyphen=True,
            help="A name or a path, then its input fields as flags. Without one, the config's `default_workflow`.",
        ),
    ],
    input: Annotated[
        str | None, Parameter(allow_leading_hyphen=True, help="All the input as JSON; `-` reads stdin.")
    ] = None,
    budget: Budget = None,
    base_ref: Annotated[str | None, Parameter(help="The git ref that changes are measured from.")] = None,
    on_branch: Annotated[
        str | None, Parameter(help="Work on this new branch from HEAD, in a checkout of its own. Yours never changes.")
    ] = None,
    worker: Annotated[str | None, Parameter(help="Run agents, commands and checks on these workers.")] = None,
    watch: Watch = False,
    detach: Detach = False,
    json: AsJson = False,
    help: Annotated[Switch, Parameter(help="Show this, or after a workflow's name its flags.")] = False,
) -> int:
    """Start a workflow, and stay until it ends or waits."""
    reference, flags = (words[0], words[1:]) if words and not words[0].startswith("-") else (None, words)
    help = help or flags == ("-h",)
    if help and not reference:
        from weft_mcp.cli.app import app

        app.help_print(["run"])
        return 0
    reject_watch_with_detach(watch, detach)
    service, caller = connect()
    path, listing = find_workflow(service.places, reference)
    if help:
        _describe(replace(listing, name=reference or listing.name))
        return 0
    if on_branch is not None and "on_branch" in listing.input:  # the workflow's own parameter wins
        flags, on_branch = (*flags, f"--on-branch={on_branch}"), None
    if worker is not None and "worker" in listing.input:
        flags, worker = (*flags, f"--worker={worker}"), None
    given = from_directory(listing, _input(input, read_flags(listing, flags)), service.places, Path.cwd())
    # The runner does not share this directory, so it is told the file that was found from here.
    options = StartOptions(str(path), input=given, budget=budget, base_ref=base_ref, on_branch=on_branch, worker=worker)
    with detaching(None):
        first = anyio.run(service.run, caller, options, "0s")
    attached = AttachedRun(service, caller, first["run_id"], Terminal(stderr=True))
    return conclude(attached, watch=watch, detach=detach, json=json, first=first)


def resume(
    run: Run,
    /,
    *,
    source: Source = None,
    budget: Budget = None,
    reuse: Reuse = "content",
    rerun: Rerun = None,
    retry_failed: RetryFailed = False,
    fork: Annotated[Switch, Parameter(help="Continue in a new run, and leave this one as it is.")] = False,
    dry_run: Annotated[Switch, Parameter(help="Change nothing: show what would run again, and why.")] = False,
    watch: Watch = False,
    detach: Detach = False,
    json: AsJson = False,
) -> int:
    """Continue a run with today's code. Finished steps are kept."""
    reject_watch_with_detach(watch, detach)
    service, caller, run_id = connect_to(run)
    options = ResumeOptions(read_source(source) if source else None, budget, reuse, rerun or [], retry_failed)
    if dry_run:
        preview = anyio.run(service.dry_run, caller, run_id, options)
        when = "Fix that, then go on" if "error" in preview else "To go on"
        preview["next"] = f"{when} for real, with the same options: weft resume {run_id}"
        (print_json if json else _print_preview)(preview)
        return 0
    with detaching(None):
        first = anyio.run(partial(service.resume, caller, run_id, options, fork=fork, wait="0s"))
    attached = AttachedRun(service, caller, first["run_id"], Terminal(stderr=True))
    return conclude(attached, watch=watch, detach=detach, json=json, first=first)


def replay(
    run: Run,
    /,
    *,
    dry: Annotated[Switch, Parameter(help="Required: a replay changes nothing and pays nothing.")] = False,
    source: Source = None,
    reuse: Reuse = "content",
    rerun: Rerun = None,
    retry_failed: RetryFailed = False,
    json: AsJson = False,
) -> int:
    """Show what a resume would run again, and why."""
    if not dry:
        raise UsageError("A replay is always dry.", "Add --dry, or use `weft resume` to go on for real.")
    return resume(run, source=source, reuse=reuse, rerun=rerun, retry_failed=retry_failed, dry_run=True, json=json)


def cancel(run: Run, /, *, json: AsJson = False) -> None:
    """Stop a run. It stays resumable."""
    service, caller, run_id = connect_to(run)
    reply = anyio.run(service.cancel, caller, run_id)
    if json:
        print_json(reply)
    else:
        say(console := Terminal(), summary(reply))
        print_needs(console, reply)


def _input(text: str | None, flags: JsonObject) -> Json:
    given = {} if text is None else parse_json("--input", text)
    if flags and not isinstance(given, dict):
        raise UsageError("--input must be an object if there are flags too.")
    return given | flags if flags else given


def _describe(listing: Listing) -> None:
    if listing.error:
        raise UsageError(listing.error)
    say(console := Terminal(), f"Usage: weft run {listing.name} [FLAGS]\n", "bold")
    if listing.description:
        say(console, f"{listing.description}\n")
    width = max(map(len, listing.input), default=0) + 2
    for name, declared in listing.input.items():
        say(console, f"  {flag_of(name):<{width}}  {declared}{'  (required)' * (name in listing.required)}")
    say(console, "\n`weft run --help` has the flags that every workflow takes.", "dim")


def _print_preview(preview: PreviewReply) -> None:
    say(console := Terminal(), f"{counted(len(preview['reused']), 'step')} reused, {len(preview['rerun']):,} to run")
    for item in preview["rerun"]:
        last = f" (last time {dollars(item['last_usd'])})" if item["last_usd"] else ""
        say(console, f"  {one_line(item['step'])}: {one_line(item['why'])}{last}", "yellow")
    for name in preview.get("waiting", ()):
        say(console, f"  {one_line(name)}: still waits")
    if undecided := preview.get("undecided"):
        say(console, f"{len(undecided):,} undecided, which cost {dollars(preview.get('undecided_usd', 0))}")
    for landed in preview.get("replaceable", ()):
        told = f"If the landed patch {landed['patch']} is replaced, it is undone in {listed(landed['files'])}"
        say(console, one_line(told), "yellow")
    if "error" in preview:
        say(console, f"It would fail: {preview['error']}", "red")
    say(console, f"{preview['note']}\n{preview['next']}", "dim")
