"""A dry run in a process of its own, since it executes workflow code."""

from __future__ import annotations

import sys
from dataclasses import asdict
from functools import partial
from pathlib import Path

from weft_engine.config.places import Places
from weft_engine.engine.orders import ResumeOrder
from weft_engine.processes.environment import own_module
from weft_engine.runner import errands
from weft_engine.values.wire import JsonObject


async def dry_run(places: Places, run_id: str, order: ResumeOrder) -> JsonObject:
    return await errands.ask("The dry run", own_module(__name__, places.root, places.home, run_id), asdict(order))


async def _preview(root: str, home: str, run_id: str, order: JsonObject) -> JsonObject:
    from weft_engine.engine.launcher import Launcher
    from weft_engine.engine.preview import preview
    from weft_engine.journal.files import FileStore

    places = Places(Path(root), Path(home))
    return asdict(await preview(Launcher(places), FileStore(places.runs).open(run_id), ResumeOrder(**order)))


if __name__ == "__main__":
    errands.answer(partial(_preview, sys.argv[1], sys.argv[2], sys.argv[3]))
