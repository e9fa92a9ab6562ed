"""Proving findings: an agent writes a test that should fail because of the bug, and Weft runs it in the sandbox."""

import re

from pydantic import BaseModel, Field

from weft_engine import CheckResult, Ctx, Write
from weft_engine.patterns import compare, new_failure, spelled

from ._briefings import MATERIAL
from ._findings import Confirmed, Proof, described

# A prover may write nothing else, or it could make the tests fail by breaking the code.
TEST_FILES = (
    *("**/test/**", "**/tests/**", "**/__tests__/**", "**/spec/**", "**/testdata/**", "**/test.*", "**/tests.*"),
    *("**/test_*", "**/test-*", "**/*_test.*", "**/*.test.*", "**/*_spec.*", "**/*.spec.*", "**/*Test.*"),
    "**/*Tests.*",
)
# How a test fails when it is itself broken, unless this is the very failure that it was written to show.
_BROKEN = re.compile(
    r"SyntaxError|IndentationError|NameError|ReferenceError|ImportError|ModuleNotFoundError|Cannot find module"
    r"|fixture '\w+' not found|\[build failed\]|could not compile|error TS\d+|syntax error|command not found"
)
_REMOVED_ASSERTION = re.compile(r"^-(?!--)(?!.*\b(?:import|require)\b).*(?:assert|expect\()", re.MULTILINE)
_FAILURE_SHOWN = 300


class WrittenTest(BaseModel):
    summary: str = Field(default="", description="What the test does, or why none can show the bug.")
    expect: str = Field(
        default="",
        description="A short text that the output will have only if the test fails because of this bug, such as the "
        "assertion's message, or the name of the error that the bug raises.",
    )


async def prove(ctx: Ctx, findings: list[Confirmed], test: str | list[str], baseline: CheckResult) -> None:
    """Try to prove each finding, and set its `status`, and its `proof` or `not_proved`. No file of the user's changes.

    `baseline` is the result of `test` without any new test.
    """
    lanes = await ctx.parallel(findings, lambda finding: _attempt(ctx, finding, test, baseline), errors="settle")
    ctx.successes(lanes)
    for finding, lane in zip(findings, lanes, strict=True):
        outcome = lane.value if lane.ok else f"its agent failed: {lane.reason}"
        finding.tried = spelled(test) if lane.ok else None
        if isinstance(outcome, Proof):
            finding.status, finding.proof, finding.not_proved = "proved", outcome, None
        else:
            finding.status, finding.proof, finding.not_proved = "argued", None, outcome[:500]


async def _attempt(ctx: Ctx, finding: Confirmed, test: str | list[str], baseline: CheckResult) -> Proof | str:
    """Return the proof, or why there is none."""
    prompt = f"""\
A review has found the bug below. Write one test that proves it: a test that fails now because of this bug, and will \
pass once the bug is fixed. Do not fix it.

`{spelled(test)}` will be run for you, so put the test where that command finds it, and follow the style of the \
project's other tests. Put it in a new file, or next to the test that is most like it and not at the end of a file, \
since others are adding tests at the same time. Call the real code as its users do, and assert the right behaviour. \
Change no existing test and no other code. If you have a shell, run your test alone, and see that it fails for the \
reason given. If it passes, or no test can show the bug, change nothing and say why.

{MATERIAL}

The bug:
{described(finding)}"""
    scope = Write(TEST_FILES, mode="strict")
    made = await ctx.agent.detailed(prompt, schema=WrittenTest, write=scope, key=f"prove:{finding.id}")
    if not made.patch:
        return f"no test was written. {made.value.summary}".strip()
    await ctx.discard(made)  # it can still be tested, and stays in the run's record
    if made.patch.quarantined:
        return f"its agent changed more than tests: {', '.join(made.patch.out_of_scope)}"
    if _REMOVED_ASSERTION.search(made.patch.diff):
        return "its agent changed an existing test"
    argv = ["bash", "-c", test] if isinstance(test, str) else test
    tested = await ctx.check("the new test, which should fail", exec=argv, on=made, key=f"prove:{finding.id}:run")
    expect = made.value.expect.strip()
    if doubt := _doubt(tested, baseline, expect, finding):
        return doubt
    foretold = [line.strip() for line in tested.evidence.splitlines() if expect and expect in line]
    failure = foretold[-1] if foretold else new_failure(tested, baseline)
    return Proof(files=made.files, diff=made.patch.diff, failure=failure[:_FAILURE_SHOWN])


def _doubt(tested: CheckResult, baseline: CheckResult, expect: str, finding: Confirmed) -> str | None:
    """Why this run of the tests proves nothing, or `None` if it has a new failure for the reason that was foretold."""
    if tested:
        return "the test that was written for it passes, so it may not be a bug"
    if compare(tested, baseline) != "worse":
        return "the tests fail in the same way without the new one"
    if not tested.summary.startswith("Exit code"):
        return f"the tests did not finish. {tested.summary}"
    if expect not in tested.evidence:
        return f"the test fails, but not with {expect!r}, as it should"
    foretold = f"{expect}\n{finding.claim}\n{finding.evidence}\n{baseline.evidence}"
    if unforeseen := [error for error in _BROKEN.findall(tested.evidence) if error not in foretold]:
        return f"the test itself seems broken: {unforeseen[0]}"
    return None
