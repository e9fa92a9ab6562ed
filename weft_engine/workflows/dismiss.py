"""The built-in `dismiss`. It has the id of `review`, so that it shares that workflow's tasks."""

from typing import Annotated

from pydantic import BaseModel, Field

from weft_engine import Ctx, StepError, workflow
from weft_engine.patterns import plain

from ._memory import TASKS, tasks_of
from ._text import counted


class Outcome(BaseModel):
    """The title of each finding, by its id."""

    findings: dict[str, str]


@workflow(id="weft.review", tasks=TASKS)
async def dismiss(
    ctx: Ctx, ids: Annotated[list[str], Field(min_length=1)], reason: str = "", undo: bool = False
) -> Outcome:
    """Dismiss findings of `review` by their `ids`, so that no later review raises them. It runs no agent.

    `reason` is kept with each. With `undo`, they are raised again.
    """
    wanted = [name.strip().lower() for name in ids if name.strip()]
    tasks = await tasks_of(ctx, wanted, "findings")
    if unknown := [name for name in wanted or ids if name not in tasks]:
        raise StepError(
            f"No review has a finding with the id {', '.join(map(repr, unknown))}, so nothing was changed.",
            "An id is eight characters, such as 3fa81c07. It is beside each finding in the review's result.",
        )
    done = "Restored" if undo else "Dismissed"
    for task in tasks.values():
        await ctx.tasks.update(task.id, status="todo" if undo else "cancelled", note=f"{done}. {reason}".strip())
    rows = "\n".join(f"- {plain(task.title)} (`{name}`)" for name, task in tasks.items())
    ctx.summary(f"## {done} {counted(len(tasks), 'finding')}\n\n{rows}")
    return Outcome(findings={name: task.title for name, task in tasks.items()})
