"""How quickly `weft ui` answers with many runs and one long run, and what an idle page costs.

    uv run python -m benchmarks.web

Every twentieth run waits at a gate. All agents are scripted. A time is that of a whole request on loopback, after
a first one. The browser's figures need Chromium on PATH: a page's time there is until its `load` event, and its
CPU is that of all the browser's processes, beside what they use for a blank page.
"""

import argparse
import asyncio
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from statistics import median

import httpx2
import psutil

from benchmarks.scratch import call, conditions, environment, reply, scratch_project

WORKFLOW = """
from weft_engine import Ctx, workflow

SCRIPT = {"mock": {"value": "Nothing found.", "usd": 0.001, "tokens": 500, "says": "Reading the file."}}

@workflow(provider="mock")
async def job(ctx: Ctx, steps: int, gate: bool = False) -> int:
    for start in range(0, steps, 5000):
        await ctx.phase(f"From {start}").parallel(
            range(start, min(steps, start + 5000)),
            lambda n: ctx.agent(f"Review file {n}.", schema=str, key=f"review:{n}", provider_options=SCRIPT),
        )
    if gate:
        await ctx.gate("Go on")
    return steps
"""


async def record(runs, steps):
    from weft_engine import Engine

    engine = Engine()
    long = await engine.run("job", input={"steps": steps})
    assert long.progress.done == steps
    for number in range(runs - 1):
        await engine.run("job", input={"steps": 3, "gate": number % 20 == 0})
    return long.run_id


@contextmanager
def serving(project):
    argv = [sys.executable, "-m", "weft_mcp", "ui", "--port", "0", "--no-open"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(argv, cwd=project, env=environment(project), text=True, **pipes) as server:
        try:
            yield psutil.Process(server.pid), server.stdout.readline().strip()
        finally:
            server.terminate()


def timed(work, rounds):
    """The milliseconds of the first time, and the median of those after it."""
    samples = []
    for _ in range(rounds + 1):
        began = time.perf_counter()
        work()
        samples.append((time.perf_counter() - began) * 1000)
    return f"{samples[0]:7.0f} ms {median(samples[1:]):7.0f} ms"


def cpu_seconds(processes):
    total = 0.0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:2])
    return total


def in_browser(project, server, address, pages, rounds, idle):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), env=environment(project))
        page = browser.new_page(base_url=address.partition("/?")[0])
        page.goto(address)
        for name, path in pages.items():
            print(f"{'in Chromium: ' + name:44}{timed(lambda path=path: page.goto(path), rounds)}", flush=True)
        for name, path in {"a blank page": "about:blank", "queue": "/", "long run": pages["long run"]}.items():
            page.goto(path)
            page.wait_for_timeout(5000)
            groups = [server], [each for each in psutil.Process().children(recursive=True) if "chrom" in each.name()]
            before = list(map(cpu_seconds, groups))
            page.wait_for_timeout(idle * 1000)
            own, theirs = ((cpu_seconds(group) - was) / idle for group, was in zip(groups, before, strict=True))
            print(f"{f'idle for {idle}s: {name}':44}server {own:.2%} of a core, browser {theirs:.2%}", flush=True)


def main(runs, steps, rounds, idle):
    with scratch_project() as project:
        (project / ".weft/workflows").mkdir(parents=True)
        (project / ".weft/workflows/job.py").write_text(WORKFLOW)
        long = call(project, "benchmarks.web", "record", runs, steps)["run_id"]
        pages = {
            "queue": "/",
            "runs": "/runs",
            "runs, searched": "/runs?q=go+on",
            "workflow": "/workflows/job",
            "long run": f"/runs/{long}",
            "long run, one step": f"/runs/{long}?step=review:{steps - 1}",
            "long run, timeline": f"/runs/{long}?tab=timeline&page=50",
            "long run, report": f"/runs/{long}?tab=report",
        }
        calls = ["pending", "runs?spend=1", "workflows/job/stats", "runs/ID", "runs/ID/tree", "runs/ID/events"]
        with serving(project) as (server, address):
            origin, _, token = address.partition("/?token=")
            print(f"{f'{runs:,} runs, one of {steps:,} steps':44}{'first':>10} {'median':>10}")
            with httpx2.Client(base_url=origin, headers={"Authorization": f"Bearer {token}"}, timeout=120) as http:
                for name, path in (
                    pages | {f"/api/{each}": f"/api/{each.replace('ID', long)}" for each in calls}
                ).items():
                    print(f"{name:44}{timed(lambda path=path: http.get(path).raise_for_status(), rounds)}", flush=True)
            if shutil.which("chromium"):
                in_browser(project, server, address, pages, rounds, idle)
            print(f"The server holds {server.memory_info().rss / 1e6:.0f} MB.")
    print(conditions(rounds))


if __name__ == "__main__":
    if sys.argv[1:2] == ["record"]:
        reply(run_id=asyncio.run(record(*map(int, sys.argv[2:]))))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=2_000)
    parser.add_argument("--steps", type=int, default=20_000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--idle", type=int, default=30, help="seconds")
    main(**vars(parser.parse_args()))
