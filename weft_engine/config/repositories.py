"""The list of the repositories in which this user has runs, so that one place can show them all.

Each is one file in the state directory, which names a working tree and its Weft home. It is only a hint: a repository
that has moved drops out, until Weft is next used in it.
"""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from weft_engine.config.places import Places, origin_of, state_directory
from weft_engine.util.disk import replace_file
from weft_engine.util.json_data import digest


def remember(places: Places) -> None:
    """Put a repository on the list. Its main working tree is preferred, since a linked one may be removed."""
    main = places.home.parent.parent if places.home.parent.name == ".git" else origin_of(places.root)
    content = os.fsencode(f"{main}\0{places.home}")
    file = _folder() / digest(os.fsencode(places.home).hex())
    with suppress(OSError):  # no run fails for want of being listed
        if not (file.exists() and file.read_bytes() == content):
            file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            replace_file(file, content, durable=False)


def remembered() -> list[Places]:
    """Return the listed repositories that are still where they were, in order of path."""
    found = []
    for file in _folder().glob("[0-9a-z]*"):
        with suppress(OSError, ValueError):
            root, home = os.fsdecode(file.read_bytes()).split("\0")
            if (places := Places(Path(root), Path(home))).runs.is_dir() and places.root.is_dir():
                found.append(places)
    return sorted(set(found), key=lambda places: places.root)


def _folder() -> Path:
    return state_directory() / "repositories"
