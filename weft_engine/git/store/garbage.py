"""Garbage collection for Weft's own git objects, which is safe while runs are adding to them.

A running step uses objects that it has not pinned yet. So everything that was written or kept since the oldest running
run began is left alone. Git refreshes an object's time whenever it is asked to write it again.
"""

from __future__ import annotations

import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from weft_engine.git.paths import remove, size_of
from weft_engine.git.store import pins
from weft_engine.git.store.object_files import as_lines
from weft_engine.git.store.object_store import ObjectStore
from weft_engine.git.store.objects import Objects

# Each pack slows every git call a little, so the packs are merged once there are more than this many.
_MOST_PACKS = 20
_WEEK = 7 * 24 * 3600


@dataclass(frozen=True)
class Compacted:
    """The result of a garbage collection: the bytes that were freed, and the bytes that remain."""

    freed: int
    kept: int


def compact_if_due(store: ObjectStore) -> None:
    """Collect garbage once a week, for users who never run `weft gc`. Like git, it spares the last two weeks."""
    stamp = store.git_dir / "compacted"
    due = _older(stamp, time.time() - _WEEK)
    if due or not stamp.exists():
        stamp.touch()
    if due:
        compact(store, (), dry_run=False, grace=2 * _WEEK)


def compact(
    store: ObjectStore, roots: Iterable[str], released: Iterable[str] = (), *, dry_run: bool, grace: float = 0
) -> Compacted:
    """Delete all objects except those that are pinned, in use by a run, or part of the trees `roots`.

    `released` names pins to treat as removed, since a dry run has not removed them. Objects younger than `grace`
    seconds stay too.
    """
    objects = store.objects
    with objects.lock, tempfile.TemporaryDirectory(prefix="tmp_", dir=store.git_dir) as scratch:
        now = Path(scratch).stat().st_mtime  # use the file system's clock, which also dates the objects
        cutoff = min([now - grace, *pins.running_since(store.home)])
        recent = {file.name for file in objects.kept.glob("*") if not _older(file, cutoff)}
        needed = set(objects.within({*roots, *recent, *store.pins.roots(released)}))
        size = size_of(objects.own)
        loose = (file for file in objects.own.glob("??/*") if file.parent.name + file.name not in needed)
        drafts = (*objects.own.glob("tmp_*"), *objects.own.glob("pack/tmp_*"))
        unneeded = [file for file in (*loose, *drafts) if _older(file, cutoff)]
        packs = _repack(objects, needed, cutoff, Path(scratch))
        added = size_of(Path(scratch))
        if not dry_run:
            for file in objects.kept.glob("*"):  # delete these marks first: each claims that a tree is complete
                if file.name not in recent:
                    file.unlink()
            for file in sorted(Path(scratch).iterdir(), key=lambda file: file.suffix == ".idx"):
                file.replace(objects.own / "pack" / file.name)
            for leftover in set(store.git_dir.glob("tmp_*")) - {Path(scratch)}:
                remove(leftover)
        freed = sum(_free([file], cutoff, dry_run=dry_run) for file in unneeded)
        freed += sum(_free(list(_parts(pack)), cutoff, dry_run=dry_run) for pack in packs)
    return Compacted(max(freed - added, 0), size - freed + added)


def _repack(objects: Objects, needed: set[str], cutoff: float, scratch: Path) -> list[Path]:
    """Write the needed objects of outdated packs to a new pack in `scratch`, and return the packs to delete."""
    old = [pack for pack in objects.own.glob("pack/pack-*.pack") if _older(pack, cutoff)]
    contents = {pack: _names_in(objects, pack) for pack in sorted(old)}
    packs = [pack for pack, names in contents.items() if len(old) > _MOST_PACKS or not names or set(names) - needed]
    if wanted := [name for pack in packs for name in contents[pack] if name in needed]:
        base = str(scratch / "pack")
        name = objects.raw.run("pack-objects", "-q", "--window=0", base, stdin=as_lines(wanted)).decode().strip()
        return [pack for pack in packs if pack.stem != f"pack-{name}"]
    return packs


def _names_in(objects: Objects, pack: Path) -> list[str]:
    """Return the ids in a pack, in order, or none if a crash left it without its index, so that git ignores it."""
    index = pack.with_suffix(".idx")
    rows = objects.raw.run("show-index", stdin=index.read_bytes()).decode().splitlines() if index.exists() else []
    return [row[1] for row in sorted(map(str.split, rows), key=lambda row: int(row[0]))]


def _parts(pack: Path) -> Iterator[Path]:
    """Yield the files of a pack in the order to delete them. The index is first, since git finds packs by it."""
    return (file for suffix in (".idx", ".rev", ".pack") if (file := pack.with_suffix(suffix)).exists())


def _free(files: list[Path], cutoff: float, *, dry_run: bool) -> int:
    """Delete the files and return their size. If git has used the last one since `cutoff`, keep all and return 0.

    A `dry_run` only measures.
    """
    if not _older(files[-1], cutoff):
        return 0
    size = sum(file.stat().st_size for file in files)
    for file in () if dry_run else files:
        file.unlink()
    return size


def _older(file: Path, cutoff: float) -> bool:
    with suppress(FileNotFoundError):  # git has just renamed its temporary file
        return file.stat().st_mtime < cutoff
    return False
