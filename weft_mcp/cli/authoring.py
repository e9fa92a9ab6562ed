"""The commands for writing a workflow: `weft new` and `weft check`."""

from __future__ import annotations

import os
import shlex
import sys
from dataclasses import asdict

from weft_engine.service.setup.checking import Checked, check_workflows, find_mypy
from weft_engine.service.setup.installation import this_installation
from weft_engine.service.setup.scaffold import TemplateName, scaffold
from weft_engine.util.json_data import JsonObject
from weft_engine.util.text import counted
from weft_mcp.cli.calling import connect
from weft_mcp.cli.options import Switch, WorkflowName
from weft_mcp.cli.terminal import checklist_item, plain_line, print_json, short_path, working


def new(name: str, /, *, template: TemplateName = "simple") -> None:
    """Start a workflow, with a test that passes.

    Parameters
    ----------
    name
        The workflow's name, such as triage-bugs.
    template
        One agent (simple), find and refute (review), or a backlog that lasts from run to run (task).
    """
    python = this_installation().python
    made = scaffold(connect()[0].places, name, template)
    for path in (made.workflow, made.test):
        checklist_item("added", short_path(path))
    if made.hides:
        checklist_item("warning", f"In this repository, it takes the place of {short_path(made.hides)}.")
    plain_line(f"\nTest it:   {shlex.join([*python, os.path.relpath(made.test)])}")
    plain_line(f"Check it:  weft check {name}\nRun it:    weft run {name} --watch")


def check(*workflow: WorkflowName, types: bool = True, json: Switch = False) -> None:
    """Find mistakes in workflows before anything is paid.

    Parameters
    ----------
    workflow
        Names or paths. By default, all of the repository's and your own.
    types
        Run mypy, if it is installed.
    json
        Print the results as JSON.
    """
    mypy = find_mypy() if types else None
    with working("Checking. The first run of mypy is slow." if mypy else "Checking."):
        results = check_workflows(connect()[0].places, workflow, mypy)
    failed = sum(not result.ok for result in results)
    if json:
        print_json({"ok": not failed, "mypy": bool(mypy), "workflows": [_as_json(result) for result in results]})
    elif not results:
        plain_line("There are no workflows to check. Start one with `weft new NAME`.")
    else:
        for result in results:
            checklist_item("ok" if result.ok else "problem", result.name)
            for remark in result.remarks:
                checklist_item(
                    "problem" if remark.problem else "note", remark.message, label=f"{remark.stage}: ", indent=2
                )
        plain_line(f"\nChecked {counted(len(results), 'workflow')}: {f'{failed} with' if failed else 'no'} problems.")
        if types and not mypy:
            plain_line("Types were not checked, because mypy is not installed.")
    if failed:
        sys.exit(1)


def _as_json(result: Checked) -> JsonObject:
    remarks = [asdict(remark) for remark in result.remarks]
    return {"name": result.name, "path": str(result.path), "ok": result.ok, "remarks": remarks}
