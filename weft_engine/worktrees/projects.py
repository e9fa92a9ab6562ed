"""How the projects in a worktree are installed and built, as told by their own manifests.

Nothing is run here. Folders count from the top of the worktree, which is `""`.
"""

from __future__ import annotations

import json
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
_ENTRY_POINTS = ("main", "module", "types", "bin", "exports", "imports")
# These can name a program for an installer to run, or a server to send a token to.
_INSTALLER_SETTINGS = re.compile(
    r"(^|/)(\.npmrc|\.yarnrc(\.yml)?|\.yarn/(releases|plugins)/.*|bunfig\.toml|uv\.toml|\.cargo/.*|rust-toolchain.*)$"
)
_REQUIREMENTS = re.compile(r"(^|/)(pyproject\.toml|[^/]*requirements[^/]*\.txt|requirements/[^/]*\.txt)$")
_BY_NAME = re.compile(r"[A-Za-z0-9][\w.-]*\s*(\[[\w.,\s-]*\])?\s*([<>=!~(;][^@]*)?")

_BUILT = re.compile(r"(dist|build|lib)([-_.].*)?|out|esm?|cjs|umd|bin|obj|target|_build")
_GENERATED = re.compile(r"[._]*(generated|gen|codegen)_*|.*[._](gen|generated|pb|pb2|pb2_grpc)\.\w+")
# Tests do not load what is packed for release.
_NOT_OUTPUT = re.compile(rf"\.(whl|tar\.gz|tgz|zip|gitignore|log)$|/{PACKAGES}/")


@dataclass(frozen=True)
class ProjectCommand:
    """A command for the project in `folder`. A build `as_fallback` is skipped if its output is rebuilt by then."""

    argv: tuple[str, ...]
    folder: str = ""
    as_fallback: bool = False
    # Whether it fetches packages, and so needs the network.
    installs: bool = False
    # An install, which needs the network and runs no code of the project or of a package.
    downloads: bool = False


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
    return [replace(command, downloads=True) for command in dict.fromkeys(found)]


def installer_settings(changed: Collection[str]) -> list[str]:
    """Those of `changed` through which a patch could take control of an installer."""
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


def builds(worktree: Path, outputs: Collection[str], changed: Collection[str]) -> dict[ProjectCommand, list[str]]:
    """The `build` scripts that make `outputs`, in the order to run them, each with the outputs below it.

    A workspace's own script comes first. That of a package follows if the workspace has none, or if the package has
    changed and the workspace's script leaves it out.
    """
    packages: dict[str, list[str]] = defaultdict(list)
    for output in sorted(outputs):
        holders = [folder for folder in _upwards(output.rpartition("/")[0]) if _has_build(worktree / folder)]
        if holders and not (worktree / output / CACHE_MARK).exists():  # Cargo sees to its own
            for folder in {holders[0], _workspace_of(worktree, holders[0])}.intersection(holders):
                packages[folder].append(output)
    found = {}
    for folder in _in_dependency_order(worktree, packages):
        top = _workspace_of(worktree, folder)
        manager = _manager(worktree / top)
        argv = (manager if shutil.which(manager) else "npm", "run", "build")
        if top == folder or top not in packages:
            found[ProjectCommand(argv, folder)] = packages[folder]
        elif any(path.startswith(f"{folder}/") for path in changed):
            found[ProjectCommand(argv, folder, as_fallback=True)] = packages[folder]
    return found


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
    """Packages that depend on each other in a circle are taken by name."""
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
    """A project that the user has not installed, such as a test's fixture, is left as it is."""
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
    """Into the nearest overlay. Only wheels are taken, since building a package runs its code."""
    places = (place for folder in _upwards(path.rpartition("/")[0]) for place in sorted((worktree / folder).glob("*")))
    overlay = next((place for place in places if (place / ENVIRONMENT_MARK).is_file()), None) if added else None
    if overlay:
        python = str(overlay / "bin" / "python")
        installer = (
            ("uv", "pip", "install", "--python", python) if shutil.which("uv") else (python, "-m", "pip", "install")
        )
        yield ProjectCommand((*installer, "--only-binary=:all:", *sorted(added)), str(overlay.relative_to(worktree)))


def _requirements(file: Path) -> set[str]:
    """Those that name a package of the index, as `httpx>=0.28` does. A path or a URL would have to be built."""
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
