"""Detects whether the files that an agent declared with `reads=` have changed since it ran."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

from weft_engine.journal.records import Record

Fingerprint = Callable[[Sequence[str]], dict[str, str]]


class ReadSets:
    """Compares the file hashes that steps recorded for `reads=` with the files on disk.

    A change that a later step of the same run made is ignored until the replay has reached that step. Otherwise a
    reviewer would run again on every resume, just because the run went on to fix what it found.
    """

    def __init__(self, records: Iterable[Record], fingerprint: Fingerprint, *, resuming: bool) -> None:
        self.fingerprint = fingerprint
        self.resuming = resuming
        self._watched: set[tuple[str, ...]] = set()
        self._last_touch: dict[str, Record] = {}
        self._delivered: set[Record] = set()
        self._latest_delivered = 0
        for record in records:
            if record.memo.reads:
                self._watched.add(tuple(record.memo.reads))
            for path in record.memo.touched:
                if path not in self._last_touch or self._last_touch[path].position < record.position:
                    self._last_touch[path] = record

    def watch(self, globs: tuple[str, ...]) -> None:
        """Have steps that change files record their changes to the files that `globs` match."""
        self._watched.add(globs)

    @property
    def watching(self) -> bool:
        """Whether any step has declared `reads=`."""
        return bool(self._watched)

    def watched_files(self) -> dict[str, str]:
        """Return the current hash of every watched file. This blocks."""
        return {path: mark for globs in list(self._watched) for path, mark in self.fingerprint(globs).items()}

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
