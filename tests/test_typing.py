"""What a type checker makes of workflow code, and of typos within the engine."""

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

# Under --strict an unused `type: ignore` is an error, so each of these typos must be caught.
ENGINE = """
from weft_engine.journal.memos import AgentMemo
from weft_engine.providers.claude.session import ClaudeSesion  # type: ignore[attr-defined]
from weft_engine.replay.step import LiveStep
from weft_engine.service.replies import RunReply

def step(live: LiveStep) -> None:
    live.save_now(AgentMemo(retried=live.record.agent.retried + 1))
    live.save_now(AgentMemo(retryed=1))  # type: ignore[call-arg]
    print(live.record.agent.retryed)  # type: ignore[attr-defined]
    live.journal.append({"type": "run.woken"})
    live.journal.append({"type": "run.waken"})  # type: ignore[typeddict-item]
    live.journal.listeners.append(lambda event: event["type"] == "run.waken")  # type: ignore[comparison-overlap]

def host(reply: RunReply) -> None:
    assert_type(reply["pending"][0]["patches"][0]["files"], list[str])
    print(reply["progress"]["dnoe"])  # type: ignore[typeddict-item]
    print(reply["status"] == "completed")  # type: ignore[comparison-overlap]
"""

# The project's own `mypy` checks the engine. Here only its signatures are read, and none of the large SDKs.
CONFIG = """
[mypy]
strict = True
[mypy-weft_engine.*]
ignore_errors = True
[mypy-acp.*,apprise.*,claude_agent_sdk.*,genai_prices.*,git.*,httpx2.*,mcp.*,obstore.*,openai.*,openai_codex.*,opentelemetry.*,temporalio.*]
follow_imports = skip
follow_imports_for_stubs = True
"""


def test_results_are_typed_and_typos_are_flagged(tmp_path):
    (tmp_path / "sample.py").write_text(WORKFLOW + ENGINE)
    (tmp_path / "mypy.ini").write_text(CONFIG)
    options = ["--config-file", tmp_path / "mypy.ini", "--cache-dir", ".mypy_cache/samples"]
    argv = [sys.executable, "-m", "mypy", *options, tmp_path / "sample.py"]
    checked = subprocess.run(argv, cwd=Path(__file__).parent.parent, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout
