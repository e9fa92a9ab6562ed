"""The program of a probe: load a workflow's code, answer one question about it, and exit. See `probes`."""

from __future__ import annotations

import ast
import json
import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, NoReturn, assert_never

import anyio

from weft_engine.config.files import load_config
from weft_engine.config.places import Places
from weft_engine.errors import InvalidValueError, UsageError, WeftError
from weft_engine.journal.files import FileStore
from weft_engine.journal.memory import MemoryStore
from weft_engine.journal.writer import Journal
from weft_engine.launch.launcher import Launcher
from weft_engine.launch.options import ResumeOptions, StartOptions
from weft_engine.launch.preview import preview
from weft_engine.launch.programs import Program, Programs
from weft_engine.loading.bundle import file_name
from weft_engine.loading.source_checks import agent_schemas
from weft_engine.providers.projection import OPENAI, Projection, for_claude
from weft_engine.providers.registry import Providers
from weft_engine.runner.messages import refusal_of
from weft_engine.runner.probes import TIMEOUT, Diagnostic, Reply, Request, Signature, StartRecord
from weft_engine.util.json_data import Json
from weft_engine.util.schemas import schema_of, without_infinity


def main(places: Places) -> NoReturn:
    """Answer the request on stdin. What the workflow prints is dropped, since stdout carries the reply."""
    signal.alarm(TIMEOUT + 5)  # ends a workflow that spins, even if the host has been killed meanwhile
    request: Request = json.load(sys.stdin)
    reply: Reply
    with Path(os.devnull).open("w") as sys.stdout:
        try:
            reply = {"result": anyio.run(_answer, places, request)}
        except WeftError as error:
            reply = refusal_of(error)
    with os.fdopen(1, "w") as output:
        json.dump(reply, output)
    os._exit(0)


async def _answer(places: Places, request: Request) -> Json:
    if request["op"] == "dry_run":
        storage = FileStore(places.runs).open(request["run_id"])
        return asdict(await preview(Launcher(places), storage, ResumeOptions(**request["options"])))
    if request["op"] == "try_start":
        store = MemoryStore()
        launcher = Launcher(places, store=store, dry=True)
        state = launcher.start(Journal(store.create()), StartOptions(**request["options"])).state
        return asdict(StartRecord(state.routing, state.environment))
    if request["op"] == "signature":
        parameters = _load(places, request["name"]).definition.parameters
        return asdict(Signature(parameters.json_schema, without_infinity(parameters.returns.json_schema)))
    if request["op"] == "check":
        return [asdict(found) for found in _diagnose(_load(places, request["path"]), request["path"])]
    if request["op"] == "extensions":
        if (contract := _load(places, request["path"]).definition.contract) is None:
            name = Path(request["path"]).name
            raise UsageError(f"{name} declares no tasks.", "Add tasks=Tasks(extensions=Model) to @workflow.")
        return contract.stored(request["extensions"])
    assert_never(request)


def _load(places: Places, reference: str) -> Program:
    return Programs(places, Providers({}, load_config(places).providers)).of_reference(reference)


def _diagnose(program: Program, path: str) -> Iterator[Diagnostic]:
    """Try the workflow's signature, and each `schema=` of an agent call that can be evaluated outside a run."""
    yield from _attempt(f"{Path(path).name}: Its input or output", partial(_try_signature, program))
    assert program.bundle
    package = program.definition.function.__module__.partition(".")[0]
    for name, tree in program.bundle.trees.items():
        module, local = sys.modules.get(f"{package}.{name.removesuffix('.__init__')}"), _local_names(tree)
        for node in agent_schemas(tree):
            place = f"{file_name(name)}:{node.lineno}: schema={ast.unparse(node)}"
            if module is None or any(isinstance(part, ast.Name) and part.id in local for part in ast.walk(node)):
                yield Diagnostic("schemas", f"{place} is known only in a run, so it was not checked.", problem=False)
            else:
                yield from _attempt(place, partial(_try_vendors, node, vars(module)))


def _local_names(tree: ast.Module) -> set[str]:
    """Every name that some function binds."""
    functions = (
        node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda)
    )
    names = set()
    for node in (node for function in functions for node in ast.walk(function)):
        match node:
            case ast.arg(arg=name) | ast.Name(id=name, ctx=ast.Store()) | ast.ClassDef(name=name):
                names.add(name)
            case ast.alias():
                names.add(node.asname or node.name)
    return names


def _attempt(place: str, work: Callable[[], None]) -> Iterator[Diagnostic]:
    try:
        work()
    except Exception as error:  # the author's own types and validators may raise anything
        yield Diagnostic("schemas", f"{place}: {error if isinstance(error, WeftError) else repr(error)}")


def _try_signature(program: Program) -> None:
    parameters = program.definition.parameters
    _ = parameters.returns
    with suppress(InvalidValueError):  # required fields are missing, which shows that the types work
        parameters.parse({})


def _try_vendors(node: ast.expr, namespace: dict[str, Any]) -> None:
    """Raise if the schema that the expression `node` names is one that a vendor would not take."""
    schema = schema_of(eval(ast.unparse(node), namespace)).object_schema
    for_claude(schema)
    Projection(schema, OPENAI)


if __name__ == "__main__":
    main(Places(Path(sys.argv[1]), Path(sys.argv[2])))
