"""What the built-in workflows that write code share."""

import shlex
from typing import Annotated

from pydantic import Field

from weft_engine import AgentResult, CheckResult, Ctx

# A shell line, or an argv.
TestCommand = Annotated[str, Field(pattern=r"\S")] | Annotated[list[str], Field(min_length=1)]

HOW_TO_WORK = """\
Make the smallest change that does the job at its root, in the style of the code around it. Do not weaken, skip or
delete a test, and do not special-case a test's input. Leave unrelated code alone, and do not commit.
Your result is two sentences: what you changed, and why that is right. If you could not do it, say so."""


def spelled(test: TestCommand) -> str:
    return test if isinstance(test, str) else shlex.join(test)


async def run_tests(ctx: Ctx, test: TestCommand, key: str, on: list[AgentResult[str]] | None = None) -> CheckResult:
    """Required on a patch, where it counts only if that patch lands. On the user's own tree it only informs."""
    argv = ["bash", "-c", test] if isinstance(test, str) else test
    return await ctx.check("tests", exec=argv, required=bool(on), on=on, key=key)
