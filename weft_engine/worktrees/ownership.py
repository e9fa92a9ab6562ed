"""Decides which folder of worktrees belongs to a repository, even after the repository was moved or copied.

A file in the repository's Weft home names its folder, and a file beside the folder names the home that owns it. If that
second file names a different home, this repository is either a copy (the other home still claims the folder) or was
moved (it does not).
"""

from __future__ import annotations

import os
import secrets
from contextlib import suppress
from pathlib import Path

from weft_engine.config.places import Places
from weft_engine.errors import JournalError
from weft_engine.journal.files import FileRun
from weft_engine.journal.reader import Reader
from weft_engine.util.disk import replace_file
from weft_engine.util.threads import Lock
from weft_engine.worktrees.slots import owners_in


def worktree_folder(places: Places) -> Path:
    """Return the repository's folder of worktrees, and record that it owns that folder.

    A moved repository keeps its folder, so that the paths given to agents stay valid. A copy gets a new one.
    """
    home, default = places.home, places.worktrees
    if (folder := _claimed_by(places)) and owner_of(folder) == home:
        return folder
    default.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with Lock(default.parent / "lock"):
        folder = _claimed_by(places)
        owner = folder and owner_of(folder)
        if folder and not (owner or folder.exists()) and (former_home := _former_home(places)):
            folder = Places(places.root, former_home).worktrees
            owner = owner_of(folder) or former_home
        if not folder or (owner and not _is_same(owner, home) and _claimed_by(Places(owner, owner)) == folder):
            taken = default.exists() or owner_of(default)
            folder = default.with_name(f"{default.name}-{secrets.token_hex(4)}") if taken else default
        replace_file(_owner_file(folder), os.fsencode(home), durable=True)
        replace_file(home / "worktrees", folder.name.encode(), durable=True)
    return folder


def owner_of(folder: Path) -> Path | None:
    """Return the Weft home that owns a folder of worktrees, if one is recorded."""
    file = _owner_file(folder)
    return Path(os.fsdecode(file.read_bytes())) if file.is_file() else None


def _claimed_by(places: Places) -> Path | None:
    """Return the folder of worktrees that a Weft home regards as its own, if any."""
    home, default = places.home, places.worktrees
    if (home / "worktrees").is_file():
        return default.with_name((home / "worktrees").read_text())
    return default if (home / "pool").is_dir() else None


def _former_home(places: Places) -> Path | None:
    """Return where the home was before a move, from the journal of a run that holds a worktree.

    This is for repositories last used by Weft 0.1, which did not record its folder of worktrees.
    """
    for owner in owners_in(places.home):
        with suppress(JournalError):
            reader = Reader(FileRun(places.runs / owner.partition("/")[0]))
            reader.refresh()
            if home := reader.state.created.get("home"):
                return Path(home)
    return None


def _is_same(one: Path, other: Path) -> bool:
    """Return whether both paths lead to one directory, as when a move left a link at the old place."""
    return one.exists() and one.samefile(other)


def _owner_file(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}.home")
