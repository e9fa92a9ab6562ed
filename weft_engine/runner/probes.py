"""Questions about a workflow that can only be answered by loading its code.

A host never runs workflow code, which may print, spin or crash. So each question goes to a probe: a short-lived
process that reads one request as JSON from stdin, and writes one reply to stdout. A probe takes no lock and changes
no run. This module is the host's side, and `probe_main` is the probe's program.
"""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal, TypeAlias, TypedDict, final

import anyio

from weft_engine.config.places import Places
from weft_engine.errors import UsageError, WeftError
from weft_engine.journal.events import Logins, Routing
from weft_engine.launch.options import Preview, Replaceable, Rerun, ResumeOptions, StartOptions
from weft_engine.processes.environment import for_workflow_process, own_module
from weft_engine.runner.messages import Refused, error_of
from weft_engine.util.json_data import Json, JsonObject

TIMEOUT = 45


class DryRunRequest(TypedDict):
    op: Literal["dry_run"]
    run_id: str
    options: JsonObject


class StartRequest(TypedDict):
    op: Literal["try_start"]
    options: JsonObject


class SignatureRequest(TypedDict):
    op: Literal["signature"]
    name: str


class CheckRequest(TypedDict):
    op: Literal["check"]
    path: str


class ExtensionsRequest(TypedDict):
    op: Literal["extensions"]
    path: str
    extensions: Json


Request: TypeAlias = DryRunRequest | StartRequest | SignatureRequest | CheckRequest | ExtensionsRequest


@final
class Answered(TypedDict):
    """`result` is the JSON form of what the request's function in this module returns."""

    result: Json


Reply: TypeAlias = Answered | Refused


@dataclass(frozen=True)
class StartRecord:
    """What a run would record when it starts: which providers it may use, and which login they need."""

    routing: Routing
    environment: Logins


@dataclass(frozen=True)
class Signature:
    """A workflow's input and output, as JSON Schema."""

    input: JsonObject
    output: JsonObject


@dataclass(frozen=True)
class Diagnostic:
    """Something wrong with a workflow or, if `problem` is False, something that could not be checked."""

    stage: Literal["fence", "load", "schemas", "types"]
    message: str
    problem: bool = True


async def dry_run(places: Places, run_id: str, options: ResumeOptions) -> Preview:
    """What a resume with these options would reuse, and what it would run again."""
    fields = await _ask(places, {"op": "dry_run", "run_id": run_id, "options": asdict(options)}, "The dry run")
    rerun, replaceable = [Rerun(**step) for step in fields["rerun"]], [Replaceable(**p) for p in fields["replaceable"]]
    return Preview(**fields | {"rerun": rerun, "replaceable": replaceable})


async def try_start(places: Places, options: StartOptions) -> StartRecord:
    """Start a run on a journal in memory, and stop before its first step. It raises what a real start would."""
    return StartRecord(**await _ask(places, {"op": "try_start", "options": asdict(options)}))


async def signature_of(places: Places, name: str) -> Signature:
    """The schemas of the workflow that has this name in the registry."""
    return Signature(**await _ask(places, {"op": "signature", "name": name}))


async def check_workflow(places: Places, path: Path) -> list[Diagnostic]:
    """Load a workflow's file, and try its signature and its agents' schemas. A failure to load is a diagnostic too."""
    try:
        found = await _ask(places, {"op": "check", "path": str(path)}, f"Loading {path.name}")
    except WeftError as error:
        return [Diagnostic("load", str(error))]
    return [Diagnostic(**fields) for fields in found]


async def validate_extensions(places: Places, path: Path, extensions: Json) -> Json:
    """Check a task's extensions against the model of the workflow at `path`, and return them as they are stored."""
    return await _ask(places, {"op": "extensions", "path": str(path), "extensions": extensions})


async def _ask(places: Places, request: Request, activity: str = "Loading the workflow") -> Json:
    """Have a separate process load the workflow and answer `request`. Return its result, or raise its error.

    `activity` is what an error message calls that work.
    """
    argv = own_module("weft_engine.runner.probe_main", places.root, places.home)
    try:
        with anyio.fail_after(TIMEOUT):
            done = await anyio.run_process(
                argv, input=json.dumps(request).encode(), env=for_workflow_process(), check=False
            )
    except TimeoutError:
        raise UsageError(f"{activity} did not end within {TIMEOUT}s.", "Look for an endless loop.") from None
    except ExceptionGroup as group:  # the request could not be written, since the probe had exited
        raise WeftError(f"{activity} died: {group.exceptions[0]!r}") from None
    if not done.stdout:
        raise WeftError(f"{activity} died: {done.stderr.decode(errors='replace')[-500:]}")
    reply: Reply = json.loads(done.stdout)
    if "error" in reply:
        raise error_of(reply)
    return reply["result"]
