"""Reads a workflow's source without running it, to find broken determinism rules and the providers and secrets it
names.
"""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache

from weft_engine.authoring.ctx import Ctx
from weft_engine.errors import UsageError
from weft_engine.loading.bundle import CACHED_MODULES, Bundle, file_name, nodes_of
from weft_engine.loading.rules import advice_on_module, advice_on_name

_MOST_SHOWN = 12
_NOT_AWAITED = frozenset({"all", "input", "log", "phase", "pipeline", "scope", "secret", "successes", "summary"})
_ROUTED_CALLS = frozenset({"agent", "detailed", "workflow"})


def check(bundle: Bundle) -> None:
    """Raise a `UsageError` that lists the forbidden names, forbidden imports and missing `await`s in the source."""
    problems = [
        f"{file_name(module)}:{line}: {problem}"
        for module, tree in bundle.trees.items()
        for line, problem in _problems(tree)
    ]
    if problems:
        more = [f"And {len(problems) - _MOST_SHOWN} more."] if len(problems) > _MOST_SHOWN else []
        raise UsageError("\n".join(problems[:_MOST_SHOWN] + more))


def named_providers(bundle: Bundle) -> Iterator[tuple[str, str]]:
    """Yield each literal `provider="..."` in a call of an agent or a workflow, with its `file:line`."""
    for module, tree in bundle.trees.items():
        for node in nodes_of(tree):
            if isinstance(node, ast.Call) and _last_name(node.func) in _ROUTED_CALLS:
                for keyword in node.keywords:
                    value = keyword.value.value if isinstance(keyword.value, ast.Constant) else None
                    if keyword.arg == "provider" and isinstance(value, str):
                        yield value, f"{file_name(module)}:{keyword.lineno}"


def names_a_worker(bundle: Bundle) -> bool:
    """Return whether any call in the source has a `worker=`."""
    nodes = (node for tree in bundle.trees.values() for node in nodes_of(tree) if isinstance(node, ast.Call))
    return any(keyword.arg == "worker" for node in nodes for keyword in node.keywords)


def agent_schemas(tree: ast.Module) -> Iterator[ast.expr]:
    """Yield the expression of each `schema=` that the source gives to an agent."""
    for node in nodes_of(tree):
        if isinstance(node, ast.Call) and _last_name(node.func) in _ROUTED_CALLS:
            yield from (keyword.value for keyword in node.keywords if keyword.arg == "schema")


def named_secrets(bundle: Bundle) -> Iterator[str]:
    """Yield the name in each `ctx.secret("...")`, so that its value is scrubbed from the very first step on."""
    for tree in bundle.trees.values():
        for node in nodes_of(tree):
            if isinstance(node, ast.Call) and _last_name(node.func) == "secret":
                for given in (*node.args[:1], *(keyword.value for keyword in node.keywords if keyword.arg == "name")):
                    if isinstance(given, ast.Constant) and isinstance(given.value, str):
                        yield given.value


@lru_cache(CACHED_MODULES)
def _problems(tree: ast.Module) -> list[tuple[int, str]]:
    return sorted(set(_Inspector(tree).problems()))


def _last_name(node: ast.expr) -> str:
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


class _Inspector:
    """Finds the problems in one module. Names that are bound by anything but an import are left to `fence.py`."""

    def __init__(self, tree: ast.Module) -> None:
        self._nodes = nodes_of(tree)
        self._imported: dict[str, str] = {}
        self._definitions: defaultdict[str, set[type]] = defaultdict(set)
        for node in self._nodes:
            self._note_bindings(node)

    def problems(self) -> Iterator[tuple[int, str]]:
        inner = {id(node.value) for node in self._nodes if isinstance(node, ast.Attribute)}
        called = {id(node.func) for node in self._nodes if isinstance(node, ast.Call)}
        for node in self._nodes:
            if isinstance(node, ast.Import | ast.ImportFrom):
                yield from self._import_problems(node)
            elif isinstance(node, ast.Name | ast.Attribute) and id(node) not in inner:
                if advice := advice_on_name(self._meaning(node) or ""):
                    yield node.lineno, f"{ast.unparse(node)}{'()' * (id(node) in called)} {advice}"
            elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call) and self._is_async(node.value.func):
                yield node.lineno, f"{ast.unparse(node.value.func)}(...) is never awaited. Put `await` before it."

    def _is_async(self, callee: ast.expr) -> bool:
        first = None
        while isinstance(callee, ast.Attribute):
            first = callee.attr
            callee = callee.value
        root = callee.id if isinstance(callee, ast.Name) else ""
        if first is None:
            return self._definitions.get(root) == {ast.AsyncFunctionDef}
        return root == "ctx" and hasattr(Ctx, first) and first not in _NOT_AWAITED

    def _import_problems(self, node: ast.Import | ast.ImportFrom) -> Iterator[tuple[int, str]]:
        for alias in node.names:
            if isinstance(node, ast.Import):
                name, advice = alias.name, advice_on_module(alias.name)
            elif node.level or node.module is None:
                return
            else:
                name = f"{node.module}.{alias.name}"
                advice = advice_on_name(name) or advice_on_module(node.module)
            if advice:
                yield node.lineno, f"{name} {advice}"

    def _meaning(self, node: ast.expr) -> str | None:
        """Return the dotted name that an expression refers to, or `None` if that is not certain.

        A name that the module neither imports nor defines is taken for a builtin, as in `builtins.open`.
        """
        if isinstance(node, ast.Attribute):
            owner = self._meaning(node.value)
            return owner and f"{owner}.{node.attr}"
        if isinstance(node, ast.Call):  # as in `Path("a").read_text()`
            return "pathlib.Path" if self._meaning(node.func) == "pathlib.Path" else None
        if not isinstance(node, ast.Name) or node.id in self._definitions:
            return None
        return self._imported.get(node.id, f"builtins.{node.id}")

    def _note_bindings(self, node: ast.AST) -> None:
        if isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                self._imported[alias.asname or top] = alias.name if alias.asname else top
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                self._imported[alias.asname or alias.name] = f"{'.' * node.level}{node.module}.{alias.name}"
        elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            self._definitions[node.id].add(type(node))
        elif isinstance(node, ast.arg):
            self._definitions[node.arg].add(type(node))
        elif isinstance(name := getattr(node, "name", None), str) and not isinstance(node, ast.alias):
            self._definitions[name].add(type(node))
