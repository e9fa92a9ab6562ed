"""Run ids as people type them: `last`, or the start of one."""

from __future__ import annotations

from pathlib import Path

from weft_engine.config.places import Places
from weft_engine.git.discovery import locate
from weft_engine.journal.files import FileStore
from weft_engine.journal.store import meant_by


def full_id(places: Places, typed: str) -> str:
    """The id of the repository's run that a person means by `typed`."""
    return meant_by(FileStore(places.runs), typed)


def run_ids_in(directory: Path) -> list[str]:
    """The ids of the runs of the repository around `directory`, newest first. No journal is read."""
    return FileStore(locate(directory).runs).run_ids()
