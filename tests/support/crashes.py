"""Records what is on disk at each append to a run's journal, so that a test can put any of those moments back."""

import json
import os
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

from weft_engine.config.places import RUN_CHECKOUTS
from weft_engine.git.discovery import locate
from weft_engine.journal.files import FileRun

# These only grow or never change, so a later state of them does for an earlier one.
_LEFT_ALONE = {"objects", "hooks", "logs", "info", "weft"}


@dataclass
class Crash:
    """What a crash left: the whole `events`, the bytes of the `journal`, and every other file by its path."""

    events: list
    journal: bytes
    files: dict


class Recording:
    """Covers the project's files, refs and index, the checkouts of its runs, and its tasks."""

    def __init__(self, project):
        places = locate(project.root)
        self._folders = [project.root, Path(f"{places.worktrees}{RUN_CHECKOUTS}")]
        self._tasks = places.runs / "tasks.sqlite"
        self._lines, self._files_before = [], []

    @contextmanager
    def recording(self):
        real = FileRun.append

        def append(run, line):
            self._journal = run.journal
            self._lines.append(line)
            self._files_before.append(self._read())
            real(run, line)

        with patch.object(FileRun, "append", append):
            yield

    def crashes(self, start):
        """Yield each crash from the first line that has the text `start` on.

        After each append there is one that tears the next. If files changed between the two, there is also one before
        that change and, for a landing, one half way through it.
        """
        lines, events = self._lines, [json.loads(line) for line in self._lines]
        for count in range(next(n for n, line in enumerate(lines, 1) if start.encode() in line), len(lines)):
            whole, early, late = b"".join(lines[:count]), self._files_before[count - 1], self._files_before[count]
            yield Crash(events[:count], whole + lines[count][: len(lines[count]) // 2], late)
            if early != late:
                yield Crash(events[:count], whole, early)
            if events[count - 1].get("memo", {}).get("intent"):
                first = min(path for path, _ in early.items() ^ late.items())
                half = {path: content for path, content in early.items() if path != first}
                yield Crash(events[:count], whole, half | ({first: late[first]} if first in late else {}))

    def restore(self, crash):
        self._journal.write_bytes(crash.journal)
        now = self._read()
        for path in now.keys() - crash.files.keys():
            path.unlink()
            with suppress(OSError):  # unless other files are there
                path.parent.rmdir()
        for path, content in crash.files.items() - now.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)

    def _read(self):
        paths = [self._tasks] * self._tasks.exists()
        for top in self._folders:
            for folder, inner, names in os.walk(top):
                inner[:] = set(inner) - _LEFT_ALONE
                paths += [Path(folder, name) for name in names]
        return {path: path.read_bytes() for path in paths}
