"""The fence's second half: the same rules at run time, for what is reached by a computed name."""

from __future__ import annotations

import ast
import asyncio
import builtins
import operator
from collections.abc import Callable, Iterable
from functools import reduce
from types import ModuleType
from typing import Any, NoReturn

from weft_engine.loading.rules import FORBIDDEN, advice_on_module, advice_on_name
from weft_engine.runtime.failures import calling_line
from weft_engine.values.errors import UsageError

_GUARD = "__weft_attribute__"
_CLASSES = ("datetime.datetime.", "datetime.date.", "pathlib.Path.")
_METHODS = frozenset(name.rpartition(".")[2] for name in FORBIDDEN if name.startswith(_CLASSES))


def refuse(name: str, advice: str) -> NoReturn:
    where = calling_line()
    error = UsageError(f"{where}: {name.removeprefix('builtins.')} {advice}")
    error.where = where
    raise error


class ModuleView(ModuleType):
    """An allowed module, less the names that the rules forbid."""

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
    if advice := advice_on_module(module.__name__):
        refuse(module.__name__, advice)
    return ModuleView(module)


def guarded_getattr(owner: object, attribute: str, *default: Any) -> Any:
    if attribute in _METHODS:
        for kind in (owner if isinstance(owner, type) else type(owner)).__mro__:
            name = f"{kind.__module__.partition('.')[0]}.{kind.__name__}.{attribute}"
            if name.startswith(_CLASSES) and name in FORBIDDEN:
                refuse(name, FORBIDDEN[name])
    return getattr(owner, attribute, *default)


class GuardAttributes(ast.NodeTransformer):
    """Sends the few attribute names that may be a forbidden method through `guarded_getattr`."""

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        self.generic_visit(node)
        if node.attr not in _METHODS or not isinstance(node.ctx, ast.Load):
            return node
        call = ast.Call(ast.Name(_GUARD, ast.Load()), [node.value, ast.Constant(node.attr)], [])
        return ast.fix_missing_locations(ast.copy_location(call, node))

    def visit_MatchValue(self, node: ast.MatchValue) -> ast.MatchValue:
        return node  # a pattern may hold a dotted name, but not a call


def fenced_builtins(importer: Callable[..., ModuleType]) -> dict[str, Any]:
    names = {**vars(builtins), "__import__": importer, "getattr": guarded_getattr, _GUARD: guarded_getattr}
    for name, advice in FORBIDDEN.items():
        if name.startswith("builtins."):
            names[name.removeprefix("builtins.")] = _refusing(name, advice)
    return names


def _refusing(name: str, advice: str) -> Callable[..., NoReturn]:
    return lambda *args, **kwargs: refuse(name, advice)


def _tasks(awaitables: Iterable[Any]) -> list[asyncio.Future[Any]]:
    """Started in the order given. asyncio would put them in a set first, ordered by their addresses."""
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
}
