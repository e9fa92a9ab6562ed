"""The interfaces of a store of runs and of one run's storage, and run ids. See `files.py` and `memory.py`."""

from __future__ import annotations

import re
import secrets
import time
from collections.abc import Iterator
from typing import NamedTuple, Protocol

from weft_engine.errors import UsageError
from weft_engine.hints import Hint
from weft_engine.journal.database import Database

RUN_ID = re.compile(r"r-[0-9a-v]{13}")
_DIGITS = "0123456789abcdefghijklmnopqrstuv"


class RunName(NamedTuple):
    """The parts of a run's id. A child's id is its root's, a dot and its scope, as in `r-1k4f0a2b3c4d5.c12`."""

    root: str
    # Empty for a root run.
    child: str = ""

    @classmethod
    def parse(cls, run_id: str) -> RunName:
        """Split an id. Whether there is such a run is not checked."""
        root, _, child = run_id.partition(".")
        return cls(root, child)

    def __str__(self) -> str:
        return f"{self.root}.{self.child}" if self.child else self.root


def new_run_id() -> str:
    """Make a run id. Ids sort by creation time, so the newest runs can be found without opening any."""
    number = time.time_ns() // 1_000_000 << 20 | secrets.randbits(20)
    return "r-" + "".join(_DIGITS[number >> shift & 31] for shift in range(60, -1, -5))


def unknown_run(run_id: str) -> UsageError:
    """Make the error for a run id that the store does not have."""
    return UsageError(f"There is no run {run_id!r:.80} here.", Hint.LIST_RUNS)


class RunStorage(Protocol):
    """Stores one run's journal, blobs and projections. Only the holder of its lock may append."""

    @property
    def id(self) -> str: ...

    def acquire(self) -> bool:
        """Try to take the run's lock. Return False if someone else holds it."""

    def release(self) -> None: ...

    def held(self) -> bool:
        """Whether anyone holds the lock."""

    def stamp(self) -> tuple[int, int]:
        """Return the journal's size in bytes, and a number that changes when it is rewritten."""

    def lines(self, offset: int) -> Iterator[bytes]:
        """Yield the journal's lines from a byte offset on. The last line may lack its newline."""

    def truncate(self, size: int) -> None: ...

    def append(self, line: bytes) -> None: ...

    def sync(self) -> None:
        """Return once every line is on disk."""

    def put_blob(self, content: bytes) -> str:
        """Store `content` durably, and return its SHA-256."""

    def get_blob(self, ref: str) -> bytes: ...

    def blob_refs(self) -> list[str]: ...

    def write_projection(self, name: str, content: bytes) -> None:
        """Replace the file `name` beside the journal, such as a report. It need not survive a crash."""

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
        """List the ids of all runs, newest first."""


def meant_by(store: RunStore, typed: str, *, before: str | None = None) -> str:
    """Return the id that a person means by `last`, or by the start of an id with or without its `r-`.

    A child's suffix is kept. With `before`, only runs that are older than that run count.
    """
    start, child = RunName.parse(typed.strip())
    if RUN_ID.fullmatch(start):
        return str(RunName(start, child))
    names = (name for name in store.run_ids() if before is None or name < before)
    fitting = (name for name in names if start == "last" or name.startswith((start, f"r-{start}")))
    begun = (name for name in fitting if store.open(name).stamp()[0])
    if not start or not (found := next(begun, None)):
        raise unknown_run(typed)
    if start != "last" and (other := next(begun, None)):
        raise UsageError(f'"{start}" fits several runs, such as {found} and {other}.', "Type more of the id.")
    return str(RunName(found, child))
