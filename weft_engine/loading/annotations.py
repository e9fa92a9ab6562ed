"""Writes out a parameter's type for a listing, whose reader cannot see the rest of the workflow's file."""

from __future__ import annotations

import ast
import copy
from collections.abc import Callable, Iterator

from weft_engine.loading.bundle import resolve_relative

# Aliases may refer to themselves, or double at every step.
_MOST_ALIASES = 40
_ENUMS = {"Enum", "StrEnum", "IntEnum"}


class Speller(ast.NodeTransformer):
    """Expands aliases and enums in an annotation, including those imported from helpers.

    For example, `Level` becomes `Literal['low', 'high']`. `Annotated` metadata that is only a name is left out.
    `tree_of` returns a module by its dotted name within the workflow's folder, or `None` if there is none.
    """

    def __init__(self, entry: str, tree_of: Callable[[str], ast.Module | None]) -> None:
        self._module = entry
        self._tree_of = tree_of
        self._left = 0

    def spell(self, annotation: ast.expr | None) -> str:
        """Return the expanded annotation as source text, or "Any" if there is none."""
        self._left = _MOST_ALIASES
        return ast.unparse(self.visit(annotation)) if annotation else "Any"

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self._meaning(self._module, node.id) or node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        match node:
            case ast.Subscript(ast.Name("Annotated"), ast.Tuple([inner, *marks])):
                if all(isinstance(mark, ast.Name) for mark in marks):
                    spelled: ast.AST = self.visit(inner)
                    return spelled
        return self.generic_visit(node)

    def _meaning(self, module: str, name: str) -> ast.expr | None:
        if self._left <= 0 or (tree := self._tree_of(module)) is None:
            return None
        for statement in reversed(tree.body):
            if value := _alias(statement, name):
                self._left -= 1
                outer, self._module = self._module, module
                spelled: ast.expr = self.visit(copy.deepcopy(value))
                self._module = outer
                return spelled
            for helper, original in _imports(statement, module, name):
                self._left -= 1
                if found := self._meaning(helper, original):
                    return found
        return None


def _alias(statement: ast.stmt, name: str) -> ast.expr | None:
    match statement:
        case ast.Assign([ast.Name(target)], ast.Call(ast.Name("NewType"), [_, base])) if target == name:
            return base
        case ast.Assign([ast.Name(target)], value) | ast.AnnAssign(ast.Name(target), _, value) if target == name:
            return value if isinstance(value, ast.Name | ast.Subscript | ast.BinOp) else None
        case ast.ClassDef(target, [*_, ast.Name(kind) | ast.Attribute(_, kind)]) if target == name and kind in _ENUMS:
            values = [member.value for member in statement.body if isinstance(member, ast.Assign)]
            if values and all(isinstance(value, ast.Constant) for value in values):
                return ast.Subscript(ast.Name("Literal"), ast.Tuple(values) if values[1:] else values[0])
    # `type Name = ...` has no class of its own before Python 3.12.
    fields = vars(statement)
    return fields["value"] if type(statement).__name__ == "TypeAlias" and fields["name"].id == name else None


def _imports(statement: ast.stmt, module: str, name: str) -> Iterator[tuple[str, str]]:
    """Yield each helper from which `statement` may import `name`, with the name that it has there."""
    if isinstance(statement, ast.ImportFrom) and statement.level:
        helper = ".".join(resolve_relative(module, statement.module, statement.level) or ())
        for alias in statement.names:
            if helper and (alias.asname or alias.name) in (name, "*"):
                original = name if alias.name == "*" else alias.name
                yield from ((helper, original), (f"{helper}.__init__", original))
