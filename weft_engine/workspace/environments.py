"""Making a command in a worktree use that worktree's code, and not the checkout's."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from pathlib import Path


def redirected(environment: Mapping[str, str], root: Path, worktree: Path) -> dict[str, str]:
    """The variables to change. An editable install points at the checkout, so its twin goes on PYTHONPATH."""

    def twin(entry: str) -> str | None:
        place = Path(entry)
        moved = worktree / place.relative_to(root) if place.is_relative_to(root) else None
        return str(moved) if moved and moved.exists() else None

    def listed(name: str) -> list[str]:
        return [entry for entry in environment.get(name, "").split(os.pathsep) if entry]

    changes = {"PATH": os.pathsep.join(twin(entry) or entry for entry in listed("PATH"))}
    if own := twin(environment.get("VIRTUAL_ENV", "")):
        changes["VIRTUAL_ENV"] = own
    environments = {root / ".venv", *(Path(entry).parent for entry in listed("PATH") if entry.endswith("/bin"))}
    editable = sorted({entry for prefix in environments for entry in _editable_paths(prefix, root)})
    imports = [*filter(None, map(twin, editable)), *(twin(entry) or entry for entry in listed("PYTHONPATH"))]
    return changes | ({"PYTHONPATH": os.pathsep.join(imports)} if imports else {})


def _editable_paths(prefix: Path, root: Path) -> Iterator[str]:
    for file in prefix.glob("lib/python*/site-packages/*.pth"):
        if file.is_file():
            yield from file.read_text(errors="replace").splitlines()
    # setuptools maps a flat layout through an import hook.
    finders = prefix.glob("lib/python*/site-packages/__editable__*_finder.py")
    if any(f"{root}/" in finder.read_text(errors="replace") for finder in finders):
        yield str(root)
