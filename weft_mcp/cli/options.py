"""Arguments that several commands take, and what a shell offers to complete them."""

from __future__ import annotations

import json
import re
import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from weft_engine.errors import UsageError
from weft_engine.service.inputs import workflow_names_in
from weft_engine.service.run_ids import run_ids_in
from weft_engine.util.json_data import Json

_RUNS_OFFERED = 20


def run_ids(context: object) -> list[str]:
    """The completions for a run: `last`, and the newest ids."""
    return ["last", *run_ids_in(Path.cwd())[:_RUNS_OFFERED]]


def workflow_names(context: object) -> list[str]:
    """The completions for a workflow. A name with shell syntax is left out: a cloned file may have any name."""
    return [name for name in workflow_names_in(Path.cwd()) if re.fullmatch(r"\w[\w.-]*", name)]


Run = Annotated[str, Parameter(completer=run_ids, help="A run's id, the start of one, or `last`.")]
WorkflowName = Annotated[str, Parameter(completer=workflow_names)]
AsJson = Annotated[bool, Parameter(name="--json", negative="", show_default=False, help="Print the reply as JSON.")]
Switch = Annotated[bool, Parameter(negative="", show_default=False)]
# No short forms: `weft run` would find them inside a field's value, such as "-wd".
Watch = Annotated[Switch, Parameter(help="Show a live tree, and ask requests in place.")]
Detach = Annotated[Switch, Parameter(help="Print the run's id and return at once.")]
Budget = Annotated[str | None, Parameter(help="Ceiling for the whole run: `500k` tokens, `'$5'`, or `'500k,$5'`.")]


def parse_json(name: str, text: str) -> Json:
    """Parse the argument called `name`. The text `-` means that the JSON is on stdin."""
    try:
        return json.loads(sys.stdin.buffer.read() if text == "-" else text)
    except (ValueError, RecursionError) as error:
        quoting = """Quote it for the shell, as in '{"name": "value"}', or give `-` and a file on stdin."""
        hint = "Send JSON alone, with no comments or trailing commas." if text == "-" else quoting
        raise UsageError(f"{name} is not JSON: {error}.", hint) from None


def reject_watch_with_detach(watch: bool, detach: bool) -> None:
    """Refuse a command that has both flags."""
    if watch and detach:
        raise UsageError("Give --watch or --detach, not both.")
