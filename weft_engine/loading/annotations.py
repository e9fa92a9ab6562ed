"""A parameter's type as its source spells it, for someone who cannot see the rest of the file."""

from __future__ import annotations

import ast
import copy


class Speller(ast.NodeTransformer):
    """Writes out the file's own aliases, and leaves out `Annotated` marks that are only a name."""

    def __init__(self, module: ast.Module) -> None:
        self._aliases: dict[str, ast.expr] = {}
        for node in module.body:
            match node:
                case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                    if isinstance(value, ast.Name | ast.Subscript | ast.BinOp):
                        self._aliases[name] = value

    def spell(self, annotation: ast.expr | None) -> str:
        return ast.unparse(self.visit(annotation)) if annotation else "Any"

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return copy.deepcopy(self._aliases.get(node.id, node))

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        match node:
            case ast.Subscript(ast.Name("Annotated"), ast.Tuple([inner, *marks])):
                if all(isinstance(mark, ast.Name) for mark in marks):
                    spelled: ast.AST = self.visit(inner)
                    return spelled
        return self.generic_visit(node)
