"""Workflows by their registry names, with what a launch form needs."""

from __future__ import annotations

from typing import NotRequired

from typing_extensions import TypedDict

from weft_engine.config.places import Places
from weft_engine.errors import NotFoundError, UsageError, require_text
from weft_engine.loading import bundle
from weft_engine.loading.registry import BUILT_IN, Listing, Registry, is_path
from weft_engine.loading.shadowing import unapproved
from weft_engine.runner.probes import Signature, signature_of
from weft_engine.util.json_data import JsonObject


class WorkflowEntry(TypedDict):
    """A workflow as its source describes it. `origin` is "repository", "user" or "built-in"."""

    name: str
    summary: str
    description: str
    # Each parameter's type and default as text, or a JSON Schema in a `WorkflowWithSchemas`.
    input: JsonObject
    origin: str
    shadows: NotRequired[str]
    error: NotRequired[str]


class WorkflowWithSchemas(WorkflowEntry):
    """A workflow whose `input` and `output` are JSON Schemas."""

    output: JsonObject


class Signatures:
    """Describes the workflows that have a name in the registry, and caches their schemas."""

    def __init__(self, places: Places) -> None:
        self._places = places
        self._registry = Registry(places)
        self._known: dict[str, tuple[bundle.Bundle, Signature]] = {}

    def entries(self) -> list[WorkflowEntry]:
        """All workflows, the repository's first. They are read from their source, so no code runs."""
        paths = self._registry.paths()
        origins = {self._places.workflows: "repository", BUILT_IN: "built-in"}
        return [
            _entry(each, origins.get(paths[each.name].parent, "user"))
            for each in self._registry.listings()
            if each.name in paths
        ]

    def entry(self, name: object) -> WorkflowEntry:
        """One workflow, by its name. A path is refused."""
        if is_path(name := require_text("The workflow's name", name)):
            raise UsageError(f"{name!r:.80} is a path, and only registry names are taken here.")
        try:
            path = self._registry.by_name(name)
        except UsageError as error:
            raise NotFoundError(error.message, error.hint) from None
        paths = self._registry.paths()
        return next(entry for entry in self.entries() if paths.get(entry["name"]) == path)

    async def with_schemas(self, name: str) -> WorkflowWithSchemas:
        """One workflow with its JSON Schemas. It is loaded in a separate process, once for each version."""
        entry = self.entry(name)
        path = self._registry.by_name(name)
        if unapproved(self._places, path):  # its form has the fields that the source shows, each taking any JSON
            listing = self._registry.listing(path)
            fields = {field: {"description": declared} for field, declared in listing.input.items()}
            return {
                **entry,
                "input": {"type": "object", "properties": fields, "required": listing.required},
                "output": {},
            }
        code = bundle.from_file(path)
        if name not in self._known or self._known[name][0] != code:
            self._known[name] = code, await signature_of(self._places, entry["name"])
        signature = self._known[name][1]
        return {**entry, "input": signature.input, "output": signature.output}


def _entry(listing: Listing, origin: str) -> WorkflowEntry:
    entry = WorkflowEntry(
        name=listing.name, summary=listing.summary, description=listing.description, input=listing.input, origin=origin
    )
    if listing.shadows:
        entry["shadows"] = listing.shadows
    if listing.error:
        entry["error"] = listing.error
    return entry
