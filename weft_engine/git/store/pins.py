"""Pins say which of Weft's objects `weft gc` must leave. Each is a file, `<group>/<name>`, with an id on each line.

Weft 0.1 kept its pins as refs in the user's repository, where `git push --mirror` published them. They are moved
here when the store is opened.
"""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from weft_engine.git.paths import remove
from weft_engine.git.store.objects import Objects, as_lines
from weft_engine.git.wrapper import GitError
from weft_engine.journal.files import FileRun
from weft_engine.journal.memory import MemoryRun
from weft_engine.journal.store import RunStorage
from weft_engine.util.disk import is_locked, replace_file, sync_path

# Makes `git rev-parse` list the pins of 0.1, loose or packed.
LIST_OLD_REFS = ("--symbolic-full-name", "--glob=refs/weft/*/*")


@dataclass(frozen=True)
class Pins:
    directory: Path
    objects: Objects

    def add(self, group: str, name: str, target: str, *, durable: bool = False) -> None:
        file = self.directory / group / name
        with self.objects.lock:
            if durable or _read(file)[:1] != [target]:
                roots = self.objects.keep(target)
                file.parent.mkdir(parents=True, exist_ok=True)
                replace_file(file, as_lines(roots), durable=durable)

    def remove(self, group: str, name: str = "") -> None:
        with self.objects.lock:
            remove(self.directory / group / name)

    def groups(self) -> set[str]:
        return {file.parent.name for file in self._files()}

    def names(self, group: str) -> set[str]:
        return {file.name for file in self._files() if file.parent.name == group}

    def roots(self, without: Iterable[str] = ()) -> set[str]:
        """The pinned trees and commits. `without` has pins to pass over, as "group" or "group/name"."""
        places = {self.directory / name for name in without}
        return {root for file in self._files() if places.isdisjoint((file, file.parent)) for root in _read(file)}

    def migrate(self, refs: Sequence[str]) -> None:
        """A ref goes only once its pin is on disk, so after a crash the next call finishes the work."""
        user = self.objects.user
        moved = []
        listing = user.text("for-each-ref", "--format=%(refname) %(objectname)", "refs/weft/")
        for ref, target in (row for row in map(str.split, listing.splitlines()) if row[0] in refs):
            _, _, group, name = ref.split("/", 3)
            with suppress(GitError):  # it stays a ref, and the next call tries again
                self.add(group, name.replace("/", "-"), target, durable=True)
                moved.append(f"delete {ref} {target}")
        if moved:
            sync_path(self.directory)
            sync_path(self.directory.parent)
            with suppress(GitError):  # the user's git holds a lock
                replace(user, settings=("core.hooksPath=/dev/null",)).run(
                    "update-ref", "--stdin", stdin=as_lines(moved)
                )

    def _files(self) -> Iterable[Path]:
        return self.directory.glob("*/[!.]*")


def _read(file: Path) -> list[str]:
    try:
        return file.read_text().strip("\0").split()  # a power cut can leave zeros
    except FileNotFoundError:
        return []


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
