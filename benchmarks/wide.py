"""Every kind of step, tool and command, at a usual size and at ten times that.

    uv run python -m benchmarks.wide [steps] [patches] [features] [tools] [commands]

Steps, patches and tools are timed through a warm MCP server, and commands as new processes. Features are timed in
both ways, and through the browser's API. Each figure is one run. Where the job is ten times as large, a growth much
above 10 is superlinear; where it is the same job, anything above 1 is waste.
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

import httpx2

from benchmarks import work
from benchmarks.contenders.server import connection, count
from benchmarks.scratch import conditions, scratch_project, started
from benchmarks.web import serving
from benchmarks.workspace import git, make_repository

HEAD = '''\
import asyncio
from weft_engine import *

def say(ctx, i, value="ok"):
    return ctx.agent(f"Say {i}.", schema=str, key=f"say:{i}", provider_options={"mock": {"value": value, "tokens": 9}})

def talk(ctx, key, files=None, delay="0s", **options):
    script = {"mock": {"value": "ok", "delay": delay} | ({"files": files} if files else {})}
    return ctx.agent.detailed(key, schema=str, key=key, write=files and [*files], provider_options=script, **options)

def edit(ctx, i, **options):
    return talk(ctx, f"edit:{i}", {f"made/{i // 10}/{i}.txt": f"{i}"}, **options)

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
    "turns of a conversation": (100, "last = None\n" + _each("last = await talk(ctx, f't{i}', after=last)")),
    "forks of a conversation": (
        100,
        "first = await talk(ctx, 'first')\nawait ctx.parallel(range(n), lambda i: talk(ctx, f'f{i}', after=first))",
    ),
}
_LAND_ALL = "await ctx.integrate(ctx.all(await ctx.parallel(range(n), lambda i: edit(ctx, i), concurrency=2)))"
_CHECK = "await ctx.check(f'c{i}', exec=['ls', *fix.patch.files], required=True, on=fix)"
PATCHES = {
    "patches, landed together": (10, _LAND_ALL),
    "patches, landed one by one": (10, _each("await ctx.integrate(await edit(ctx, i))")),
    "patches, each with a check": (3, _each(f"fix = await edit(ctx, i); {_CHECK}; await ctx.integrate(fix)")),
    "patches, each committed": (
        3,
        _each("fix = await edit(ctx, i); await ctx.integrate(fix); await ctx.git.commit(f'{i}', patches=[fix])"),
    ),
    "files in one patch": (100, "await ctx.integrate(await talk(ctx, 'w', {f'made/{i}': f'{i}' for i in range(n)}))"),
    "turns of a writer": (
        3,
        "fix = None\n" + _each("fix = await edit(ctx, i, after=fix)") + "\nawait ctx.integrate(fix)",
    ),
    "commands in the sandbox": (
        3,
        "fix = await edit(ctx, 0)\n" + _each("await ctx.exec(['true'], on=fix)") + "\nawait ctx.discard(fix)",
    ),
    "readers with reads=, each before a write": (
        20,
        _each(
            "await talk(ctx, f'r{i}', reads=[path := f'package0/module{i // 20}/file{i % 20}.py']); "
            "await ctx.fs.write(path, 'new')"
        ),
    ),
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


def _source(body):
    return HEAD + textwrap.indent(body, "    ")


async def _settled(call, reply):
    while reply["status"] == "running":
        reply = await call("wait", run_id=reply["run_id"])
    work.require("The run's error", reply.get("error"), None)
    return reply["run_id"]


async def _run(call, body, n, url="", **options):
    """Run `body` until it ends or waits, and return the run's id."""
    return await _settled(call, await call("run", source=_source(body), input={"n": n, "url": url}, **options))


async def steps(call):
    table, site = Table("Steps"), ThreadingHTTPServer(("127.0.0.1", 0), _Empty)
    threading.Thread(target=site.serve_forever, daemon=True).start()
    for what, (usual, body) in STEPS.items():
        for n in (usual, 10 * usual):
            run = await table.time(f"{usual:,} {what}", _run(call, body, n, f"http://127.0.0.1:{site.server_port}"))
            await call("cancel", run_id=run)


async def patches(call):
    table = Table("Patches, in a repository of 200 files")
    make_repository(Path.cwd(), 200)
    start = git(".", "rev-parse", "HEAD").strip()

    def start_over():
        git(".", "reset", "--hard", start)
        git(".", "clean", "-fdq")

    await _run(call, _LAND_ALL, 2)  # which makes the worktrees
    for what, (usual, body) in PATCHES.items():
        for n in (usual, 10 * usual):
            start_over()
            await table.time(f"{usual:,} {what}", _run(call, body, n))
    Path(".git/info/exclude").write_text("node_modules\n")
    for files in (400, 4000):
        for number in range(files):
            (folder := Path(f"node_modules/p{files}-{number // 20}")).mkdir(parents=True, exist_ok=True)
            (folder / f"{number}.js").write_text(f"exports.n = {number}")
        for turn in ("new", "copied"):
            start_over()
            await table.time(f"a writer, with 400 {turn} files in node_modules", _run(call, _LAND_ALL, 1))


async def features(call):
    """Steering, undo, a branch of the run's own and the list of all runs, through each host."""

    async def through_mcp(verb, run=None, **arguments):
        if verb in ("run", "list"):
            return await call(verb, **arguments)
        return await call("control", run_id=run, action=verb, wait="0s", **arguments)

    async def through_the_shell(verb, run=None, **arguments):
        if verb == "run":
            return await weft("run", "wide", "--n", "1", "--on-branch", arguments["on_branch"])
        return await (weft("ls", "--all") if verb == "list" else weft(verb, run, *arguments.values()))

    async def through_the_browser(verb, run=None, **arguments):
        if verb == "list":
            return (await http.get("/")).raise_for_status()
        path, body = (f"/{run}/control", {"action": verb, "wait": "0s"}) if run else ("", {})
        reply = (await http.post(f"/api/runs{path}", json=body | arguments)).raise_for_status().json()
        return reply if run else await _settled(call, reply)

    async def undo(send, run):
        await send("undo", run)
        await _settled(call, await call("wait", run_id=run))
        work.require("What is left after an undo", Path("made").exists(), False)

    table, hosts = Table("Features"), {"MCP": through_mcp, "shell": through_the_shell, "browser": through_the_browser}
    Path(".weft/workflows").mkdir(parents=True)
    Path(".weft/workflows/wide.py").write_text(_source(_LAND_ALL))
    busy = _each("await say(ctx, i)") + "\nawait ctx.parallel(list('ab'), lambda key: talk(ctx, key, delay='1h'))"
    with serving(Path.cwd()) as (_, address):
        origin, _, token = address.partition("/?token=")
        http = httpx2.AsyncClient(base_url=origin, headers={"Authorization": f"Bearer {token}"}, timeout=60)
        for scale in (1, 10):
            make_repository(Path.cwd(), 200 * scale)
            await _open_runs_elsewhere(3 * scale)
            for host, send in hosts.items():
                reply = await call("run", source=_source(busy), input={"n": 500 * scale}, wait="0s")
                while len(reply.get("agents", ())) < 2:
                    reply = await call("wait", run_id=reply["run_id"], wait="0.1s")
                run = reply["run_id"]
                await table.time(f"{host}: say, after 500 steps", send("say", run, step="a", text="Hurry"))
                await table.time(f"{host}: retry, after 500 steps", send("retry", run, step="a"))
                await table.time(f"{host}: skip, after 500 steps", send("skip", run, step="b"))
                await call("cancel", run_id=run)
                run = (await count(call, "gated", 500 * scale))["run_id"]
                await table.time(f"{host}: pause, after 500 steps", send("pause", run))
                await call("cancel", run_id=run)
                await table.time(f"{host}: undo of 3 landings", undo(send, await _run(call, _LAND_ALL, 3 * scale)))
                start = {"workflow": "wide", "input": {"n": 1}, "on_branch": f"{host}-{scale}"}
                await table.time(f"{host}: a writer on_branch, 200 files", send("run", **start))
                await table.time(f"{host}: the runs of 3 repositories", send("list", all=True))
        await http.aclose()
    # Their 48 or 480 agents are over the default `limits.machine`.
    lanes = "await ctx.parallel(range(n), lambda i: talk(ctx, f'{i}', delay='50ms'))"
    for runs in (3, 30):
        await table.time("3 runs of 16 agents at once", asyncio.gather(*(_run(call, lanes, 16) for _ in range(runs))))


async def _open_runs_elsewhere(number):
    """Have `number` other repositories, each with a run that waits."""
    from weft_engine import Engine

    for folder in (Path.cwd().with_name(f"other-{index}") for index in range(number)):
        if not folder.exists():
            git(".", "init", "-q", folder)
            await Engine(folder).run(source=work.SOURCE, input={"shape": "gated", "steps": 10})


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


async def weft(*arguments):
    process = await asyncio.create_subprocess_exec(
        Path(sys.executable).with_name("weft"), *arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    work.require(f"The exit code of weft {arguments[0]}", await process.wait(), 0)


async def commands(call):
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
    git(".", "config", "user.name", "Weft")
    git(".", "config", "user.email", "weft@example.com")
    git(".", "add", ".")
    git(".", "commit", "-qm", "Begin")
    async with connection() as call:
        await count(call, "sequential", 1)
        await globals()[part](call)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--within"]:
        asyncio.run(within(sys.argv[2]))
        os._exit(0)
    for part in sys.argv[1:] or ("steps", "patches", "features", "tools", "commands"):
        with scratch_project() as project, started(project, "benchmarks.wide", "--within", part) as process:
            for line in process.stdout:
                print(line.decode(), end="", flush=True)
            work.require(f"The exit code of {part}", process.wait(), 0)
    print(f"\n{conditions(1)}")
