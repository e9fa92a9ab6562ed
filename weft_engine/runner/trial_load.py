"""Loading a workflow and trying its schemas, in a process of its own, since that executes the file's top level."""

from __future__ import annotations

import ast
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
from weft_engine.processes.environment import own_module
from weft_engine.providers.projection import OPENAI, Projection, for_claude
from weft_engine.providers.registry import Providers
from weft_engine.runner import errands
from weft_engine.values.errors import InvalidValueError, WeftError
from weft_engine.values.frozen import frozen
from weft_engine.values.schemas import schema_of
from weft_engine.values.wire import JsonObject


@frozen
class Remark:
    """Something wrong with a workflow or, if not a `problem`, something that could not be checked."""

    stage: Literal["fence", "load", "schemas", "types"]
    message: str
    problem: bool = True


async def trial_load(places: Places, path: Path) -> list[Remark]:
    argv = own_module(__name__, places.root, places.home)
    try:
        reply = await errands.ask(f"Loading {path.name}", argv, {"path": str(path)})
    except WeftError as error:
        return [Remark("load", str(error))]
    return [Remark(**fields) for fields in reply["remarks"]]


async def _load(root: str, home: str, question: JsonObject) -> JsonObject:
    return {"remarks": [asdict(remark) for remark in _remarks(Places(Path(root), Path(home)), question["path"])]}


def _remarks(places: Places, path: str) -> Iterator[Remark]:
    program = Programs(places, Providers({}, load_config(places).providers)).of_reference(path)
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


if __name__ == "__main__":
    errands.answer(partial(_load, sys.argv[1], sys.argv[2]))
