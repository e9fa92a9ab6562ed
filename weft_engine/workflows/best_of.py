from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field, create_model

from weft_engine import AgentResult, Ctx, Write, workflow

from ._findings import Count
from ._fixing import HOW_TO_WORK, TestCommand, run_tests, spelled

# Attempts that all take the obvious road are one attempt at several times the price.
APPROACHES = (
    "Take the most direct way.",
    "First list the edge cases and failure modes, and let them shape the change.",
    "First look for code in this repository that does something similar, and build on it.",
)
LONGEST_DIFF = 30_000


class Choice(BaseModel):
    reason: str = Field(default="", description="What decided it, citing the diffs.")
    winner: int


class Outcome(BaseModel):
    """`winner` is `None` when no attempt passed, or the judge would take none."""

    winner: int | None
    reason: str
    passed: list[int]
    files: list[str] = []


@workflow
async def best_of(
    ctx: Ctx, task: str, test: TestCommand, attempts: Count = 3, write: list[str] | None = None
) -> Outcome:
    """Have several agents each do `task`, run the `test` command on each attempt, let a judge read the diffs of
    those that pass, and land the winner. `write` lists the globs that they may change.
    """

    async def attempt(number: int) -> tuple[int, AgentResult[str], bool]:
        approach = APPROACHES[(number - 1) % len(APPROACHES)]
        prompt = f"{task}\n\n{approach} Afterwards `{spelled(test)}` must pass.\n\n{HOW_TO_WORK}"
        # Strict, since nobody is asked before the winner lands.
        made = await ctx.agent.detailed(
            prompt, schema=str, write=Write(write or ["**"], mode="strict"), key=f"attempt:{number}"
        )
        usable = made.patch is not None and not made.patch.quarantined
        return number, made, usable and bool(await run_tests(ctx, test, f"tests:{number}", [made]))

    lanes = await ctx.phase("Attempt").parallel(range(1, attempts + 1), attempt)
    done = ctx.successes(lanes) or ctx.all(lanes)
    passing = {number: made for number, made, passed in done if passed}
    choice = await judge(ctx.phase("Judge"), task, passing)
    winner = passing.get(choice.winner)

    ctx.phase("Land")
    await ctx.discard([made for _, made, _ in done if made is not winner])
    outcome = Outcome(winner=choice.winner or None, reason=choice.reason, passed=list(passing))
    await ctx.note(
        f"Attempt {choice.winner} won." if winner else "No attempt won.", kind="decision", evidence=choice.reason
    )
    if winner and await ctx.gate(f"Land attempt {choice.winner}", risk="low", detail=choice.reason, patch=winner):
        outcome.files = (await ctx.integrate(winner)).files
    else:
        await ctx.discard(winner)
    return outcome


async def judge(ctx: Ctx, task: str, passing: dict[int, AgentResult[str]]) -> Choice:
    """Even a single attempt is judged: it may have passed by bending the tests."""
    if not passing:
        return Choice(winner=0, reason="No attempt both changed something within its scope and passed the tests.")

    def offered(number: int) -> int:
        if number and number not in passing:
            raise ValueError(f"must be one of {list(passing)}, or 0")
        return number

    diffs = {number: made.patch.diff for number, made in passing.items() if made.patch}
    shown = "\n\n".join(
        f'<attempt number="{number}">\n{diff[:LONGEST_DIFF]}{"[cut]" * (len(diff) > LONGEST_DIFF)}</attempt>'
        for number, diff in diffs.items()
    )
    prompt = f"""\
Choose the best attempt at this task. Each of them passes the tests.

<task>
{task}
</task>

{shown}

Judge by the diffs, and read the code around them where you need to. First, does it do all of the task, correctly,
also where the tests do not look? An attempt that weakens a test or special-cases its input loses. Then prefer the
smaller and plainer change. Order and length are no merit. Answer winner=0 if none should land."""
    schema = create_model("Choice", __base__=Choice, winner=(Annotated[int, AfterValidator(offered)], ...))
    return await ctx.agent(prompt, schema=schema, provider="other", key="judge")
