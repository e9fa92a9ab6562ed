"""Weft beside other durable engines, on the same work in the same run.

    uv run --with dbos --with langgraph --with langgraph-checkpoint-sqlite --with temporalio python -m benchmarks

A peer that is not installed is skipped. Temporal also needs its `temporal` CLI on PATH.

Each measurement has new processes and an empty store, and its output is checked. The contenders take turns, so that
noise falls on all of them alike.

Weft has its defaults: a file journal, synced before anything leaves the runner. Its step is a keyed agent step on
the `mock` provider, whose answer is validated against a schema. A peer's step only returns its argument.
"""

import argparse
import shutil
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from statistics import median

from benchmarks import processes
from benchmarks.scratch import call, conditions, scratch_project

LABELS = {"library": "Weft, library", "server": "Weft, MCP"}
PEERS = {
    "dbos": ("DBOS", ["dbos"]),
    "langgraph": ("LangGraph", ["langgraph", "langgraph-checkpoint-sqlite"]),
    "temporal": ("Temporal", ["temporalio"]),
}


@dataclass
class Case:
    """`ours` and `theirs` are measurements by label. `target` is the least ratio of the best of theirs to ours."""

    title: str
    ours: dict
    theirs: dict
    target: float
    figure: str = "seconds"
    # Targets against one rival in particular, in place of `target`.
    against: dict | None = None


def cases(peers, stack):
    def each(measure, *names, **arguments):
        labels = LABELS | peers
        return {labels[name]: partial(measure, name, **arguments) for name in names if name in labels}

    def against(**targets):
        return {peers[name]: target for name, target in targets.items() if name in peers}

    def steps(shape, target):
        measure = partial(processes.steps_in, shape)
        ours, theirs = each(measure, *LABELS, steps=1000), each(measure, *PEERS, steps=1000)
        return Case(f"1,000 steps, {shape}", ours, theirs, target)

    def resume():
        def recorded(*names):
            made = each(processes.killed_at_gate, *names, steps=10_000)
            return {label: stack.enter_context(record()) for label, record in made.items()}

        ours, theirs = recorded("library"), recorded("dbos", "langgraph")
        return Case("A new process resumes 10,000 steps", ours, theirs, 1, against=against(dbos=8, langgraph=1))

    def write():
        from benchmarks.workspace import write_step_times

        warm, fresh = write_step_times()
        ours, theirs = {"Weft": lambda: {"seconds": warm}}, {"A fresh git worktree": lambda: {"seconds": fresh}}
        return Case("A warm write step, 20,000 files", ours, theirs, 8)

    return {
        "sequential": partial(steps, "sequential", 3),
        "fan-out": partial(steps, "fan-out", 4),
        "resume": resume,
        "answer": lambda: Case(
            "An answer from another process, to the end of a live run",
            each(processes.answer, "server", steps=1)
            | {"Weft, MCP, a later answer": partial(processes.answer, "server_in_use", steps=1)},
            each(processes.answer, "dbos", "temporal", steps=1),
            2,
            against=against(temporal=2, dbos=2),
        ),
        "cold": lambda: Case(
            "A new process, to the end of a one-step run",
            each(processes.cold, "library"),
            each(processes.cold, "dbos", "langgraph"),
            2,
        ),
        "warm": lambda: Case(
            "A warm server, and a peer's new process",
            {"weft.run of one step": _served("one_step"), "weft.answer to a parked run": _served("wake")},
            each(processes.cold, "dbos"),
            5,
        ),
        "start": lambda: Case(
            "Server start, to tools/list",
            {"Weft": _served("start", "weft_mcp")},
            {"A bare mcp server": _served("start", "benchmarks.bare_server")},
            1 / 1.1,
        ),
        "write": write,
        "list": lambda: Case(
            "weft.list", {"2,000 runs": _served("listing", 2000)}, {"20 runs": _served("listing", 20)}, 1 / 2
        ),
        "memory": lambda: Case(
            "Memory at 1,000 steps",
            {"Weft's runner": _served("memory", 1000)},
            {"The limit": lambda: {"peak": 50e6}} | each(partial(processes.steps_in, "sequential"), "dbos", steps=1000),
            1,
            "peak",
        ),
    }


def _served(case, argument=None):
    def measure():
        with scratch_project() as project:
            return call(project, "benchmarks.serving", case, argument)

    return measure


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


def show(case, rounds):
    samples = {label: [] for label in case.ours | case.theirs}
    for _ in range(rounds):
        for label, measure in (case.ours | case.theirs).items():
            samples[label].append(measure()[case.figure])
    figures = {label: median(values) for label, values in samples.items()}
    targets = case.against or dict.fromkeys(sorted(case.theirs, key=figures.get)[:1], case.target)
    scale, unit = (1e3, "ms") if case.figure == "seconds" else (1e-6, "MB")
    print(f"\n{case.title}")
    for label, values in samples.items():
        verdicts = [
            f"{(ratio := figures[rival] / figures[label]):.2f}x {rival} (target {target:.2g}x: {_met(ratio, target)})"
            for rival, target in targets.items()
            if label in case.ours
        ]
        spread = f"({min(values) * scale:,.1f}-{max(values) * scale:,.1f})"
        print(
            f"  {label:28} {figures[label] * scale:9,.1f} {unit} {spread:>21}  {', '.join(verdicts)}".rstrip(),
            flush=True,
        )


def _met(ratio, target):
    return "met" if ratio >= target else "MISSED"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=5)
    with ExitStack() as stack:
        known = cases(installed_peers(), stack)
        parser.add_argument("--case", nargs="+", choices=known, default=list(known))
        asked = parser.parse_args()
        for name in asked.case:
            show(known[name](), asked.rounds)
    print(f"\n{conditions(asked.rounds)} A ratio is the rival's figure over Weft's, so more is better.")


if __name__ == "__main__":
    main()
