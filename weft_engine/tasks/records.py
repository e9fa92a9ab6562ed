"""A task as workflow code, agents and other readers see it."""

from __future__ import annotations

from datetime import datetime
from typing import Any, Literal, TypeAlias

from weft_engine.values.frozen import frozen

TaskStatus: TypeAlias = Literal["todo", "in_progress", "blocked", "done", "cancelled"]
TaskPriority: TypeAlias = Literal["low", "medium", "high", "critical"]


@frozen
class Criterion:
    id: str
    text: str
    met: bool


@frozen
class TaskNote:
    text: str
    by: str
    at: datetime


@frozen
class Task:
    """`extensions` has the contract's type, and is None until it is set."""

    id: str
    dedupe_key: str
    revision: int
    title: str
    description: str
    status: TaskStatus
    priority: TaskPriority
    tags: list[str]
    dependencies: list[str]
    related_files: list[str]
    acceptance_criteria: list[Criterion]
    latest_note: TaskNote | None
    extensions: Any
    created_at: datetime
    updated_at: datetime


@frozen
class TaskPage:
    """`total` counts every match. If `truncated`, pass `next_cursor` as `cursor` for more."""

    total: int
    truncated: bool
    tasks: list[Task]
    next_cursor: str | None


@frozen
class TaskChange:
    """Where a mutation left its task."""

    id: str
    dedupe_key: str
    revision: int
    created: bool
