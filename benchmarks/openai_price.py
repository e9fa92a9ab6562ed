"""What a fan-out costs on Codex and on `openai`.

    uv run python -m benchmarks.openai_price

The agents are those of benchmarks.price, 16 at a time. Each reads its own file and returns a result.

    read      only that
    write     each also edits its file, in a worktree of its own
    brief     every prompt begins with the same 10,000 tokens
    pipeline  a second agent, with another schema, follows each
    models    half of them use one model, and half another
    older     they use a model from before GPT-5.6, whose cache has other rules
    long      each reads its file in ten parts, one request for each

No model is called. A scripted stand-in answers each request after a second, and prices it with a model of the prompt
cache (tests/support/openai_cache.py), in uncached input tokens. The second price is by the letter of OpenAI's guide,
under which the instructions that begin a request are not cached without a breakpoint.

To measure another commit's engine, copy its `weft_engine` into a folder, and run

    PYTHONPATH=FOLDER:. python -P benchmarks/openai_price.py
"""

import argparse
import asyncio
import os
import re
import subprocess
import tempfile
import time
from pathlib import Path

from pydantic import create_model

from benchmarks.price import BRIEF, fill
from tests.support.isolation import isolate
from tests.support.openai_api import OpenAIStandIn, output, shell, tool
from tests.support.openai_cache import OpenAICache, price
from weft_engine import Config, Ctx, Engine, workflow

LATENCY = 1.0
PROVIDERS = ("codex", "openai")
CASES = ("read", "write", "brief", "pipeline", "models", "older", "long")
MODELS = {"models": ["gpt-6.2-sol", "gpt-6-astra"], "older": ["gpt-5.5"]}
SCHEMAS = {name: create_model("Found", **{name: int}) for name in ("line", "column")}


@workflow
async def bench(ctx: Ctx, provider: str, case: str, agents: int) -> int:
    models = MODELS.get(case, [None])

    async def examine(i):
        options = {"provider": provider, "model": models[i % len(models)]}
        options |= {"write": [f"f{i}.py"]} if case == "write" else {}
        for name in list(SCHEMAS)[: 2 if case == "pipeline" else 1]:
            prompt = BRIEF * (case == "brief") + f"Examine <<f{i}.py>>."
            last = await ctx.agent.detailed(prompt, schema=SCHEMAS[name], key=f"{name}{i}", **options)
        return last

    lanes = ctx.all(await ctx.parallel(range(agents), examine))
    assert all(bool(lane.patch) == (case == "write") for lane in lanes)
    await ctx.discard([lane for lane in lanes if lane.patch])
    return len(lanes)


def calls(request, case):
    """Return the tool calls that an agent makes before its result."""
    name = re.findall(r"<<(f\d+\.py)>>", request.text)[-1]
    lines = [(20 * part + 1, 20 * part + 20) for part in range(10)] if case == "long" else [(1, 201)]
    if "read" in request.functions:
        reads = [tool("read", path=name, line=201 - last + first) for first, last in lines]  # it reads to the end
        return reads + [tool("edit", path=name, old="first =", new="second =")] * (case == "write")
    commands = [f"sed -n {first},{last}p {name}" for first, last in lines]
    commands += [f"echo 'second = 1' >> {name}"] * (case == "write")
    return [tool("exec_command", cmd=one) if "exec_command" in request.functions else shell(one) for one in commands]


async def measure(provider, case, agents):
    """Run one fan-out in a scratch home, and return the caches that priced it."""
    caches = OpenAICache(), OpenAICache(writes_instructions=False)

    def model(request):
        replies = [*calls(request, case), output(**dict.fromkeys(request.schema["properties"], 1))]
        reply = replies[len(request.tool_results)]
        reply.usage, _ = (cache.usage(request.body, LATENCY) for cache in caches)
        time.sleep(LATENCY)
        return reply

    with tempfile.TemporaryDirectory() as home, OpenAIStandIn() as api:
        isolate(home)
        subprocess.run(["git", "init", "-q", root := Path(home, "project")], check=True)
        fill(root, agents)
        os.environ.update(STANDIN_PASS="dummy-key", OPENAI_API_KEY="dummy-key", OPENAI_BASE_URL=f"{api.url}/v1")
        (codex := Path(os.environ["CODEX_HOME"])).mkdir()
        (codex / "config.toml").write_text(api.codex_config())
        api.script(model)
        engine = Engine(root, config=Config(concurrency=16, machine=16))
        result = await engine.run(bench(provider=provider, case=case, agents=agents), budget="1b,$1000")
        assert result.output == agents, result.error
    return caches


async def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--case", nargs="+", choices=CASES, default=CASES[:3])
    parser.add_argument("--provider", nargs="+", choices=PROVIDERS, default=PROVIDERS)
    parser.add_argument("--agents", type=int, default=32)
    asked = parser.parse_args()
    for provider in asked.provider:
        for case in asked.case:
            cache, strict = await measure(provider, case, asked.agents)
            hits = cache.spent["read"] / (cache.spent.total() - cache.spent["output"])
            prices = f"{price(cache.spent):10,.0f} {hits:4.0%} cached {price(strict.spent):10,.0f} by the letter"
            print(f"{provider:8}{case:9}{prices}  {dict(cache.spent)}", flush=True)


if __name__ == "__main__":
    asyncio.run(main())
