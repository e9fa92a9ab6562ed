"""Reads what a Python project depends on from its manifests and lock files, as lines that pip and uv accept.

A file that is missing or broken asks for nothing. Reporting it is left to the tests.
"""

from __future__ import annotations

import json
import os
import re
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from weft_engine.worktrees.projects import table, text_in

MANIFEST = re.compile(r"(^|/)(pyproject\.toml|[^/]*requirements[^/]*\.txt|requirements/[^/]*\.txt)$")
LOCK = re.compile(
    r"(^|/)((uv|poetry|pdm|Pipfile|requirements[^/]*)\.lock|pylock(\.[^/]+)?\.toml|constraints[^/]*\.txt)$"
)

_NAMED = re.compile(r"([A-Za-z0-9][\w.-]*)\s*(\[[\w.,\s-]*\])?\s*([<>=!~(;][^@]*|@\s*(git\+)?(https?|ssh)://.*)?")
_PATH = re.compile(r"(?:-e\s+|--editable[\s=]+)?(?:file:)?(\.[^\s\[]*)(\[.*\])?")
# Only the tool that made the lock file knows which extras and groups the user has chosen.
_CHOICE = re.compile(r"\b(extras?|dependency_groups)\b")


@dataclass(frozen=True, order=True)
class Requirement:
    """One dependency. It is a `line` such as `httpx>=0.28`, or else the `path` of a project, from the file's folder."""

    name: str
    line: str = ""
    path: str = ""


def normalized(name: str) -> str:
    """Return a package's name in the form in which two spellings of it are equal."""
    return re.sub(r"[-_.]+", "-", name).lower()


def requirements_in(file: Path) -> set[Requirement]:
    """Return what a manifest asks for, or what a lock file pins."""
    readers = {"pyproject.toml": _of_project, "uv.lock": _of_uv_lock}
    with suppress(ValueError, TypeError, AttributeError, KeyError):
        if file.name == "Pipfile.lock":
            return set(_of_pipfile_lock(json.loads(text_in(file))))
        if file.suffix == ".txt" or file.name.startswith("requirements"):
            lines = text_in(file).replace("\\\n", " ").splitlines()
            return set(_parsed(re.split(r"\s(?:#|--)", line)[0].strip() for line in lines))
        return set(readers.get(file.name, _of_lock)(settings_in(file)))
    return set()


def build_requirements(project: Path) -> set[Requirement]:
    """Return the packages that build the project in that folder."""
    needed = table(settings_in(project / "pyproject.toml"), "build-system").get("requires")
    found = set(_parsed(map(str, needed if isinstance(needed, list) else ["setuptools"])))
    # Hatchling asks for this one only once it runs.
    return found | set(_parsed("editables" for each in found if each.name == "hatchling"))


def settings_in(file: Path) -> dict[str, Any]:
    """Return the content of a TOML file."""
    with suppress(tomllib.TOMLDecodeError):
        return tomllib.loads(text_in(file))
    return {}


def _parsed(lines: Iterable[str]) -> Iterator[Requirement]:
    for line in lines:
        if found := _NAMED.fullmatch(line):
            yield Requirement(normalized(found[1]), line)
        elif found := _PATH.fullmatch(line):
            yield _at("", found[1])


def _at(name: str, path: str) -> Requirement:
    return Requirement(normalized(name), path=os.path.normpath(path))


def _of_project(settings: dict[str, Any]) -> Iterator[Requirement]:
    project, uv = table(settings, "project"), table(table(settings, "tool"), "uv")
    groups = (
        *(project.get("dependencies"), uv.get("dev-dependencies")),
        *table(project, "optional-dependencies").values(),
        *table(settings, "dependency-groups").values(),
    )
    lines = (line for group in groups if isinstance(group, list) for line in group if isinstance(line, str))
    sources = {normalized(name): source for name, source in table(uv, "sources").items()}
    for each in _parsed(lines):
        source = table(sources, each.name)
        if "path" in source:
            yield _at(each.name, source["path"])
        elif "git" in source or "url" in source:
            revision = source.get("rev") or source.get("tag") or source.get("branch")
            yield from _parsed([f"{each.name} @ {_address(source.get('git'), revision, source)}"])
        elif not source.get("workspace"):
            yield each


def _address(repository: str | None, revision: str | None, source: dict[str, Any]) -> str:
    """Return the URL of a package in a git `repository`, or else that of the archive which `source` names."""
    address = f"git+{repository}" + (f"@{revision}" if revision else "") if repository else source["url"]
    return address + (f"#subdirectory={source['subdirectory']}" if source.get("subdirectory") else "")


def _pin(name: str, wanted: str, *markers: str | None) -> Iterator[Requirement]:
    conditions = " and ".join(f"({marker})" for marker in markers if marker and not _CHOICE.search(marker))
    return _parsed([f"{name}{wanted} ; {conditions}" if conditions else name + wanted])


def _either(markers: Iterable[str | None]) -> str | None:
    """Return a marker that holds where any of these does. `None` holds everywhere."""
    distinct = set(markers)
    return None if None in distinct else " or ".join(sorted(f"({marker})" for marker in distinct))


def _of_uv_lock(lock: dict[str, Any]) -> Iterator[Requirement]:
    """Yield its pins. It has markers on the references to a package, so one is wanted where any reference holds."""
    markers: dict[str, list[str | None]] = {}
    for package in lock["package"]:
        groups = (*table(package, "optional-dependencies").values(), *table(package, "dev-dependencies").values())
        for reference in (each for group in (package.get("dependencies", ()), *groups) for each in group):
            markers.setdefault(reference["name"], []).append(reference.get("marker"))
    for package in lock["package"]:
        name, source = package["name"], table(package, "source")
        where = _either(markers.get(name, ())), _either(package.get("resolution-markers", ()))
        if path := source.get("editable") or source.get("directory") or source.get("path"):
            yield _at(name, path)
        elif "git" in source or "url" in source:
            repository, _, commit = re.sub(r"\?[^#]*", "", source.get("git", "")).partition("#")
            folder = re.search(r"[?&]subdirectory=([^&#]*)", source.get("git", ""))
            source = source | ({"subdirectory": folder[1].replace("%2F", "/")} if folder else {})
            yield from _pin(name, f" @ {_address(repository, commit, source)}", *where)
        elif "virtual" not in source:
            yield from _pin(name, f"=={package['version']}", *where)


def _of_lock(lock: dict[str, Any]) -> Iterator[Requirement]:
    """Yield the pins of `poetry.lock`, `pdm.lock` or `pylock.toml`, which differ only in the names of their keys."""
    for package in lock.get("package") or lock["packages"]:
        name, marker = package["name"], package.get("markers") or package.get("marker")
        marker = _either(marker.values()) if isinstance(marker, dict) else marker
        source = next(filter(None, (table(package, key) for key in ("source", "vcs", "directory", "archive"))), package)
        kind = source.get("type")
        if path := source["url"] if kind in ("directory", "file") else source.get("path"):
            yield _at(name, path)
        elif kind != "legacy" and ("url" in source or "git" in source):
            commit = source.get("resolved_reference") or source.get("commit-id") or source.get("revision")
            repository = source["url"] if kind == "git" else source.get("git")
            yield from _pin(name, f" @ {_address(repository, commit, source)}", marker)
        else:
            yield from _pin(name, f"=={package['version']}", marker)


def _of_pipfile_lock(lock: dict[str, Any]) -> Iterator[Requirement]:
    for name, package in (table(lock, "default") | table(lock, "develop")).items():
        if "path" in package:
            yield _at(name, package["path"])
        else:
            wanted = f" @ {_address(package['git'], package.get('ref'), package)}" if "git" in package else ""
            yield from _pin(name, wanted or package.get("version", ""), package.get("markers"))
