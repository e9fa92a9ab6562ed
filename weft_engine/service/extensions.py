"""Holding a person's task extensions to the workflow's schema. That loads its code, so it has a process of its own."""

from __future__ import annotations

import anyio

from weft_engine.config.places import Places
from weft_engine.loading.registry import Registry
from weft_engine.loading.shadowing import unapproved
from weft_engine.runner.probes import validate_extensions
from weft_engine.values.errors import UsageError
from weft_engine.values.wire import Json, require_portable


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
    return anyio.run(validate_extensions, places, path, extensions)
