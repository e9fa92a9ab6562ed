"""The slots of a pool: what is on record about each worktree, and how it is made ready for its next step.

A slot is one numbered place in the pool: a worktree, with its git index, a JSON record and a lock. Only the worktree
lies in the pool's directory, in a folder such as `0.outer` that has links to what lies around the checkout. The rest
lies in Weft's home, out of an agent's reach, so nothing that an agent does to the worktree's `.git` can hide its work
or mislead a reset.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

from weft_engine.git.paths import is_directory, obstacle, remove
from weft_engine.git.store.indexes import Index
from weft_engine.git.store.object_store import ObjectStore
from weft_engine.git.store.untracked import copy_included
from weft_engine.git.surroundings import place_within, surround
from weft_engine.git.wrapper import on_disk
from weft_engine.util.disk import replace_file, sync_path
from weft_engine.util.json_data import Json, digest
from weft_engine.util.threads import Lock, both
from weft_engine.util.worktree_variables import CARGO_TARGET, PYTHON_PACKAGES
from weft_engine.worktrees.copying import can_clone
from weft_engine.worktrees.ignored_listing import CACHE_MARK, PACKAGES, Listing, is_packages, list_ignored
from weft_engine.worktrees.mirror import Mirror
from weft_engine.worktrees.reset import alternates, build_repository, ignore_rules, repository_files, reset_files
from weft_engine.worktrees.sweep import Outline, ResetNotes, kept_by
from weft_engine.worktrees.virtualenvs import lay_overlays

# The files whose change makes the setup command run again. These are git pathspecs, so `*` also matches `/`. Manifests
# count too, for projects that commit no lock file.
_LOCK_FILES = (
    *("*.lock", "*.lockb", "*.lockfile", "*-lock.json", "*.lock.json", "*-lock.yaml", "*.lock.yaml"),
    *("*requirements*.txt", "*go.sum", "*go.mod", "*pyproject.toml", "*package.json", "*npm-shrinkwrap.json"),
)
_ALTERNATES = ".git/objects/info/alternates"
_OUTER = re.compile(r"\d+\.outer")


@dataclass(frozen=True)
class SlotRecord:
    """The saved state of one slot. The field names are the keys of its JSON file.

    Attributes:
        owner: Who holds the lease, if it is one that outlives its process.
        base: The tree that the worktree was reset to. It is set only once the reset is complete.
        copied: The files copied in from the user's checkout because `.worktreeinclude` names them.
        wanted: A digest of what the setup depends on now: its command, the `keep` patterns and the lock files.
        set_up: That digest as it was when the setup last finished. The setup is due if the two differ.
        installed: The `keep` directories that existed after the setup, such as `node_modules`.
        generated: The untracked files that the setup created.
        home: Where Weft's home was at the reset, to notice a repository that has moved.
        copied_at: The modification time that each file in `copied` arrived with.
        patched_packages: Whether a patch's dependencies were installed, which the next step must not find.
        place: The worktree's path within its outer folder. Weft 0.1 put it directly in the pool's directory.
    """

    owner: str | None = None
    base: str | None = None
    copied: list[str] = field(default_factory=list)
    wanted: str | None = None
    set_up: str | None = None
    installed: list[str] = field(default_factory=list)
    generated: list[str] = field(default_factory=list)
    home: str | None = None
    copied_at: dict[str, int] = field(default_factory=dict)
    patched_packages: bool = False
    place: str | None = None


def _load(file: Path) -> SlotRecord:
    try:
        return SlotRecord(**json.loads(file.read_bytes()))
    except (FileNotFoundError, ValueError):  # only the record of a lease without an owner can be half written
        return SlotRecord()


def _holds_packages(pattern: str) -> bool:
    return pattern.rstrip("/").rpartition("/")[2] in (PACKAGES, ".venv")


def modified_at(directory: Path, path: str) -> int:
    place = on_disk(directory, path)
    return place.lstat().st_mtime_ns if os.path.lexists(place) else 0


def outer_folder(worktree: Path) -> Path:
    """Return the entry of the pool's directory that is or holds `worktree`. Its stem is the slot's number."""
    return next((folder for folder in worktree.parents if _OUTER.fullmatch(folder.name)), worktree)


def _worktree_of(record: SlotRecord, directory: Path, number: int) -> Path:
    return directory / f"{number}.outer" / record.place if record.place else directory / str(number)


def private_folder(worktree: Path) -> Path:
    """Return the folder in which the sandbox keeps a worktree's caches. No command can write to the folder itself."""
    return outer_folder(worktree).with_suffix(".sandbox")


def owners_in(home: Path) -> list[str]:
    """Return the owners of all leased worktrees in the pool of the Weft home `home`."""
    return [owner for file in home.glob("pool/*.json") if (owner := _load(file).owner)]


def leased_in(home: Path, directory: Path, owner: str, base: str) -> Path | None:
    """Return the worktree that `owner` holds on `base` in another repository's pool, without changing that pool."""
    for file in home.glob("pool/*.json"):
        worktree = _worktree_of(record := _load(file), directory, int(file.stem))
        if (record.owner, record.base) == (owner, base) and is_directory(worktree):
            return worktree
    return None


@dataclass(frozen=True)
class PoolSettings:
    """What all slots of a pool have in common. Their worktrees lie in `directory`.

    `keep` holds `.gitignore` patterns for what a reset leaves in place, such as `node_modules`. `setup` is the command
    that prepares a worktree, if there is one.
    """

    store: ObjectStore
    directory: Path
    keep: tuple[str, ...] = ()
    setup: Json = None

    @cached_property
    def records(self) -> Path:
        return self.store.home / "pool"

    @property
    def shared(self) -> Path:
        """The folder for the copies of installed packages that the worktrees share."""
        return self.directory.with_name(f"{self.directory.name}.shared")

    def kept(self, run_id: str) -> Path:
        """Return the folder for files that a run's agents wrote but that its patches leave out."""
        return self.directory.with_name(f"{self.directory.name}.kept") / run_id

    def allocating(self) -> Lock:
        """Return the lock to hold while choosing a slot or changing its owner."""
        self.records.mkdir(exist_ok=True)
        return Lock(self.records / "lock")


@dataclass(frozen=True)
class Slot:
    """One numbered place in the pool, with the files that describe its worktree."""

    pool: PoolSettings
    number: int

    def file(self, kind: str) -> Path:
        """Return the path of one of the slot's files: "json", "index", "lock", "ignore" or "mirror"."""
        return self.pool.records / f"{self.number}.{kind}"

    @property
    def index(self) -> Index:
        return Index(self.pool.store, _worktree_of(self.load(), self.pool.directory, self.number), self.file("index"))

    @cached_property
    def mirror(self) -> Mirror:
        return Mirror(self.pool.store.root, self.index.directory, self.pool.shared, self.file("mirror"))

    def outline(self) -> Outline:
        """Return the files of the tree that the worktree was last reset to."""
        notes = ResetNotes.load(self.index.file)
        return notes.outline if notes else Outline.of(self.index)

    def load(self) -> SlotRecord:
        return _load(self.file("json"))

    def save(self, record: SlotRecord) -> None:
        """Replace the record. It is flushed to disk only if the slot has or had an owner."""
        owned = bool(record.owner or self.load().owner)
        replace_file(self.file("json"), json.dumps(asdict(record)).encode(), durable=owned)

    def clear(self) -> None:
        """Free the slot, and forget what its worktree holds."""
        record = self.load()
        self.save(SlotRecord(patched_packages=record.patched_packages, place=record.place))

    def reset(self, record: SlotRecord, tree: str, fill: Callable[[Index], None] | None) -> None:
        """Make the worktree hold `tree` and the ignored files, and then let `fill` put earlier work in it."""
        if not record.place:  # it then stays, also if the checkout moves, since agents' conversations name it
            remove(self.index.directory)
            self.save(record := replace(record, place=str(place_within(self.pool.store.root))))
        self._surround()
        index = self.index
        if record.set_up and not self._still_set_up(index, record):
            record = replace(record, set_up=None)
        repository, listing = self._reset_files(record, tree)
        copied = copy_included(self.pool.store, index.directory, self.mirror.files)
        lay_overlays(self.pool.store.root, index.directory, listing.environments, wanted=not self.pool.setup)
        build_repository(index, repository)
        record = replace(record, copied_at={path: modified_at(index.directory, path) for path in copied})
        if fill:
            fill(index)
            self.mirror.restore(listing, self.outline().known)
            self.reconnect(listing.environments)
            record = replace(record, set_up=record.set_up if self._still_set_up(index, record) else None)
        if record.owner:
            sync_path(index.file)
        wanted = self._setup_inputs(index)
        # Forget an outdated setup now: if the next one stops half way, the earlier one is no longer intact.
        set_up = wanted if record.set_up == wanted else None
        record = replace(record, generated=[], patched_packages=False, home=str(self.pool.store.home))
        self.save(replace(record, base=tree, copied=copied, wanted=wanted, set_up=set_up))

    def _reset_files(self, record: SlotRecord, tree: str) -> tuple[dict[str, bytes], Listing]:
        """Give the worktree the files of `tree`, and copies of the checkout's ignored files.

        Return the files to write into its `.git`, and the listing of the ignored files.
        """
        root, mirror = self.pool.store.root, self.mirror
        # Without a setup, packages that an earlier step has installed in the worktree could change a check's result.
        keep = [pattern for pattern in self.pool.keep if self.pool.setup or not _holds_packages(pattern)]
        ignored = partial(list_ignored, root, self.pool.directory, clones=can_clone(root, self.pool.directory))
        repository, listing = reset_files(
            self.index,
            tree,
            [] if record.patched_packages else keep,
            {*mirror.roots, *mirror.own, CARGO_TARGET},
            partial(both, partial(self._prepare, tree), ignored),
        )
        own = [path for path in (*listing.roots, *listing.too_large) if self._is_own(path, listing)]
        mirror.update(listing, self.outline().known if listing.roots or mirror.roots or mirror.own else (), own)
        return repository, listing

    def _is_own(self, path: str, listing: Listing) -> bool:
        """Whether a worktree keeps its own version of an ignored path, and does not follow the checkout's."""
        if is_packages(path):
            return bool(self.pool.setup)
        if path in listing.too_large and (self.pool.store.root / path / CACHE_MARK).exists():
            return True  # its tool fills it again, and knows what in it is out of date
        return self._is_kept(path) and bool(self.pool.setup or os.path.lexists(self.index.directory / path))

    @cached_property
    def _is_kept(self) -> Callable[[str], bool]:
        return kept_by(self.pool.keep)

    def reconnect(self, ignored_environments: Iterable[str] = ()) -> None:
        """Point the worktree at this repository's git objects, environments and neighbours, which may have moved.

        `ignored_environments` names environments besides those near the top of the checkout.
        """
        self._surround()
        directory = self.index.directory
        file = directory / _ALTERNATES
        if is_directory(file.parent) and not obstacle(directory, _ALTERNATES):
            remove(file)
            file.write_bytes(alternates(self.pool.store))
        lay_overlays(self.pool.store.root, directory, ignored_environments, wanted=not self.pool.setup)

    def _surround(self) -> None:
        if place := self.load().place:
            surround(self.pool.store.root, outer_folder(self.index.directory), Path(place))

    def _prepare(self, tree: str) -> dict[str, bytes]:
        """Do the part of a reset that does not touch the worktree. Return the files to write into its `.git`."""
        self.pool.store.pin("pool", tree, name=str(self.number))
        ignored = ignore_rules(self.pool.store) + f"/{CARGO_TARGET}/\n/{PYTHON_PACKAGES}/\n".encode()
        self.file("ignore").write_bytes(ignored)
        kept = "".join(f"{pattern}\n" for pattern in self.pool.keep).encode()
        return repository_files(self.pool.store, tree, ignored + kept)

    def _still_set_up(self, index: Index, record: SlotRecord) -> bool:
        """Return whether what the last setup installed is still there, and no lock file was edited since."""
        installed = (index.directory / name for name in (".", *record.installed))
        if not all(map(is_directory, installed)):
            return False
        # Whoever changed a lock file may have installed from it. Compare contents, because installers also rewrite lock
        # files without changing them.
        return not index.mending(lambda: index.git.run("diff-files", "--patch", "--", *_LOCK_FILES))

    def _setup_inputs(self, index: Index) -> str | None:
        """Return a digest of everything that the setup's result depends on, or None if there is no setup."""
        if not self.pool.setup:
            return None
        rows = index.git.paths("ls-files", "-z", "--stage", "--", *_LOCK_FILES)
        return digest([self.pool.setup, self.pool.keep, rows])
