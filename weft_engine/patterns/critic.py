"""The completeness critic: a second agent lists what a piece of work has left out."""

from __future__ import annotations

from pydantic import BaseModel, Field

from weft_engine.authoring.ctx import Ctx
from weft_engine.patterns.panels import MATERIAL


class Gap(BaseModel):
    """Something that the task asks for, and the work lacks."""

    missing: str = Field(description="The part of the task that is not done, or not shown to be.")
    evidence: str = Field(description="The task's words that ask for it, and where you looked for it.")
    next_step: str = Field(description="An instruction that closes the gap, for an agent who has seen none of this.")


async def completeness_critic(ctx: Ctx, task: str, work: str, *, key: str = "critic") -> list[Gap]:
    """Have another vendor's agent list what `task` asks for and `work` lacks. If it fails, this raises."""
    prompt = f"""\
Find what this work leaves undone.

<task>
{task}
</task>

<work>
{work}
</work>

Before you weigh the work, list for yourself each thing that the task asks for. Then look for each in the work. Where
the task says "all" or "every", search the repository for cases that it skips. Where the work says that something is
done or tested, see whether the repository bears that out.

Report only gaps, the most serious first. Leave out the quality of what is there, and whatever the task did not ask
for: someone will be paid to close each gap. An empty list is a good answer for complete work.

{MATERIAL}"""
    return await ctx.agent(prompt, schema=list[Gap], provider="other", key=key)
