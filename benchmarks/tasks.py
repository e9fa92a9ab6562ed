"""How long a run takes to create 50 tasks in a store that has few, and in one that has many.

uv run python -m benchmarks.tasks
"""

import asyncio
import statistics
import sys
import time

from benchmarks.scratch import call, conditions, reply, scratch_project
from weft_engine import Ctx, Engine, FileStore, Tasks, workflow
from weft_engine.tasks.requests import BATCH, Upsert
from weft_engine.tasks.tracker import Tracker

CREATED = 50
SIZES = (50, 5000)
ROUNDS = 5
FIELDS = {"title": "A finding", "description": "Evidence. " * 40, "tags": ["review"], "note": "Seen."}


@workflow(id="bench", tasks=Tasks())
async def create(ctx: Ctx, count: int) -> int:
    changes = [await ctx.tasks.upsert(f"{ctx.run.id}:{n}", **FIELDS, key=str(n)) for n in range(count)]
    return sum(change.created for change in changes)


async def timed(size):
    store = FileStore(f"runs-{size}")
    tracker, engine = Tracker(store), Engine(store=store)
    existing = [Upsert(op="upsert", dedupe_key=str(n), **FIELDS) for n in range(size - 1)]
    for start in range(0, len(existing), BATCH):
        tracker.apply("bench", existing[start : start + BATCH], token=str(start), by="benchmark")
    await engine.run(create(count=1))  # the first run of a process builds its validators
    began = time.perf_counter()
    result = await engine.run(create(count=CREATED))
    seconds = time.perf_counter() - began
    assert (result.output, tracker.workflows()) == (CREATED, {"bench": size + CREATED})
    return seconds


def main():
    times = {size: [] for size in SIZES}
    for _ in range(ROUNDS):
        for size in SIZES:
            with scratch_project() as project:
                times[size].append(call(project, "benchmarks.tasks", size)["seconds"])
    for size, seconds in times.items():
        print(f"{CREATED} tasks among {size:,}: {statistics.median(seconds) * 1000:.0f} ms")
    print(conditions(ROUNDS))


if __name__ == "__main__":
    reply(seconds=asyncio.run(timed(int(sys.argv[1])))) if sys.argv[1:] else main()
