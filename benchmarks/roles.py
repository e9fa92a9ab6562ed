"""What one process does with one contender: `python -m benchmarks.roles CONTENDER ROLE STEPS`.

Times are those of the monotonic clock, which all processes share.
"""

import asyncio
import resource
import sys
import time
from importlib import import_module

from benchmarks import work
from benchmarks.scratch import reply


async def play(contender, role, steps):
    if role == "send":
        async with contender.sender() as answer:
            await asyncio.sleep(1 + time.monotonic() % 0.02)  # let the owner settle, and meet its poll at any phase
            start = time.monotonic()
            total = await answer("run")
            end = time.monotonic()
            if contender.ANSWER_FINISHES:
                work.require_total(total, steps)
            _report(start, end if contender.ANSWER_FINISHES else None)
    async with contender.engine() as engine:
        if role in ("sequential", "fan-out"):
            await engine.run("warm", role, 1)
        start = time.monotonic()
        total = await (engine.finish("run") if role == "finish" else engine.run("run", _shape(role), steps))
        end = time.monotonic()
        work.require_total(total, steps)
        if role == "finish":
            work.require("The count of steps that ran again", len(work.executed), 0)
        _report(start, end)


def _shape(role):
    return "sequential" if role == "cold" else role


def _report(start, end):
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    reply(start=start, end=end, peak=peak)


if __name__ == "__main__":
    name, role, steps = sys.argv[1:]
    asyncio.run(play(import_module(f"benchmarks.contenders.{name}"), role, int(steps)))
