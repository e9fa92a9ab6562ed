"""Holding a person's task extensions to the workflow's schema. That loads its code, so it has a process of its own."""

from __future__ import annotations

import asyncio
import sys
from functools import partial
from pathlib import Path

from weft_engine.config.files import load_config
from weft_engine.config.places import Places
from weft_engine.loading.registry import Registry
from weft_engine.loading.shadowing import unapproved
from weft_engine.processes.environment import own_module
from weft_engine.runner import errands
from weft_engine.values.errors import UsageError
from weft_engine.values.wire import Json, JsonObject, require_portable


def admitted(places: Places, workflow_id: str, extensions: Json) -> Json:
    """In the form in which they are stored."""
    require_portable(extensions, "extensions")
    registry = Registry(places)
    name = next((listing.name for listing in registry.listings() if listing.id == workflow_id), None)
    if name is None:
        raise UsageError(
            f"No saved workflow has @workflow(id={workflow_id!r:.80}), so nothing can check these extensions.",
            "Save it in .weft/workflows, with the id written out there.",
        )
    path = registry.by_name(name)
    if shadow := unapproved(places, path):
        raise UsageError(shadow.refusal)
    argv = own_module(__name__, places.root, places.home, path)
    return asyncio.run(errands.ask("Loading the workflow", argv, {"extensions": extensions}))["extensions"]


async def _admit(root: str, home: str, path: str, given: JsonObject) -> JsonObject:
    from weft_engine.engine.programs import Programs
    from weft_engine.providers.registry import Providers

    places = Places(Path(root), Path(home))
    contract = Programs(places, Providers({}, load_config(places).providers)).of_reference(path).definition.contract
    if contract is None:
        raise UsageError(f"{Path(path).name} declares no tasks.", "Add tasks=Tasks(extensions=Model) to @workflow.")
    return {"extensions": contract.stored(given["extensions"])}


if __name__ == "__main__":
    errands.answer(partial(_admit, sys.argv[1], sys.argv[2], sys.argv[3]))
