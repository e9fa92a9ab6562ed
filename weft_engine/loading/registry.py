"""Finds workflows by name or path, and describes them for listings. Nothing here runs their code."""

from __future__ import annotations

import ast
import os
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from weft_engine.config.places import Places
from weft_engine.errors import UsageError, suggest
from weft_engine.hints import Hint
from weft_engine.loading.annotations import Speller
from weft_engine.loading.bundle import file_name, main_of, parse, read_source
from weft_engine.util.json_data import printable

BUILT_IN = Path(__file__).parent.parent / "workflows"
_Stamp = tuple[int, int] | None


@dataclass(frozen=True)
class Listing:
    """A workflow as its source describes it. `input` maps each parameter to its type and default."""

    name: str
    description: str
    input: dict[str, str] = field(default_factory=dict)
    required: tuple[str, ...] = ()
    error: str | None = None
    # Its `id=`, if that is written out.
    id: str | None = None
    # The workflow that its name would otherwise mean, in words.
    shadows: str | None = None
    # The parameters that are marked `PATH_PATTERNS`.
    path_inputs: tuple[str, ...] = ()

    @property
    def summary(self) -> str:
        """The first paragraph of the description, on one line."""
        return " ".join(self.description.partition("\n\n")[0].split())


class Registry:
    """Looks a workflow's name up in the repository's folder, then in the user's, then among the built-in ones."""

    def __init__(self, places: Places) -> None:
        self._places = places
        self._described: dict[Path, tuple[dict[Path, _Stamp], Listing]] = {}

    def paths(self) -> dict[str, Path]:
        """Return the file that each known name refers to."""
        found: dict[str, Path] = {}
        for folder in (*self._places.workflow_folders, BUILT_IN):
            for name, path in _workflows_in(folder):
                found.setdefault(name, path)
        return found

    def shadowed_by(self, path: Path) -> str | None:
        """If this repository file has the name or id of a user's or built-in workflow, describe that one in words."""
        return self._shadowed_among(self._within_reach(path.parent), path)

    def _within_reach(self, folder: Path) -> list[tuple[str, Path]]:
        """Return the workflows that a file in `folder` could shadow. Only the repository's folder has any."""
        own = self._places.workflows
        # The test harness takes workflows from outside its scratch repository, as code under test.
        if not own.is_relative_to(self._places.root) or os.path.realpath(folder) != os.path.realpath(own):
            return []
        others = (*self._places.workflow_folders, BUILT_IN)
        others = tuple(other for other in others if os.path.realpath(other) != os.path.realpath(own))
        return [workflow for other in others for workflow in _workflows_in(other)]

    def _shadowed_among(self, others: list[tuple[str, Path]], path: Path) -> str | None:
        wanted = _normalized(path.stem)
        for name, other in others:
            built_in = other.parent == BUILT_IN
            if _normalized(name) == wanted or (not built_in and self._same_id(path, other)):
                return f"the built-in workflow {name}" if built_in else f"your own workflow {name}"
        return None

    def find(self, reference: str) -> Path:
        """Return the file for a workflow's name, or for a path from the repository's root."""
        if "\0" in reference or len(reference) > 4096:
            raise UsageError(f"{reference!r:.80} is not a workflow's name or path.", Hint.PASS_SOURCE)
        if "\n" in reference:
            raise UsageError("`workflow` takes a name or a path.", Hint.PASS_SOURCE)
        if is_path(reference):
            return self._by_path(reference)
        return self.by_name(reference)

    def by_name(self, name: str) -> Path:
        """Return the file for a workflow's name. Without an exact match, case and `_` versus `-` are ignored."""
        paths = self.paths()
        alike = [path for known, path in paths.items() if _normalized(known) == _normalized(name)]
        if path := paths.get(name) or (alike[0] if alike else None):
            return path
        raise UsageError(
            f'Unknown workflow "{name:.80}".{suggest(name, paths)}', f"Known: {', '.join(list(paths)[:50])}."
        )

    def listings(self) -> list[Listing]:
        """Describe every known workflow. One that cannot be read gets a listing with an `error`."""
        within_reach = cache(self._within_reach)
        return [
            replace(self._describe(name, path), shadows=self._shadowed_among(within_reach(path.parent), path))
            for name, path in self.paths().items()
        ]

    def listing(self, path: Path) -> Listing:
        """Describe the workflow in the file `path`."""
        return self._describe(printable(path.stem), path)

    def _same_id(self, path: Path, other: Path) -> bool:
        return (given := self.listing(other).id) is not None and given == self.listing(path).id

    def _by_path(self, reference: str) -> Path:
        root = self._places.root
        for start in (root, *_working_directory(), self._places.workflows):
            path = Path(os.path.normpath(start / reference))
            if ".." in Path(reference).parts and not path.is_relative_to(root):
                continue
            if os.path.isfile(path):  # noqa: PTH113
                return path
        raise UsageError(f"There is no workflow file {reference} in {root}.", "Give its path from that root.")

    def _describe(self, name: str, path: Path) -> Listing:
        try:
            stamps, listing = self._described.get(path, ({}, None))
            if listing is None or any(_stamp(file) != stamp for file, stamp in stamps.items()):
                stamps = {}
                listing = _read_listing(name, path, stamps)
                self._described[path] = stamps, listing
        except (OSError, UsageError) as error:
            return Listing(name, "", error=printable(str(error)))
        except RecursionError:
            return Listing(
                name, "", error="Its signature is nested too deeply to show. Name the default in a constant."
            )
        return listing


def _working_directory() -> list[Path]:
    try:
        return [Path.cwd()]
    except FileNotFoundError:  # a server outlives the directory that it was started in
        return []


def _stamp(path: Path) -> _Stamp:
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_size, status.st_mtime_ns


def is_path(reference: str) -> bool:
    """Return True if `reference` is meant as a file's path, and not as a workflow's name."""
    return "/" in reference or reference.lower().endswith(".py")


def _workflows_in(folder: Path) -> list[tuple[str, Path]]:
    paths = (path for path in _python_files(folder) if not path.name.startswith(("_", ".")))
    return [(printable(path.stem.replace("_", "-") if folder == BUILT_IN else path.stem), path) for path in paths]


def _python_files(folder: Path) -> list[Path]:
    """List a folder's Python files. `glob` would hide an I/O error, and a name could then mean another workflow."""
    try:
        return sorted(path for path in folder.iterdir() if path.suffix.lower() == ".py")
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise UsageError(f"{folder} cannot be read: {error.strerror}.") from None


def name_key(reference: str) -> str:
    """Normalize a workflow's name or path for comparison: `Fix_Bug`, `fix-bug` and `a/fix_bug.py` give one key."""
    return _normalized(Path(reference).stem if is_path(reference) else reference)


def _normalized(name: str) -> str:
    return name.lower().replace("_", "-")


def _read_listing(name: str, path: Path, stamps: dict[Path, _Stamp]) -> Listing:
    """Describe a workflow from its source. Each file is added to `stamps` before it is read, to detect changes."""
    stamps[path] = _stamp(path)
    module = parse(read_source(path), path.name)

    @cache
    def tree_of(helper: str) -> ast.Module | None:
        if not helper:
            return module
        file = path.parent / file_name(helper)
        stamps[file] = _stamp(file)
        return parse(read_source(file), file_name(helper)) if stamps[file] else None

    marked = {
        node.name: node
        for node in module.body
        if isinstance(node, ast.AsyncFunctionDef | ast.FunctionDef)
        and any(map(_is_workflow_decorator, node.decorator_list))
    }
    if not marked:
        raise UsageError(f"{path.name} has no @workflow function.", "If it is a helper, start its name with `_`.")
    function = main_of(marked, path.stem)
    signature = function.args
    positional = [*signature.posonlyargs, *signature.args]
    unset = [None] * (len(positional) - len(signature.defaults))
    pairs = zip(
        [*positional, *signature.kwonlyargs], [*unset, *signature.defaults, *signature.kw_defaults], strict=True
    )
    fields, required, speller = {}, [], Speller("", tree_of)
    for parameter, default in list(pairs)[1:]:
        fields[parameter.arg] = speller.spell(parameter.annotation)
        if default is None:
            required.append(parameter.arg)
        else:
            fields[parameter.arg] += f" = {ast.unparse(default)}"
    description = printable(ast.get_docstring(function) or "")
    paths = tuple(parameter.arg for parameter in (*positional, *signature.kwonlyargs) if _takes_paths(parameter))
    return Listing(name, description, fields, tuple(required), id=_id(function), path_inputs=paths)


def _takes_paths(parameter: ast.arg) -> bool:
    return any(isinstance(node, ast.Name) and node.id == "PATH_PATTERNS" for node in ast.walk(parameter))


def _id(function: ast.AsyncFunctionDef | ast.FunctionDef) -> str | None:
    for decorator in filter(_is_workflow_decorator, function.decorator_list):
        for keyword in getattr(decorator, "keywords", ()):
            match keyword:
                case ast.keyword("id", ast.Constant(str(given))):
                    return given
    return None


def _is_workflow_decorator(decorator: ast.expr) -> bool:
    return ast.unparse(decorator).partition("(")[0].rpartition(".")[2] == "workflow"
