"""A workflow's input and output as JSON Schema, from a process of its own, since that loads its code."""

from __future__ import annotations

import sys
from functools import partial
from pathlib import Path

from weft_engine.config.places import Places
from weft_engine.processes.environment import own_module
from weft_engine.runner import errands
from weft_engine.values.wire import JsonObject


async def signature_of(places: Places, name: str) -> JsonObject:
    return await errands.ask("Loading the workflow", own_module(__name__, places.root, places.home), {"name": name})


async def _load(places: Places, question: JsonObject) -> JsonObject:
    from weft_engine.config.files import load_config
    from weft_engine.engine.programs import Programs
    from weft_engine.providers.registry import Providers
    from weft_engine.values.schemas import without_infinity

    programs = Programs(places, Providers({}, load_config(places).providers))
    parameters = programs.of_reference(question["name"]).definition.parameters
    return {"input": parameters.json_schema, "output": without_infinity(parameters.returns.json_schema)}


if __name__ == "__main__":
    errands.answer(partial(_load, Places(Path(sys.argv[1]), Path(sys.argv[2]))))
