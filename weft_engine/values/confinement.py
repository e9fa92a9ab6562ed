"""Paths that may not leave a directory, wherever their links and `..` lead."""

from __future__ import annotations

import os
from pathlib import Path


def within(root: str | Path, path: str) -> Path | None:
    """Where `path` leads, unless that is outside `root`."""
    if "\0" in path:
        return None
    base = os.path.realpath(root)
    target = Path(os.path.realpath(Path(base, path)))
    return target if target.is_relative_to(base) else None


def project_path(root: str | Path, path: str) -> Path | None:
    """As `within`, and not in a `.git`: Weft runs git with no sandbox, so whoever writes there can run anything."""
    target = within(root, path)
    return (
        None if target is None or ".git" in map(str.lower, target.relative_to(os.path.realpath(root)).parts) else target
    )
