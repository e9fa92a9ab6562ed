"""Weft as a library, with its defaults: in the caller's process, like the peers."""

import asyncio
from contextlib import asynccontextmanager
from pathlib import Path
from types import SimpleNamespace

from benchmarks import work
from benchmarks.contenders import at_gate
from weft_engine import Engine, MockProvider

ANSWER_FINISHES = True


@asynccontextmanager
async def engine():
    async def run(name, shape, steps):
        result = await Engine().run(source=work.SOURCE, input={"shape": shape, "steps": steps})
        if shape == "gated":
            Path(name).write_text(result.run_id)
            at_gate()
            await asyncio.Event().wait()
        return result.output

    async def finish(name):
        counting = Engine(providers={"mock": MockProvider().on("*", work.step)})
        return (await counting.answer(Path(name).read_text(), "h1", {"approved": True})).output

    yield SimpleNamespace(run=run, finish=finish)
