"""`weft check`: all that can be known to be wrong with a workflow without running it."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import anyio
from platformdirs import user_cache_path

from weft_engine.config.files import load_config
from weft_engine.config.places import Places
from weft_engine.errors import UsageError, WeftError
from weft_engine.loading import source_checks
from weft_engine.loading.bundle import Bundle, file_name, from_file
from weft_engine.loading.registry import BUILT_IN, Registry
from weft_engine.loading.shadowing import unapproved
from weft_engine.processes.environment import own_module
from weft_engine.runner.probes import Diagnostic, check_workflow

_TIMEOUT = 300
_OPTIONS = ("--config-file=", "--check-untyped-defs", "--no-error-summary", "--no-color-output")
_ERROR = re.compile(r"^workflow_(\d+)/(.+?): error: (.*)$", re.MULTILINE)
_SKIP = "Pass --no-types to check the rest."


@dataclass(frozen=True)
class Checked:
    """What was found in one workflow. `bundle` is `None` if its source could not be read."""

    name: str
    path: Path
    bundle: Bundle | None
    remarks: list[Diagnostic] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """Whether none of the remarks is a problem."""
        return not any(remark.problem for remark in self.remarks)


def check_workflows(places: Places, references: Sequence[str], mypy: Sequence[str] | None) -> list[Checked]:
    """Check these workflows or, if none is named, all of the repository's and the user's.

    `mypy` is the command that checks types. It is run only on workflows that pass every other check.
    """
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
        source_checks.check(bundle)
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


def find_mypy() -> list[str] | None:
    """The command that runs mypy against this Python's packages, or `None` if mypy is not installed."""
    if find_spec("mypy"):
        return own_module("mypy")
    program = shutil.which("mypy")
    return [str(Path(program).absolute()), "--python-executable", sys.executable] if program else None


def type_errors(mypy: Sequence[str], bundles: Sequence[Bundle]) -> list[list[str]]:
    """Each bundle's errors, from one run of mypy. A bundle is copied into a package first, so that it can import."""
    with TemporaryDirectory(prefix="weft-check-") as directory:
        paths = []
        for number, bundle in enumerate(bundles):
            for module, text in ({"__init__": ""} | bundle.files).items():
                paths.append(f"workflow_{number}/{file_name(module)}")
                Path(directory, paths[-1]).parent.mkdir(parents=True, exist_ok=True)
                Path(directory, paths[-1]).write_text(text, encoding="utf-8")
        argv = [*mypy, *_OPTIONS, "--cache-dir", str(user_cache_path("weft") / "mypy"), *paths]
        try:
            done = subprocess.run(
                argv, cwd=directory, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=_TIMEOUT
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise WeftError(f"mypy did not run: {error}.", _SKIP) from None
    found = _ERROR.findall(done.stdout)
    if done.returncode and not found:
        raise WeftError(f"mypy failed: {(done.stderr or done.stdout).strip()[-500:]}", _SKIP)
    return [
        [f"{place}: {message}" for owner, place, message in found if int(owner) == number]
        for number in range(len(bundles))
    ]
