"""Runs kept in memory, for tests and short-lived programs."""

from __future__ import annotations

from collections.abc import Iterator
from hashlib import sha256

from weft_engine.errors import JournalError
from weft_engine.journal.database import Database
from weft_engine.journal.store import RunStorage, new_run_id, unknown_run


class MemoryStore:
    """Keeps runs for as long as this object lives."""

    def __init__(self) -> None:
        self._runs: dict[str, MemoryRun] = {}
        self.database = Database()

    def create(self) -> MemoryRun:
        run = MemoryRun(new_run_id())
        self._runs[run.id] = run
        return run

    def open(self, run_id: str) -> MemoryRun:
        if run_id not in self.run_ids():
            raise unknown_run(run_id)
        return self._runs[run_id]

    def run_ids(self) -> list[str]:
        return [run.id for run in reversed(self._runs.values()) if run.stamp()[0]]


class MemoryRun:
    """A `RunStorage` in memory. With `original`, it is a scratch copy of that run, which is never changed."""

    def __init__(self, run_id: str, original: RunStorage | None = None) -> None:
        self.id = run_id
        self._original = original
        self._journal = bytearray().join(original.lines(0) if original else ())
        self._blobs: dict[str, bytes] = {}
        self._projections: dict[str, bytes] = {}
        self._held = False

    def acquire(self) -> bool:
        free, self._held = not self._held, True
        return free

    def release(self) -> None:
        self._held = False

    def held(self) -> bool:
        return self._held

    def stamp(self) -> tuple[int, int]:
        return len(self._journal), 0

    def lines(self, offset: int) -> Iterator[bytes]:
        while offset < len(self._journal):
            end = self._journal.find(b"\n", offset) + 1 or len(self._journal)
            yield bytes(self._journal[offset:end])
            offset = end

    def truncate(self, size: int) -> None:
        del self._journal[size:]

    def append(self, line: bytes) -> None:
        self._journal += line

    def sync(self) -> None:
        """Memory has no disk to wait for."""

    def put_blob(self, content: bytes) -> str:
        ref = sha256(content).hexdigest()
        self._blobs[ref] = content
        return ref

    def get_blob(self, ref: str) -> bytes:
        if ref in self._blobs:
            return self._blobs[ref]
        if self._original is None:
            raise JournalError(f"Run {self.id} has no blob {ref!r:.80}.")
        return self._original.get_blob(ref)

    def blob_refs(self) -> list[str]:
        return list(self._blobs)

    def write_projection(self, name: str, content: bytes) -> None:
        self._projections[name] = content

    def read_projection(self, name: str) -> bytes | None:
        return self._projections.get(name)

    def discard(self) -> None:
        self.truncate(0)
