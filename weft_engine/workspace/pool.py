"""Worktrees that are leased, reset and used again.

Only the files lie in the pool's directory. Each slot's index, record and lock lie in Weft's home, out of
an agent's reach, so nothing that it does to the worktree's `.git` can hide its work or mislead a reset.
"""

from __future__ import annotations

import itertools
import json
import os
import shutil
from dataclasses import asdict, field, replace
from pathlib import Path

from weft_engine.values.disk import replace_file, sync_path
from weft_engine.values.errors import StepError
from weft_engine.values.frozen import frozen
from weft_engine.values.wire import Json, digest
from weft_engine.workspace.git import MOST_PATHSPECS, spell
from weft_engine.workspace.includes import copy_included, environments, included
from weft_engine.workspace.indexes import Index
from weft_engine.workspace.locks import Lock
from weft_engine.workspace.notes import Notes
from weft_engine.workspace.overlap import both
from weft_engine.workspace.overlays import lay_overlays
from weft_engine.workspace.patches import Patch, between
from weft_engine.workspace.paths import is_directory
from weft_engine.workspace.resetting import build_repository, ignore_rules, repository_files, reset_files
from weft_engine.workspace.store import Store

# Pathspecs, whose star also crosses directories. Manifests count too, for projects that commit no lock file.
_LOCK_FILES = (
    *("*.lock", "*.lockb", "*.lockfile", "*-lock.json", "*.lock.json", "*-lock.yaml", "*.lock.yaml"),
    *("*requirements*.txt", "*go.sum", "*go.mod", "*pyproject.toml", "*package.json", "*npm-shrinkwrap.json"),
)


@frozen
class Capture:
    """`left_out` names what the patch lacks: large or unreadable files, virtual environments, a change of case."""

    patch: Patch
    left_out: tuple[str, ...]


@frozen
class _Record:
    """`base` is set once a reset is complete. `wanted` and `set_up` describe what the setup depends on."""

    owner: str | None = None
    base: str | None = None
    copied: list[str] = field(default_factory=list)
    wanted: str | None = None
    set_up: str | None = None
    installed: list[str] = field(default_factory=list)


@frozen
class Slot:
    pool: Pool
    number: int

    def file(self, kind: str) -> Path:
        return self.pool.records / f"{self.number}.{kind}"

    @property
    def index(self) -> Index:
        return Index(self.pool.store, self.pool.directory / str(self.number), self.file("index"))

    def load(self) -> _Record:
        try:
            return _Record(**json.loads(self.file("json").read_bytes()))
        except (FileNotFoundError, ValueError):  # only a scratch lease's record can be torn
            return _Record()

    def save(self, record: _Record) -> None:
        owned = bool(record.owner or self.load().owner)
        replace_file(self.file("json"), json.dumps(asdict(record)).encode(), durable=owned)

    def clear(self) -> None:
        self.save(_Record())


@frozen
class Worktree:
    """A leased worktree. `resumed` says that it is as an earlier holder with the same owner left it."""

    path: Path
    base: str
    owner: str | None
    resumed: bool
    needs_setup: bool
    _slot: Slot = field(repr=False)
    _lock: Lock | None = field(repr=False)

    def mark_set_up(self) -> None:
        record = self._record()
        names = (pattern.strip("/") for pattern in self._slot.pool.keep)
        installed = [name for name in names if is_directory(self.path / name)]
        self._slot.save(replace(record, set_up=record.wanted, installed=installed))

    def capture(self, since: str | None = None) -> Capture:
        """The worktree's files as a patch against its base, or against the tree `since`."""
        store, copied = self._slot.pool.store, self._record().copied
        index = self._slot.index
        touched, searched = both(index.touched, self._search)
        new, respelled = searched
        touched, apart = touched.difference(copied), environments(new)
        new = {path for path in new.difference(copied) if not path.startswith(apart)}
        found = index.sort(touched | (new - included(store, new)))
        files = found.files | (found.large & touched)
        tree = self.base
        if replaced := files | (touched - found.unreadable):
            # An index of the changes alone, so that the slot's own goes on describing the base.
            tree = store.grafted(self.base, replaced, lambda empty: replace(index, file=empty).add(files))
        left_out = sorted({*apart, *(found.large - files), *found.unreadable, *respelled})
        return Capture(between(store, since or self.base, tree), tuple(left_out))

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
            raise StepError(f"The worktree {self.path} was released or removed.", "Run the step again.")
        return record

    def _search(self) -> tuple[set[str], list[str]]:
        """The new files, and the names that differ from known ones only in a way that git cannot see here."""
        if notes := Notes.load(self._slot.index.file):
            strays = list(itertools.islice(notes.outline.strays(str(self.path)), MOST_PATHSPECS + 1))
            ignores_case = strays and os.path.lexists(self.path / ".GIT")
            respelled = [spell(os.fsencode(path)) for path in notes.outline.respelled(strays)] if ignores_case else []
            few = len(strays) <= MOST_PATHSPECS
            return self._new_files([f":(literal){path}" for path in strays] if few else ["."]), respelled
        return self._new_files(["."]), []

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


@frozen
class Pool:
    """`keep` holds `.gitignore` patterns for what a reset leaves; `setup` is the setup command, if any."""

    store: Store
    directory: Path
    keep: tuple[str, ...] = ()
    setup: Json = None

    @property
    def records(self) -> Path:
        return self.store.home / "pool"

    def allocating(self) -> Lock:
        self.records.mkdir(exist_ok=True)
        return Lock(self.records / "lock")

    def lease(self, tree: str, owner: str | None = None) -> Worktree:
        """A worktree that holds `tree`.

        With an `owner`, the lease lasts until it is released, crash or no crash, and asking again gives
        the same worktree untouched, on the base that it had. Without one, it ends with this process.
        """
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        slot, lock = self._claim(owner)
        record = slot.load()
        if owner and record.base and is_directory(slot.index.directory):
            return self._worktree(slot, None, resumed=True)
        try:
            self._reset(slot, replace(record, base=None), tree)
        except BaseException:
            slot.clear()
            if lock:
                lock.release()
            raise
        return self._worktree(slot, lock, resumed=False)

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

    def _claim(self, owner: str | None) -> tuple[Slot, Lock | None]:
        with self.allocating():
            for slot in self.slots() if owner else ():
                if slot.load().owner == owner:
                    return slot, None
            for number in itertools.count():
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

    def _reset(self, slot: Slot, record: _Record, tree: str) -> None:
        index = slot.index
        if record.set_up and not self._still_set_up(index, record):
            record = replace(record, set_up=None)
        repository = reset_files(index, tree, self.keep, meanwhile=lambda: self._prepare(slot, tree))
        copied = copy_included(self.store, index.directory)
        lay_overlays(self.store.root, index.directory, wanted=not self.setup)
        build_repository(index, repository)
        if record.owner:
            sync_path(index.file)
        wanted = self._setup_inputs(index)
        # A setup that is begun and never finished spoils the one before it.
        set_up = wanted if record.set_up == wanted else None
        slot.save(replace(record, base=tree, copied=copied, wanted=wanted, set_up=set_up))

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
