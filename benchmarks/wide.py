"""Every kind of step, tool and command, at a usual size and at ten times that.

    uv run python -m benchmarks.wide [steps] [tools] [commands]

Steps and tools are timed through a warm MCP server, and commands as new processes. Each figure is one run. Where the
job is ten times as large, a growth much above 10 is superlinear; where it is the same job, anything above 1 is waste.
"""

import asyncio
import os
import subprocess
import sys
import textwrap
import threading
import time
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from benchmarks import work
from benchmarks.contenders.server import connection, count
from benchmarks.scratch import conditions, scratch_project, started

HEAD = '''\
import asyncio
from weft_engine import *

def say(ctx, i, value="ok"):
    return ctx.agent(f"Say {i}.", schema=str, key=f"say:{i}", provider_options={"mock": {"value": value, "tokens": 9}})

@agent(schema=str, provider_options={"mock": {"value": "ok"}})
def speaker(i: int) -> str:
    return f"Say {i}."

@check()
def holds(i: int) -> bool:
    return True

@workflow(provider="mock")
async def child(ctx: Ctx, i: int) -> str:
    return await say(ctx, i)

@workflow(id="wide", provider="mock", tasks=Tasks(agent_access=False))
async def main(ctx: Ctx, n: int, url: str = "") -> None:
    """Does one kind of thing `n` times."""
'''


def _each(line):
    return f"for i in range(n):\n    {line}"


# What is done, its usual count, and the body that does it `n` times.
STEPS = {
    "agents in sequence": (10_000, _each("await say(ctx, i)")),
    "lanes of parallel": (1000, "await ctx.parallel(range(n), lambda i: say(ctx, i))"),
    "lanes of pipeline": (1000, "await ctx.pipeline(range(n)).step(lambda i: say(ctx, i)).map(len).run()"),
    "agents in a wave": (1000, "await ctx.wave('w', [speaker(i=i) for i in range(n)])"),
    "items of a sequence": (1000, "await ctx.sequence(range(n), lambda i, item: say(item.ctx, i), key='s')"),
    "tasks of gather": (1000, "await asyncio.gather(*(say(ctx, i) for i in range(n)))"),
    "keyless twins": (1000, _each("await ctx.agent(speaker(i=0))")),
    "failing lanes": (1000, "ctx.successes(await ctx.parallel(range(n), lambda i: say(ctx, i, 0)))"),
    "kB in each of 20 outputs": (100, "await ctx.parallel(range(20), lambda i: say(ctx, i, f'{i:10}' * 100 * n))"),
    "children": (200, "await ctx.parallel(range(n), lambda i: ctx.workflow(child(i=i), key=f'c{i}'))"),
    "phases": (500, _each("await say(ctx.phase(f'P{i}'), i)")),
    "commands": (30, _each("await ctx.exec(['true'], key=f'x{i}')")),
    "commands at once": (30, "await ctx.parallel(range(n), lambda i: ctx.bash(f'echo {i}'))"),
    "checks": (30, _each("await ctx.check(holds(i=i))")),
    "file reads": (200, _each("await ctx.fs.read('README.md')")),
    "globs": (30, _each("await ctx.fs.glob('**/*.md')")),
    "git reads": (30, _each("await ctx.git.status()")),
    "fetches": (50, _each("await ctx.fetch(f'{url}/{i}')")),
    "gates passed by policy": (200, _each("await ctx.gate(f'Go {i}', risk='low')")),
    "questions at once": (100, "await ctx.parallel(range(n), lambda i: ctx.human.ask(f'Why {i}?', schema=str))"),
    "sleeps at once": (500, "await ctx.parallel(range(n), lambda i: ctx.sleep('1ms'))"),
    "clocks, randoms and ids": (1000, _each("await ctx.now(), await ctx.random(), await ctx.uuid()")),
    "notes and log lines": (1000, _each("await ctx.note(f'Note {i}', kind='claim'), ctx.log(f'Line {i}')")),
    "task upserts": (50, _each("await ctx.tasks.upsert(f'k{i}', title='T', key=f't{i}')")),
}


class Table:
    def __init__(self, title):
        self.rows = defaultdict(list)
        print(f"\n{title:52} {'usual':>10} {'ten times':>10} {'growth':>7}", flush=True)

    async def time(self, label, job):
        began = time.monotonic()
        result = await job
        self.rows[label].append(time.monotonic() - began)
        if len(self.rows[label]) == 2:
            usual, large = self.rows[label]
            print(f"  {label:50} {usual * 1e3:7,.0f} ms {large * 1e3:7,.0f} ms {large / usual:7.1f}", flush=True)
        return result


class _Empty(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_):
        pass


async def steps(call):
    async def run(source, given):
        reply = await call("run", source=source, input=given)
        while reply["status"] == "running":
            reply = await call("wait", run_id=reply["run_id"])
        work.require("The run's error", reply.get("error"), None)
        await call("cancel", run_id=reply["run_id"])

    table, site = Table("Steps"), ThreadingHTTPServer(("127.0.0.1", 0), _Empty)
    threading.Thread(target=site.serve_forever, daemon=True).start()
    for what, (usual, body) in STEPS.items():
        source = HEAD + textwrap.indent(body, "    ")
        for n in (usual, 10 * usual):
            await table.time(f"{usual:,} {what}", run(source, {"n": n, "url": f"http://127.0.0.1:{site.server_port}"}))


async def tools(call):
    table = Table("Tools")
    for scale in (1, 10):
        await table.time("3 runs at once", asyncio.gather(*(count(call, "sequential", 100) for _ in range(3 * scale))))
        _save_workflows(50 * scale)
        for turn in ("first", "again"):
            await table.time(f"list, 50 workflows, {turn}", call("list"))
        await table.time("run by name, among 50 workflows", call("run", workflow="flow_7", input={"n": 1}))
        run = {"run_id": (await count(call, "gated", 10_000 * scale))["run_id"]}
        for tool, arguments in _on_a_run():
            label = " ".join([tool, *(f"{name}={value}" for name, value in arguments.items() if name != "answer")])
            await table.time(f"10,000 steps: {label}", call(tool, **run, **arguments))
        await table.time("types", call("types"))


def _on_a_run():
    yield "wait", {}
    yield "report", {}
    yield "report", {"section": "tree"}
    yield "report", {"step": "say:7"}
    yield "resume", {"dry_run": True}
    yield "cancel", {}
    yield "resume", {}
    yield "answer", {"request_id": "h1", "answer": {"approved": True}}
    yield "resume", {"fork": True}


async def commands(call):
    async def weft(*arguments):
        process = await asyncio.create_subprocess_exec(
            Path(sys.executable).with_name("weft"), *arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        work.require(f"The exit code of weft {arguments[0]}", await process.wait(), 0)

    table = Table("Commands, with 50 workflows and a run of 2,000 steps")
    for scale in (1, 10):
        _save_workflows(50 * scale)
        run = (
            (await count(call, "fan-out", 1000 * scale))["run_id"],
            (await count(call, "sequential", 2000 * scale))["run_id"],
        )
        lines = ["--help", "ls", "run flow_7 --n 1", "task list", "schedule ls", "gc --dry-run", "check flow_7"]
        lines += ["status {1}", "report {1}", "explain {1} say:7", "diff {0} {1}", "replay {1} --dry", "resume {1}"]
        for line in lines:
            await table.time(line.format("A", "B"), weft(*line.format(*run).split()))


def _save_workflows(number):
    Path(".weft/workflows").mkdir(parents=True, exist_ok=True)
    for index in range(number):
        source = HEAD.replace('id="wide"', f'id="wide-{index}"') + "    await say(ctx, n)\n"
        Path(f".weft/workflows/flow_{index}.py").write_text(source)


async def within(part):
    Path("README.md").write_text("# A project\n")
    subprocess.run(["git", "add", "."], check=True)
    subprocess.run(
        ["git", "-c", "user.name=Weft", "-c", "user.email=weft@example.com", "commit", "-qm", "Begin"], check=True
    )
    async with connection() as call:
        await count(call, "sequential", 1)
        await globals()[part](call)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--within"]:
        asyncio.run(within(sys.argv[2]))
        os._exit(0)
    for part in sys.argv[1:] or ("steps", "tools", "commands"):
        with scratch_project() as project, started(project, "benchmarks.wide", "--within", part) as process:
            for line in process.stdout:
                print(line.decode(), end="", flush=True)
            work.require(f"The exit code of {part}", process.wait(), 0)
    print(f"\n{conditions(1)}")
