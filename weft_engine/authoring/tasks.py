"""`ctx.tasks`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Unpack

from weft_engine.authoring.handle import Binding, Handle, awaited
from weft_engine.authoring.options import TaskFields, TaskSelector, check_names
from weft_engine.errors import UsageError
from weft_engine.steps.tasks import Mutation, Observe, supplied
from weft_engine.tasks.contract import Contract
from weft_engine.tasks.records import TaskChange, TaskPage
from weft_engine.tasks.requests import Delete, Note, Operation, Selector, SetCriterion, Update, Upsert
from weft_engine.tasks.tables import position_of
from weft_engine.util.json_data import plain, shorten
from weft_engine.util.schemas import schema_of


class TaskCalls(Handle):
    """Implements `ctx.tasks`."""

    @awaited
    async def observe(
        self, *, cursor: str | None = None, key: str | None = None, **selector: Unpack[TaskSelector]
    ) -> TaskPage:
        """The tasks that fit every field given, and any one value of each, oldest first.

        `limit` is 50 by default and at most 500. A new run reads afresh; a resume sees what this step first saw.
        """
        check_names(selector, TaskSelector, "cursor", "key")
        position_of(cursor)
        step = Observe(
            self._host.task_access, require_contract(self._binding), selector_of(selector, "observe"), cursor
        )
        return await self._request(step, key)

    @awaited
    async def upsert(self, dedupe_key: str, *, key: str | None = None, **fields: Unpack[TaskFields]) -> TaskChange:
        """Create the task that `dedupe_key` names across runs, or change the given fields of it.

        A new one needs a `title`. Lists and `extensions` are replaced whole. `dependencies` are task ids.
        Criteria with unchanged text stay met, unless `reset_acceptance`. `note` is appended with the change.
        If the task is not at `if_revision` (0: does not exist), StepError has the code "conflict".
        """
        check_names(fields, TaskFields, "key")
        return await self._change(Upsert, key, op="upsert", dedupe_key=dedupe_key, **fields)

    @awaited
    async def update(self, id: str, *, key: str | None = None, **fields: Unpack[TaskFields]) -> TaskChange:
        """As `upsert`, for the existing task with that id."""
        check_names(fields, TaskFields, "key")
        return await self._change(Update, key, op="update", id=id, **fields)

    @awaited
    async def note(self, id: str, text: str, *, if_revision: int | None = None, key: str | None = None) -> TaskChange:
        """Append a note."""
        return await self._change(Note, key, op="note", id=id, text=text, if_revision=if_revision)

    @awaited
    async def set_criterion(
        self, id: str, criterion_id: str, met: bool, *, if_revision: int | None = None, key: str | None = None
    ) -> TaskChange:
        """Mark a criterion, by the id that `observe` gives it."""
        return await self._change(
            SetCriterion, key, op="set_criterion", id=id, criterion_id=criterion_id, met=met, if_revision=if_revision
        )

    @awaited
    async def delete(self, id: str, *, if_revision: int | None = None, key: str | None = None) -> TaskChange:
        """Delete a task and its notes. Its dedupe key is free again, and no task depends on it any longer."""
        return await self._change(Delete, key, op="delete", id=id, if_revision=if_revision)

    async def _change(self, kind: type[Operation], key: str | None, **given: Any) -> TaskChange:
        contract, name = require_contract(self._binding), given["op"]
        operation: Operation = schema_of(kind).parse(plain(given, name), name)
        step = Mutation(f"tasks.{name}", self._host.task_access, contract.workflow, [contract.admit(operation)])
        # As it was given: a default that the contract gains later must not make it a new mutation.
        step.content = {"workflow": contract.workflow, **supplied(operation)}
        step.label = shorten(f"{step.kind} {given.get('dedupe_key') or given['id']}", 100)
        return (await self._request(step, key))[0]


def require_contract(binding: Binding) -> Contract:
    """Return what the workflow declared with `tasks=`. Raise `UsageError` if it declared nothing."""
    if binding.contract is None:
        raise UsageError(
            "This workflow declares no tasks.",
            'Import Tasks from weft_engine, and write @workflow(id="...", tasks=Tasks()). '
            "The id is any lasting name: runs with the same id share their tasks.",
        )
    return binding.contract


def selector_of(given: Mapping[str, object], name: str) -> Selector:
    """Validate the fields that select tasks. `name` is what errors call them."""
    return schema_of(Selector).parse(plain(dict(given), name), name)
