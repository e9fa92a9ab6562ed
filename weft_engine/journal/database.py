"""A store's SQLite database, for data that outlives a run, such as tasks. It is opened on first use."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from weft_engine.errors import JournalError

if TYPE_CHECKING:
    from sqlite3 import Connection

_BUSY_SECONDS = 60.0
# WAL would be checkpointed at every close, and the default's deleted journal can come back after a power cut.
_PRAGMAS = ("journal_mode=TRUNCATE", "synchronous=FULL", "fullfsync=ON")


class Database:
    """A SQLite database in the file `path`. With no `path`, it is in memory for as long as this object lives."""

    def __init__(self, path: Path | None = None) -> None:
        self.path = path
        self._memory: Connection | None = None
        # Threads queue here, since SQLite's own wait is a poll.
        self._turn = threading.Lock()

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[Connection]:
        """Yield a connection in a transaction that is on disk when the block ends.

        Writers queue, across processes too.
        """
        import sqlite3

        try:
            with self._turn, self._connection() as connection, connection:
                connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                yield connection
        except (sqlite3.Error, OSError) as error:
            raise JournalError(
                f"Could not use {self.path or 'the database in memory'}: {error}.", "Fix that, then resume."
            ) from error

    @contextmanager
    def _connection(self) -> Iterator[Connection]:
        import sqlite3

        if self.path is None:
            if self._memory is None:
                self._memory = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
                weakref.finalize(self, self._memory.close)
            yield self._memory
            return
        new = not self.path.exists()
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with closing(sqlite3.connect(self.path, timeout=_BUSY_SECONDS, isolation_level=None)) as connection:
            if new:
                self.path.chmod(0o600)
            for pragma in _PRAGMAS:
                connection.execute(f"PRAGMA {pragma}")
            yield connection
