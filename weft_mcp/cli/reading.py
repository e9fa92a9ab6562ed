"""The commands that only read: `weft ls`, `status`, `report`, `explain` and `diff`."""

from __future__ import annotations

import time
from datetime import datetime
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter
from rich.text import Text

from weft_engine.errors import UsageError
from weft_engine.service.comparison import compare_runs, render_comparison
from weft_engine.service.listing import STATUSES, DamagedRun, ListedRun, Query
from weft_engine.service.run_ids import full_id
from weft_engine.values.budgets import dollars
from weft_mcp.cli.calling import connect, connect_to
from weft_mcp.cli.drawing import clock
from weft_mcp.cli.following import AttachedRun
from weft_mcp.cli.options import AsJson, Run, Switch, workflow_names
from weft_mcp.cli.outcome import detaching, exit_code, print_needs, print_result
from weft_mcp.cli.terminal import STYLES, Terminal, diff_text, one_line, print_document, print_json, say


def ls(
    *,
    status: Annotated[str | None, Parameter(help=f"Only runs in this state: {', '.join(STATUSES)}.")] = None,
    workflow: Annotated[
        str | None, Parameter(completer=workflow_names, help="Only this workflow and its runs.")
    ] = None,
    limit: Annotated[int, Parameter(alias="-n", help="How many runs.")] = 20,
    cursor: Annotated[str | None, Parameter(help="Only runs older than this one.")] = None,
    all: Annotated[Switch, Parameter(help="The runs of every repository on this machine.")] = False,
    json: AsJson = False,
) -> None:
    """List runs, newest first, and workflows."""
    service, caller = connect()
    reply = service.list(caller, Query(status, workflow, limit, cursor, everywhere=all))
    if json:
        print_json(reply)
        return
    console = Terminal()
    if reply["runs"]:
        titles, table = ["RUN", "WORKFLOW", "STATUS", "AGE", "COST", "ASKS"], list(map(_run_row, reply["runs"]))
        if all:
            titles.insert(1, "REPOSITORY")
            for row, run in zip(table, reply["runs"], strict=True):
                row.insert(1, run["repository"].replace(f"{Path.home()}/", "~/", 1))
        _print_table(console, titles, table)
    else:
        say(console, "No runs fit." if status or workflow or cursor else "No runs yet. Start one: weft run WORKFLOW")
    if "next_cursor" in reply:
        say(console, f"For older runs, add: --cursor {reply['next_cursor']}", "dim")
    if reply["workflows"] and not (status or cursor or all):
        console.print()
        rows = [[item["name"], item.get("error") or item["description"]] for item in reply["workflows"]]
        _print_table(console, ["WORKFLOW", "DESCRIPTION"], rows)


def status(
    run: Run = "last",
    /,
    *,
    watch: Annotated[bool | None, Parameter(help="Follow the run. On by default at a terminal.")] = None,
    json: AsJson = False,
) -> int:
    """Show a run's tree, live at a terminal."""
    attached = AttachedRun(*connect_to(run), Terminal(stderr=json))
    reply = attached.now()
    if watch or (watch is None and not json and attached.console.is_interactive):
        with detaching(attached.run_id):
            reply = attached.watch()
    elif not json:
        attached.print_tree()
    if json:
        print_json(reply)
    else:
        if attached.console.is_terminal:  # whoever comes back after Ctrl-C gets what `run` would have shown
            print_result(attached.console, reply)
        print_needs(attached.console, reply)
    return exit_code(reply)


def report(
    run: Run = "last",
    /,
    *,
    section: Annotated[
        Literal["report", "tree", "output", "patch", "pending"], Parameter(help="What to show.")
    ] = "report",
    step: Annotated[str | None, Parameter(help="Only this step, by key or name.")] = None,
    format: Annotated[
        Literal["markdown", "sarif"] | None, Parameter(help="Only the result: as Markdown, or its findings as SARIF.")
    ] = None,
    json: AsJson = False,
) -> None:
    """Print a run's report, tree, output, patches or open requests."""
    if format and (json or step or section != "report"):
        raise UsageError("--format goes without --section, --step and --json.")
    service, caller, run_id = connect_to(run)
    if format:
        print_document(service.export(caller, run_id, format))
        return
    reply = service.report(caller, run_id, section, step)
    if json:
        print_json(reply)
    else:
        print_document(reply["text"])


def explain(
    run: Run, step: Annotated[str, Parameter(help="A step's key, or its name in the tree.")], /, *, json: AsJson = False
) -> None:
    """Show a step's prompt, route, attempts, output and cost."""
    report(run, step=step, json=json)


def diff(before: Run, after: Run = "last", /, *, json: AsJson = False) -> None:
    """Compare two runs, step by step."""
    service, _, before_id = connect_to(before)
    after_id = full_id(service.places, after.lower())
    if before_id == after_id:
        raise UsageError(f"Both runs are {after_id}.", "Name two, as in `weft diff RUN last`.")
    comparison = compare_runs(service.places, before_id, after_id)
    if json:
        print_json(comparison)
    else:
        say(Terminal(), diff_text(render_comparison(comparison)))


def _run_row(run: ListedRun | DamagedRun) -> list[str]:
    if run["status"] == "damaged":
        return [run["run_id"], "", "damaged", "", "", run["error"]]
    age = clock(time.time() - datetime.fromisoformat(run["started_at"]).timestamp())
    return [run["run_id"], run["workflow"], run["status"], age, dollars(run["spent"]["usd"]), run.get("question", "")]


def _print_table(console: Terminal, headings: list[str], rows: list[list[str]]) -> None:
    """Print aligned columns with one line for each row. Long lines are cut at a terminal, but not in a pipe."""
    table = [[Text(heading, "bold") for heading in headings]]
    for row in rows:
        cells = zip(headings, row, strict=True)
        table.append([Text(one_line(cell), STYLES.get(cell, "") if name == "STATUS" else "") for name, cell in cells])
    for column in list(zip(*table, strict=True))[:-1]:
        width = max(cell.cell_len for cell in column)
        for cell in column:
            cell.truncate(width, pad=True)
    for texts in table:
        line = Text("  ").join(texts)
        line.rstrip()
        if console.is_terminal:
            line.truncate(console.width, overflow="ellipsis")
        say(console, line)
