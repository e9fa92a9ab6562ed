"""Enforces the determinism rules at run time, for what `source_checks.py` cannot see, such as a computed name."""

from __future__ import annotations

import ast
import asyncio
import builtins
import operator
from collections.abc import Callable, Iterable
from functools import reduce
from types import ModuleType
from typing import Any, NoReturn, cast

import typing_extensions

from weft_engine.errors import UsageError
from weft_engine.loading.rules import FORBIDDEN, advice_on_module, advice_on_name
from weft_engine.replay.failures import calling_line

_GUARD = "__weft_attribute__"
_CLASSES = ("datetime.datetime.", "datetime.date.", "pathlib.Path.")
_METHODS = frozenset(name.rpartition(".")[2] for name in FORBIDDEN if name.startswith(_CLASSES))


def refuse(name: str, advice: str) -> NoReturn:
    """Raise the `UsageError` for using the forbidden `name`, pointing at the author's line."""
    where = calling_line()
    error = UsageError(f"{where}: {name.removeprefix('builtins.')} {advice}")
    error.where = where
    raise error


class ModuleView(ModuleType):
    """What workflow code gets for an import: a proxy of an allowed module that refuses its forbidden names."""

    def __init__(self, module: ModuleType) -> None:
        super().__init__(module.__name__)
        self.__weft_module__ = module

    def __getattr__(self, attribute: str) -> Any:
        module, name = self.__weft_module__, f"{self.__name__}.{attribute}"
        if attribute == "__all__":
            public = getattr(module, "__all__", None) or [n for n in vars(module) if not n.startswith("_")]
            return [item for item in public if not advice_on_name(f"{self.__name__}.{item}")]
        if advice := advice_on_name(name):
            refuse(name, advice)
        value = _REPLACED.get(name) or getattr(module, attribute)
        if isinstance(value, ModuleType):
            value = view(value)
        setattr(self, attribute, value)
        return value


def view(module: ModuleType) -> ModuleView:
    """Wrap `module` in a `ModuleView`, or raise if workflow code may not use it."""
    if advice := advice_on_module(module.__name__):
        refuse(module.__name__, advice)
    return ModuleView(module)


def guarded_getattr(owner: object, attribute: str, *default: Any) -> Any:
    """Act as `getattr`, but refuse forbidden methods of allowed classes, such as `datetime.now`."""
    if attribute in _METHODS:
        for kind in (owner if isinstance(owner, type) else type(owner)).__mro__:
            name = f"{kind.__module__.partition('.')[0]}.{kind.__name__}.{attribute}"
            if name.startswith(_CLASSES) and name in FORBIDDEN:
                refuse(name, FORBIDDEN[name])
    return getattr(owner, attribute, *default)


def guard_attributes(tree: ast.Module) -> ast.Module:
    """Rewrite the accesses that could reach a forbidden method, such as `x.now`, as calls to `guarded_getattr`.

    It works from the innermost node outwards. A `NodeTransformer` would run out of stack on a long chain of `+`.
    """
    nodes: list[ast.AST] = [tree]
    for node in nodes:  # a pattern may hold a dotted name, but not a call
        nodes.extend(child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.pattern))
    for node in reversed(nodes):
        for name, value in ast.iter_fields(node):
            setattr(node, name, list(map(_guarded, value)) if isinstance(value, list) else _guarded(value))
    return tree


def _guarded(node: object) -> object:
    if not (isinstance(node, ast.Attribute) and node.attr in _METHODS and isinstance(node.ctx, ast.Load)):
        return node
    guard, attribute = (
        ast.copy_location(ast.Name(_GUARD, ast.Load()), node),
        ast.copy_location(ast.Constant(node.attr), node),
    )
    return ast.copy_location(ast.Call(guard, [node.value, attribute], []), node)


def fenced_builtins(importer: Callable[..., ModuleType]) -> dict[str, Any]:
    """Return the builtins for workflow code: `importer` handles imports, and forbidden ones such as `open` raise."""
    names = {**vars(builtins), "__import__": importer, "getattr": guarded_getattr, _GUARD: guarded_getattr}
    for name, advice in FORBIDDEN.items():
        if name.startswith("builtins."):
            names[name.removeprefix("builtins.")] = _refusing(name, advice)
    return names


def _refusing(name: str, advice: str) -> Callable[..., NoReturn]:
    return lambda *args, **kwargs: refuse(name, advice)


def _tasks(awaitables: Iterable[Any]) -> list[asyncio.Future[Any]]:
    """Start the awaitables in the order given. asyncio would first put them in a set, ordered by address."""
    return [asyncio.ensure_future(item) for item in dict.fromkeys(awaitables)]


def _attrgetter(*paths: str) -> Callable[[object], Any]:
    def get(owner: object) -> Any:
        found = tuple(reduce(guarded_getattr, path.split("."), owner) for path in paths)
        return found if len(paths) > 1 else found[0]

    return get


def _methodcaller(name: str, /, *args: Any, **kwargs: Any) -> Callable[[object], Any]:
    return lambda owner: operator.call(guarded_getattr(owner, name), *args, **kwargs)


_REPLACED: dict[str, Callable[..., Any]] = {
    "asyncio.as_completed": lambda fs, **options: asyncio.as_completed(_tasks(fs), **options),
    "asyncio.wait": lambda fs, **options: asyncio.wait(_tasks(fs), **options),
    "operator.attrgetter": _attrgetter,
    "operator.methodcaller": _methodcaller,
    # Before Python 3.12, pydantic refuses the one in `typing`.
    "typing.TypedDict": cast("Any", typing_extensions).TypedDict,
}
