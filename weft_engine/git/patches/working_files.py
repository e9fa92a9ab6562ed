"""Reads and replaces single files in the user's working tree.

On macOS `fsync` stops at the drive's cache, and flushing that cache is slow. So each file gets an `fsync`, and one
`sync_path` then flushes the cache for them all.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

from weft_engine.git.patches import case_renames
from weft_engine.git.paths import is_directory, mode_of, obstacle, parents, remove
from weft_engine.git.store.indexes import content_at, entry_at
from weft_engine.git.store.object_store import Change, ObjectStore
from weft_engine.git.store.trees import EXECUTABLE, LINK, Entry, blob, mode
from weft_engine.git.wrapper import on_disk, spell
from weft_engine.util.disk import sync_path

# The folder for new files before they are put in place. It is at the top of the working tree, since a rename cannot
# cross file systems and `.git` may be on another.
_STAGING = ".weft-landing"


def current(store: ObjectStore, path: str) -> Entry | None:
    """Return the entry (mode and content id) of the file or link at `path`, or None if there is none."""
    return None if obstacle(store.root, path) else entry_at(store, on_disk(store.root, path))


def all_current(store: ObjectStore, changes: Sequence[Change]) -> dict[str, Entry | None]:
    """Return `current` for each changed path. A file that is renamed in case alone is only at its real name."""
    ambiguous = {path for pair in case_renames.among(changes).items() for path in pair}
    absent = {path for path in ambiguous if not case_renames.exists_as_spelled(store.root, path)}
    return {change.path: None if change.path in absent else current(store, change.path) for change in changes}


def content(store: ObjectStore, path: str) -> bytes:
    """Return the bytes of the file at `path`, or the target if it is a link."""
    return content_at(on_disk(store.root, path))


def blocked(store: ObjectStore, changes: Sequence[Change]) -> list[str]:
    """Return the new paths whose place is taken by something that `changes` do not remove."""
    leaving = {change.path for change in changes if change.new is None}
    # Where case is ignored, the new name opens the file that is leaving.
    taken = (path for path in case_renames.among(changes) if current(store, path))
    freed = {path for path in taken if not case_renames.exists_as_spelled(store.root, path)}
    added = (change.path for change in changes if change.old is None and change.path not in freed)
    return [path for path in added if not _vacant(store.root, path, leaving)]


@contextmanager
def staged(store: ObjectStore, changes: Sequence[Change]) -> Iterator[dict[str, Path]]:
    """Write every new file to a staging folder, and provide these drafts by path.

    All are complete and on disk before the first is put in place, so a full disk changes none of the user's files.
    """
    staging = store.root / _STAGING
    remove(staging)
    staging.mkdir()
    try:
        (staging / ".gitignore").write_text("*\n")
        contents = store.read(blob(change.new) for change in changes if change.new)
        drafts = {}
        for number, change in enumerate(changes):
            if change.new:
                drafts[change.path] = staging / str(number)
                replaced = mode_of(on_disk(store.root, change.path)) if change.old else 0
                _write_draft(drafts[change.path], mode(change.new), contents[blob(change.new)], replaced)
        sync_path(staging)
        yield drafts
    finally:
        remove(staging)


def put_in_place(store: ObjectStore, changes: Sequence[Change], drafts: dict[str, Path]) -> None:
    """Delete the files that `changes` remove, and rename the drafts from `staged` to their real paths."""
    renames = case_renames.among(changes)
    case_renames.tell_git(store, renames)
    try:
        for change in changes:
            if change.new is None:
                on_disk(store.root, change.path).unlink()
        case_renames.rename_folders(store.root, renames)
        for path, draft in drafts.items():
            place = on_disk(store.root, path)
            if is_directory(place):
                for directory, _, _ in os.walk(place, topdown=False):
                    Path(directory).rmdir()
            place.parent.mkdir(parents=True, exist_ok=True)
            draft.replace(place)
    finally:
        # Replacing a file changes only its own directory. To add or delete one may make or remove those above.
        changed = ([*parents(c.path)][-1:] if c.old and c.new else parents(c.path) for c in changes)
        _prune_and_sync(store.root, set(chain.from_iterable(changed)))


def _prune_and_sync(root: Path, directories: set[str]) -> None:
    """Remove the directories that are now empty, as git would, and flush the others to disk."""
    for directory in sorted(directories, reverse=True):
        place = on_disk(root, directory)
        if not obstacle(root, directory) and is_directory(place):
            try:
                place.rmdir()
            except OSError:
                _fsync_directory(place)
    sync_path(root)


def _fsync_directory(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _vacant(root: Path, path: str, leaving: Collection[str]) -> bool:
    """Return whether `path` will be free once the files in `leaving` are deleted."""
    if (above := obstacle(root, path)) is not None:
        return above in leaving
    place = on_disk(root, path)
    if not is_directory(place):
        return not mode_of(place) or path in leaving
    return all(_vacant(root, f"{path}/{spell(os.fsencode(child.name))}", leaving) for child in place.iterdir())


def _write_draft(draft: Path, kind: str, data: bytes, replaced: int) -> None:
    """Write one new file or link. `replaced` is the `st_mode` of the file that it will replace, or 0."""
    if kind == LINK:
        draft.symlink_to(os.fsdecode(data))
        return
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o777 if kind == EXECUTABLE else 0o666)
    with os.fdopen(descriptor, "wb") as file:
        if stat.S_ISREG(replaced):
            # Git knows only the executable bit; a private file must stay private.
            bits = stat.S_IMODE(replaced)
            if bool(bits & stat.S_IXUSR) != (kind == EXECUTABLE):
                bits = bits | (bits & 0o444) >> 2 if kind == EXECUTABLE else bits & ~0o111
            os.fchmod(descriptor, bits)
        file.write(data)
        file.flush()
        os.fsync(descriptor)
