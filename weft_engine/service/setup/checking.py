"""`weft check`: all that can be known to be wrong with a workflow without running it."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import anyio

from weft_engine.config.files import load_config
from weft_engine.config.places import Places
from weft_engine.errors import UsageError
from weft_engine.loading import inspection
from weft_engine.loading.bundle import Bundle, from_file
from weft_engine.loading.registry import BUILT_IN, Registry
from weft_engine.loading.shadowing import unapproved
from weft_engine.runner.probes import Diagnostic, check_workflow
from weft_engine.service.setup.typecheck import type_errors


@dataclass(frozen=True)
class Checked:
    name: str
    path: Path
    bundle: Bundle | None
    remarks: list[Diagnostic] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not any(remark.problem for remark in self.remarks)


def check_workflows(places: Places, references: Sequence[str], mypy: Sequence[str] | None) -> list[Checked]:
    """With no references, the repository's and the user's. Types are checked in those that pass all else."""
    load_config(places)  # a mistake there is not any one workflow's
    registry = Registry(places)
    own = {name: path for name, path in registry.paths().items() if path.parent != BUILT_IN}
    paths = {reference: registry.find(reference) for reference in references} or own
    results = [_check_source(places, name, path) for name, path in paths.items()]
    anyio.run(_load_each, places, [result for result in results if not result.remarks])
    sound = [(result, result.bundle) for result in results if result.ok and result.bundle]
    if mypy and sound:
        for (result, _), errors in zip(sound, type_errors(mypy, [bundle for _, bundle in sound]), strict=True):
            result.remarks.extend(Diagnostic("types", error) for error in errors)
    return results


def _check_source(places: Places, name: str, path: Path) -> Checked:
    """Check a workflow without running any of its code. It may be loaded only if this finds nothing."""
    try:
        bundle = from_file(path)
    except UsageError as error:
        return Checked(name, path, None, [Diagnostic("load", str(error))])
    try:
        inspection.check(bundle)
    except UsageError as error:
        return Checked(name, path, bundle, [Diagnostic("fence", line) for line in error.message.splitlines()])
    if shadow := unapproved(places, path):
        return Checked(name, path, bundle, [Diagnostic("load", shadow.refusal, problem=False)])
    return Checked(name, path, bundle)


async def _load_each(places: Places, results: list[Checked]) -> None:
    """Load each workflow in a probe, as many at a time as there are cores, and add what is found to its result."""
    cores = anyio.Semaphore(os.cpu_count() or 1)

    async def load(result: Checked) -> None:
        async with cores:
            result.remarks.extend(await check_workflow(places, result.path))

    async with anyio.create_task_group() as tasks:
        for result in results:
            tasks.start_soon(load, result)
