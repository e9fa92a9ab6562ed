"""The processes that `benchmarks.resume` starts: one records a run, and the others resume it."""

import asyncio
import resource
import sys
from pathlib import Path

from benchmarks.scratch import reply
from benchmarks.work import SOURCE, require, require_total
from weft_engine import Engine, MockProvider

_EDITED = SOURCE.replace("    def step(i):", '    ctx.log("Counting.")\n\n    def step(i):')


async def record(steps):
    result = await Engine().run(source=SOURCE, input={"shape": "sequential", "steps": steps, "then_read": "ready"})
    require("The recorded run's status", result.status, "failed")
    Path("ready").touch()
    reply(run_id=result.run_id)


async def resume(case, steps, run_id):
    require("Whether the edit changes the source", _EDITED != SOURCE, True)
    calls = []
    engine = Engine(providers={"mock": MockProvider().on("*", calls.append)})
    result = await engine.resume(run_id, source=_EDITED if case == "edited" else None)
    require("The count of live agent calls", len(calls), 0)
    require_total(result.output, steps)
    reply(peak=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024))


if __name__ == "__main__":
    case, steps, *run_id = sys.argv[1:]
    asyncio.run(record(int(steps)) if case == "record" else resume(case, int(steps), *run_id))
