"""Runs an agent that can see tasks, as three steps: snapshot the tasks, run the agent, apply its changes."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

from typing_extensions import TypeForm

from weft_engine.authoring.handle import Handle
from weft_engine.authoring.options import TaskContext, choice
from weft_engine.authoring.tasks import require_contract, selector_of
from weft_engine.errors import UsageError, require_text
from weft_engine.steps.agents.step import AgentStep
from weft_engine.steps.tasks import Mutation, TaskSnapshot, admitted, supplied
from weft_engine.tasks.briefing import Answer, AnswerSchema, briefing
from weft_engine.tasks.contract import Contract
from weft_engine.util.json_data import digest
from weft_engine.values.results import AgentResult


class WithTasks(Handle):
    """Wraps an agent step with the reading and writing of its workflow's tasks."""

    async def request(
        self, step: AgentStep[Any], form: TypeForm[Any], wanted: TaskContext, key: str | None
    ) -> AgentResult[Any]:
        """Add the selected tasks to the step's prompt, run it and, in write mode, apply the changes that it
        asks for.
        """
        contract, task_access, fields = require_contract(self._binding), self._host.task_access, dict(wanted)
        write = _writes(contract, fields.pop("mode", "read"))
        selector = selector_of(fields, "tasks")
        # The snapshot is not part of the agent's identity, so taking it again never reruns a finished agent.
        step.content["tasks"] = {"workflow": contract.workflow, "write": write, **supplied(selector)}
        agent = digest([step.content, step.schema.identity])
        page = await self._request(
            TaskSnapshot(task_access, contract, selector, agent, key and require_text("key", key))
        )
        step.request = replace(step.request, prompt=step.request.prompt + briefing(page, contract, write=write))
        if not write:
            return await self._request(step, key)
        step.schema, step.vet = AnswerSchema(form), partial(task_access.vet, contract)
        step.request = replace(step.request, schema=step.schema.object_schema, boxed=False)
        result = await self._request(step, key)
        await self._apply(contract, step, result)
        return replace(result, value=result.value.result)

    async def _apply(self, contract: Contract, step: AgentStep[Any], result: AgentResult[Answer[Any]]) -> None:
        if operations := admitted(contract, result.value):
            record = step.decoded
            mutation = Mutation(
                "tasks.apply", self._host.task_access, contract.workflow, operations, record.memo.task_token
            )
            mutation.content = [supplied(operation) for operation in result.value.task_operations]
            # Keyed by the agent's record, so that each answer is applied once, and a rerun's answer is applied anew.
            await self._request(mutation, f"{mutation.kind}:{record.id}")


def _writes(contract: Contract, mode: object) -> bool:
    write, access = choice("tasks' mode", mode, ("read", "write")) == "write", contract.terms.agent_access
    if not access or (write and access != "write"):
        raise UsageError(
            f"This step asks to {mode} tasks, but its workflow has agent_access={access!r}.",
            f'Declare Tasks(agent_access="{mode}"), or ask for less.',
        )
    return write
