"""What a person types: a workflow's name, its input as flags, and their editor.

The types of the input are read from the workflow's source, so none of its code runs.
"""

from __future__ import annotations

import ast
import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from weft_engine.config.files import load_config
from weft_engine.config.places import Places
from weft_engine.errors import UsageError, reject_unknown
from weft_engine.git.discovery import locate
from weft_engine.git.wrapper import Git
from weft_engine.loading.bundle import read_source as read_source
from weft_engine.loading.registry import Listing as Listing
from weft_engine.loading.registry import Registry
from weft_engine.util.json_data import Json, JsonObject

_TEXTS = {"str", "Path", "PurePath", "date", "datetime", "Decimal", "UUID"}
_SWITCHES = {"true": "true", "yes": "true", "false": "false", "no": "false"}
_LISTS = {"list", "List", "Sequence", "set", "frozenset", "tuple"}


@dataclass(frozen=True)
class Field:
    """One parameter of a workflow. `types` are the members of its annotation or, for a list (`many`), of its item."""

    name: str
    types: frozenset[str]
    many: bool

    @property
    def is_switch(self) -> bool:
        """Whether its flag needs no value."""
        return self.types == {"bool"} and not self.many

    def read(self, word: str) -> Json:
        """The value of one typed word. It stays text if the parameter can take text."""
        return word if self.types & _TEXTS else json_or_text(word)


def json_or_text(word: str) -> Json:
    """Parse a word as JSON. If it is not JSON it stays text, which the schema then accepts or refuses."""
    try:
        return json.loads(word, parse_constant=str)
    except (ValueError, RecursionError):
        return word


def find_workflow(places: Places, reference: str | None) -> tuple[Path, Listing]:
    """Return the file and the listing of the workflow with this name or path or, with `None`, of the default one."""
    reference = reference or load_config(places).default_workflow
    registry = Registry(places)
    if not reference:
        raise UsageError("Name a workflow, or set default_workflow.", f"Known: {', '.join(registry.paths())}.")
    path = registry.find(reference)
    return path, registry.listing(path)


def workflow_names_in(directory: Path) -> list[str]:
    """The names of the workflows that can be run in the repository around `directory`. No file is read."""
    return list(Registry(locate(directory)).paths())


def from_directory(listing: Listing, given: Json, places: Places, directory: Path) -> Json:
    """Rewrite the paths in an input, which were typed in `directory`, to start from the repository's root."""

    def moved(pattern: Json) -> Json:
        if not isinstance(pattern, str) or not pattern:
            return pattern
        sign = "!" if pattern.startswith("!") else ""
        path = Path(os.path.normpath(directory / pattern.removeprefix(sign)))
        for spelling in (path, path.resolve()):  # the shell's own path to the repository may go through a link
            if spelling.is_relative_to(places.root):
                return f"{sign}{spelling.relative_to(places.root)}"
        raise UsageError(f"{pattern!r:.80} is outside the repository {places.root}.", "Give a path within it.")

    if not isinstance(given, dict):
        return given
    return given | {name: [*map(moved, given[name])] for name in listing.path_inputs if type(given.get(name)) is list}


def preferred_editor(directory: Path) -> str:
    """The shell line that starts the person's editor, as git would choose it in `directory`."""
    return Git(directory).line("var", "GIT_EDITOR")


def flag_of(name: str) -> str:
    """The flag for a parameter: `--base-ref` for `base_ref`."""
    return "--" + name.replace("_", "-")


def read_flags(listing: Listing, words: Sequence[str]) -> JsonObject:
    """Read a workflow's input from command-line words.

    A field is `--name VALUE` or `--name=VALUE`. A bool is `--name` or `--no-name`. A list's flag takes one or more
    items.
    """
    if words and listing.error:
        raise UsageError(listing.error)
    fields = {flag_of(name): _field(name, text) for name, text in listing.input.items()}
    negations = {f"--no-{flag[2:]}": field for flag, field in fields.items() if field.is_switch}
    takes = "; ".join(f"{flag_of(name)} {text}" for name, text in listing.input.items())
    usage = f"{listing.name} takes: {takes or 'nothing'}."
    given: JsonObject = {}
    rest = list(words)
    while rest:
        typed, equals, word = rest.pop(0).partition("=")
        if not typed.startswith("--"):
            raise UsageError(f'"{typed:.80}" has no flag before it.', usage)
        flag = typed.replace("_", "-")
        if flag in negations and flag not in fields and not equals:
            given[negations[flag].name] = False
            continue
        reject_unknown("flag", [flag], fields, usage)
        field = fields[flag]
        if not equals:
            word = _take_value(field, rest)
        if field.many:
            whole = json_or_text(word)
            items = given.setdefault(field.name, [])
            items.extend(whole if isinstance(whole, list) else [field.read(word)])
            while rest and not rest[0].startswith("-"):  # as a shell's glob gives them
                items.append(field.read(rest.pop(0)))
        else:
            given[field.name] = field.read(word)
    return given


def _take_value(field: Field, rest: list[str]) -> str:
    if field.is_switch:
        return _SWITCHES[rest.pop(0).lower()] if rest and rest[0].lower() in _SWITCHES else "true"
    if not rest or rest[0].startswith("--"):
        flag = flag_of(field.name)
        raise UsageError(f"{flag} needs a value.", f"Write {flag}=VALUE if it starts with two hyphens.")
    return rest.pop(0)


def _field(name: str, declared: str) -> Field:
    statement = ast.parse(f"_: {declared}").body[0]
    assert isinstance(statement, ast.AnnAssign)
    types = list(_alternatives(statement.annotation))
    many = bool(types) and all(_name(node) in _LISTS for node in types)
    if many:
        types = [item for node in types for argument in _arguments(node) for item in _alternatives(argument)]
    return Field(name, frozenset(map(_name, types)), many)


def _alternatives(node: ast.expr) -> Iterator[ast.expr]:
    """The members of a union, without None and without their wrappers."""
    inner: list[ast.expr] = []
    if isinstance(node, ast.BinOp):
        inner = [node.left, node.right]
    elif isinstance(node, ast.Constant):
        inner = _quoted(node.value) if isinstance(node.value, str) else []
    elif _name(node) in ("Optional", "Union", "Annotated"):
        inner = _arguments(node)[: 1 if _name(node) == "Annotated" else None]
    elif _name(node) == "Literal":
        values = (item.value for item in _arguments(node) if isinstance(item, ast.Constant))
        inner = [ast.Name(type(value).__name__) for value in values if value is not None]
    else:
        yield node
    for member in inner:
        yield from _alternatives(member)


def _quoted(annotation: str) -> list[ast.expr]:
    try:
        return [ast.parse(annotation, mode="eval").body]
    except SyntaxError:  # loading the workflow reports it
        return []


def _name(node: ast.expr) -> str:
    return ast.unparse(node).partition("[")[0].rpartition(".")[2]


def _arguments(node: ast.expr) -> list[ast.expr]:
    if not isinstance(node, ast.Subscript):
        return []
    return list(node.slice.elts) if isinstance(node.slice, ast.Tuple) else [node.slice]
