"""What a shell offers for a run or a workflow."""

from __future__ import annotations

import re
from pathlib import Path

_RUNS_OFFERED = 20


def run_ids(context: object) -> list[str]:
    from weft_engine.service.runs import run_ids_in

    return ["last", *run_ids_in(Path.cwd())[:_RUNS_OFFERED]]


def workflow_names(context: object) -> list[str]:
    """A cloned repository's file may be called anything, so a name that a shell would act on is left out."""
    from weft_engine.service.inputs import workflow_names_in

    return [name for name in workflow_names_in(Path.cwd()) if re.fullmatch(r"\w[\w.-]*", name)]
