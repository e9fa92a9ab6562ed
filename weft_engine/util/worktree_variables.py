"""Adjusts PATH and PYTHONPATH so that a command in a worktree uses that worktree's code, not the user's checkout."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

ENVIRONMENT_MARK = "pyvenv.cfg"
SITE_PACKAGES = "lib/python*/site-packages"
# The import hooks of editable installs, by setuptools and by the `editables` package, and the paths in them.
HOOKS = ("__editable__*_finder.py", "_editable_impl_*.py")
QUOTED_PATH = re.compile(r"(?<=')/[^'\n]+(?=')")
# Where Cargo builds in a worktree, if the user has it build outside the checkout.
CARGO_TARGET = ".cargo-cache"
# Where a patch's Python packages go, if the checkout has no virtual environment of its own.
PYTHON_PACKAGES = ".python-cache"

_CARGO_TARGETS = ("CARGO_TARGET_DIR", "CARGO_BUILD_TARGET_DIR", "CARGO_BUILD_BUILD_DIR")
# The variables that may each name one place in the checkout.
_PLACES = ("VIRTUAL_ENV", "GOWORK", "GOBIN", *_CARGO_TARGETS)


def redirected(environment: Mapping[str, str], root: Path, worktree: Path) -> dict[str, str]:
    """Return the variables to change for a command in `worktree`, a copy of the checkout `root`.

    An editable install points at the checkout, so the worktree's copy of that folder is put on PYTHONPATH.
    """

    def moved(name: str) -> list[str]:
        return [twin(entry, root, worktree) or entry for entry in _listed(environment, name)]

    changes = {"PATH": os.pathsep.join(moved("PATH"))}
    changes |= {name: own for name in _PLACES if (own := twin(environment.get(name, ""), root, worktree))}
    if environment.get("NODE_PATH"):
        changes["NODE_PATH"] = os.pathsep.join(moved("NODE_PATH"))
    # Cargo would overwrite the user's build, and take one lane's output for another's.
    changes |= {
        name: str(worktree / CARGO_TARGET) for name in _CARGO_TARGETS if environment.get(name) and name not in changes
    }
    sources = (twin(str(source), root, worktree) for source in editable_sources(environment, root))
    imports = [*filter(None, sources), *moved("PYTHONPATH")]
    imports += filter(_readable, [str(worktree / PYTHON_PACKAGES)])
    return changes | ({"PYTHONPATH": os.pathsep.join(imports)} if imports else {})


def as_export(changes: Mapping[str, str], worktree: Path) -> str:
    """Return a shell command that makes those of `changes` that lead into `worktree`, or "" if none does."""
    settings = []
    for name in sorted(changes):
        if own := [entry for entry in _listed(changes, name) if Path(entry).is_relative_to(worktree)]:
            rest = "" if name in _PLACES else f"${{{name}:+:${name}}}"
            settings.append(f"{name}={shlex.quote(os.pathsep.join(own))}{rest}")
    return f"export {' '.join(settings)}" if settings else ""


def twin(entry: str, root: Path, worktree: Path) -> str | None:
    """Return the worktree's counterpart of a path in the checkout, or `None` if it has none."""
    place = _within(entry, root)
    moved = place and worktree / place.relative_to(root)
    return str(moved) if moved and _readable(moved) else None


def own_environments(root: Path) -> list[Path]:
    """Find the virtual environments at the top of the checkout, and each `.venv` one level down."""
    with os.scandir(root) as listing:
        folders = [entry.path for entry in listing if not entry.is_file(follow_symlinks=False)]
    places = (folder + below for folder in folders for below in ("", "/.venv"))
    return sorted(Path(place) for place in places if _readable(f"{place}/{ENVIRONMENT_MARK}"))


def editable_sources(environment: Mapping[str, str], root: Path) -> list[Path]:
    """Find the checkout's folders that are editable installs in its own environments, or in those on PATH."""
    own = own_environments(root)
    on_path = (Path(entry).parent for entry in _listed(environment, "PATH") if entry.endswith("/bin"))
    sites = (site for prefix in filter(_readable, {*own, *on_path}) for site in prefix.glob(SITE_PACKAGES))
    sources = {_within(entry, root) for site in sites for entry in _import_paths(site)}
    return sorted(place for place in sources if place and not any(map(place.is_relative_to, own)))


def former_root(environment: Path, root: Path) -> list[Path]:
    """Return the checkout in which an environment was made, if it has since been copied, moved or linked to `root`.

    Its editable installs still name that checkout, so tests would run on that code and not on this one.
    """
    name = re.escape(str(environment.relative_to(root)))
    made = re.search(rf"""VIRTUAL_ENV=(["']?)(/.+)/{name}\1$""", text_of(environment / "bin/activate"), re.MULTILINE)
    return [Path(made[2])] if made and Path(made[2]) != root else []


def repointed(environment: Mapping[str, str], root: Path, argv: Sequence[str]) -> dict[str, str]:
    """Return the variables to change so that a command in `root` imports its code, and not another checkout's.

    That is needed if it uses a virtual environment that was made in the other checkout. An environment counts only if
    the command names it or has it on PATH, so that one which came with a clone cannot put code into other programs.
    """
    path, line = _listed(environment, "PATH"), " ".join(argv)
    imports: list[str] = []
    for own in own_environments(root) if _readable(root) else ():
        programs = own.relative_to(root) / "bin"
        for former in former_root(own, root):
            if f"{programs}/" in line or str(root / programs) in path or str(former / programs) in path:
                sources = (entry for site in own.glob(SITE_PACKAGES) for entry in _import_paths(site))
                imports += filter(None, (twin(source, former, root) for source in sources))
    return {"PYTHONPATH": os.pathsep.join([*imports, *_listed(environment, "PYTHONPATH")])} if imports else {}


def text_of(file: Path) -> str:
    """Return a file's text, or "" if it cannot be read."""
    with suppress(OSError):
        return os.fsdecode(file.read_bytes())
    return ""


def _import_paths(site: Path) -> Iterator[str]:
    for file in site.glob("*.pth"):
        yield from text_of(file).splitlines()
    for hook in (file for pattern in HOOKS for file in site.glob(pattern)):
        for mapped in QUOTED_PATH.findall(text_of(hook)):
            package = Path(mapped.removesuffix("/__init__.py"))
            # Within a package, a module such as `types.py` would hide the standard library's.
            if not _readable(package.parent / "__init__.py"):
                yield str(package.parent)


def _within(entry: str, root: Path) -> Path | None:
    """Return `entry` as a path under `root`, if it is one. It may lead there through a link, as /tmp does on macOS."""
    if not entry.startswith("/"):
        return None
    spellings = (Path(os.path.normpath(entry)), Path(os.path.realpath(entry)))
    return next((place for place in spellings if place.is_relative_to(root)), None)


def _readable(path: str | Path) -> bool:
    """Return True if `path` can be read. `Path.exists` would raise for a forbidden directory, and PATH has some."""
    return os.access(path, os.R_OK)


def _listed(environment: Mapping[str, str], name: str) -> list[str]:
    return [entry for entry in environment.get(name, "").split(os.pathsep) if entry]
