"""Landing patches, beside `git apply --3way` on each.

    uv run python -m benchmarks.landing

Scripted agents write the patches, each to a file of its own, in the repository of `benchmarks.workspace`. The run then
waits at a gate. A new engine answers it, as a woken runner would, so nothing that the writers read is still cached.

- Weft lands them with one `ctx.integrate` of all, and with one call for each. Its time is that of the whole answer:
  the replay of the writers, the landings with their syncs, and the end of the run.
- Git gets the same diffs, one process for each. It syncs nothing, and keeps no record.

CPU time includes that of child processes. The contenders take turns, and the files are checked after each.
"""

import argparse
import asyncio
import os
import subprocess
import time
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from benchmarks import work
from benchmarks.scratch import call, conditions, reply, scratch_project
from benchmarks.workspace import git, make_repository, name
from weft_engine import Engine

SOURCE = """\
from weft_engine import Ctx, workflow


@workflow(provider="mock")
async def land(ctx: Ctx, texts: dict[str, str], together: bool) -> int:
    fixes = []
    for path, text in texts.items():
        script = {"mock": {"value": "Done", "files": {path: text}}}
        fixes.append(await ctx.agent.detailed("Edit.", schema=str, write=[path], key=path, provider_options=script))
    assert await ctx.human.approve("Land")
    ledgers = [await ctx.integrate(some) for some in ([fixes] if together else fixes)]
    return sum(len(ledger.merged) for ledger in ledgers)
"""
RIVAL = "git apply --3way on each"


async def measure(root, size, patches, rounds):
    times = defaultdict(list)

    @contextmanager
    def timed(label):
        os.sync()
        began, used = time.perf_counter(), sum(os.times()[:4])
        yield
        times[label].append((time.perf_counter() - began, sum(os.times()[:4]) - used))
        work.require(f"The files after {label}", {path: (root / path).read_text() for path in texts}, texts)
        git(root, "reset", "--hard")

    make_repository(root, size)
    paths = [name(number * size // patches) for number in range(patches)]
    texts = {path: (root / path).read_text() + "edited = True\n" for path in paths}
    for path, text in texts.items():
        (root / path).write_text(text)
    diffs = [git(root, "diff", "--", path).encode() for path in paths]
    git(root, "reset", "--hard")
    for _ in range(rounds):
        for label, together in (("one integrate of all", True), ("one integrate for each", False)):
            waiting = await Engine().run(source=SOURCE, input={"texts": texts, "together": together})
            with timed(label):
                done = await Engine().answer(waiting.run_id, "h1", {"approved": True})
            work.require("The number of landed patches", done.output, patches)
        with timed(RIVAL):
            for diff in diffs:
                subprocess.run(["git", "apply", "--3way"], input=diff, capture_output=True, check=True)
    return times


def main(files, patches, rounds):
    for size in files:
        with scratch_project() as project:
            arguments = ("--measure", "--files", size, "--patches", patches, "--rounds", rounds)
            times = call(project, "benchmarks.landing", *arguments)
        print(f"{patches:,} patches, {size:,} files")
        medians = {label: [median(column) for column in zip(*own, strict=True)] for label, own in times.items()}
        for label, (wall, cpu) in medians.items():
            ratio = "" if label == RIVAL else f"  {medians[RIVAL][0] / wall:.2f}x as fast"
            print(f"  {label:26}{wall * 1e3:7,.0f} ms, CPU {cpu * 1e3:6,.0f} ms{ratio}")
    print(conditions(rounds))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--files", type=int, nargs="+", default=[200, 10_000])
    parser.add_argument("--patches", type=int, default=100)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--measure", action="store_true", help=argparse.SUPPRESS)
    asked = parser.parse_args()
    if asked.measure:
        reply(**asyncio.run(measure(Path.cwd(), asked.files[0], asked.patches, asked.rounds)))
    main(asked.files, asked.patches, asked.rounds)
