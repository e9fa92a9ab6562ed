"""The work that is timed: step `i` returns `i`, and the run returns their sum.

Its shape is "sequential", "fan-out" or "gated", which waits for an answer after its last step.
"""

SOURCE = """\
from pydantic import BaseModel
from weft_engine import Ctx, workflow


class Answer(BaseModel):
    number: int


@workflow(provider="mock")
async def count(ctx: Ctx, shape: str, steps: int) -> int:
    def step(i):
        script = {"mock": {"value": {"number": i}}}
        return ctx.agent(f"Say {i}.", schema=Answer, key=f"say:{i}", provider_options=script)

    if shape == "fan-out":
        answers = ctx.all(await ctx.parallel(range(steps), step))
    else:
        answers = [await step(i) for i in range(steps)]
    if shape == "gated":
        assert await ctx.human.approve("Go on")
    return sum(answer.number for answer in answers)
"""

executed = []


def step(i):
    """A peer's step. It is counted, so that a resume that runs steps again is found out."""
    executed.append(i)
    return i


def require(what, found, expected):
    """A broken run must not look fast."""
    if found != expected:
        raise SystemExit(f"{what} is {found!r}, and should be {expected!r}.")


def require_total(total, steps):
    require("The run's output", total, sum(range(steps)))
