"""What a fan-out costs through Weft, and through Claude Code's own Workflow tool.

    uv run python -m benchmarks.price

A real Claude Code chat starts the same agents either way, 16 at a time. Each reads its own file, edits it if it is a
writer, and returns a typed result. In `brief`, every prompt begins with the same 10,000 tokens.

No model is called. A scripted stand-in answers each request after a second, and prices it with a model of the prompt
cache (tests/support/prompt_cache.py). Prices are in uncached input tokens, and leave out the chat's own requests.
"""

import argparse
import json
import re
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

import psutil

from benchmarks.scratch import environment, scratch_project
from tests.support.anthropic_api import AnthropicStandIn, output, text, tool
from tests.support.prompt_cache import PromptCache, price

LATENCY = 1.0
CASES = ("read", "write", "brief")
BRIEF = "Keep to rule 123456789 of the house. " * 1080
CLAUDE = Path(find_spec("claude_agent_sdk").origin).with_name("_bundled") / "claude"

SCRIPT = """export const meta = {name: 'bench', description: 'bench'}
const schema = {type: 'object', properties: {line: {type: 'integer'}}, required: ['line']}
const examine = i => agent(%(brief)s + `Examine <<f${i}.py>>.`, {schema%(options)s})
return (await parallel(Array.from({length: %(agents)d}, (_, i) => () => examine(i)))).filter(Boolean).length"""

SOURCE = """from pydantic import BaseModel
from weft_engine import Ctx, workflow

class Found(BaseModel):
    line: int

@workflow
async def bench(ctx: Ctx) -> int:
    def examine(i):
        return ctx.agent.detailed(%(brief)s + f"Examine <<f{i}.py>>.", schema=Found, key=f"f{i}"%(options)s)

    lanes = ctx.all(await ctx.parallel(range(%(agents)d), examine))
    await ctx.discard([lane for lane in lanes if lane.patch])
    return len(lanes)"""


@dataclass
class Model:
    """Plays the chat, which starts the workflow, and each of its agents."""

    weft: bool
    case: str
    agents: int
    cache: PromptCache = field(default_factory=PromptCache)
    finished: set = field(default_factory=set)

    def __call__(self, request):
        turn = len(request.tool_results)
        if "StructuredOutput" not in request.tools:
            return text("done") if turn else self._start()
        name = re.findall(r"<<(f\d+\.py)>>", request.text)[-1]
        edits = [tool("Edit", file_path=name, old_string="first =", new_string="second =")] * (self.case == "write")
        replies = [tool("Read", file_path=name), *edits, output(line=1), text("done")]
        if turn == len(replies) - 2 and not any(block.get("is_error") for block in request.blocks):
            self.finished.add(name)
        replies[turn].usage = self.cache.usage(request.body, LATENCY)
        time.sleep(LATENCY)
        return replies[turn]

    def _start(self):
        isolated = ', write=["**"]' if self.weft else ", isolation: 'worktree'"
        values = {"brief": json.dumps(BRIEF * (self.case == "brief")), "agents": self.agents}
        values["options"] = isolated * (self.case == "write")
        if self.weft:
            return tool("mcp__weft__weft_run", source=SOURCE % values)
        return tool("Workflow", script=SCRIPT % values)


@dataclass
class Load:
    """The CPU seconds of each process, and the most bytes that all held at once."""

    cpu: dict = field(default_factory=dict)
    peak: int = 0


@contextmanager
def sampling(folder):
    """Sample the processes that work under `folder`, which includes those that have detached themselves."""
    load, over = Load(), threading.Event()

    def sample():
        while not over.wait(0.2):
            memory = 0
            for process in psutil.process_iter():
                with suppress(psutil.Error):
                    if Path(process.cwd()).is_relative_to(folder):
                        load.cpu[process.pid] = sum(process.cpu_times()[:2])
                        held = process.memory_full_info()
                        memory += getattr(held, "pss", held.uss)
            load.peak = max(load.peak, memory)

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield load
    finally:
        over.set()
        sampler.join()


def fill(project, agents):
    for i in range(agents):
        (project / f"f{i}.py").write_text(f"first = {i}\n" + "".join(f"name_{i}_{n} = {n}\n" for n in range(200)))
    (project / "CLAUDE.md").write_text("Prefer plain code to clever code.\n" * 120)
    for command in ("add -A", "-c user.name=t -c user.email=t@example.invalid commit -qm start"):
        subprocess.run(["git", *command.split()], cwd=project, env=environment(project), check=True)


def measure(model):
    """Run one chat to its end, and return its wall time and its `Load`."""
    servers = {"weft": {"command": str(Path(sys.executable).with_name("weft-mcp"))}} if model.weft else {}
    argv = [CLAUDE, "-p", "Use a workflow.", "--permission-mode=acceptEdits", "--allowedTools=mcp__weft,Workflow"]
    argv += ["--strict-mcp-config", "--mcp-config", json.dumps({"mcpServers": servers})]
    with scratch_project() as project, AnthropicStandIn() as api:
        fill(project, model.agents)
        api.script(model)
        env = environment(project) | {
            "CLAUDE_CONFIG_DIR": str(project.with_name(".claude")),
            "ANTHROPIC_BASE_URL": api.url,
            "ANTHROPIC_API_KEY": "dummy",
            "CLAUDE_CODE_WORKFLOW_MAX_CONCURRENT_AGENTS": "16",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_TELEMETRY": "1",
            "DISABLE_AUTOUPDATER": "1",
        }
        with sampling(project.parent.resolve()) as load:
            began = time.monotonic()
            chat = subprocess.run(argv, cwd=project, env=env, stdin=subprocess.DEVNULL, capture_output=True)
            wall = time.monotonic() - began
    if len(model.finished) != model.agents:
        raise SystemExit(f"Only {len(model.finished)} of {model.agents} agents finished: {chat.stdout + chat.stderr}")
    return wall, load


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--case", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--agents", type=int, default=32)
    asked = parser.parse_args()
    for case in asked.case:
        prices = []
        for label in ("Claude Code", "Weft"):
            model = Model(label == "Weft", case, asked.agents)
            wall, load = measure(model)
            prices.append(price(model.cache.spent))
            used = f"{wall:5.1f} s {sum(load.cpu.values()):5.1f} s of CPU {load.peak / 1e6:5.0f} MB"
            print(f"{case:6}{label:12}{prices[-1]:9,.0f} {used}  {dict(model.cache.spent)}", flush=True)
        print(f"{case:6}Claude Code's price is {prices[0] / prices[1]:.2f}x Weft's.\n")


if __name__ == "__main__":
    main()
