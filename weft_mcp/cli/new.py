"""`weft new`."""

from __future__ import annotations

import os
import shlex

from weft_engine.service.setup.installation import this_installation
from weft_engine.service.setup.scaffold import TemplateName, scaffold
from weft_mcp.cli.calling import connect
from weft_mcp.cli.checklist import item, plain_line, short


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
        item("added", short(path))
    if made.hides:
        item("warning", f"In this repository, it takes the place of {short(made.hides)}.")
    plain_line(f"\nTest it:   {shlex.join([*python, os.path.relpath(made.test)])}")
    plain_line(f"Check it:  weft check {name}\nRun it:    weft run {name} --watch")
