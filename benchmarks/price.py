"""What a fan-out costs through Weft, and through Claude Code's own Workflow tool.

    uv run python -m benchmarks.price

A real Claude Code chat starts the same agents either way, 16 at a time. Each reads its own file and returns a result.

    read      only that
    write     each also edits its file, in a worktree of its own
    brief     every prompt begins with the same 10,000 tokens
    pipeline  a second agent, with another schema, follows each
    models    half of them use one model, and half another
    long      each reads its file in ten parts, one request for each
    review    the built-in workflow, on all the files, with a finding from each reviewer (Weft alone)
    best_of   the built-in workflow, with up to ten attempts and a judge (Weft alone)

No model is called. A scripted stand-in answers each request after a second, and prices it with a model of the prompt
cache (tests/support/prompt_cache.py). Prices are in uncached input tokens, and leave out the chat's own requests.
"""

import argparse
import itertools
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
SIDES = {"claude": "Claude Code", "weft": "Weft"}
BUILT_IN = ("review", "best_of")
CASES = ("read", "write", "brief", "pipeline", "models", "long", *BUILT_IN)
MODELS = ["sonnet", "haiku"]
BRIEF = "Keep to rule 123456789 of the house. " * 1080
CLAUDE = Path(find_spec("claude_agent_sdk").origin).with_name("_bundled") / "claude"

SCRIPT = """export const meta = {name: 'bench', description: 'bench'}
const having = name => ({type: 'object', properties: {[name]: {type: 'integer'}}, required: [name]})
const ask = (i, name) => agent(%(brief)s + `Examine <<f${i}.py>>.`, {schema: having(name)%(options)s})
const examine = async i => { for (const name of %(stages)s) await ask(i, name); return true }
return (await parallel(Array.from({length: %(agents)d}, (_, i) => () => examine(i)))).filter(Boolean).length"""

SOURCE = """from pydantic import create_model
from weft_engine import Ctx, workflow

SCHEMAS = {name: create_model("Found", **{name: int}) for name in %(stages)s}

@workflow
async def bench(ctx: Ctx) -> int:
    async def examine(i):
        for name, schema in SCHEMAS.items():
            prompt = %(brief)s + f"Examine <<f{i}.py>>."
            last = await ctx.agent.detailed(prompt, schema=schema, key=f"{name}{i}"%(options)s)
        return last

    lanes = ctx.all(await ctx.parallel(range(%(agents)d), examine))
    await ctx.discard([lane for lane in lanes if lane.patch])
    return len(lanes)"""


@dataclass
class Model:
    """Plays the chat, which starts the workflow, and each of its agents. `finished` counts those without an error."""

    weft: bool
    case: str
    agents: int
    cache: PromptCache = field(default_factory=PromptCache)
    finished: list = field(default_factory=list)
    status: str = ""  # of Weft's run

    @property
    def succeeded(self):
        """Whether every agent ran. A built-in workflow decides for itself how many it needs."""
        if self.case in BUILT_IN:
            return self.status == "complete" and len(self.finished) > 1
        return len(self.finished) == self.agents * (2 if self.case == "pipeline" else 1)

    def __call__(self, request):
        turn = len(request.tool_results)
        if "StructuredOutput" not in request.tools:
            return self._follow(request.tool_results[-1]) if turn else self._start()
        name = re.findall(r"\bf\d+\.py", request.text)[-1]
        parts = [{"offset": 20 * part + 1, "limit": 20} for part in range(10)] if self.case == "long" else [{}]
        replies = [tool("Read", file_path=name, **part) for part in parts]
        if self.case in ("write", "best_of") and "Edit" in request.tools:
            replies.append(tool("Edit", file_path=name, old_string="first =", new_string="second ="))
        replies += [output(**result_for(request.tools["StructuredOutput"]["input_schema"], name)), text("done")]
        if turn == len(replies) - 2 and not any(block.get("is_error") for block in request.blocks):
            self.finished.append(name)
        replies[turn].usage = self.cache.usage(request.body, LATENCY)
        time.sleep(LATENCY)
        return replies[turn]

    def _start(self):
        if self.case == "review":
            return tool("mcp__weft__weft_run", workflow="review", input={"paths": ["f*.py"]})
        if self.case == "best_of":
            asked = {"task": "Rename `first` in f0.py.", "test": ["true"], "attempts": min(self.agents, 10)}
            return tool("mcp__weft__weft_run", workflow="best_of", input=asked)
        options = {
            "write": ', write=["**"]' if self.weft else ", isolation: 'worktree'",
            "models": f", model{'=' if self.weft else ': '}{MODELS}[i % 2]",
        }
        values = {"brief": json.dumps(BRIEF * (self.case == "brief")), "agents": self.agents}
        values["options"] = options.get(self.case, "")
        values["stages"] = ["line", "column"] if self.case == "pipeline" else ["line"]
        if self.weft:
            return tool("mcp__weft__weft_run", source=SOURCE % values)
        return tool("Workflow", script=SCRIPT % values)

    def _follow(self, reply):
        """A call of Weft's returns before a long run has ended."""
        self.status = re.search(r'"status": ?"(\w+)"|$', reply)[1]
        if self.weft and self.status == "running":
            return tool("mcp__weft__weft_wait", run_id=re.search(r'"run_id": ?"(.*?)"', reply)[1])
        return text("done")


def result_for(schema, name):
    """Return what an agent that has examined the file `name` says, in the fields that its schema has."""
    finding = {"file": name, "line": 1, "claim": "The name is wrong.", "evidence": "first ="}
    said = {"line": 1, "column": 1, "real": True, "winner": 1, "reason": "See line 1."}
    is_list = schema["properties"].get("value", {}).get("type") == "array"
    said["value"] = [finding] * ("evidence" in str(schema)) if is_list else "Renamed."
    said |= {key: {"real": True} for key in schema["properties"] if key.startswith("finding_")}
    return {key: said[key] for key in schema["properties"] if key in said}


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
        for tick in itertools.count():
            if over.wait(0.2):
                return
            memory = 0
            for process in psutil.process_iter():
                with suppress(psutil.Error):
                    if Path(process.cwd()).is_relative_to(folder):
                        load.cpu[process.pid] = sum(process.cpu_times()[:2])
                        if tick % 5 == 0:  # it is slow to measure, and would take the CPU from the agents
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
    if not model.succeeded:
        raise SystemExit(f"Only {len(model.finished)} agents finished: {chat.stdout + chat.stderr}")
    return wall, load


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--case", nargs="+", choices=CASES, default=CASES[:3])
    parser.add_argument("--side", nargs="+", choices=SIDES, default=list(SIDES))
    parser.add_argument("--agents", type=int, default=32)
    asked = parser.parse_args()
    for case in asked.case:
        prices = {}
        for side in ["weft"] if case in BUILT_IN else asked.side:
            model = Model(side == "weft", case, asked.agents)
            wall, load = measure(model)
            spent = model.cache.spent
            prices[side] = price(spent)
            hits = spent["read"] / (spent.total() - spent["output"])
            used = f"{wall:5.1f} s {sum(load.cpu.values()):5.1f} s of CPU {load.peak / 1e6:5.0f} MB"
            print(f"{case:9}{SIDES[side]:12}{prices[side]:10,.0f} {hits:4.0%} cached {used}  {dict(spent)}", flush=True)
        if len(prices) == len(SIDES):
            print(f"{case:9}Claude Code's price is {prices['claude'] / prices['weft']:.2f}x Weft's.\n")


if __name__ == "__main__":
    main()
