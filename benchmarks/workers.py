"""What workers cost and give, with a real Temporal server and a real S3 server on this machine. Linux only.

    uv run python -m benchmarks.workers [--case overhead throughput memory]

`temporal` and `minio` must be on PATH. The agents are scripted.
"""

import argparse
import os
import tempfile
import time
from contextlib import ExitStack, contextmanager
from itertools import accumulate, pairwise
from pathlib import Path
from statistics import median

import psutil

from benchmarks.work import require
from benchmarks.workspace import make_repository
from tests.support.farm import S3, S3_KEYS, Temporal, Worker, entry
from tests.support.isolation import isolate
from tests.support.project import Project, source

ROUNDS = 15
# Each step, and the step on this machine that it is compared with.
STEPS = {
    "A command": 'ctx.exec(["true"], key=key, worker=worker)',
    "A check on a patch": 'ctx.check("true", exec=["true"], on=fix, key=key, worker=worker)',
    "A writer": 'edit(ctx, key, {"new.txt": key}, worker=worker)',
    "A reader in a worktree": 'ask(ctx, key, key=key, isolation="worktree", worker=worker, **say("ok"))',
}
FAN_OUT = """
lanes = await ctx.parallel(range(steps), lambda n: ask(ctx, str(n), key=str(n), **say("ok", delay=delay)))
return len(ctx.all(lanes))
"""


@contextmanager
def farm(workers, slots=4, files=20):
    """A repository with `files` files, and a chat whose "farm" has that many workers."""
    with tempfile.TemporaryDirectory(prefix="weft-bench-") as home, ExitStack() as stack:
        isolate(home)
        os.environ.update(S3_KEYS)
        servers = [stack.enter_context(kind(Path(home, kind.__name__))) for kind in (Temporal, S3)]
        settings = entry(*(server.port for server in servers), "bench", slots=slots)
        for worker in [stack.enter_context(Worker(settings, None)) for _ in range(workers)]:
            worker.ready()
        project = stack.enter_context(Project(Path(home, "project")))
        project.init()
        make_repository(project.root, files)
        project.configure_user(workers={"farm": settings}, limits={"concurrency": 2000}, defaults={"budget": None})
        yield project, project.connect()


def finish(chat, reply):
    while reply["status"] == "running":
        reply = chat.on(reply, "wait")
    require("The run's status", (reply["status"], reply.get("error")), ("complete", None))
    return reply


def durations(project, reply):
    """The seconds from the end of the step before to each step's own end, by key."""
    keys = {event["n"]: event.get("key") for event in project.events(reply, "step.started")}
    ends = project.events(reply, "step.ended")
    return {keys[end["step"]]: end["at"] - before["at"] for before, end in pairwise(ends)}


def overhead():
    for files in (20, 20_000):
        print(f"\nA warm step with {files:,} files (target: under 100 ms more)")
        with farm(1, files=files) as (project, chat):
            for title, call in STEPS.items():
                body = f"""
                made = [fix := await edit(ctx, "fix", {{"fix.txt": "fix"}})]
                for number in range({ROUNDS + 2}):
                    for worker in ("local", "farm"):
                        key = f"{{worker}} {{number}}"
                        made.append(await {call})
                await ctx.discard([each for each in made if getattr(each, "patch", None)])
                """
                took = durations(project, finish(chat, chat.run(source(body))))
                here, there = (
                    1000 * median(took[f"{worker} {number + 2}"] for number in range(ROUNDS))
                    for worker in ("local", "farm")
                )
                print(f"  {title:24} here {here:5.0f} ms, on a worker {there:5.0f} ms: {there - here:+5.0f} ms")


def throughput():
    print("\n64 agents that wait for 3 s each, with 4 slots on each worker (target: 3.6x)")
    seconds = {}
    for workers in (1, 4):
        with farm(workers) as (_, chat):
            for steps, delay in ((8 * workers, "1s"), (64, "3s")):  # the first run fills the pools
                code, given = source(FAN_OUT, "steps: int, delay: str"), {"steps": steps, "delay": delay}
                began = time.monotonic()
                require("Agents", finish(chat, chat.run(code, input=given, worker="farm"))["output"], steps)
                seconds[workers] = time.monotonic() - began
    print(f"  1 worker {seconds[1]:.1f} s, 4 workers {seconds[4]:.1f} s: {seconds[1] / seconds[4]:.2f}x")


def memory():
    print("\n2,000 agents in flight, of which 64 run at a time (target: under 200 MB)")
    with farm(2, slots=32) as (project, chat):
        code, given = source(FAN_OUT, "steps: int, delay: str"), {"steps": 2000, "delay": "10s"}
        reply = chat.run(code, input=given, worker="farm", wait="0s")
        while len(project.events(reply, "step.ended")) < 200:
            require("Whether the run goes on", project.has_runner(reply), True)
            time.sleep(2)
        status = Path(f"/proc/{project.runner_pid(reply)}/status").read_text()
        peak = int(status.partition("VmHWM:")[2].split()[0]) * 1024
        changes = (bool(e.get("memo", {}).get("job")) - (e["type"] == "step.ended") for e in project.events(reply))
        print(
            f"  Until 200 had ended, the runner's peak was {peak / 1e6:.0f} MB, with {max(accumulate(changes)):,} jobs"
        )
        began = time.monotonic()
        require("The run's status", chat.on(reply, "cancel")["status"], "cancelled")
        print(f"  Cancelling the rest took {time.monotonic() - began:.1f} s")


if __name__ == "__main__":
    cases = {case.__name__: case for case in (overhead, throughput, memory)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--case", nargs="+", choices=cases, default=list(cases))
    for name in parser.parse_args().case:
        cases[name]()
    print(f"\nOn {psutil.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}.")
