"""Run ids as people type them: `last`, or the start of one."""

from __future__ import annotations

from pathlib import Path

from weft_engine.config.places import Places
from weft_engine.errors import UsageError
from weft_engine.git.discovery import locate
from weft_engine.journal.files import FileStore
from weft_engine.journal.store import RUN_ID, RunName, unknown_run


def full_id(places: Places, typed: str) -> str:
    """The id that a person means by `last`, or by the start of an id with or without its `r-`.

    A child's suffix is kept.
    """
    start, child = RunName.parse(typed.strip())
    if RUN_ID.fullmatch(start):
        return str(RunName(start, child))
    store = FileStore(places.runs)
    fitting = (name for name in store.run_ids() if start == "last" or name.startswith((start, f"r-{start}")))
    begun = (name for name in fitting if store.open(name).stamp()[0])
    if not start or not (found := next(begun, None)):
        raise unknown_run(typed)
    if start != "last" and (other := next(begun, None)):
        raise UsageError(f'"{start}" fits several runs, such as {found} and {other}.', "Type more of the id.")
    return str(RunName(found, child))


def run_ids_in(directory: Path) -> list[str]:
    """The ids of the runs of the repository around `directory`, newest first. No journal is read."""
    return FileStore(locate(directory).runs).run_ids()
