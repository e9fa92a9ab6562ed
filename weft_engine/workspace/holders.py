"""Where each run that may have pins is kept, so that pins can be freed once their run is known to be gone."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from weft_engine.journal.files import FileRun
from weft_engine.journal.memory import MemoryRun
from weft_engine.journal.store import RunStorage
from weft_engine.values.disk import is_locked

# In seconds. It is assumed of a run in a store that cannot be asked.
_LONGEST_RUN = 7 * 24 * 3600


def register(home: Path, run: RunStorage) -> None:
    """A note that is lost or torn only keeps the pins, as does a store of another kind."""
    if isinstance(run, FileRun):
        inner = run.directory.is_relative_to(home)  # so that the repository can be moved
        note: dict[str, object] = {"directory": str(run.directory.relative_to(home) if inner else run.directory)}
    else:
        note = {"process": os.getpid()} if isinstance(run, MemoryRun) else {}
    with suppress(OSError):
        _note(home, run.id).parent.mkdir(exist_ok=True)
        _note(home, run.id).write_text(json.dumps(note))


def gone_since(home: Path, run_id: str) -> float | None:
    """When it last used the repository, if its directory has been deleted or its process has ended."""
    import psutil

    with suppress(OSError, ValueError):
        note, gone = json.loads(_note(home, run_id).read_bytes()), False
        if "directory" in note:
            directory = home / note["directory"]
            # A store that is missing as a whole may only have been moved, or be on another disk.
            gone = not directory.exists() and (directory.is_relative_to(home) or directory.parent.is_dir())
        elif "process" in note:
            gone = not psutil.pid_exists(note["process"])
        if gone:
            return _note(home, run_id).stat().st_mtime
    return None


def running_since(home: Path) -> Iterator[float]:
    """When each run that may be running now began to use the repository."""
    import psutil

    for file in home.glob("holders/*"):
        with suppress(FileNotFoundError):
            since, note = file.stat().st_mtime, {}
            with suppress(ValueError):  # it is being written
                note = json.loads(file.read_bytes())
            if "directory" in note:
                running = is_locked(FileRun(home / note["directory"]).lock_file)
            elif "process" in note:
                running = psutil.pid_exists(note["process"])
            else:
                running = time.time() - since < _LONGEST_RUN
            if running:
                yield since


def registered(home: Path) -> set[str]:
    return {note.name for note in home.glob("holders/*")}


def forget(home: Path, run_id: str) -> None:
    _note(home, run_id).unlink(missing_ok=True)


def _note(home: Path, run_id: str) -> Path:
    return home / "holders" / run_id
