"""The pool of worktrees, which are leased, reset and used again.

A slot is one numbered place in the pool: a worktree, with its git index, a JSON record and a lock. Only the worktree
lies in the pool's directory. The rest lies in Weft's home, out of an agent's reach, so nothing that an agent does to
the worktree's `.git` can hide its work or mislead a reset.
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

# The files whose change makes the setup command run again. These are git pathspecs, so `*` also matches `/`. Manifests
# count too, for projects that commit no lock file.
_LOCK_FILES = (
    *("*.lock", "*.lockb", "*.lockfile", "*-lock.json", "*.lock.json", "*-lock.yaml", "*.lock.yaml"),
    *("*requirements*.txt", "*go.sum", "*go.mod", "*pyproject.toml", "*package.json", "*npm-shrinkwrap.json"),
)
_ALTERNATES = ".git/objects/info/alternates"


class WorktreeGone(StepError):
    """The worktree was released, or someone has removed its directory."""


@dataclass(frozen=True)
class Capture:
    """The changes found in a worktree: a patch, and the paths that the patch leaves out.

    Attributes:
        left_out: Large or unreadable files, virtual environments, and names that changed only in letter case.
        unfit: The large or unreadable files among those.
        ignored: New files that git ignores, except those in caches. It also includes `private`.
        private: New and changed files that `.worktreeinclude` names, which may hold keys.
    """

    patch: TreeDiff
    left_out: tuple[str, ...]
    unfit: tuple[str, ...]
    ignored: tuple[str, ...]
    private: tuple[str, ...]


@dataclass(frozen=True)
class _SlotRecord:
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


def _load(file: Path) -> _SlotRecord:
    try:
        return _SlotRecord(**json.loads(file.read_bytes()))
    except (FileNotFoundError, ValueError):  # only the record of a lease without an owner can be half written
        return _SlotRecord()


def _modified_at(directory: Path, path: str) -> int:
    place = on_disk(directory, path)
    return place.lstat().st_mtime_ns if os.path.lexists(place) else 0


def owners_in(home: Path) -> list[str]:
    """Return the owners of all leased worktrees in the pool of the Weft home `home`."""
    return [owner for file in home.glob("pool/*.json") if (owner := _load(file).owner)]


def leased_in(home: Path, directory: Path, owner: str, base: str) -> Path | None:
    """Return the worktree that `owner` holds on `base` in another repository's pool, without changing that pool."""
    for file in home.glob("pool/*.json"):
        if ((record := _load(file)).owner, record.base) == (owner, base) and is_directory(directory / file.stem):
            return directory / file.stem
    return None


@dataclass(frozen=True)
class Slot:
    """One numbered place in the pool, with the files that describe its worktree."""

    pool: Pool
    number: int

    def file(self, kind: str) -> Path:
        """Return the path of one of the slot's files: "json", "index", "lock" or "ignore"."""
        return self.pool.records / f"{self.number}.{kind}"

    @property
    def index(self) -> Index:
        return Index(self.pool.store, self.pool.directory / str(self.number), self.file("index"))

    def load(self) -> _SlotRecord:
        return _load(self.file("json"))

    def save(self, record: _SlotRecord) -> None:
        """Replace the record. It is flushed to disk only if the slot has or had an owner."""
        owned = bool(record.owner or self.load().owner)
        replace_file(self.file("json"), json.dumps(asdict(record)).encode(), durable=owned)

    def clear(self) -> None:
        """Free the slot, and forget what its worktree holds."""
        self.save(_SlotRecord())


@dataclass(frozen=True)
class Worktree:
    """A leased worktree. `resumed` is true if it was not reset, but is as the same owner left it earlier."""

    path: Path
    base: str
    owner: str | None
    resumed: bool
    needs_setup: bool
    _slot: Slot = field(repr=False)
    _lock: Lock | None = field(repr=False)

    def unknown_files(self) -> list[str]:
        """Return the files that the base tree lacks, except caches and what a reset keeps."""
        return self._files_at(self._strays()[0])

    def mark_set_up(self, before: Collection[str] = ()) -> None:
        """Record that the setup command has finished. `before` is what `unknown_files` returned before it ran."""
        record = self._record()
        names = (pattern.strip("/") for pattern in self._slot.pool.keep)
        installed = [name for name in names if is_directory(self.path / name)]
        generated = sorted(set(self.unknown_files()).difference(before))
        self._slot.save(replace(record, set_up=record.wanted, installed=installed, generated=generated))

    def capture(self, since: str | None = None) -> Capture:
        """Return the worktree's changes as a patch against its base, or against the tree `since`."""
        store, record, index = self._slot.pool.store, self._record(), self._slot.index
        copied = record.copied
        touched, searched = both(index.touched, self._find_untracked)
        new, respelled, unknown = searched
        hidden = set(unknown).difference(new, copied, record.generated)
        touched, venvs = touched.difference(copied), environments(new)
        new = {path for path in new.difference(copied) if not path.startswith(venvs)}
        private = included(store, new | hidden)
        private |= {path for path, time in record.copied_at.items() if _modified_at(self.path, path) != time}
        found, ignored = index.sort(touched | (new - private)), index.sort(hidden | private)
        files = found.files | (found.large & touched)
        tree = self._tree_with(files, gone=touched - found.unreadable)
        unfit = (found.large - files) | found.unreadable
        return Capture(
            between(store, since or self.base, tree),
            left_out=tuple(sorted({*venvs, *unfit, *respelled})),
            unfit=tuple(path for path in unfit if os.path.isfile(on_disk(self.path, path))),  # noqa: PTH113
            ignored=tuple(ignored.files | ignored.large),
            private=tuple(private),
        )

    def patch_adding(self, paths: Collection[str]) -> TreeDiff:
        """Return a patch that adds only these files, whether git ignores them or not."""
        return between(self._slot.pool.store, self.base, self._tree_with(self._slot.index.sort(paths).files, set()))

    def _tree_with(self, files: set[str], gone: set[str]) -> str:
        """Return the base tree with `files` as they are on disk, and without the other paths in `gone`."""
        index = self._slot.index
        if not (files or gone):
            return self.base
        # Use a separate index for the changes, so that the slot's own index still describes the base.
        return index.store.grafted(self.base, files | gone, lambda empty: replace(index, file=empty).add(files))

    def release(self) -> None:
        """Return the worktree to the pool. Its changes are lost, so call `capture` first. A second call is harmless."""
        if self._lock:
            self._lock.release()
            return
        with self._slot.pool.allocating():
            record = self._slot.load()
            if record.owner == self.owner:
                self._slot.save(replace(record, owner=None, base=None))

    def _record(self) -> _SlotRecord:
        record = self._slot.load()
        if (record.owner, record.base) != (self.owner, self.base) or not is_directory(self.path):
            raise WorktreeGone(f"The worktree {self.path} was released or removed.", "Run the step again.")
        return record

    def _find_untracked(self) -> tuple[set[str], list[str], list[str]]:
        """Return the new files that git does not ignore, the names changed only in case, and all untracked files."""
        strays, respelled = self._strays()
        few = len(strays) <= MOST_PATHSPECS
        new = self._new_files([f":(literal){path}" for path in strays] if few else ["."])
        unknown = self._files_at(set(strays).difference(respelled))
        return new, [spell(os.fsencode(path)) for path in respelled], unknown

    def _strays(self) -> tuple[list[str], list[str]]:
        """Return the untracked paths, and those of them that are a tracked path in another letter case.

        The second list is empty unless the file system ignores case, where git cannot see such a rename.
        """
        index = self._slot.index
        notes = ResetNotes.load(index.file)
        outline = notes.outline if notes else Outline(sorted(os.fsdecode(index.names()).split("\0")[:-1]), {})
        strays = list(outline.strays(str(self.path)))
        return strays, outline.respelled(strays) if strays and os.path.lexists(self.path / ".GIT") else []

    def _files_at(self, places: Collection[str]) -> list[str]:
        found = files_below(self.path, places, kept_by(self._slot.pool.keep)) if places else ()
        return [spell(os.fsencode(path)) for path in found]

    def _new_files(self, places: list[str]) -> set[str]:
        """List the untracked files under these pathspecs that are neither ignored nor kept by a reset."""
        index = self._slot.index
        if not places:
            return set()
        rules = ("--exclude-per-directory=.gitignore", f"--exclude-from={self._slot.file('ignore')}")
        kept = (f"--exclude={pattern}" for pattern in self._slot.pool.keep)
        listing = ("ls-files", "-z", "--others", *rules, *kept, "--", *places)
        found = set(index.git.paths(*listing))
        with index.store.scratch() as scratch:
            probe = replace(index, file=scratch / "index")
            # Git does not look inside a repository that the agent made or cloned until the index has a path in it. So
            # add a placeholder path to a copy of the index, and list again.
            while nested := {path for path in found if path.endswith("/")}:
                placeholders = {f"{path}.weft": f"100644 {index.store.write([b''])[0]}" for path in nested}
                if not probe.file.exists():
                    shutil.copy2(index.file, probe.file)
                index.store.stage(probe.git, placeholders)
                found = set(probe.git.paths(*listing)) - nested
        return found


@dataclass(frozen=True)
class Pool:
    """The worktrees of one repository, which lie in `directory`.

    `keep` holds `.gitignore` patterns for what a reset leaves in place, such as `node_modules`. `setup` is the command
    that prepares a worktree, if there is one.
    """

    store: ObjectStore
    directory: Path
    keep: tuple[str, ...] = ()
    setup: Json = None

    @property
    def records(self) -> Path:
        return self.store.home / "pool"

    def kept(self, run_id: str) -> Path:
        """Return the folder for files that a run's agents wrote but that its patches leave out."""
        return self.directory.with_name(f"{self.directory.name}.kept") / run_id

    def allocating(self) -> Lock:
        """Return the lock to hold while choosing a slot or changing its owner."""
        self.records.mkdir(exist_ok=True)
        return Lock(self.records / "lock")

    def lease(
        self, tree: str, owner: str | None = None, fill: Callable[[Index], None] | None = None, wish: Path | None = None
    ) -> Worktree:
        """Return a worktree that holds `tree`.

        With an `owner`, the lease lasts until it is released, even across a crash, and asking again returns the same
        worktree untouched, on the base that it had. Without one, the lease ends with this process. `fill` is called
        during the reset, to put earlier work back in. `wish` is the path to use if it is free.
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
        """Return whether `lease` would give this owner its worktree back as it left it."""
        slots = ((slot, slot.load()) for slot in self.slots())
        return any(r.owner == owner and r.base and is_directory(slot.index.directory) for slot, r in slots)

    def hand_over(self, owner: str, heir: str) -> None:
        """Transfer the lease of `owner` to `heir`, leaving the worktree as it is."""
        with self.allocating():
            for slot in self.slots():
                if (record := slot.load()).owner == owner:
                    slot.save(replace(record, owner=heir))

    def held(self, prefix: str) -> list[Worktree]:
        """Return the leased worktrees whose owner starts with `prefix`. Do not call it while one is being leased."""
        with self.allocating():
            slots = [slot for slot in self.slots() if (owner := slot.load().owner) and owner.startswith(prefix)]
            for slot in slots:
                if not (slot.load().base and is_directory(slot.index.directory)):
                    slot.clear()  # its reset never finished, or its files are gone: nothing to save
            return [self._worktree(slot, None, resumed=True) for slot in slots if slot.load().owner]

    def slots(self) -> list[Slot]:
        """Return every slot that has a record, in order of number."""
        return [Slot(self, number) for number in sorted(int(file.stem) for file in self.records.glob("*.json"))]

    def _claim(self, owner: str | None, wish: Path | None) -> tuple[Slot, Lock | None]:
        """Return the owner's slot, or else take a free one. A lease without an owner also gets the slot's held lock."""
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

    def _reset(self, slot: Slot, record: _SlotRecord, tree: str, fill: Callable[[Index], None] | None) -> None:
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
        # Forget an outdated setup now: if the next one stops half way, the earlier one is no longer intact.
        set_up = wanted if record.set_up == wanted else None
        record = replace(record, generated=[], home=str(self.store.home))
        slot.save(replace(record, base=tree, copied=copied, wanted=wanted, set_up=set_up))

    def _reconnect(self, slot: Slot) -> None:
        """Point the worktree at this repository's objects and packages, if it was made for one in another place."""
        directory = slot.index.directory
        file = directory / _ALTERNATES
        if is_directory(file.parent) and not obstacle(directory, _ALTERNATES):
            remove(file)
            file.write_bytes(alternates(self.store))
        lay_overlays(self.store.root, directory, wanted=not self.setup)

    def _prepare(self, slot: Slot, tree: str) -> dict[str, bytes]:
        """Do the part of a reset that does not touch the worktree. Return the files to write into its `.git`."""
        self.store.pin("pool", tree, name=str(slot.number))
        ignored = ignore_rules(self.store)
        slot.file("ignore").write_bytes(ignored)
        kept = "".join(f"{pattern}\n" for pattern in self.keep).encode()
        return repository_files(self.store, tree, ignored + kept)

    def _still_set_up(self, index: Index, record: _SlotRecord) -> bool:
        """Return whether what the last setup installed is still there, and no lock file was edited since."""
        installed = (index.directory / name for name in (".", *record.installed))
        if not all(map(is_directory, installed)):
            return False
        # Whoever changed a lock file may have installed from it. Compare contents, because installers also rewrite lock
        # files without changing them.
        return not index.mending(lambda: index.git.run("diff-files", "--patch", "--", *_LOCK_FILES))

    def _setup_inputs(self, index: Index) -> str | None:
        """Return a digest of everything that the setup's result depends on, or None if there is no setup."""
        if not self.setup:
            return None
        rows = index.git.paths("ls-files", "-z", "--stage", "--", *_LOCK_FILES)
        return digest([self.setup, self.keep, rows])

    def _worktree(self, slot: Slot, lock: Lock | None, *, resumed: bool) -> Worktree:
        record = slot.load()
        assert record.base is not None
        needs_setup = record.wanted is not None and record.set_up != record.wanted
        return Worktree(slot.index.directory, record.base, record.owner, resumed, needs_setup, slot, lock)
