"""The interface for reading and changing tasks. It needs no workflow code, and returns extensions as JSON data."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from weft_engine.journal.store import RunStore
from weft_engine.tasks import rules, tables
from weft_engine.tasks.records import TaskChange, TaskNote, TaskPage
from weft_engine.tasks.requests import Operation, Operations, Selector
from weft_engine.tasks.tables import Tables
from weft_engine.util.json_data import plain
from weft_engine.util.schemas import schema_of
from weft_engine.util.secrets import Scrubber

if TYPE_CHECKING:
    from sqlite3 import Connection


def storable(operations: Sequence[Operation], secrets: Scrubber) -> list[Operation]:
    """Return the operations with secrets scrubbed and limits checked. All task text passes through here."""
    return schema_of(Operations).parse(secrets.scrub(plain(list(operations), "operations")), "operations")


class Tracker:
    """Reads and changes the tasks in a store.

    Each call blocks, and is one transaction. A refused operation raises `StepError`.
    """

    def __init__(self, store: RunStore, secrets: Scrubber | None = None, now: Callable[[], float] = time.time) -> None:
        self._store = store
        self._secrets = secrets or Scrubber()
        self._now = now

    def workflows(self) -> dict[str, int]:
        """Return the number of tasks for each workflow id."""
        with self._reading() as connection:
            return tables.workflows(connection) if connection else {}

    def select(self, workflow: str, selector: Selector | None = None, cursor: str | None = None) -> TaskPage:
        """Return a page of the workflow's matching tasks. For the next, pass its `next_cursor` as `cursor`."""
        after = tables.position_of(cursor)
        with self._reading() as connection:
            if connection is None:
                return TaskPage(0, False, [], None)
            return Tables(connection, workflow).page(selector or Selector(), after)

    def notes(self, workflow: str, task_id: str) -> list[TaskNote]:
        """Return all notes on a task, oldest first, or none if the workflow has no such task."""
        with self._reading() as connection:
            rows = Tables(connection, workflow) if connection else None
            return rows.notes(task_id) if rows and rows.get(task_id) else []

    def apply(self, workflow: str, operations: Sequence[Operation], *, token: str, by: str) -> list[TaskChange]:
        """Apply all of the operations or none. `by` is recorded as the author of any notes.

        `token` makes the call idempotent: with one that was used before, it changes nothing and returns the first
        result.
        """
        with self._writing() as connection:
            rows = Tables(connection, workflow)
            if (changes := rows.receipt(token)) is None:
                rows.add_receipt(token, changes := self._perform(rows, operations, by))
            return changes

    def rehearse(self, workflow: str, operations: Sequence[Operation]) -> None:
        """Do a dry run: raise what `apply` would raise now, and change nothing."""
        with self._writing() as connection:
            self._perform(Tables(connection, workflow), operations, "")
            connection.rollback()

    @contextmanager
    def _reading(self) -> Iterator[Connection | None]:
        with self._store.database.transaction(write=False) as connection:
            yield connection if tables.laid_out(connection) else None

    @contextmanager
    def _writing(self) -> Iterator[Connection]:
        with self._store.database.transaction(write=True) as connection:
            if not tables.laid_out(connection):
                tables.lay_out(connection)
            yield connection

    def _perform(self, rows: Tables, operations: Sequence[Operation], by: str) -> list[TaskChange]:
        now = datetime.fromtimestamp(self._now(), UTC)
        return [rules.perform(rows, operation, by, now) for operation in storable(operations, self._secrets)]
