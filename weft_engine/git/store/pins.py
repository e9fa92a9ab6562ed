"""Pins, which protect Weft's git objects from `weft gc`, and a register of the runs that use those objects.

A pin is a file, `<group>/<name>`, with an object id on each line. The group is usually a run's id. Weft 0.1 kept its
pins as refs in the user's repository, where `git push --mirror` published them. They are moved here when the store is
opened.

Each run that uses the repository also leaves a note in the folder `holders`, which says where the run is stored. From
it, garbage collection can tell whether the run is still running, or is gone and needs its pins no more.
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
from weft_engine.git.store.object_files import as_lines
from weft_engine.git.store.objects import Objects
from weft_engine.git.wrapper import GitError
from weft_engine.journal.files import FileRun
from weft_engine.journal.memory import MemoryRun
from weft_engine.journal.store import RunStorage
from weft_engine.util.disk import is_locked, replace_file, sync_path

# Makes `git rev-parse` list the pins of 0.1, loose or packed.
LIST_OLD_REFS = ("--symbolic-full-name", "--glob=refs/weft/*/*")
# How long, in seconds, a run is assumed to be running if its kind of store gives no way to check.
_LONGEST_RUN = 7 * 24 * 3600


@dataclass(frozen=True)
class Pins:
    """The pins of one repository, stored as files in `directory`."""

    directory: Path
    objects: Objects

    def add(self, group: str, name: str, target: str, *, durable: bool = False) -> None:
        """Protect the tree or commit `target` from garbage collection, by the pin `name` in `group`.

        The objects that it needs are copied into Weft's store. With `durable`, the pin is flushed to disk.
        """
        file = self.directory / group / name
        with self.objects.lock:
            if durable or _read(file)[:1] != [target]:
                roots = self.objects.keep(target)
                file.parent.mkdir(parents=True, exist_ok=True)
                replace_file(file, as_lines(roots), durable=durable)

    def remove(self, group: str, name: str = "") -> None:
        """Remove one pin, or the whole group if no name is given."""
        with self.objects.lock:
            remove(self.directory / group / name)

    def groups(self) -> set[str]:
        """Return the groups that have at least one pin."""
        return {file.parent.name for file in self._files()}

    def names(self, group: str) -> set[str]:
        """Return the names of the pins in a group."""
        return {file.name for file in self._files() if file.parent.name == group}

    def roots(self, without: Iterable[str] = ()) -> set[str]:
        """Return the ids of the pinned trees and commits. `without` lists pins to skip, as "group" or "group/name"."""
        places = {self.directory / name for name in without}
        return {root for file in self._files() if places.isdisjoint((file, file.parent)) for root in _read(file)}

    def migrate(self, refs: Sequence[str]) -> None:
        """Turn the `refs` of Weft 0.1 into pins.

        A ref is deleted only once its pin is on disk, so after a crash the next call finishes the work.
        """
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


def register(home: Path, run: RunStorage) -> None:
    """Note that a run uses this repository, and where the run is stored.

    If the note is lost or damaged, or the run is in a custom store, the only effect is that its pins are kept.
    """
    if isinstance(run, FileRun):
        inner = run.directory.is_relative_to(home)  # store a relative path, so that the repository can be moved
        note: dict[str, object] = {"directory": str(run.directory.relative_to(home) if inner else run.directory)}
    else:
        note = {"process": os.getpid()} if isinstance(run, MemoryRun) else {}
    with suppress(OSError):
        _note(home, run.id).parent.mkdir(exist_ok=True)
        _note(home, run.id).write_text(json.dumps(note))


def gone_since(home: Path, run_id: str) -> float | None:
    """If the run no longer exists, return when it last used the repository. Otherwise return None.

    A run no longer exists once its directory is deleted or, if it was held in memory, its process has ended.
    """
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
    """Yield, for each run that may be running now, the time when it began to use the repository."""
    import psutil

    for file in home.glob("holders/*"):
        with suppress(FileNotFoundError):
            since, note = file.stat().st_mtime, {}
            with suppress(ValueError):  # the note is being written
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
    """Return the ids of the runs that have a note."""
    return {note.name for note in home.glob("holders/*")}


def forget(home: Path, run_id: str) -> None:
    """Delete the note that `register` wrote for a run."""
    _note(home, run_id).unlink(missing_ok=True)


def _note(home: Path, run_id: str) -> Path:
    return home / "holders" / run_id
