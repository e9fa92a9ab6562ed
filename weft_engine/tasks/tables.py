"""Stores tasks in SQLite. `docs/tasks.md` describes the format."""

from __future__ import annotations

import json
import re
from typing import TYPE_CHECKING

from pydantic_core import to_json

from weft_engine.errors import JournalError, UsageError
from weft_engine.tasks.records import Task, TaskChange, TaskNote, TaskPage
from weft_engine.tasks.requests import PAGE, Selector
from weft_engine.util.schemas import schema_of

if TYPE_CHECKING:
    from sqlite3 import Connection

FORMAT = 1

_CURSOR = re.compile(r"after-([0-9]{1,18})")
_LAYOUT = (
    "CREATE TABLE tasks (seq INTEGER PRIMARY KEY, workflow TEXT NOT NULL, id TEXT NOT NULL, dedupe_key TEXT NOT NULL,"
    " status TEXT NOT NULL, body TEXT NOT NULL, UNIQUE (workflow, id), UNIQUE (workflow, dedupe_key))",
    "CREATE INDEX tasks_by_status ON tasks (workflow, status)",
    "CREATE TABLE labels (task TEXT NOT NULL, field TEXT NOT NULL, value TEXT NOT NULL,"
    " PRIMARY KEY (task, field, value)) WITHOUT ROWID",
    "CREATE INDEX labels_by_value ON labels (field, value)",
    "CREATE TABLE notes (seq INTEGER PRIMARY KEY, task TEXT NOT NULL, body TEXT NOT NULL)",
    "CREATE INDEX notes_by_task ON notes (task)",
    "CREATE TABLE receipts (token TEXT PRIMARY KEY, changes TEXT NOT NULL) WITHOUT ROWID",
    f"PRAGMA user_version = {FORMAT}",
)
_COLUMNS = {"ids": "id", "dedupe_keys": "dedupe_key", "statuses": "status"}
_LABELS = ("tags", "related_files")


def laid_out(connection: Connection) -> bool:
    """Return whether the task tables exist. Raise `JournalError` if they are in a newer format."""
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    if version > FORMAT:
        raise JournalError(
            f"The task store is in format {version}, and this Weft knows only format {FORMAT}.", "Upgrade Weft."
        )
    return bool(version)


def lay_out(connection: Connection) -> None:
    """Create the task tables in a database that has none."""
    for statement in _LAYOUT:
        connection.execute(statement)


def position_of(cursor: object) -> int:
    """Return the row number that a page cursor such as "after-50" stands for, or 0 for no cursor."""
    if cursor is None:
        return 0
    if not (isinstance(cursor, str) and (found := _CURSOR.fullmatch(cursor))):
        raise UsageError(f"cursor cannot be {cursor!r:.80}.", "Pass the next_cursor of the page before.")
    return int(found[1])


class Tables:
    """Reads and writes one workflow's tasks, inside a transaction that the caller has opened."""

    def __init__(self, connection: Connection, workflow: str) -> None:
        self.workflow = workflow
        self._execute = connection.execute

    def get(self, task_id: str) -> Task | None:
        """Return the task with this id, or None if the workflow has none."""
        row = self._execute("SELECT body FROM tasks WHERE workflow = ? AND id = ?", (self.workflow, task_id)).fetchone()
        return _task(row[0]) if row else None

    def put(self, task: Task) -> None:
        """Insert or replace a task, and index its tags and related files for searching."""
        self._execute(
            "INSERT INTO tasks (workflow, id, dedupe_key, status, body) VALUES (?, ?, ?, ?, ?)"
            " ON CONFLICT (workflow, id) DO UPDATE SET status = excluded.status, body = excluded.body",
            (self.workflow, task.id, task.dedupe_key, task.status, _text(task)),
        )
        self._execute("DELETE FROM labels WHERE task = ?", (task.id,))
        for field in _LABELS:
            for value in getattr(task, field):
                self._execute("INSERT INTO labels VALUES (?, ?, ?)", (task.id, field, value))

    def delete(self, task_id: str) -> None:
        """Remove a task and its notes. Receipts stay, so that replaying an earlier change does not bring it back."""
        self._execute("DELETE FROM tasks WHERE workflow = ? AND id = ?", (self.workflow, task_id))
        self._execute("DELETE FROM labels WHERE task = ?", (task_id,))
        self._execute("DELETE FROM notes WHERE task = ?", (task_id,))

    def dependants(self, task_id: str) -> list[Task]:
        """Return the tasks that have this one among their dependencies."""
        rows = self._execute("SELECT body FROM tasks WHERE workflow = ? AND instr(body, ?)", (self.workflow, task_id))
        return [task for (body,) in rows if task_id in (task := _task(body)).dependencies]

    def page(self, selector: Selector, after: int) -> TaskPage:
        """Return the next page of matching tasks after the row `after`.

        Tasks are in order of creation, so a change between two pages cannot repeat a task or move it past the cursor.
        """
        conditions, arguments = ["workflow = ?"], [self.workflow]
        for field in (*_COLUMNS, *_LABELS):
            if (values := getattr(selector, field)) is not None:
                among = f"IN ({', '.join('?' * len(values))})"
                labelled = f"id IN (SELECT task FROM labels WHERE field = '{field}' AND value {among})"
                conditions.append(labelled if field in _LABELS else f"{_COLUMNS[field]} {among}")
                arguments += values
        matching, limit = f"FROM tasks WHERE {' AND '.join(conditions)}", min(selector.limit, PAGE)
        (total,) = self._execute(f"SELECT count(*) {matching}", arguments).fetchone()
        query = f"SELECT seq, body {matching} AND seq > ? ORDER BY seq LIMIT ?"
        rows = self._execute(query, (*arguments, after, limit + 1)).fetchall()
        more = len(rows) > limit
        tasks = [_task(body) for _, body in rows[:limit]]
        return TaskPage(total, more, tasks, f"after-{rows[limit - 1][0]}" if more else None)

    def add_note(self, task_id: str, note: TaskNote) -> None:
        """Append a note to a task's history."""
        self._execute("INSERT INTO notes (task, body) VALUES (?, ?)", (task_id, _text(note)))

    def notes(self, task_id: str) -> list[TaskNote]:
        """Return all notes on a task, oldest first."""
        rows = self._execute("SELECT body FROM notes WHERE task = ? ORDER BY seq", (task_id,))
        return [schema_of(TaskNote).parse(json.loads(body)) for (body,) in rows]

    def receipt(self, token: str) -> list[TaskChange] | None:
        """Return the result of the batch that was applied with `token`, or None if none was."""
        row = self._execute("SELECT changes FROM receipts WHERE token = ?", (token,)).fetchone()
        return [TaskChange(**change) for change in json.loads(row[0])] if row else None

    def add_receipt(self, token: str, changes: list[TaskChange]) -> None:
        """Record a batch's result under its `token`, so that it is never applied twice."""
        self._execute("INSERT INTO receipts VALUES (?, ?)", (token, _text(changes)))


def workflows(connection: Connection) -> dict[str, int]:
    """Return the number of tasks for each workflow id."""
    return dict(connection.execute("SELECT workflow, count(*) FROM tasks GROUP BY workflow"))


def _task(body: str) -> Task:
    return schema_of(Task).parse(json.loads(body), "task")


def _text(value: object) -> str:
    return to_json(value).decode()
