"""The steps behind `ctx.tasks` and an agent's `tasks=`, which read and change a workflow's tasks."""

from __future__ import annotations

import asyncio
import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from weft_engine.errors import InvalidValueError, JournalError, StepError
from weft_engine.journal.memos import Memo
from weft_engine.journal.records import Record
from weft_engine.journal.store import RunStore
from weft_engine.journal.writer import Journal
from weft_engine.replay.lanes import unnumbered
from weft_engine.replay.step import LiveStep, Step
from weft_engine.tasks.briefing import Answer
from weft_engine.tasks.contract import Contract
from weft_engine.tasks.records import TaskChange, TaskPage
from weft_engine.tasks.requests import Operation, Selector
from weft_engine.tasks.tracker import Tracker
from weft_engine.util.json_data import Json, JsonObject, plain
from weft_engine.util.schemas import schema_of
from weft_engine.util.threads import to_completion


class TaskAccess:
    """One execution's connection to the task store."""

    def __init__(self, store: RunStore, journal: Journal) -> None:
        self.tracker = Tracker(store, journal.secrets, journal.clock.now)
        self._state = journal.state

    @cached_property
    def retired_agents(self) -> set[tuple[str, str | None]]:
        """The scope, and the key or else the line, of each agent that a resume has asked to run again."""
        return {(r.scope, r.key or r.where) for r in self._state.of_kind("agent") if r.retired and not r.replaced}

    async def vet(self, contract: Contract, live: LiveStep, answer: Answer[Any]) -> None:
        """Try an agent's task operations without applying them, and reject them while it can still correct them."""
        if not (operations := admitted(contract, answer)):
            return
        try:
            # The answer is paid for, so keep it. A store that is unavailable will stop the run when the changes are
            # applied.
            with suppress(JournalError):
                await to_completion(self.tracker.rehearse, contract.workflow, operations)
        except StepError as error:
            raise InvalidValueError(f"output.task_operations: {error}") from None
        # Save the token on the agent's record, so that a fork which shares the answer does not apply it again.
        live.save_now(Memo(task_token=_new_token()))


def admitted(contract: Contract, answer: Answer[Any]) -> list[Operation]:
    """Validate the task operations in an agent's answer against the workflow's contract, and return them."""
    return [
        contract.admit(operation, f"output.task_operations[{index}].extensions")
        for index, operation in enumerate(answer.task_operations)
    ]


def supplied(request: Selector | Operation) -> JsonObject:
    """Dump a request without its unset fields, so that a field which Weft adds later changes no step's identity."""
    return {name: value for name, value in plain(request, "tasks").items() if value is not None}


class Observe(Step[TaskPage]):
    """Reads one page of the tasks that `selector` matches."""

    kind = "tasks.observe"
    outward = False

    def __init__(
        self, task_access: TaskAccess, contract: Contract, selector: Selector, cursor: str | None = None
    ) -> None:
        self.content = {"workflow": contract.workflow, **supplied(selector), "cursor": cursor}
        self._task_access = task_access
        self._contract = contract
        self._selector = selector
        self._cursor = cursor

    async def run(self, live: LiveStep) -> Json:
        select, workflow = self._task_access.tracker.select, self._contract.workflow
        return plain(await asyncio.to_thread(select, workflow, self._selector, self._cursor), "tasks")

    def decode(self, raw: Json, record: Record) -> TaskPage:
        page = schema_of(TaskPage).parse(raw)
        return replace(page, tasks=[self._contract.typed(task) for task in page.tasks])


class TaskSnapshot(Observe):
    """Reads the tasks that one agent is shown.

    `agent` is that step's identity, so a changed agent gets a new snapshot.
    """

    kind = "tasks.context"

    def __init__(
        self, task_access: TaskAccess, contract: Contract, selector: Selector, agent: str, agent_key: str | None
    ) -> None:
        super().__init__(task_access, contract, selector)
        self.content["agent"] = agent
        self.key = agent_key and f"{self.kind}:{agent_key}"
        self._agent_key = agent_key

    def outdated(self, record: Record) -> str | None:
        again = (record.scope, self._agent_key or record.where) in self._task_access.retired_agents
        return "its agent runs again" if again else None

    def decode(self, raw: Json, record: Record) -> TaskPage:
        return schema_of(TaskPage).parse(raw)


class Mutation(Step[list[TaskChange]]):
    """Applies operations to the task store exactly once.

    A token is journaled first, and the store commits it with the change. A step that is continued after a crash sends
    the same token, and the store then applies nothing.
    """

    outward = False  # It syncs the journal itself, once the token is recorded.

    def __init__(
        self,
        kind: str,
        task_access: TaskAccess,
        workflow: str,
        operations: Sequence[Operation],
        token: str | None = None,
    ) -> None:
        self.kind = kind
        self._tracker = task_access.tracker
        self._workflow = workflow
        self._operations = operations
        self._token = token

    async def run(self, live: LiveStep) -> Json:
        if not live.record.memo.task_token:
            live.save_now(Memo(task_token=self._token or _twins_token(live) or _new_token()))
        await live.journal.durable()
        token, by = live.record.memo.task_token, live.journal.state.run_id
        return plain(
            await to_completion(self._tracker.apply, self._workflow, self._operations, token=token, by=by), "tasks"
        )

    def decode(self, raw: Json, record: Record) -> list[TaskChange]:
        return [TaskChange(**change) for change in raw]


def _new_token() -> str:
    return secrets.token_hex(16)


def _twins_token(live: LiveStep) -> str | None:
    """Reuse the token of an identical earlier step, if an edit has left this call without a record of its own.

    Such twins cannot be told apart, but they make the same change, so each can stand for any earlier one.
    """
    if live.call.replaces or not live.call.why:
        return None
    own = live.record
    twins = [
        record
        for record in live.journal.state.of_kind(own.kind)
        if (record.scope, record.identity) == (own.scope, own.identity) and record.memo.task_token
    ]
    taken = {record.memo.task_token for record in twins if record.source == own.source}
    in_lane = (record.memo.task_token for record in twins if unnumbered(record.lane) == unnumbered(own.lane))
    return next((token for token in in_lane if token not in taken), None)
