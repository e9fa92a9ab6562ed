"""What a resume costs as a run grows.

    uv run python -m benchmarks.resume

A run of sequential agent steps is recorded. It then fails, because the file that it reads last is missing.
The file is made, and a new process resumes a copy of the run through `Engine`, with its source unchanged
or after an edit that changes no step. The output must be right, and no agent may be called.

The time is that of the whole process, start-up included, and the memory is its peak. The figures per step
are what a row adds to a one-step run, divided by the steps added: where they stay level, cost is linear.
"""

import argparse
import os
import shutil
import time
from collections import defaultdict
from statistics import median

from benchmarks.scratch import call, conditions, scratch_project

CASES = ("unedited", "edited")


def measure(steps, rounds):
    """The median seconds and bytes of each case."""
    samples = defaultdict(list)
    with scratch_project() as recorded:
        run_id = call(recorded, "benchmarks.resumer", "record", steps)["run_id"]
        for case in CASES * rounds:
            with scratch_project() as project:
                shutil.copytree(recorded, project, dirs_exist_ok=True, symlinks=True)
                os.sync()  # or the resume's first sync would pay for the copy
                start = time.perf_counter()
                peak = call(project, "benchmarks.resumer", case, steps, run_id)["peak"]
                samples[case].append((time.perf_counter() - start, peak))
    return {case: [median(column) for column in zip(*rows, strict=True)] for case, rows in samples.items()}


def main(steps, rounds):
    print(f"{'steps':>8}  {'source':8} {'time':>9} {'peak':>8} {'time/step':>10} {'memory/step':>12}")
    for size in sorted({1, *steps}):
        figures = measure(size, rounds)
        if size == 1:
            floor = figures
        for case, (seconds, peak) in figures.items():
            row = f"{size:8,}  {case:8} {seconds:7.3f} s {peak / 1e6:5.0f} MB"
            if size > 1:
                each_time, each_memory = ((a - b) / (size - 1) for a, b in zip(figures[case], floor[case], strict=True))
                row += f" {each_time * 1e6:7.0f} us {each_memory / 1e3:9.1f} kB"
            print(row, flush=True)
    print(conditions(rounds))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, nargs="+", default=[1_000, 10_000, 100_000])
    parser.add_argument("--rounds", type=int, default=3)
    main(**vars(parser.parse_args()))
