"""Loading a workflow and trying its schemas, in a process of its own, since that executes the file's top level."""

from __future__ import annotations

import ast
import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, Literal

from weft_engine.config.files import load_config
from weft_engine.config.places import Places
from weft_engine.engine.programs import Program, Programs
from weft_engine.loading.bundle import file_name
from weft_engine.loading.inspection import agent_schemas
from weft_engine.processes.environment import for_workflow_process, own_module
from weft_engine.providers.projection import OPENAI, Projection, for_claude
from weft_engine.providers.registry import Providers
from weft_engine.values.errors import InvalidValueError, WeftError
from weft_engine.values.frozen import frozen
from weft_engine.values.schemas import schema_of

_PATIENCE = 30


@frozen
class Remark:
    """Something wrong with a workflow or, if not a `problem`, something that could not be checked."""

    stage: Literal["fence", "load", "schemas", "types"]
    message: str
    problem: bool = True


def trial_load(places: Places, path: Path) -> list[Remark]:
    argv = own_module(__name__, places.root, places.home, path)
    try:
        done = subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, env=for_workflow_process(), timeout=_PATIENCE
        )
    except subprocess.TimeoutExpired:
        return [Remark("load", f"{path.name} did not load within {_PATIENCE}s. Look for an endless loop.")]
    if not done.stdout:
        return [Remark("load", f"Loading {path.name} ended the process: {done.stderr.decode(errors='replace')[-500:]}")]
    return [Remark(**fields) for fields in json.loads(done.stdout)]


def _remarks(places: Places, path: str) -> Iterator[Remark]:
    try:
        program = Programs(places, Providers({}, load_config(places).providers)).of_reference(path)
    except WeftError as error:
        yield Remark("load", str(error))
        return
    yield from _attempt(f"{Path(path).name}: Its input or output", partial(_try_signature, program))
    assert program.bundle
    package = program.definition.function.__module__.partition(".")[0]
    for name, tree in program.bundle.trees.items():
        module, local = sys.modules.get(f"{package}.{name.removesuffix('.__init__')}"), _local_names(tree)
        for node in agent_schemas(tree):
            place = f"{file_name(name)}:{node.lineno}: schema={ast.unparse(node)}"
            if module is None or any(isinstance(part, ast.Name) and part.id in local for part in ast.walk(node)):
                yield Remark("schemas", f"{place} is known only in a run, so it was not checked.", problem=False)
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


def _attempt(place: str, work: Callable[[], None]) -> Iterator[Remark]:
    try:
        work()
    except Exception as error:  # the author's own types and validators may raise anything
        yield Remark("schemas", f"{place}: {error if isinstance(error, WeftError) else repr(error)}")


def _try_signature(program: Program) -> None:
    parameters = program.definition.parameters
    _ = parameters.returns
    with suppress(InvalidValueError):  # required fields are missing, which shows that the types work
        parameters.parse({})


def _try_vendors(node: ast.expr, namespace: dict[str, Any]) -> None:
    schema = schema_of(eval(ast.unparse(node), namespace)).object_schema
    for_claude(schema)
    Projection(schema, OPENAI)


def main(root: str, home: str, path: str) -> None:
    signal.alarm(_PATIENCE + 5)  # its parent may be killed while the workflow spins
    with Path(os.devnull).open("w") as sys.stdout:
        remarks = [asdict(remark) for remark in _remarks(Places(Path(root), Path(home)), path)]
    with os.fdopen(1, "w") as output:
        json.dump(remarks, output)


if __name__ == "__main__":
    main(*sys.argv[1:])
    os._exit(0)
