"""How a worktree gets the Python packages that its patch asks for, and has its compiled extensions built again.

A package from an index or a URL is installed with the network, and built if it has no wheel. A project within the
worktree is the patch's own code, so it is built without the network.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from weft_engine.git.paths import is_directory, remove
from weft_engine.util.worktree_variables import ENVIRONMENT_MARK, PYTHON_PACKAGES, SITE_PACKAGES
from weft_engine.worktrees.projects import ProjectCommand, is_extension, program, table, upwards
from weft_engine.worktrees.python_requirements import (
    LOCK,
    MANIFEST,
    Requirement,
    build_requirements,
    normalized,
    requirements_in,
    settings_in,
)
from weft_engine.worktrees.virtualenvs import sites_behind


@dataclass(frozen=True)
class _Environment:
    """Where a worktree's packages go: the overlay at `folder`, or else a folder on `PYTHONPATH`."""

    worktree: Path
    folder: str | None

    @classmethod
    def nearest(cls, worktree: Path, folder: str, changed: Collection[str]) -> _Environment:
        """Return the one for the project in `folder`. An environment that has `changed` files is not trusted."""
        places = (place for above in upwards(folder) for place in sorted((worktree / above).glob("*")))
        marked = (place for place in places if is_directory(place) and (place / ENVIRONMENT_MARK).is_file())
        names = (str(place.relative_to(worktree)) for place in marked)
        return cls(worktree, next((n for n in names if not any(path.startswith(f"{n}/") for path in changed)), None))

    @property
    def place(self) -> Path:
        return self.worktree / (self.folder or PYTHON_PACKAGES)

    @property
    def python(self) -> str:
        return str(self.place / "bin/python") if self.folder else program("python3", real=False) or "python3"

    def installed(self) -> dict[str, str]:
        """Return the version of each of the user's packages, by name."""
        sites = sites_behind(self.place) if self.folder else Path(self.python).parent.parent.glob(SITE_PACKAGES)
        records = (record.stem.partition("-") for site in sites for record in site.glob("*.dist-info"))
        return {normalized(name): version for name, _, version in records}

    def install(self, *arguments: str, online: bool) -> ProjectCommand:
        """Return the installer's command. It has no `PYTHONPATH`, through which the patch's code would run in it."""
        uv = program("uv")
        installer = (uv, "pip", "install", "--python", self.python) if uv else (self.python, "-Im", "pip", "install")
        target = () if self.folder else ("--target", str(self.place))
        argv = ("env", "-u", "PYTHONPATH", *installer, *target, *arguments)
        return ProjectCommand(argv, self.folder or "", installs=online)

    def constraints(self, lines: Iterable[str]) -> str:
        """Write a constraints file, and return its path."""
        if not is_directory(self.place):
            remove(self.place)
            self.place.mkdir()
        remove(file := self.place / "constraints.txt")
        file.write_text("".join(f"{line}\n" for line in sorted(lines)))
        return str(file)


def installs(checkout: Path, worktree: Path, changed: Collection[str]) -> list[ProjectCommand]:
    """Return the commands that install what the `changed` manifests and lock files add. It blocks."""
    files: dict[_Environment, list[str]] = defaultdict(list)
    for path in sorted(changed):
        if MANIFEST.search(path) or LOCK.search(path):
            files[_Environment.nearest(worktree, path.rpartition("/")[0], changed)].append(path)
    options = ("--only-binary=:all:",) if any(_could_supply_code(checkout, worktree, path) for path in changed) else ()
    return [command for each, paths in files.items() for command in _installs(checkout, each, paths, options)]


def extension_builds(
    worktree: Path, outputs: Iterable[str], changed: Collection[str]
) -> list[tuple[ProjectCommand, list[str]]]:
    """Return the commands that make the compiled extensions among `outputs` again, each with its extensions.

    An editable install does that with any backend, but needs the backend in uv's cache. So `setup.py` comes first.
    """
    found: dict[ProjectCommand, list[str]] = defaultdict(list)
    for output in filter(is_extension, outputs):
        for folder in upwards(output.rpartition("/")[0]):
            has_script = (worktree / folder / "setup.py").is_file()
            if has_script or (worktree / folder / "pyproject.toml").is_file():
                environment = _Environment.nearest(worktree, folder, changed)
                install = environment.install("--no-deps", "-e", str(worktree / folder), online=False)
                script = (environment.python, "setup.py", "build_ext", "--inplace", "--force")
                found[ProjectCommand(script, folder, otherwise=install) if has_script else install].append(output)
                break
    return list(found.items())


def _installs(
    checkout: Path, environment: _Environment, paths: list[str], options: tuple[str, ...]
) -> Iterator[ProjectCommand]:
    """Yield the commands for what the files at `paths` add: requirements, then pins, and then local projects."""
    worktree, installed = environment.worktree, environment.installed()
    wanted: set[Requirement] = set()
    pins: set[Requirement] = set()
    local: set[Path] = set()
    for path in paths:
        old, new = requirements_in(checkout / path), requirements_in(worktree / path)
        if LOCK.search(path):
            # What was locked and yet is not installed belongs to another system, or to a group that is not in use.
            unused = {each.name for each in old}.difference(installed) if environment.folder else set()
            pins |= (added := {each for each in new - old if each.name not in unused and not _is_met(each, installed)})
        else:
            wanted |= (added := new - old)
        local |= {((worktree / path).parent / each.path).resolve() for each in added if each.path}
    for project in filter(Path.is_dir, local):
        wanted |= build_requirements(project) | requirements_in(project / "pyproject.toml")
    pinned = sorted(each.line for each in pins if each.line)
    if lines := sorted(each.line for each in wanted if each.line):
        # Their own dependencies keep the user's versions, unless that is impossible.
        named = {each.name for each in wanted | pins}
        kept = (f"{name}=={version}" for name, version in installed.items() if name not in named)
        constrained = environment.install(*options, "-c", environment.constraints(kept), *lines, online=True)
        yield replace(constrained, otherwise=environment.install(*options, *lines, online=True))
    if pinned:
        yield environment.install(*options, "--no-deps", *pinned, online=True)
    for project in sorted(local):
        yield environment.install("--no-deps", *["-e"] * project.is_dir(), str(project), online=False)


def _is_met(pin: Requirement, installed: dict[str, str]) -> bool:
    """Whether the user has that version already, or the pin is of the project itself."""
    version = installed.get(pin.name)
    return bool(version) and (pin.path == "." or pin.line.partition(" ")[0].endswith(f"=={version}"))


def _could_supply_code(checkout: Path, worktree: Path, path: str) -> bool:
    """Whether a changed file could make an installer with the network build a source archive of the patch's own."""
    if path.rpartition("/")[2] != "pyproject.toml":
        return bool(re.search(r"\.(tar(\.\w+)?|tgz|zip)$", path))
    old, new = (table(table(settings_in(root / path), "tool"), "uv") for root in (checkout, worktree))
    return any(old.get(key) != new.get(key) for key in {*old, *new} - {"sources", "dev-dependencies"})
