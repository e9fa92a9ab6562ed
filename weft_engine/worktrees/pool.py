"""Worktrees that are leased, reset and used again.

Only the files lie in the pool's directory. Each slot's index, record and lock lie in Weft's home, out of
an agent's reach, so nothing that it does to the worktree's `.git` can hide its work or mislead a reset.
"""

from __future__ import annotations

import itertools
import json
import os
import shutil
from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from weft_engine.errors import StepError
from weft_engine.git.patches.tree_diff import TreeDiff, between
from weft_engine.git.paths import is_directory, obstacle, remove
from weft_engine.git.store.indexes import Index
from weft_engine.git.store.object_store import ObjectStore
from weft_engine.git.store.untracked import copy_included, environments, included
from weft_engine.git.wrapper import MOST_PATHSPECS, on_disk, spell
from weft_engine.util.disk import replace_file, sync_path
from weft_engine.util.json_data import Json, digest
from weft_engine.util.threads import Lock, both
from weft_engine.worktrees.ignored import files_below
from weft_engine.worktrees.reset import alternates, build_repository, ignore_rules, repository_files, reset_files
from weft_engine.worktrees.sweep import Outline, ResetNotes, kept_by
from weft_engine.worktrees.virtualenvs import lay_overlays

# Pathspecs, whose star also crosses directories. Manifests count too, for projects that commit no lock file.
_LOCK_FILES = (
    *("*.lock", "*.lockb", "*.lockfile", "*-lock.json", "*.lock.json", "*-lock.yaml", "*.lock.yaml"),
    *("*requirements*.txt", "*go.sum", "*go.mod", "*pyproject.toml", "*package.json", "*npm-shrinkwrap.json"),
)
_ALTERNATES = ".git/objects/info/alternates"


class WorktreeGone(StepError):
    """The worktree was released, or someone has removed its directory."""


@dataclass(frozen=True)
class Capture:
    """`left_out` names what the patch lacks: large or unreadable files, virtual environments, a change of case.

    `unfit` has the files among those. `ignored` has the new files that git ignores, less those in caches.
    It also has the `private` ones: new and changed files that `.worktreeinclude` names, which may hold keys.
    """

    patch: TreeDiff
    left_out: tuple[str, ...]
    unfit: tuple[str, ...]
    ignored: tuple[str, ...]
    private: tuple[str, ...]


@dataclass(frozen=True)
class _Record:
    """`base` is set once a reset is complete. `wanted` and `set_up` describe what the setup depends on.

    `generated` is what the setup left beside the known files, and `home` is where Weft's home was at the reset.
    `copied_at` has the modification time that each of `copied` came with.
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


def _load(file: Path) -> _Record:
    try:
        return _Record(**json.loads(file.read_bytes()))
    except (FileNotFoundError, ValueError):  # only a scratch lease's record can be torn
        return _Record()


def _modified_at(directory: Path, path: str) -> int:
    place = on_disk(directory, path)
    return place.lstat().st_mtime_ns if os.path.lexists(place) else 0


def owners_in(home: Path) -> list[str]:
    return [owner for file in home.glob("pool/*.json") if (owner := _load(file).owner)]


def leased_in(home: Path, directory: Path, owner: str, base: str) -> Path | None:
    """The worktree that `owner` holds in another repository's pool, which is only read."""
    for file in home.glob("pool/*.json"):
        if ((record := _load(file)).owner, record.base) == (owner, base) and is_directory(directory / file.stem):
            return directory / file.stem
    return None


@dataclass(frozen=True)
class Slot:
    pool: Pool
    number: int

    def file(self, kind: str) -> Path:
        return self.pool.records / f"{self.number}.{kind}"

    @property
    def index(self) -> Index:
        return Index(self.pool.store, self.pool.directory / str(self.number), self.file("index"))

    def load(self) -> _Record:
        return _load(self.file("json"))

    def save(self, record: _Record) -> None:
        owned = bool(record.owner or self.load().owner)
        replace_file(self.file("json"), json.dumps(asdict(record)).encode(), durable=owned)

    def clear(self) -> None:
        self.save(_Record())


@dataclass(frozen=True)
class Worktree:
    """A leased worktree. `resumed` says that it is as an earlier holder with the same owner left it."""

    path: Path
    base: str
    owner: str | None
    resumed: bool
    needs_setup: bool
    _slot: Slot = field(repr=False)
    _lock: Lock | None = field(repr=False)

    def unknown_files(self) -> list[str]:
        """Those that its base lacks, less caches and what a reset keeps."""
        return self._files_at(self._strays()[0])

    def mark_set_up(self, before: Collection[str] = ()) -> None:
        """`before` is what `unknown_files` gave before the setup ran."""
        record = self._record()
        names = (pattern.strip("/") for pattern in self._slot.pool.keep)
        installed = [name for name in names if is_directory(self.path / name)]
        generated = sorted(set(self.unknown_files()).difference(before))
        self._slot.save(replace(record, set_up=record.wanted, installed=installed, generated=generated))

    def capture(self, since: str | None = None) -> Capture:
        """The worktree's files as a patch against its base, or against the tree `since`."""
        store, record, index = self._slot.pool.store, self._record(), self._slot.index
        copied = record.copied
        touched, searched = both(index.touched, self._search)
        new, respelled, unknown = searched
        hidden = set(unknown).difference(new, copied, record.generated)
        touched, apart = touched.difference(copied), environments(new)
        new = {path for path in new.difference(copied) if not path.startswith(apart)}
        private = included(store, new | hidden)
        private |= {path for path, time in record.copied_at.items() if _modified_at(self.path, path) != time}
        found, ignored = index.sort(touched | (new - private)), index.sort(hidden | private)
        files = found.files | (found.large & touched)
        tree = self._tree_with(files, gone=touched - found.unreadable)
        unfit = (found.large - files) | found.unreadable
        return Capture(
            between(store, since or self.base, tree),
            left_out=tuple(sorted({*apart, *unfit, *respelled})),
            unfit=tuple(path for path in unfit if os.path.isfile(on_disk(self.path, path))),  # noqa: PTH113
            ignored=tuple(ignored.files | ignored.large),
            private=tuple(private),
        )

    def patch_adding(self, paths: Collection[str]) -> TreeDiff:
        """A patch of these files alone, whether git ignores them or not."""
        return between(self._slot.pool.store, self.base, self._tree_with(self._slot.index.sort(paths).files, set()))

    def _tree_with(self, files: set[str], gone: set[str]) -> str:
        index = self._slot.index
        if not (files or gone):
            return self.base
        # An index of the changes alone, so that the slot's own goes on describing the base.
        return index.store.grafted(self.base, files | gone, lambda empty: replace(index, file=empty).add(files))

    def release(self) -> None:
        """Give the worktree up, with whatever is in it: capture first. A second call does nothing."""
        if self._lock:
            self._lock.release()
            return
        with self._slot.pool.allocating():
            record = self._slot.load()
            if record.owner == self.owner:
                self._slot.save(replace(record, owner=None, base=None))

    def _record(self) -> _Record:
        record = self._slot.load()
        if (record.owner, record.base) != (self.owner, self.base) or not is_directory(self.path):
            raise WorktreeGone(f"The worktree {self.path} was released or removed.", "Run the step again.")
        return record

    def _search(self) -> tuple[set[str], list[str], list[str]]:
        """The new files that git sees, the names that differ in case alone, and all files that are not known."""
        strays, respelled = self._strays()
        few = len(strays) <= MOST_PATHSPECS
        new = self._new_files([f":(literal){path}" for path in strays] if few else ["."])
        unknown = self._files_at(set(strays).difference(respelled))
        return new, [spell(os.fsencode(path)) for path in respelled], unknown

    def _strays(self) -> tuple[list[str], list[str]]:
        """Where the unknown files lie, and those places that differ from known ones in a way that git cannot see."""
        index = self._slot.index
        notes = ResetNotes.load(index.file)
        outline = notes.outline if notes else Outline(sorted(os.fsdecode(index.names()).split("\0")[:-1]), {})
        strays = list(outline.strays(str(self.path)))
        return strays, outline.respelled(strays) if strays and os.path.lexists(self.path / ".GIT") else []

    def _files_at(self, places: Collection[str]) -> list[str]:
        found = files_below(self.path, places, kept_by(self._slot.pool.keep)) if places else ()
        return [spell(os.fsencode(path)) for path in found]

    def _new_files(self, places: list[str]) -> set[str]:
        index = self._slot.index
        if not places:
            return set()
        rules = ("--exclude-per-directory=.gitignore", f"--exclude-from={self._slot.file('ignore')}")
        kept = (f"--exclude={pattern}" for pattern in self._slot.pool.keep)
        listing = ("ls-files", "-z", "--others", *rules, *kept, "--", *places)
        found = set(index.git.paths(*listing))
        with index.store.scratch() as scratch:
            probe = replace(index, file=scratch / "index")
            # Git stops at a repository that the agent made or cloned, until the index has a path inside it.
            while nested := {path for path in found if path.endswith("/")}:
                bait = {f"{path}.weft": f"100644 {index.store.write([b''])[0]}" for path in nested}
                if not probe.file.exists():
                    shutil.copy2(index.file, probe.file)
                index.store.stage(probe.git, bait)
                found = set(probe.git.paths(*listing)) - nested
        return found


@dataclass(frozen=True)
class Pool:
    """`keep` holds `.gitignore` patterns for what a reset leaves; `setup` is the setup command, if any."""

    store: ObjectStore
    directory: Path
    keep: tuple[str, ...] = ()
    setup: Json = None

    @property
    def records(self) -> Path:
        return self.store.home / "pool"

    def kept(self, run_id: str) -> Path:
        """Where the files lie that a run's agents wrote and its patches lack."""
        return self.directory.with_name(f"{self.directory.name}.kept") / run_id

    def allocating(self) -> Lock:
        self.records.mkdir(exist_ok=True)
        return Lock(self.records / "lock")

    def lease(
        self, tree: str, owner: str | None = None, fill: Callable[[Index], None] | None = None, wish: Path | None = None
    ) -> Worktree:
        """A worktree that holds `tree`.

        With an `owner`, the lease lasts until it is released, crash or no crash, and asking again gives
        the same worktree untouched, on the base that it had. Without one, it ends with this process.
        `fill` puts earlier work in it, as part of the reset. `wish` is the path to take if it is free.
        """
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        slot, lock = self._claim(owner, wish)
        record = slot.load()
        if owner and record.base and is_directory(slot.index.directory):
            if record.home != str(self.store.home):
                self._reconnect(slot)
                slot.save(replace(record, home=str(self.store.home)))
            return self._worktree(slot, None, resumed=True)
        try:
            self._reset(slot, replace(record, base=None), tree, fill)
        except BaseException:
            slot.clear()
            if lock:
                lock.release()
            raise
        return self._worktree(slot, lock, resumed=False)

    def holds(self, owner: str) -> bool:
        """Whether `lease` would give that owner its worktree as it left it."""
        slots = ((slot, slot.load()) for slot in self.slots())
        return any(r.owner == owner and r.base and is_directory(slot.index.directory) for slot, r in slots)

    def hand_over(self, owner: str, heir: str) -> None:
        with self.allocating():
            for slot in self.slots():
                if (record := slot.load()).owner == owner:
                    slot.save(replace(record, owner=heir))

    def held(self, prefix: str) -> list[Worktree]:
        """The unreleased worktrees whose owner starts with `prefix`. None of them may be mid-`lease`."""
        with self.allocating():
            slots = [slot for slot in self.slots() if (owner := slot.load().owner) and owner.startswith(prefix)]
            for slot in slots:
                if not (slot.load().base and is_directory(slot.index.directory)):
                    slot.clear()  # its reset never finished, or its files are gone: nothing to save
            return [self._worktree(slot, None, resumed=True) for slot in slots if slot.load().owner]

    def slots(self) -> list[Slot]:
        return [Slot(self, number) for number in sorted(int(file.stem) for file in self.records.glob("*.json"))]

    def _claim(self, owner: str | None, wish: Path | None) -> tuple[Slot, Lock | None]:
        with self.allocating():
            for slot in self.slots() if owner else ():
                if slot.load().owner == owner:
                    return slot, None
            for number in itertools.chain([int(wish.name)] if wish else [], itertools.count()):
                slot = Slot(self, number)
                lock = Lock(slot.file("lock"))
                if slot.load().owner is None and lock.try_acquire():
                    break
            if owner is None:
                return slot, lock
            try:
                slot.save(replace(slot.load(), owner=owner, base=None))
            finally:
                lock.release()
            return slot, None

    def _reset(self, slot: Slot, record: _Record, tree: str, fill: Callable[[Index], None] | None) -> None:
        index = slot.index
        if record.set_up and not self._still_set_up(index, record):
            record = replace(record, set_up=None)
        repository = reset_files(index, tree, self.keep, meanwhile=lambda: self._prepare(slot, tree))
        copied = copy_included(self.store, index.directory)
        lay_overlays(self.store.root, index.directory, wanted=not self.setup)
        build_repository(index, repository)
        record = replace(record, copied_at={path: _modified_at(index.directory, path) for path in copied})
        if fill:
            fill(index)
            self._reconnect(slot)
            record = replace(record, set_up=record.set_up if self._still_set_up(index, record) else None)
        if record.owner:
            sync_path(index.file)
        wanted = self._setup_inputs(index)
        # A setup that is begun and never finished spoils the one before it.
        set_up = wanted if record.set_up == wanted else None
        record = replace(record, generated=[], home=str(self.store.home))
        slot.save(replace(record, base=tree, copied=copied, wanted=wanted, set_up=set_up))

    def _reconnect(self, slot: Slot) -> None:
        """Point a worktree that was made for a repository in another place at this one's objects and packages."""
        directory = slot.index.directory
        file = directory / _ALTERNATES
        if is_directory(file.parent) and not obstacle(directory, _ALTERNATES):
            remove(file)
            file.write_bytes(alternates(self.store))
        lay_overlays(self.store.root, directory, wanted=not self.setup)

    def _prepare(self, slot: Slot, tree: str) -> dict[str, bytes]:
        """The part of a reset that leaves the worktree alone. Gives the files for its `.git`."""
        self.store.pin("pool", tree, name=str(slot.number))
        ignored = ignore_rules(self.store)
        slot.file("ignore").write_bytes(ignored)
        kept = "".join(f"{pattern}\n" for pattern in self.keep).encode()
        return repository_files(self.store, tree, ignored + kept)

    def _still_set_up(self, index: Index, record: _Record) -> bool:
        installed = (index.directory / name for name in (".", *record.installed))
        if not all(map(is_directory, installed)):
            return False
        # Whoever changed a lock file may have installed from it. Installers also rewrite it unchanged.
        return not index.mending(lambda: index.git.run("diff-files", "--patch", "--", *_LOCK_FILES))

    def _setup_inputs(self, index: Index) -> str | None:
        if not self.setup:
            return None
        rows = index.git.paths("ls-files", "-z", "--stage", "--", *_LOCK_FILES)
        return digest([self.setup, self.keep, rows])

    def _worktree(self, slot: Slot, lock: Lock | None, *, resumed: bool) -> Worktree:
        record = slot.load()
        assert record.base is not None
        needs_setup = record.wanted is not None and record.set_up != record.wanted
        return Worktree(slot.index.directory, record.base, record.owner, resumed, needs_setup, slot, lock)
