"""What Weft adds to a vendor's own work. Run it from the repository: uv run python -m benchmarks.vendors

The real binaries run against the test suite's scripted stand-ins, which answer at once, in a scratch
environment. No model is called, so the ratios show overhead at its most visible.
"""

import asyncio
import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from tests.support import anthropic_api, openai_api
from tests.support.isolation import isolate
from weft_engine import Config, Ctx, Engine, workflow

CLAUDE_ROUNDS, CODEX_ROUNDS, LANES = 21, 5, 20
SCHEMA = {"type": "object", "properties": {"value": {"type": "string"}}, "required": ["value"]}


@workflow
async def fan_out(ctx: Ctx, provider: str, lanes: int) -> list[str]:
    return ctx.all(await ctx.parallel(range(lanes), lambda n: ctx.agent(f"Go {n}.", schema=str, provider=provider)))


async def through_weft(root: Path, provider: str, lanes: int) -> None:
    """A whole run, journal included. For Codex, that includes starting and stopping the app-server."""
    config = Config(concurrency=lanes, machine=lanes)
    result = await Engine(root, config=config).run(fan_out(provider=provider, lanes=lanes))
    assert result.output == ["done"] * lanes, result.error


async def bare_claude(root: Path) -> None:
    from claude_agent_sdk import ClaudeAgentOptions, query

    options = ClaudeAgentOptions(cwd=root, output_format={"type": "json_schema", "schema": SCHEMA})
    messages = [message async for message in query(prompt="Go.", options=options)]
    assert messages[-1].structured_output == {"value": "done"}


async def codex_execs(root: Path) -> None:
    from codex_cli_bin import bundled_codex_path

    async def one(n: int) -> None:
        argv = [bundled_codex_path(), "exec", "--output-schema", root.parent / "schema.json", f"Go {n}."]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        out, err = await (await asyncio.create_subprocess_exec(*argv, cwd=root, **pipes)).communicate()
        assert b'"done"' in out, err

    await asyncio.gather(*map(one, range(LANES)))


async def seconds(work) -> float:
    began = time.perf_counter()
    await work
    return time.perf_counter() - began


def megabytes(processes: list[psutil.Process]) -> float:
    """Shared pages count once (PSS), where the system can tell."""
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            memory = process.memory_full_info()
            total += getattr(memory, "pss", memory.uss)
    return total / 1e6


async def at_full_load(api, work) -> tuple[float, float]:
    """The memory of the vendor's processes and of this one, while every lane waits for the model."""
    seen = []
    me = psutil.Process()
    together = threading.Barrier(LANES, lambda: seen.extend(map(megabytes, (me.children(True), [me]))), timeout=120)
    api.script(lambda request: [together.wait(), openai_api.output(value="done")][1])
    await work
    return seen[0], seen[1]


def show(what: str, ours: float, theirs: float, unit: str, target: float | None = None) -> None:
    verdict = "" if target is None else f"  (target {target}: {'met' if ours / theirs <= target else 'MISSED'})"
    print(f"{what:<52}{ours:7.2f} / {theirs:7.2f} {unit:<2} = {ours / theirs:.2f}x{verdict}")


async def compare(rounds: int, ours, theirs) -> tuple[float, float, float]:
    """The medians of alternating rounds, and Weft's first round, which also imports the SDK."""
    first = await seconds(ours())
    await theirs()
    pairs = [(await seconds(ours()), await seconds(theirs())) for _ in range(rounds)]
    return *map(statistics.median, zip(*pairs, strict=True)), first


async def claude(root: Path) -> None:
    with anthropic_api.AnthropicStandIn() as api:
        os.environ["ANTHROPIC_BASE_URL"] = api.url
        api.script(anthropic_api.output(value="done"))
        ours, theirs, _ = await compare(
            CLAUDE_ROUNDS, lambda: through_weft(root, "claude", 1), lambda: bare_claude(root)
        )
    show("A Claude step / a bare SDK call", ours, theirs, "s", 1.1)


async def codex(root: Path) -> None:
    with openai_api.OpenAIStandIn() as api:
        os.environ["STANDIN_PASS"] = "dummy-key"
        (home := Path(os.environ["CODEX_HOME"])).mkdir()
        (home / "config.toml").write_text(api.codex_config())
        (root.parent / "schema.json").write_text(json.dumps(SCHEMA | {"additionalProperties": False}))
        api.script(openai_api.output(value="done"))
        await Engine(root).run(fan_out(provider="codex", lanes=0))
        idle = megabytes([psutil.Process()])  # the engine, which would also have to be there to start `codex exec`
        ours, theirs, first = await compare(
            CODEX_ROUNDS, lambda: through_weft(root, "codex", LANES), lambda: codex_execs(root)
        )
        server, python = await at_full_load(api, through_weft(root, "codex", LANES))
        execs, _ = await at_full_load(api, codex_execs(root))
        # A login file is hidden from the shell, and Codex then starts two more sandboxes for each thread.
        (home / "auth.json").write_text(json.dumps({"auth_mode": "apikey", "OPENAI_API_KEY": "dummy-key"}))
        api.script(openai_api.output(value="done"))
        guarded = await compare(CODEX_ROUNDS, lambda: through_weft(root, "codex", LANES), lambda: codex_execs(root))
    show(f"{LANES} Codex steps / {LANES} `codex exec`: time", ours, theirs, "s", 0.5)
    show("  the first run, with imports and a new CODEX_HOME", first, theirs, "s")
    show("  with a login file to hide from the shell", *guarded[:2], "s")
    show("  memory: the app-server, and what Python grew by", server + python - idle, execs, "MB", 0.5)
    show("  memory: the app-server, and all of Python", server + python, execs, "MB")


async def main() -> None:
    with tempfile.TemporaryDirectory() as home:
        isolate(home)
        subprocess.run(["git", "init", "-q", root := Path(home, "project")], check=True)
        await codex(root)  # first, so that Claude's SDK is not in the memory that it counts
        await claude(root)
    print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    asyncio.run(main())
