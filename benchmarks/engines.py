"""Weft beside other durable engines, on sequential and on fanned-out steps.

    uv run --with dbos --with langgraph --with langgraph-checkpoint-sqlite --with temporalio \\
        python -m benchmarks.engines

A peer that is not installed is skipped. Temporal also needs its `temporal` CLI on PATH.

Each measurement has a new process and an empty store. A one-step run warms it, then one run is timed and
its output checked. The contenders take turns, so that noise falls on all of them alike.

Weft has its defaults: a file journal, synced. Its step is a keyed agent step on the `mock` provider, whose
answer is validated against a schema. As a library it runs in the warm process, like the peers. Through MCP
the time is that of `weft.run` on a warm server, which includes starting a runner process.

A peer's step only returns its argument. Peers keep their state in SQLite with a write-ahead log, synced at
each commit. LangGraph uses its graph API with `durability="sync"`, and Temporal eager activities with no
sandbox.
"""

import argparse
import shutil
from collections import defaultdict
from importlib.metadata import PackageNotFoundError, version
from statistics import median

from benchmarks.scratch import call, conditions, scratch_project

SHAPES = ("sequential", "fan-out")
WEFT = {"weft_library": "Weft, library", "weft_server": "Weft, through MCP"}
PEERS = {
    "dbos": ("DBOS", ["dbos"]),
    "langgraph": ("LangGraph", ["langgraph", "langgraph-checkpoint-sqlite"]),
    "temporal": ("Temporal", ["temporalio"]),
}


def installed_peers():
    found = {}
    for name, (label, packages) in PEERS.items():
        try:
            versions = [version(package) for package in packages]
        except PackageNotFoundError:
            print(f"Skipping {label}: add `--with {' --with '.join(packages)}` to `uv run`.")
            continue
        if name == "temporal" and not shutil.which("temporal"):
            print(f"Skipping {label}: its `temporal` CLI is not on PATH.")
        else:
            found[name] = f"{label} {versions[0]}"
    return found


def main(steps, rounds):
    peers, times = installed_peers(), defaultdict(list)
    contenders = WEFT | peers
    for shape in SHAPES * rounds:
        for name in contenders:
            with scratch_project() as project:
                times[name, shape].append(call(project, "benchmarks.contenders", name, shape, steps)["seconds"])

    def cell(name, shape):
        own = times[name, shape]
        best = min((median(times[peer, shape]) for peer in peers), default=None)
        ratio = f"{best / median(own):.2f}x" if best else ""
        return f"{median(own):8.3f} s {f'({min(own):.2f}-{max(own):.2f})':>13} {ratio:>7}"

    print(f"{f'{steps:,} steps':20}", *(f"{shape:>32}" for shape in SHAPES))
    for name, label in contenders.items():
        print(f"{label:20}", *(cell(name, shape) for shape in SHAPES))
    print(conditions(rounds), "Ratios are speeds, the fastest peer being 1x.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=5)
    main(**vars(parser.parse_args()))
