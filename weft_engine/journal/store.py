"""What the journal asks of a store."""

from __future__ import annotations

import re
import secrets
import time
from collections.abc import Iterator
from typing import Protocol

from weft_engine.errors import UsageError
from weft_engine.hints import Hint
from weft_engine.journal.database import Database

RUN_ID = re.compile(r"r-[0-9a-v]{13}")
_DIGITS = "0123456789abcdefghijklmnopqrstuv"


def new_run_id() -> str:
    """Ids sort by the time they were made, so the newest runs are found without opening any."""
    number = time.time_ns() // 1_000_000 << 20 | secrets.randbits(20)
    return "r-" + "".join(_DIGITS[number >> shift & 31] for shift in range(60, -1, -5))


def unknown_run(run_id: str) -> UsageError:
    return UsageError(f"There is no run {run_id!r:.80} here.", Hint.LIST_RUNS)


class RunStorage(Protocol):
    """One run's lines, blobs and projections. Only the holder of its lock appends."""

    @property
    def id(self) -> str: ...

    def acquire(self) -> bool:
        """Take the run's lock, unless someone holds it."""

    def release(self) -> None: ...

    def held(self) -> bool:
        """Whether anyone holds the lock."""

    def stamp(self) -> tuple[int, int]:
        """The journal's size in bytes, and a number that changes when it is rewritten."""

    def lines(self, offset: int) -> Iterator[bytes]:
        """The journal from a byte offset on. The last line may lack its newline."""

    def truncate(self, size: int) -> None: ...

    def append(self, line: bytes) -> None: ...

    def sync(self) -> None:
        """Return once every line is on disk."""

    def put_blob(self, content: bytes) -> str:
        """Store `content` durably, and return its SHA-256."""

    def get_blob(self, ref: str) -> bytes: ...

    def blob_refs(self) -> list[str]: ...

    def write_projection(self, name: str, content: bytes) -> None: ...

    def read_projection(self, name: str) -> bytes | None: ...

    def discard(self) -> None:
        """Remove a run that never began."""


class RunStore(Protocol):
    """Where runs are kept."""

    @property
    def database(self) -> Database:
        """Where tasks are kept."""

    def create(self) -> RunStorage: ...

    def open(self, run_id: str) -> RunStorage: ...

    def run_ids(self) -> list[str]:
        """Newest first."""
