"""Collects a workflow's source with the helpers and views that it uses.

A run stores this, so it can always continue.
"""

from __future__ import annotations

import ast
import io
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from importlib.util import decode_source
from pathlib import Path
from typing import TypeVar

from weft_engine.errors import UsageError
from weft_engine.util import limits
from weft_engine.util.json_data import digest, require_portable
from weft_engine.values.views import SPELL_IT_OUT, page_name, read_page

T = TypeVar("T")

INLINE = "inline"
# Python's own compiler gives up a little beyond this, and does not say where.
_DEEPEST = 600
# Each answer and resume loads a run's code again, so what was worked out for the latest modules is remembered.
CACHED_MODULES = 16


@dataclass(frozen=True)
class Bundle:
    """All the text of one workflow. `entry` is the name of its main module.

    `files` maps dotted module names, relative to the workflow's folder, to their source. `pages` has the HTML of the
    views that each module names.
    """

    entry: str
    files: dict[str, str]
    pages: dict[str, dict[str, str]] = field(default_factory=dict)

    @cached_property
    def trees(self) -> dict[str, ast.Module]:
        """The parsed syntax tree of each module."""
        return {module: parse(text, file_name(module)) for module, text in self.files.items()}

    @cached_property
    def digest(self) -> str:
        """A hash of the code. Comments and layout do not affect it."""
        return digest([[module, _outline(self.trees[module])] for module in sorted(self.files)])

    def paths(self, entry: Path) -> list[str]:
        """Return the paths of its files, given the main file's path: that one first, then helpers, then views."""
        helpers = [file_name(module) for module in self.files if module != self.entry]
        pages = {name for own in self.pages.values() for name in own}
        return [str(entry), *(str(entry.parent / name) for name in (*sorted(helpers), *sorted(pages)))]


def file_name(module: str) -> str:
    """Return the relative path of a dotted module name: `lib.util` gives `lib/util.py`."""
    return f"{module.replace('.', '/')}.py"


def main_of(workflows: dict[str, T], stem: str) -> T:
    """Choose a file's main workflow, since it may also define children: the one named like the file, or the last."""
    return workflows.get(stem.replace("-", "_").replace(".", "_"), list(workflows.values())[-1])


def from_file(path: Path) -> Bundle:
    """Bundle the workflow file at `path` with everything that it imports relatively."""
    return _gather(path.stem.replace(".", "_"), read_source(path), path.parent)


def from_text(source: str, helpers: Path) -> Bundle:
    """Bundle source that was passed as text. Its relative imports are looked up in the folder `helpers`."""
    limits.require_within("source", len(source), limits.SOURCE, "Pass data as input, not in the source.")
    require_portable(source, "source")
    # It is already decoded, so a `coding` line is ignored. Only the line ends are normalized.
    text = io.StringIO(source.removeprefix("\ufeff"), newline=None).read()
    if text.lstrip().startswith("```"):
        raise UsageError("source starts with a Markdown fence.", "Send the Python code alone.")
    if "\\n" in text and "\n" not in text.strip():
        raise UsageError("source is one line, with `\\n` where its line breaks should be.", "Do not escape it twice.")
    return _gather(INLINE, text, helpers)


def read_source(path: Path) -> str:
    """Read and decode a Python file. Raise `UsageError` if it is missing, too large or not text."""
    try:
        if not path.is_file():
            raise UsageError(f"There is no file {path}.")
        limits.require_within(path.name, path.stat().st_size, limits.SOURCE, "Move data out of the source.")
        return decode_source(path.read_bytes())
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from None
    except (SyntaxError, UnicodeError):
        raise UsageError(f"{path} is not UTF-8 text.", "Save it as UTF-8.") from None


@lru_cache(CACHED_MODULES)
def parse(text: str, name: str) -> ast.Module:
    """Like `parse_afresh`, but the tree is shared with other callers and must not be changed."""
    return parse_afresh(text, name)


@lru_cache(CACHED_MODULES)
def nodes_of(tree: ast.Module) -> tuple[ast.AST, ...]:
    """Return every node of a tree that `parse` gave."""
    return tuple(ast.walk(tree))


def parse_afresh(text: str, name: str) -> ast.Module:
    """Parse the source of the file `name`. Raise `UsageError` for a syntax error or for nesting that is too deep."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text, name)
    except SyntaxError as error:
        raise syntax_mistake(error, name) from None
    except (RecursionError, MemoryError):
        raise _too_deep(name) from None
    except ValueError as error:
        raise UsageError(f"{name} cannot be parsed: {error}.", "Is it Python, saved as UTF-8?") from None
    level: list[ast.AST] = [tree]
    for _ in range(_DEEPEST):
        if not (level := [child for node in level for child in ast.iter_child_nodes(node)]):
            break
    if lines := [node.lineno for node in level if isinstance(node, ast.expr | ast.stmt)]:
        raise _too_deep(f"{name}:{lines[0]}")
    return tree


def _too_deep(place: str) -> UsageError:
    return UsageError(
        f"{place}: The code is chained or nested more than {_DEEPEST} deep.",
        'Put the terms in a list, as in `"".join([...])` or `sum([...])`, or the branches in a dict.',
    )


@lru_cache(CACHED_MODULES)
def _outline(tree: ast.Module) -> list[str]:
    """Describe every node without its position. `ast.dump` recurses, and so fails on a long chain of `+`."""

    def spelled(value: object) -> str:
        if isinstance(value, list):
            return f"[{','.join(map(spelled, value))}]"
        return type(value).__name__ if isinstance(value, ast.AST) else hex(value) if type(value) is int else repr(value)

    # Without empty fields, which newer versions of Python add.
    return [
        " ".join(f"{name}={spelled(value)}" for name, value in ast.iter_fields(node) if value not in (None, []))
        for node in nodes_of(tree)
    ]


def syntax_mistake(error: SyntaxError, name: str) -> UsageError:
    """Convert a `SyntaxError` in the file `name` to a `UsageError` that quotes the line."""
    where = f"{name}:{error.lineno or 1}"
    mistake = UsageError(f"{where}: {error.msg}." + (f" `{error.text.strip()[:120]}`" if error.text else ""))
    mistake.where = where
    return mistake


def resolve_relative(importer: str, module: str | None, level: int) -> list[str] | None:
    """Return the name parts of a relative import's target, or `None` if it leaves the workflow's folder."""
    package = importer.split(".")[:-1]
    if level - 1 > len(package):
        return None
    return package[: len(package) - level + 1] + (module.split(".") if module else [])


def _gather(entry: str, text: str, folder: Path) -> Bundle:
    files, queue = {entry: text}, [entry]
    for importer in queue:
        for module in _relative_imports(importer, files[importer], folder):
            if module not in files:
                files[module] = read_source(folder / file_name(module))
                queue.append(module)
    bundle = Bundle(entry, files)
    for module, source in files.items():
        if "View" in source and (pages := _pages_of(bundle.trees[module], folder, file_name(module))):
            bundle.pages[module] = pages
    return bundle


def _relative_imports(importer: str, text: str, folder: Path) -> Iterator[str]:
    for node in nodes_of(parse(text, file_name(importer))):
        if not isinstance(node, ast.ImportFrom) or not node.level:
            continue
        place = f"{file_name(importer)}:{node.lineno}"
        target = resolve_relative(importer, node.module, node.level)
        if target is None:
            raise UsageError(f"{place}: This import leaves the workflow's folder.", "Put the helper beside it.")
        candidates = [[*target[:depth], "__init__"] for depth in range(1, len(target) + 1)]
        wanted = [target] * bool(target) + [[*target, alias.name] for alias in node.names]
        wanted += [[*parts, "__init__"] for parts in wanted]
        found = [".".join(p) for p in (*candidates, *wanted) if (folder / file_name(".".join(p))).is_file()]
        if not found:
            missing = file_name(".".join(target or [node.names[0].name]))
            raise UsageError(f"{place}: There is no helper {missing} in {folder}.")
        yield from found


def _pages_of(tree: ast.Module, folder: Path, file: str) -> dict[str, str]:
    """Return the HTML of each view that the module names, by name. `file` is the module's path within `folder`."""
    pages, names = {}, set(_names_for_view(tree))
    for call in ast.walk(tree) if names else ():
        if isinstance(call, ast.Call) and _dotted(call.func) in names:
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


def _names_for_view(tree: ast.Module) -> Iterator[str]:
    """Yield the names that refer to Weft's `View` in this module, which may define a `View` of its own."""
    nodes = list(ast.walk(tree))
    own = {node.name for node in nodes if isinstance(node, ast.ClassDef | ast.FunctionDef)}
    own |= {alias.name for node in nodes if isinstance(node, ast.ImportFrom) and node.level for alias in node.names}
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.module == "weft_engine":
            yield from {alias.asname or "View" for alias in node.names if alias.name in ("View", "*")} - own
        elif isinstance(node, ast.Import):
            yield from (f"{alias.asname or alias.name}.View" for alias in node.names if alias.name == "weft_engine")
