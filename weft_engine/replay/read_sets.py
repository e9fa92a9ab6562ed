"""Detects whether the files that an agent declared with `reads=` have changed since it ran."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from weft_engine.journal.records import Record


class ProjectFiles(Protocol):
    """What `ReadSets` asks about the user's files. Every method blocks."""

    def fingerprint(self, globs: Sequence[str]) -> dict[str, str]:
        """Return a hash for each file that `globs` match."""

    def mark_covers(self, mark: str, glob: str) -> bool:
        """Return True if a change to a file that `glob` matches would change a tree mark such as `mark`."""

    def changed_between(self, before: str, after: str) -> list[str]:
        """Return the files that differ between two tree marks."""


@dataclass(frozen=True)
class Watch:
    """The state before a step changes files: its tree `mark`, and the `files` of the `globs` that the mark misses."""

    mark: str | None
    globs: list[str]
    files: dict[str, str]


class ReadSets:
    """Compares the file hashes that steps recorded for `reads=` with the files on disk.

    A change that a later step of the same run made is ignored until the replay has reached that step. Otherwise a
    reviewer would run again on every resume, just because the run went on to fix what it found.
    """

    def __init__(self, records: Iterable[Record], files: ProjectFiles, *, resuming: bool) -> None:
        self.fingerprint = files.fingerprint
        self.resuming = resuming
        self._files = files
        self._watched: set[str] = set()
        # Whether tree marks cover a watched glob, once that has been asked.
        self._covered: dict[str, bool] = {}
        self._last_touch: dict[str, Record] = {}
        self._delivered: set[Record] = set()
        self._latest_delivered = 0
        for record in records:
            self.watch(record.memo.reads)
            for path in record.memo.touched:
                if path not in self._last_touch or self._last_touch[path].position < record.position:
                    self._last_touch[path] = record

    def watch(self, globs: Sequence[str]) -> None:
        """Have steps that change files record their changes to the files that `globs` match."""
        if globs:
            self._watched.update(glob for glob in globs if not glob.startswith("!"))

    @property
    def watching(self) -> bool:
        """Whether any step has declared `reads=`."""
        return bool(self._watched)

    def before_change(self, mark: str | None) -> Watch:
        """Look at the watched files before a step changes any. `mark` is the current tree mark. This blocks.

        Tree marks show most changes, at no cost for each glob. The rest, such as build output, are hashed here.
        """
        watched = set(self._watched)
        if mark:
            self._covered |= {glob: self._files.mark_covers(mark, glob) for glob in watched.difference(self._covered)}
        globs = [glob for glob in watched if not (mark and self._covered[glob])]
        return Watch(mark, globs, self.fingerprint(globs))

    def touched(self, before: Watch, mark: str | None) -> dict[str, str | None]:
        """Return the new hash of each file that has changed since `before`, or `None` if it is gone. This blocks."""
        paths = self._files.changed_between(before.mark, mark) if before.mark and mark else []
        now = self.fingerprint(paths)
        return {path: now.get(path) for path in paths} | differences(before.files, self.fingerprint(before.globs))

    def delivered(self, record: Record) -> None:
        """Note that the replay has reached `record`, so its changes to watched files count from now on."""
        if record.memo.touched:
            self._delivered.add(record)
            self._latest_delivered = max(self._latest_delivered, record.position)

    def changed(self, record: Record) -> str | None:
        """Return a file that the step read and that has changed since, or `None`.

        A wake only continues a run, so it does not look for outside edits. A resume does.
        """
        if not record.memo.reads or not (self.resuming or self._latest_delivered > record.id):
            return None
        then, found = record.memo.files, self.fingerprint(record.memo.reads)
        # A file that git now ignores no longer matches the globs, but may be unchanged. Look it up by name.
        named = self.fingerprint([path for path in then if path not in found])
        for path, now in differences(then, found | {path: named[path] for path in named if path in then}).items():
            own = self._last_touch.get(path)
            ahead = own is not None and own.position > record.id and own not in self._delivered
            if not (own and ahead and own.memo.touched[path] == now):
                return path
        return None


def differences(before: Mapping[str, str], after: Mapping[str, str]) -> dict[str, str | None]:
    """Return each path whose hash differs, with its new hash, or with `None` if the file is gone."""
    return {path: after.get(path) for path in sorted({*before, *after}) if before.get(path) != after.get(path)}
