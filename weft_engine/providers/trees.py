"""The directory that an agent works in, and may not leave."""

from __future__ import annotations

import os
from pathlib import Path


def inside(root: str | Path, path: str) -> Path | None:
    """Where `path` leads once links and `..` are followed, or None if that is outside `root` or in its `.git`."""
    if "\0" in path:
        return None
    base = Path(os.path.realpath(root))
    target = Path(os.path.realpath(base / path))
    if not target.is_relative_to(base):
        return None
    # Weft runs git here with no sandbox, so whoever can write git's config can run anything.
    return None if ".git" in map(str.lower, target.relative_to(base).parts) else target
