"""`weft schedule`."""

from __future__ import annotations

from json import dumps
from pathlib import Path

import anyio
from cyclopts import App

from weft_engine.service import scheduling
from weft_engine.service.inputs import find_workflow, from_directory
from weft_engine.util.json_data import shorten
from weft_engine.util.text import counted
from weft_mcp.cli.calling import connect
from weft_mcp.cli.options import Switch, WorkflowName, parse_json
from weft_mcp.cli.terminal import one_line, paragraph, print_json

schedule = App(name="schedule", help="Run workflows at set times.")

_STYLES = {"started": "", "skipped": "yellow", "refused": "red"}
_WORDS = {"started": "started", "skipped": "skipped", "refused": "could not start"}


@schedule.command
def add(
    workflow: WorkflowName,
    /,
    *,
    cron: str,
    tz: str | None = None,
    input: str | None = None,
    budget: str | None = None,
    on_branch: str | None = None,
    json: Switch = False,
) -> None:
    """Run a workflow at set times, on this branch and with this shell's environment.

    ```
    weft schedule add review --cron '30 2 * * mon-fri' --tz Europe/Paris
    weft schedule add review --cron @daily --input '{"base": "main"}'
    ```

    Parameters
    ----------
    workflow
        A workflow's name or path.
    cron
        Minute, hour, day, month and weekday; or @hourly, @daily, @weekly or @monthly.
    tz
        A time zone's name. By default, this machine's.
    input
        The workflow's input, as JSON.
    budget
        The ceiling of each run, such as '500k' or '$5'.
    on_branch
        Give each run a checkout and a new branch of this name. If the name is taken, the date is added.
    json
        Print the schedule as JSON.
    """
    places, given = connect()[0].places, None if input is None else parse_json("--input", input)
    given = from_directory(find_workflow(places, workflow)[1], given, places, Path.cwd())
    added = anyio.run(scheduling.add_schedule, places, workflow, cron, tz, given, budget, on_branch)
    if json:
        print_json(added)
    else:
        _show(added)
        paragraph("\nTo keep it firing after a reboot, see `weft schedule waker --help`.", "dim")


@schedule.command(alias="list")
def ls(*, json: Switch = False) -> None:
    """List the schedules, with when each fires next and how it last went.

    ```
    weft schedule ls --json | jq '.schedules[].last_firing'
    ```

    Parameters
    ----------
    json
        Print JSON.
    """
    places = connect()[0].places
    entries, alive = scheduling.list_schedules(places), scheduling.waker_is_running(places)
    if json:
        print_json({"schedules": entries, "waker": alive})
        return
    for entry in entries:
        _show(entry)
    if not entries:
        paragraph("No schedules. `weft schedule add` makes one.")
    elif not alive and any("error" not in entry for entry in entries):
        paragraph("\nNothing fires until the waker runs: `weft schedule waker --detach`.", "yellow")


@schedule.command
def rm(schedule: str, /) -> None:
    """Remove a schedule. A run that it has started goes on.

    ```
    weft schedule rm s-4f2a
    weft schedule rm review
    ```

    Parameters
    ----------
    schedule
        Its id, the start of that, or its workflow.
    """
    paragraph(f"Removed {scheduling.remove_schedule(connect()[0].places, schedule)}.")


@schedule.command
def waker(*, detach: Switch = False) -> None:
    """Keep this repository's schedules and deadlines, until none is left.

    It takes over from a waker that is running, and offers this shell's variables. To survive reboots, run it
    from a systemd user unit, from launchd or from cron:

    ```
    @reboot cd ~/project && ~/.local/bin/weft schedule waker --detach
    ```

    Parameters
    ----------
    detach
        Start it in the background, and return.
    """
    if not scheduling.replace_waker(connect()[0].places, detach=detach):
        paragraph("No schedule or deadline is pending, so no waker is needed.")
    elif detach:
        paragraph("The waker is running.")


def _show(entry: scheduling.ScheduleEntry) -> None:
    if "error" in entry:
        paragraph(entry["id"], "bold")
        paragraph(entry["error"], "red", indent=2)
        return
    paragraph(one_line(f"{entry['id']} {entry['workflow']}") + f"  {entry['cron']} ({entry['tz']})", "bold")
    if entry["input"] is not None:
        paragraph(f"input    {shorten(dumps(entry['input'], ensure_ascii=False), 68)}", indent=2)
    if entry["budget"]:
        paragraph(f"budget   {entry['budget']}", indent=2)
    if entry["on_branch"]:
        paragraph(f"branch   {one_line(entry['on_branch'])}, a new one for each run", indent=2)
    paragraph(f"next     {scheduling.local_time(entry['next_at'], entry['tz'])}", indent=2)
    if last := entry["last_firing"]:
        style = _STYLES[last["outcome"]]
        paragraph(
            f"last     {scheduling.local_time(last['due'], entry['tz'])}: {_WORDS[last['outcome']]}", style, indent=2
        )
        if last["reason"]:
            paragraph(last["reason"], style, indent=11)
    if run := entry["last_run"]:
        paragraph(f"run      {run['run_id']}, {run['status'] or 'removed'}", indent=2)
    if entry["skipped"]:
        paragraph(f"skipped  {counted(entry['skipped'], 'overlapping firing')} in all", indent=2)
