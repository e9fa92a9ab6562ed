"""A workflow's task contract: the schema of its tasks' custom data (`extensions`), and what agents may do."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

from pydantic_core import to_json

from weft_engine.errors import InvalidValueError, UsageError
from weft_engine.tasks.records import Task
from weft_engine.util.json_data import Json
from weft_engine.util.schemas import schema_of

if TYPE_CHECKING:
    from weft_engine.tasks.requests import Operation


@dataclass(frozen=True, kw_only=True)
class Tasks:
    """For `@workflow(id=..., tasks=Tasks(...))`. `extensions` is the schema of a task's own data.

    `agent_access` is the most that an agent step may be given.
    """

    extensions: Any = None
    agent_access: Literal["read", "write", False] = "read"

    def __post_init__(self) -> None:
        if self.agent_access not in ("read", "write", False):
            raise UsageError(f"agent_access cannot be {self.agent_access!r:.80}.", 'Use "read", "write" or False.')
        if self.extensions is not None:
            schema_of(self.extensions)


@dataclass(frozen=True)
class Contract:
    """A `Tasks(...)` declaration, together with the id of the workflow whose tasks it governs."""

    workflow: str
    terms: Tasks

    def admit(self, operation: Operation, name: str = "extensions") -> Operation:
        """Return the operation with its extensions validated and converted to their stored form."""
        from weft_engine.tasks.requests import Edit

        if not isinstance(operation, Edit) or operation.extensions is None:
            return operation
        return replace(operation, extensions=self.stored(operation.extensions, name))

    def stored(self, extensions: Json, name: str = "extensions") -> Json:
        """Validate `extensions` against the declared schema and the size limit, and return the JSON to store."""
        from weft_engine.tasks.requests import EXTENSIONS

        if self.terms.extensions is None:
            raise InvalidValueError(
                f"{name}: This workflow's tasks have none.", "Leave them out, or declare Tasks(extensions=Model)."
            )
        stored = self._normalized(extensions, name)
        if (size := len(to_json(stored))) > EXTENSIONS:
            raise InvalidValueError(f"{name}: {size:,} bytes is over the limit of {EXTENSIONS:,}.", "Keep less there.")
        return stored

    def typed(self, task: Task) -> Task:
        """Return the task with its extensions parsed into the declared type. Raise if they no longer fit it."""
        if task.extensions is None or self.terms.extensions is None:
            return task
        try:
            return replace(task, extensions=schema_of(self.terms.extensions).parse(task.extensions, "extensions"))
        except InvalidValueError as error:
            raise InvalidValueError(
                f'Task {task.id} ("{task.dedupe_key:.80}") no longer fits the contract. {error.message}',
                "Give new fields a default, or replace its extensions with ctx.tasks.update or `weft task update`.",
            ) from None

    def _normalized(self, given: Json, name: str) -> Json:
        """Validate `given`, and return the schema's output if validating that again leaves it unchanged.

        Otherwise return `given`. Reading validates once more, so a validator that transforms values would apply twice.
        """
        schema = schema_of(self.terms.extensions)
        output = schema.dump(schema.parse(given, name, exact=True), name)
        with suppress(Exception):  # the author's validator may not expect its own output
            if schema.dump(schema.parse(output)) == output:
                return output
        return given


def contract_of(workflow: str | None, terms: object) -> Contract | None:
    """Check the `id=` and `tasks=` of a workflow, and return its contract, or None if it declares no tasks."""
    if terms is None:
        return None
    if not isinstance(terms, Tasks):
        raise UsageError(f"tasks cannot be {terms!r:.80}.", "Write tasks=Tasks(), or Tasks(extensions=Model).")
    if not isinstance(workflow, str) or not workflow.strip():
        raise UsageError(
            "A workflow with tasks needs an id, under which they are kept whatever its file is called.",
            'Write @workflow(id="...", tasks=Tasks(...)).',
        )
    return Contract(workflow, terms)
