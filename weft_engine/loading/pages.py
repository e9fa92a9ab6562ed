"""Finds the pages that a module names with `View("...")`, so that they are stored with its source."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from pathlib import Path

from weft_engine.errors import UsageError
from weft_engine.values.views import SPELL_IT_OUT, page_name, read_page


def pages_of(tree: ast.Module, folder: Path, file: str) -> dict[str, str]:
    """Return the HTML of each view that the module names, by name. `file` is the module's path within `folder`."""
    pages, spellings = {}, set(_spellings(tree))
    for call in ast.walk(tree) if spellings else ():
        if isinstance(call, ast.Call) and _dotted(call.func) in spellings:
            try:
                given = [*call.args, *(keyword.value for keyword in call.keywords)]
                if len(given) != 1 or not isinstance(given[0], ast.Constant):
                    raise UsageError("A view takes the name of one page.", SPELL_IT_OUT)
                name = page_name(given[0].value)
                pages[name] = read_page((folder / file).parent / name)
            except UsageError as error:
                raise UsageError(f"{file}:{call.lineno}: {error.message}", error.hint) from None
    return pages


def _dotted(node: ast.expr) -> str:
    return f"{_dotted(node.value)}.{node.attr}" if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def _spellings(tree: ast.Module) -> Iterator[str]:
    """Yield the names that refer to Weft's `View` in this module, which may define a `View` of its own."""
    nodes = list(ast.walk(tree))
    own = {node.name for node in nodes if isinstance(node, ast.ClassDef | ast.FunctionDef)}
    own |= {alias.name for node in nodes if isinstance(node, ast.ImportFrom) and node.level for alias in node.names}
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.module == "weft_engine":
            yield from {alias.asname or "View" for alias in node.names if alias.name in ("View", "*")} - own
        elif isinstance(node, ast.Import):
            yield from (f"{alias.asname or alias.name}.View" for alias in node.names if alias.name == "weft_engine")
