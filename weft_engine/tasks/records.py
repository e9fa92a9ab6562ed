"""A task as workflow code, agents and other readers see it."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, TypeAlias

TaskStatus: TypeAlias = Literal["todo", "in_progress", "blocked", "done", "cancelled"]
TaskPriority: TypeAlias = Literal["low", "medium", "high", "critical"]


@dataclass(frozen=True)
class Criterion:
    id: str
    text: str
    met: bool


@dataclass(frozen=True)
class TaskNote:
    text: str
    by: str
    at: datetime


@dataclass(frozen=True)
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


@dataclass(frozen=True)
class TaskPage:
    """`total` counts every match. If `truncated`, pass `next_cursor` as `cursor` for more."""

    total: int
    truncated: bool
    tasks: list[Task]
    next_cursor: str | None


@dataclass(frozen=True)
class TaskChange:
    """Where a mutation left its task. A deleted one is at revision 0."""

    id: str
    dedupe_key: str
    revision: int
    created: bool
