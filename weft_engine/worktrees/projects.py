"""How the projects in a worktree are installed and built, as told by their own manifests.

Python has a module of its own. Nothing is run here. Folders count from the top of the worktree, which is `""`.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import stat
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from weft_engine.git.paths import parents
from weft_engine.util.variables import environ
from weft_engine.worktrees.ignored import files_below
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
    r"(^|/)(\.npmrc|\.yarnrc(\.yml)?|\.yarn/(releases|plugins)/.*|bunfig\.toml|uv\.toml|\.cargo/.*|rust-toolchain.*"
    r"|(site|user)customize(\.py|/.*))$"
)
_PACKAGE = re.compile(rf"{PACKAGES}/(@[^/]+/)?\w[^/]*$")

_BUILT = re.compile(r"(dist|build|lib)([-_.].*)?|out|esm?|cjs|umd|bin|obj|target|_build")
_GENERATED = re.compile(r"[._]*(generated|gen|codegen)_*|.*[._](gen|generated|pb|pb2|pb2_grpc)\.\w+")
_EXTENSION = re.compile(r"\.(cpython-|pypy|abi3)[^/]*\.so$")
# Ignored code, under whatever name, was probably made from other files. Settings and version stamps were not.
_CODE = re.compile(r"\.(pyi?|[cm]?[jt]sx?|go|rs|c|cc|cpp|h|hpp|java|kt|rb|so|pyd|dylib|node|wasm|[oa]|class|jar|mo)$")
_NOT_MADE = re.compile(
    r"(^|/)(\.|coverage|tmp|temp\b|scratch|vendor)|(version|local|settings|config|secret|keys)[^/]*$"
)
_COMPILED_FROM = re.compile(
    r"\.(c|cc|cpp|cxx|h|hh|hpp|pyx|px[di]|rs|f\d*|cu|zig)(\.in)?$"
    r"|(^|/)(setup\.py|Cargo\.(toml|lock)|CMakeLists\.txt|meson\.build)$"
)
# Tests do not load what is packed for release.
_NOT_OUTPUT = re.compile(rf"\.(whl|tar\.gz|tgz|zip|gitignore|log)$|/{PACKAGES}/")


@dataclass(frozen=True)
class ProjectCommand:
    """A command for the project in `folder`. If it fails, `otherwise` is tried.

    If it `installs`, it needs the network, and runs none of the patch's code.
    """

    argv: tuple[str, ...]
    folder: str = ""
    installs: bool = False
    otherwise: ProjectCommand | None = None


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
            vendored = (worktree / folder / "vendor").is_dir()
            found += [] if vendored else [ProjectCommand(("go", "mod", "download"), folder)]
    return [replace(command, installs=True) for command in dict.fromkeys(found)]


def install_scripts(checkout: Path, worktree: Path, install: ProjectCommand) -> ProjectCommand | None:
    """The command that runs the scripts which `install` has skipped, for the Node packages that it has added."""
    manager = install.argv[0]
    if manager not in ("npm", "pnpm", "yarn"):
        return None
    names = set()
    for path in dict(walk(worktree, [f"{install.folder}/{PACKAGES}".lstrip("/")])):
        folder, _, name = path.rpartition("/")
        if name == "package.json" and _PACKAGE.search(folder) and text_in(worktree / path) != text_in(checkout / path):
            package = _package(worktree / folder)
            if _INSTALL_SCRIPTS & table(package, "scripts").keys() or (worktree / folder / "binding.gyp").exists():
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


def is_generated(worktree: Path, root: str) -> bool:
    """Whether an output, such as generated source, may come from another command than the `build` script."""
    return bool(_GENERATED.fullmatch(root.rpartition("/")[2])) or not _is_built(worktree, root)


def is_extension(root: str) -> bool:
    """Whether an output is a compiled Python extension that lies among the sources."""
    return bool(_EXTENSION.search(root))


def builds(worktree: Path, outputs: Collection[str], changed: Collection[str]) -> list[Build]:
    """The builds that make `outputs`, in the order to run them.

    A workspace's own script comes first. That of a package follows if the workspace has none, or else as a fallback.
    """
    below: dict[str, list[str]] = defaultdict(list)
    nearest = {}
    for output in sorted(outputs):
        holders = [folder for folder in upwards(output.rpartition("/")[0]) if _has_build(worktree / folder)]
        if holders and not (worktree / output / CACHE_MARK).exists():  # Cargo sees to its own
            nearest[output] = holders[0]
            for folder in {holders[0], _workspace_of(worktree, holders[0])}.intersection(holders):
                below[folder].append(output)
    found = []
    for folder in _in_dependency_order(worktree, below):
        top = _workspace_of(worktree, folder)
        manager = _manager(worktree / top)
        command = ProjectCommand((manager if program(manager) else "npm", "run", "build"), folder)
        own = [output for output in below[folder] if nearest[output] == folder]
        patched = any(path.startswith(f"{folder}/") for path in changed)
        found.append(Build(command, below[folder], own, top != folder and top in below, patched))
    return found


def may_be_outdated(worktree: Path, output: str, changed: Collection[str]) -> bool:
    """Whether the `changed` files may go into `output`. A bundle can hold any file, but Cargo builds its own folder."""
    folder, _, name = output.rpartition("/")
    if is_extension(output):  # Cython and mypyc also compile Python files
        source = f"{folder}/{name.partition('.')[0]}.py".lstrip("/")
        return any(path == source or _COMPILED_FROM.search(path) for path in changed)
    if folder and (worktree / output / CACHE_MARK).exists():
        return any(path.startswith(f"{folder}/") for path in changed)
    return bool(changed)


def _is_output(worktree: Path, root: str) -> bool:
    if _is_built(worktree, root) or _GENERATED.fullmatch(root.rpartition("/")[2]):
        return True
    return any(map(_CODE.search, files_below(worktree, [root], lambda path: bool(_NOT_MADE.search(path)))))


def _is_built(worktree: Path, root: str) -> bool:
    """Whether an ignored path has a name that builds use, or is an entry point of its Node package."""
    folder, _, name = root.rpartition("/")
    if _BUILT.fullmatch(name) and (worktree / root).is_dir():
        return True
    stem, _, suffix = root.rpartition(".")
    if suffix == "js" and any((worktree / f"{stem}.{own}").is_file() for own in ("ts", "tsx")):
        return True
    for above in upwards(folder):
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
        needs = (name for key in _DEPENDENCIES for name in table(_package(worktree / folder), key))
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
    needed_nothing = not any(table(_package(checkout / top), key) for key in _DEPENDENCIES)
    wants = any(table(_package(worktree / each), key) for each in (top, folder) for key in _DEPENDENCIES)
    if _package(worktree / top) and (installed or (needed_nothing and (wants or top != folder))):
        manager = _manager(worktree / top)
        modern = manager == "yarn" and (worktree / top / ".yarnrc.yml").exists()
        modern = modern or "__metadata:" in text_in(worktree / top / "yarn.lock")[:500]
        yield ProjectCommand(tuple(_NODE_INSTALLS["modern yarn" if modern else manager].split()), top)


def _workspace_of(worktree: Path, folder: str) -> str:
    """The folder in which the package's dependencies are installed. One with a lock file of its own stands alone."""
    for above in upwards(folder):
        if (worktree / above / "pnpm-workspace.yaml").is_file() or _package(worktree / above).get("workspaces"):
            return above
        if above == folder and any((worktree / folder / name).is_file() for name in _MANAGERS):
            break
    return folder


def _manager(folder: Path) -> str:
    named = str(_package(folder).get("packageManager")).partition("@")[0]
    by_file = (manager for name, manager in _MANAGERS.items() if (folder / name).is_file())
    return named if named in _NODE_INSTALLS else next(by_file, "npm")


def program(name: str, *, real: bool = True) -> str | None:
    """Return the path of a program on the run's PATH, or None. A sandbox needs the `real` path to let it in."""
    found = shutil.which(name, path=environ.get("PATH"))
    return os.path.realpath(found) if found and real else found


def _has_build(folder: Path) -> bool:
    return "build" in table(_package(folder), "scripts")


def _needs(folder: Path) -> list[Any]:
    package = _package(folder)
    return [package.get(key) or None for key in _INSTALLED_FROM]


def _package(folder: Path) -> dict[str, Any]:
    """The folder's `package.json`. Empty if it has none, or a broken one, which is for the tests to report."""
    with suppress(ValueError):
        if isinstance(package := json.loads(text_in(folder / "package.json")), dict):
            return package
    return {}


def table(settings: dict[str, Any], key: str) -> dict[str, Any]:
    """Return the table at `key`, or an empty one if something else is there."""
    return value if isinstance(value := settings.get(key), dict) else {}


def text_in(file: Path) -> str:
    """Return a manifest's text, or "" if there is no such file."""
    return file.read_text("utf-8-sig", "replace") if file.is_file() else ""


def upwards(folder: str) -> list[str]:
    """Return `folder` and those above it, innermost first."""
    return [*([folder] if folder else []), *reversed(list(parents(folder))), ""]
