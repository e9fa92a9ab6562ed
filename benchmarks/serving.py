"""The cases that only Weft's server has: `python -m benchmarks.serving CASE ARGUMENT`."""

import asyncio
import json
import sys
import time
from pathlib import Path
from statistics import median

import psutil

from benchmarks import work
from benchmarks.contenders.server import approve, connection, count
from benchmarks.scratch import reply

_CALLS = 9


async def start(module):
    began = time.monotonic()
    async with connection(module):
        reply(seconds=time.monotonic() - began)


async def one_step(_):
    async with connection() as call:
        await count(call, "sequential", 1)
        reply(seconds=median([await _timed(count(call, "sequential", 1)) for _ in range(_CALLS)]))


async def wake(_):
    _park_at_once()
    async with connection() as call:
        parked = [(await count(call, "gated", 1))["run_id"] for _ in range(_CALLS)]
        await _until_parked(parked)
        reply(seconds=median([await _timed(approve(call, run_id)) for run_id in parked]))


async def listing(runs):
    await record_runs(int(runs))
    async with connection() as call:
        listed = (await call("list"))["runs"]
        work.require("The runs that are listed with their spend", sum("spent" in run for run in listed), 20)
        reply(seconds=median([await _timed(call("list")) for _ in range(5 * _CALLS)]))


async def memory(steps):
    """What the runner holds at the gate after its last step. A parked run must have no process at all."""
    async with connection() as call:
        run_id = (await count(call, "gated", int(steps)))["run_id"]
        held = _runner(run_id).memory_info().rss
        await approve(call, run_id)
        _park_at_once()
        run_id = (await count(call, "gated", int(steps)))["run_id"]
        await _until_parked([run_id])
        reply(peak=held)


async def record_runs(runs):
    from weft_engine import Engine

    engine = Engine()
    for _ in range(runs):
        await engine.run(source=work.SOURCE, input={"shape": "sequential", "steps": 1})


def _park_at_once():
    Path(".weft").mkdir(exist_ok=True)
    Path(".weft/config.json").write_text(json.dumps({"limits": {"linger": "0s"}}))


def _runner(run_id):
    return psutil.Process(json.loads(Path(".git/weft/runs", run_id, "lock").read_bytes())["pid"])


async def _until_parked(run_ids):
    """The runner and its reaper share the lock, so when that is free the run has no process."""
    from weft_engine import FileStore

    async with asyncio.timeout(30):
        while any(FileStore(".git/weft/runs").open(run_id).held() for run_id in run_ids):
            await asyncio.sleep(0.05)


async def _timed(call):
    began = time.monotonic()
    await call
    return time.monotonic() - began


if __name__ == "__main__":
    case, argument = sys.argv[1:]
    asyncio.run(globals()[case](argument))
