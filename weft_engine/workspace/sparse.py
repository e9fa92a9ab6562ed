"""Files that git tracks and keeps off the disk. To Weft's trees they look absent, and so free to be created."""

from __future__ import annotations

import os
from collections.abc import Sequence

from weft_engine.workspace.git import MOST_PATHSPECS, Git, native, on_disk
from weft_engine.workspace.paths import parents


def outside_sparse_checkout(git: Git, paths: Sequence[str]) -> list[str]:
    """Those of the new `paths` at, above or below which git has such a file."""
    hidden = _hidden(git, paths) if paths else set()
    folders = {parent for path in hidden for parent in parents(path)}
    return [path for path in paths if path in hidden or path in folders or not hidden.isdisjoint(parents(path))]


def _hidden(git: Git, paths: Sequence[str]) -> set[str]:
    """Near `paths`: at or below the outermost part of each that is missing on disk."""

    def missing(path: str) -> bool:
        return not os.path.lexists(on_disk(git.root, path))

    tops = {next(filter(missing, parents(path)), path) for path in paths}
    near = [f":(literal){native(top)}" for top in tops] if len(tops) <= MOST_PATHSPECS else []
    return {row[2:] for row in git.paths("ls-files", "-z", "-t", "--", *near) if row[0] == "S" and missing(row[2:])}
