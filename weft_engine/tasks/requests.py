"""The queries and operations that the task tracker accepts, with their limits, for workflows and agents alike.

The operations are part of the schema that an agent sees, and a docstring on one would be sent to the model.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Literal, TypeAlias

from pydantic import AfterValidator, ConfigDict, Field

from weft_engine.tasks.records import TaskPriority, TaskStatus
from weft_engine.util.json_data import Json

PAGE = 500
BATCH = 100
EXTENSIONS = 16 * 1024


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("It cannot be blank")
    return text


Line: TypeAlias = Annotated[str, Field(max_length=1024), AfterValidator(_not_blank)]
Lines: TypeAlias = Annotated[list[Line], Field(max_length=100)]
Alternatives: TypeAlias = Annotated[list[Line], Field(max_length=PAGE)]
Description: TypeAlias = Annotated[str, Field(max_length=20_000)]
NoteText: TypeAlias = Annotated[Description, AfterValidator(_not_blank)]


@dataclass(frozen=True, kw_only=True)
class Selector:
    """Which tasks to list. A task must match every field that is given, and any one of that field's values."""

    ids: Alternatives | None = None
    dedupe_keys: Alternatives | None = None
    statuses: Annotated[list[TaskStatus], Field(max_length=PAGE)] | None = None
    tags: Alternatives | None = None
    related_files: Alternatives | None = None
    limit: Annotated[int, Field(ge=1, strict=True)] = 50


@dataclass(frozen=True, kw_only=True)
class _Guarded:
    # If an agent misspells a field, it must be asked to correct it, rather than have the field dropped.
    __pydantic_config__ = ConfigDict(extra="forbid")

    if_revision: Annotated[int, Field(ge=0, strict=True)] | None = None


@dataclass(frozen=True, kw_only=True)
class Edit(_Guarded):
    """The changes to a task that `Upsert` and `Update` share. A field that is None is left as it is."""

    title: Line | None = None
    description: Description | None = None
    status: TaskStatus | None = None
    priority: TaskPriority | None = None
    tags: Lines | None = None
    dependencies: Lines | None = None
    related_files: Lines | None = None
    acceptance_criteria: Lines | None = None
    reset_acceptance: bool = False
    extensions: Json = None
    note: NoteText | None = None


@dataclass(frozen=True, kw_only=True)
class Upsert(Edit):
    op: Literal["upsert"]
    dedupe_key: Line


@dataclass(frozen=True, kw_only=True)
class Update(Edit):
    op: Literal["update"]
    id: Line


@dataclass(frozen=True, kw_only=True)
class Note(_Guarded):
    op: Literal["note"]
    id: Line
    text: NoteText


@dataclass(frozen=True, kw_only=True)
class SetCriterion(_Guarded):
    op: Literal["set_criterion"]
    id: Line
    criterion_id: Line
    met: bool


@dataclass(frozen=True, kw_only=True)
class Delete(_Guarded):
    op: Literal["delete"]
    id: Line


Operation: TypeAlias = Upsert | Update | Note | SetCriterion | Delete
Operations: TypeAlias = Annotated[list[Annotated[Operation, Field(discriminator="op")]], Field(max_length=BATCH)]
