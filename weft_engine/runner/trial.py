"""Whether a run could start: the real start, on a journal in memory, and stopped before the first step."""

from __future__ import annotations

import sys
from dataclasses import asdict
from functools import partial
from pathlib import Path

from weft_engine.config.places import Places
from weft_engine.engine.orders import StartOrder
from weft_engine.journal.events import Logins, Routing
from weft_engine.processes.environment import own_module
from weft_engine.runner import errands
from weft_engine.values.frozen import frozen
from weft_engine.values.wire import JsonObject


@frozen
class Trial:
    """What the run would have recorded."""

    routing: Routing
    environment: Logins


async def try_start(places: Places, order: StartOrder) -> Trial:
    """It raises what starting would raise."""
    argv = own_module(__name__, places.root, places.home)
    return Trial(**await errands.ask("Loading the workflow", argv, asdict(order)))


async def _start(root: str, home: str, order: JsonObject) -> JsonObject:
    from weft_engine.engine.launcher import Launcher
    from weft_engine.journal.memory import MemoryStore
    from weft_engine.journal.writer import Journal

    store = MemoryStore()
    launcher = Launcher(Places(Path(root), Path(home)), store=store)
    state = launcher.start(Journal(store.create()), StartOrder(**order)).state
    return asdict(Trial(state.routing, state.environment))


if __name__ == "__main__":
    errands.answer(partial(_start, sys.argv[1], sys.argv[2]))
