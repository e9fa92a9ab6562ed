"""Renames that change only the letter case of a path, such as `readme.md` to `README.md`.

Where the file system ignores case, as on macOS, both names open the same file. Git then sees such a rename only in its
index, which is why `git mv` is needed for it.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from unicodedata import normalize

from weft_engine.git.paths import is_directory, parents
from weft_engine.git.store.object_store import Change, ObjectStore
from weft_engine.git.wrapper import native, on_disk


def among(changes: Sequence[Change]) -> dict[str, str]:
    """Return the old path of each such rename in `changes`, by its new path."""
    removed = {native(change.path).casefold(): change.path for change in changes if change.new is None}
    added = (change.path for change in changes if removed and change.old is None)
    return {path: old for path in added if (old := removed.get(native(path).casefold()))}


def exists_as_spelled(root: Path, path: str) -> bool:
    """Return whether something is at `path` in that very case."""
    places = [on_disk(root, each) for each in (*parents(path), path)]
    return os.path.lexists(places[-1]) and all(
        normalize("NFC", place.name) in {normalize("NFC", entry.name) for entry in place.parent.iterdir()}
        for place in places
    )


def rename_folders(root: Path, renames: Mapping[str, str]) -> None:
    """Give the folders above the renamed files their new case, where both names lead to one folder."""
    folders = {pair for new, old in renames.items() for pair in zip(parents(new), parents(old), strict=True)}
    for new, old in sorted(folders):
        if new != old and is_directory(on_disk(root, new)) and not exists_as_spelled(root, new):
            on_disk(root, new).with_name(on_disk(root, old).name).rename(on_disk(root, new))


def tell_git(store: ObjectStore, renames: Mapping[str, str]) -> None:
    """Rename the files in the user's index, as `git mv` does, if git ignores case. No content is staged."""
    if renames and store.user.line("config", "--type=bool", "--default=false", "core.ignoreCase") == "true":
        rows = (row.split("\t", 1) for row in store.user.paths("ls-files", "-z", "--stage"))
        entries = {path: about.removesuffix(" 0") for about, path in rows if about.endswith(" 0")}
        tracked = {new: old for new, old in renames.items() if old in entries}
        store.stage(store.user, dict.fromkeys(tracked.values()) | {new: entries[old] for new, old in tracked.items()})
