"""How the projects in a worktree are installed and built, as told by their own manifests.

Nothing is run here. Folders count from the top of the worktree, which is `""`.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import stat
import tomllib
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from weft_engine.git.paths import parents
from weft_engine.util.variables import environ
from weft_engine.util.worktree_variables import ENVIRONMENT_MARK
from weft_engine.worktrees.ignored_listing import CACHE_MARK, PACKAGES, Entries, walk

_MANAGERS = {
    "pnpm-lock.yaml": "pnpm",
    "pnpm-workspace.yaml": "pnpm",
    "yarn.lock": "yarn",
    "bun.lock": "bun",
    "bun.lockb": "bun",
    "package-lock.json": "npm",
    "npm-shrinkwrap.json": "npm",
}
# None of these runs a script of the project or of a package.
_NODE_INSTALLS = {
    "npm": "npm install --ignore-scripts --prefer-offline --no-audit --no-fund",
    "pnpm": "pnpm install --ignore-scripts --ignore-pnpmfile --prefer-offline --no-frozen-lockfile "
    "--config.confirm-modules-purge=false",
    "yarn": "yarn install --ignore-scripts --prefer-offline --non-interactive",
    "modern yarn": "yarn install --mode=skip-build --no-immutable",
    "bun": "bun install --ignore-scripts",
}
_DEPENDENCIES = ("dependencies", "devDependencies", "optionalDependencies", "peerDependencies")
_INSTALLED_FROM = (*_DEPENDENCIES, "name", "bin", "workspaces", "overrides", "resolutions", "pnpm")
_INSTALL_SCRIPTS = frozenset(("preinstall", "install", "postinstall"))
_ENTRY_POINTS = ("main", "module", "types", "bin", "exports", "imports")
# These can name a program for an installer to run, or a server to send a token to.
_INSTALLER_SETTINGS = re.compile(
    r"(^|/)(\.npmrc|\.yarnrc(\.yml)?|\.yarn/(releases|plugins)/.*|bunfig\.toml|uv\.toml|\.cargo/.*|rust-toolchain.*)$"
)
_PACKAGE = re.compile(rf"{PACKAGES}/(@[^/]+/)?\w[^/]*$")
_REQUIREMENTS = re.compile(r"(^|/)(pyproject\.toml|[^/]*requirements[^/]*\.txt|requirements/[^/]*\.txt)$")
_BY_NAME = re.compile(r"[A-Za-z0-9][\w.-]*\s*(\[[\w.,\s-]*\])?\s*([<>=!~(;][^@]*)?")

_BUILT = re.compile(r"(dist|build|lib)([-_.].*)?|out|esm?|cjs|umd|bin|obj|target|_build")
_GENERATED = re.compile(r"[._]*(generated|gen|codegen)_*|.*[._](gen|generated|pb|pb2|pb2_grpc)\.\w+")
# Tests do not load what is packed for release.
_NOT_OUTPUT = re.compile(rf"\.(whl|tar\.gz|tgz|zip|gitignore|log)$|/{PACKAGES}/")


@dataclass(frozen=True)
class ProjectCommand:
    """A command for the project in `folder`. If it `installs`, it needs the network, and runs no package's code."""

    argv: tuple[str, ...]
    folder: str = ""
    installs: bool = False


@dataclass(frozen=True)
class Build:
    """A `build` script and the `outputs` below it. Those in `own` lie in no package with a script of its own.

    One that is a `fallback` is only needed if the workspace's script has not rebuilt its outputs, and either that
    script has failed or the package is `patched`.
    """

    command: ProjectCommand
    outputs: list[str]
    own: list[str]
    fallback: bool
    patched: bool


def installs(checkout: Path, worktree: Path, changed: Collection[str]) -> list[ProjectCommand]:
    """The commands that fetch what the `changed` manifests and lock files ask for. None runs a package's own code."""
    found: list[ProjectCommand] = []
    for path in sorted(changed):
        folder, _, name = path.rpartition("/")
        if PACKAGES in folder.split("/"):
            continue
        if name in _MANAGERS or (name == "package.json" and _needs(checkout / folder) != _needs(worktree / folder)):
            found += _node_install(checkout, worktree, folder)
        elif name in ("Cargo.toml", "Cargo.lock") and (worktree / folder / "Cargo.toml").is_file():
            found.append(ProjectCommand(("cargo", "fetch"), folder))
        elif name in ("go.mod", "go.sum") and (worktree / folder / "go.mod").is_file():
            if not (worktree / folder / "vendor").is_dir():
                found.append(ProjectCommand(("go", "mod", "download"), folder))
        elif _REQUIREMENTS.search(path):
            found += _python_install(worktree, path, _requirements(worktree / path) - _requirements(checkout / path))
    return [replace(command, installs=True) for command in dict.fromkeys(found)]


def install_scripts(checkout: Path, worktree: Path, install: ProjectCommand) -> ProjectCommand | None:
    """The command that runs the scripts which `install` has skipped, for the Node packages that it has added."""
    manager = install.argv[0]
    if manager not in ("npm", "pnpm", "yarn"):
        return None
    names = set()
    for path in dict(walk(worktree, [f"{install.folder}/{PACKAGES}".lstrip("/")])):
        folder, _, name = path.rpartition("/")
        if name == "package.json" and _PACKAGE.search(folder) and _text(worktree / path) != _text(checkout / path):
            package = _package(worktree / folder)
            if _INSTALL_SCRIPTS & _table(package, "scripts").keys() or (worktree / folder / "binding.gyp").exists():
                names.add(folder.rpartition(f"{PACKAGES}/")[2])
    # Yarn 1 has no such command, and npm's works on its folders.
    program = "npm" if manager == "yarn" and "--ignore-scripts" in install.argv else manager
    return ProjectCommand((program, "rebuild", *sorted(names)), install.folder) if names else None


def installer_settings(changed: Collection[str]) -> list[str]:
    """Return the `changed` paths that configure an installer, through which a patch could take control of it."""
    return sorted(filter(_INSTALLER_SETTINGS.search, changed))


def build_outputs(worktree: Path, ignored: Collection[str]) -> dict[str, Entries]:
    """Those of the `ignored` paths that are build output or generated code, each with its files."""
    found = {}
    for root in sorted(ignored):
        if PACKAGES not in root.split("/") and _is_output(worktree, root):
            files = ((path, status) for path, status in walk(worktree, [root]) if not stat.S_ISDIR(status.st_mode))
            found[root] = {path: status for path, status in files if not _NOT_OUTPUT.search(path)}
    return {root: files for root, files in found.items() if files}


def is_generated(root: str) -> bool:
    """Whether an output is generated source, which often comes from another command than the build."""
    return bool(_GENERATED.fullmatch(root.rpartition("/")[2]))


def builds(worktree: Path, outputs: Collection[str], changed: Collection[str]) -> list[Build]:
    """The builds that make `outputs`, in the order to run them.

    A workspace's own script comes first. That of a package follows if the workspace has none, or else as a fallback.
    """
    below: dict[str, list[str]] = defaultdict(list)
    nearest = {}
    for output in sorted(outputs):
        holders = [folder for folder in _upwards(output.rpartition("/")[0]) if _has_build(worktree / folder)]
        if holders and not (worktree / output / CACHE_MARK).exists():  # Cargo sees to its own
            nearest[output] = holders[0]
            for folder in {holders[0], _workspace_of(worktree, holders[0])}.intersection(holders):
                below[folder].append(output)
    found = []
    for folder in _in_dependency_order(worktree, below):
        top = _workspace_of(worktree, folder)
        manager = _manager(worktree / top)
        command = ProjectCommand((manager if _program(manager) else "npm", "run", "build"), folder)
        own = [output for output in below[folder] if nearest[output] == folder]
        patched = any(path.startswith(f"{folder}/") for path in changed)
        found.append(Build(command, below[folder], own, top != folder and top in below, patched))
    return found


def may_be_outdated(worktree: Path, output: str, changed: Collection[str]) -> bool:
    """Whether the `changed` files may go into `output`. A bundle can hold any file, but Cargo builds its own folder."""
    folder = output.rpartition("/")[0]
    if folder and (worktree / output / CACHE_MARK).exists():
        return any(path.startswith(f"{folder}/") for path in changed)
    return bool(changed)


def _is_output(worktree: Path, root: str) -> bool:
    folder, _, name = root.rpartition("/")
    if _BUILT.fullmatch(name) and (worktree / root).is_dir():
        return True
    stem, _, suffix = root.rpartition(".")
    if is_generated(root) or (suffix == "js" and any((worktree / f"{stem}.{own}").is_file() for own in ("ts", "tsx"))):
        return True
    for above in _upwards(folder):
        if package := _package(worktree / above):
            within = re.escape(root.removeprefix(f"{above}/"))
            return bool(re.search(rf'"(\./)?{within}[/"]', json.dumps([package.get(key) for key in _ENTRY_POINTS])))
    return False


def _in_dependency_order(worktree: Path, folders: Collection[str]) -> list[str]:
    """Sort the `folders` of Node packages so that each follows its workspace and its dependencies.

    If some depend on each other in a circle, all are sorted by path.
    """
    by_name = {str(_package(worktree / folder).get("name")): folder for folder in folders}
    graph = {}
    for folder in sorted(folders):
        needs = (name for key in _DEPENDENCIES for name in _table(_package(worktree / folder), key))
        top = _workspace_of(worktree, folder)
        before = {*(by_name[name] for name in needs if name in by_name), top} if top != folder else set()
        graph[folder] = sorted(before.intersection(folders) - {folder})
    try:
        return list(TopologicalSorter(graph).static_order())
    except CycleError:
        return list(graph)


def _node_install(checkout: Path, worktree: Path, folder: str) -> Iterator[ProjectCommand]:
    """Yield the command that installs the dependencies of the Node package in `folder`, if they should be.

    A project that the user has not installed, such as a test's fixture, is left as it is.
    """
    top = _workspace_of(worktree, folder)
    installed = any((checkout / top / name).exists() for name in (PACKAGES, ".pnp.cjs"))
    needed_nothing = not any(_table(_package(checkout / top), key) for key in _DEPENDENCIES)
    wants = any(_table(_package(worktree / each), key) for each in (top, folder) for key in _DEPENDENCIES)
    if _package(worktree / top) and (installed or (needed_nothing and (wants or top != folder))):
        manager = _manager(worktree / top)
        modern = manager == "yarn" and (worktree / top / ".yarnrc.yml").exists()
        modern = modern or "__metadata:" in _text(worktree / top / "yarn.lock")[:500]
        yield ProjectCommand(tuple(_NODE_INSTALLS["modern yarn" if modern else manager].split()), top)


def _python_install(worktree: Path, path: str, added: set[str]) -> Iterator[ProjectCommand]:
    """Yield the command that installs the requirements `added` to the file `path`, if there are any.

    They go into the worktree's virtual environment nearest to that file. With none, nothing is yielded. Only wheels are
    taken, since building a package runs its code.
    """
    places = (place for folder in _upwards(path.rpartition("/")[0]) for place in sorted((worktree / folder).glob("*")))
    overlay = next((place for place in places if (place / ENVIRONMENT_MARK).is_file()), None) if added else None
    if overlay:
        uv = _program("uv")
        installer = (uv, "pip", "install", "--python", "bin/python") if uv else ("bin/python", "-m", "pip", "install")
        yield ProjectCommand((*installer, "--only-binary=:all:", *sorted(added)), str(overlay.relative_to(worktree)))


def _requirements(file: Path) -> set[str]:
    """Return the requirements in a requirements file or `pyproject.toml` that name a package, as `httpx>=0.28` does.

    Paths and URLs are left out, since they would have to be built.
    """
    lines: list[Any] = [re.split(r"\s(?:#|--|\\)", line)[0].strip() for line in _text(file).splitlines()]
    if file.suffix == ".toml":
        lines = []
        with suppress(tomllib.TOMLDecodeError):
            settings = tomllib.loads(_text(file))
            project = _table(settings, "project")
            groups = (
                *_table(project, "optional-dependencies").values(),
                *_table(settings, "dependency-groups").values(),
            )
            lines = [
                line for group in (project.get("dependencies"), *groups) if isinstance(group, list) for line in group
            ]
    return {line for line in lines if isinstance(line, str) and _BY_NAME.fullmatch(line)}


def _workspace_of(worktree: Path, folder: str) -> str:
    """The folder in which the package's dependencies are installed. One with a lock file of its own stands alone."""
    for above in _upwards(folder):
        if (worktree / above / "pnpm-workspace.yaml").is_file() or _package(worktree / above).get("workspaces"):
            return above
        if above == folder and any((worktree / folder / name).is_file() for name in _MANAGERS):
            break
    return folder


def _manager(folder: Path) -> str:
    named = str(_package(folder).get("packageManager")).partition("@")[0]
    by_file = (manager for name, manager in _MANAGERS.items() if (folder / name).is_file())
    return named if named in _NODE_INSTALLS else next(by_file, "npm")


def _program(name: str) -> str | None:
    """Return the real path of a program on the run's PATH, or None. A sandbox needs that path to let it in."""
    found = shutil.which(name, path=environ.get("PATH"))
    return found and os.path.realpath(found)


def _has_build(folder: Path) -> bool:
    return "build" in _table(_package(folder), "scripts")


def _needs(folder: Path) -> list[Any]:
    package = _package(folder)
    return [package.get(key) or None for key in _INSTALLED_FROM]


def _package(folder: Path) -> dict[str, Any]:
    """The folder's `package.json`. Empty if it has none, or a broken one, which is for the tests to report."""
    with suppress(ValueError):
        if isinstance(package := json.loads(_text(folder / "package.json")), dict):
            return package
    return {}


def _table(settings: dict[str, Any], key: str) -> dict[str, Any]:
    return value if isinstance(value := settings.get(key), dict) else {}


def _text(file: Path) -> str:
    return file.read_text("utf-8-sig", "replace") if file.is_file() else ""


def _upwards(folder: str) -> list[str]:
    return [*([folder] if folder else []), *reversed(list(parents(folder))), ""]
