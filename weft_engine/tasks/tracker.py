"""The way in to a store's tasks. It needs no workflow code, and gives extensions as JSON data."""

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
    """All task text passes through here on its way to the store, and is held to the limits whoever sent it."""
    return schema_of(Operations).parse(secrets.scrub(plain(list(operations), "operations")), "operations")


class Tracker:
    """Each call blocks, and is one transaction. A refused operation raises `StepError`."""

    def __init__(self, store: RunStore, secrets: Scrubber | None = None, now: Callable[[], float] = time.time) -> None:
        self._store = store
        self._secrets = secrets or Scrubber()
        self._now = now

    def workflows(self) -> dict[str, int]:
        """How many tasks each workflow id has."""
        with self._reading() as connection:
            return tables.workflows(connection) if connection else {}

    def select(self, workflow: str, selector: Selector | None = None, cursor: str | None = None) -> TaskPage:
        after = tables.position_of(cursor)
        with self._reading() as connection:
            if connection is None:
                return TaskPage(0, False, [], None)
            return Tables(connection, workflow).page(selector or Selector(), after)

    def notes(self, workflow: str, task_id: str) -> list[TaskNote]:
        """Oldest first."""
        with self._reading() as connection:
            rows = Tables(connection, workflow) if connection else None
            return rows.notes(task_id) if rows and rows.get(task_id) else []

    def apply(self, workflow: str, operations: Sequence[Operation], *, token: str, by: str) -> list[TaskChange]:
        """All of them or none. A `token` that has been applied gives its first result, and changes nothing."""
        with self._writing() as connection:
            rows = Tables(connection, workflow)
            if (changes := rows.receipt(token)) is None:
                rows.add_receipt(token, changes := self._perform(rows, operations, by))
            return changes

    def rehearse(self, workflow: str, operations: Sequence[Operation]) -> None:
        """Raise what `apply` would raise now, and change nothing."""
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
