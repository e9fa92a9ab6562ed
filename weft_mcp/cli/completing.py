"""What a shell offers for a run or a workflow."""

from __future__ import annotations

import re
from pathlib import Path

_RUNS_OFFERED = 20


def run_ids(context: object) -> list[str]:
    from weft_engine.git.discovery import locate
    from weft_engine.journal.files import FileStore

    return ["last", *FileStore(locate(Path.cwd()).runs).run_ids()[:_RUNS_OFFERED]]


def workflow_names(context: object) -> list[str]:
    """A cloned repository's file may be called anything, so a name that a shell would act on is left out."""
    from weft_engine.git.discovery import locate
    from weft_engine.loading.registry import Registry

    return [name for name in Registry(locate(Path.cwd())).paths() if re.fullmatch(r"\w[\w.-]*", name)]
