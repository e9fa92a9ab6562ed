"""What a type checker makes of workflow code."""

import subprocess
import sys
from pathlib import Path

WORKFLOW = """
from typing import Literal, assert_type
from weft_engine import AgentResult, CommandResult, Ctx, agent, workflow

@agent(schema=list[int])
def lines(path: str) -> str:
    return path

@workflow(id="child")
async def child(ctx: Ctx, n: int) -> str:
    return str(n)

@workflow
async def main(ctx: Ctx) -> None:
    assert_type(await ctx.agent("a", schema=int | None), int | None)
    assert_type(await ctx.agent("a", schema=Literal["x", "y"]), Literal["x", "y"])
    assert_type(await ctx.agent("a", schema=str, on_error="none"), str | None)
    assert_type(await ctx.agent.detailed(lines(path="a")), AgentResult[list[int]])
    assert_type(ctx.all(await ctx.parallel(["a"], lambda p: ctx.agent(lines(p)))), list[list[int]])
    stages = ctx.pipeline(["a"]).step(lambda p: ctx.agent(p, schema=bool)).filter(lambda real: real)
    assert_type(ctx.successes(await stages.map(lambda real, path: path).run()), list[str])
    assert_type(await ctx.exec(["ls"]), CommandResult)
    assert_type(await ctx.workflow(child(n=1)), str)
    await ctx.agent("a", schema=str, efort="high")  # type: ignore[call-overload]
    await ctx.git.stauts()  # type: ignore[attr-defined]
"""


def test_results_are_typed_and_typos_are_flagged():
    argv = [sys.executable, "-m", "mypy", "--strict", "--config-file=", "--follow-imports=silent", "-c", WORKFLOW]
    checked = subprocess.run(argv, cwd=Path(__file__).parent.parent, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout
