"""The pool of worktrees, which are leased, reset and used again."""

from __future__ import annotations

import itertools
import os
import shutil
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from weft_engine.config.deny_rules import DenyRules
from weft_engine.errors import HaltError, StepError
from weft_engine.git.patches.tree_diff import TreeDiff, between
from weft_engine.git.paths import is_directory
from weft_engine.git.store.indexes import Index
from weft_engine.git.store.untracked import environments, included
from weft_engine.git.wrapper import MOST_PATHSPECS, native, nul_separated, on_disk, spell
from weft_engine.util.threads import Lock, both
from weft_engine.worktrees.ignored import files_below
from weft_engine.worktrees.mirror import Mirror
from weft_engine.worktrees.slots import PoolSettings, Slot, SlotRecord, modified_at, outer_folder
from weft_engine.worktrees.sweep import kept_by


class WorktreeGone(StepError):
    """The worktree was released, or someone has removed its directory."""


@dataclass(frozen=True)
class Capture:
    """The changes found in a worktree: a patch, and the paths that the patch leaves out.

    Attributes:
        left_out: Large or unreadable files, virtual environments, and names that changed only in letter case.
        unfit: The large or unreadable files among those.
        ignored: New files that git ignores, except those in caches. It also includes `private`.
        private: Edited copies of the user's ignored files, and what `.worktreeinclude` names. They may hold keys.
    """

    patch: TreeDiff
    left_out: tuple[str, ...]
    unfit: tuple[str, ...]
    ignored: tuple[str, ...]
    private: tuple[str, ...]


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

    @property
    def mirror(self) -> Mirror:
        """Its copies of the checkout's ignored files."""
        return self._slot.mirror

    def unknown_files(self) -> list[str]:
        """Return the files that the base tree lacks, except caches, what a reset keeps, and unedited ignored files."""
        return self._files_at(self._strays())

    def unknown_places(self) -> set[str]:
        """Return the files and folders in the worktree that its base tree lacks, spelled as the OS gives them."""
        return {*self._strays(), *self.mirror.roots}

    def withhold_denied(self) -> None:
        """Remove its copies of the ignored files that the user's deny rules keep agents from reading."""
        with suppress(HaltError):  # the rules cannot be parsed, and so no agent starts
            if self.mirror.files and (denied := DenyRules(self._slot.pool.store.root, self.path)).rules:
                self.mirror.withhold(lambda path: bool(denied.against("Read", path)))

    def begin_install(self) -> None:
        """Prepare for an installer to change the worktree's packages.

        Files shared with other worktrees become private copies, and the next reset is told to drop the packages.
        """
        self._slot.save(replace(self._record(), patched_packages=True))
        self.mirror.unshare()

    def mark_built(self, before: Collection[str]) -> None:
        """Keep what an install or a build did out of the patch. `before` is what `unknown_files` gave until then.

        Edits to tracked files are reverted. New files are deleted, or recorded as generated if git ignores them.
        """
        record, index = self._record(), self._slot.index
        if touched := index.touched().difference(record.copied):
            index.git.run("checkout-index", "--force", "-u", "-z", "--stdin", stdin=nul_separated(touched))
        new, _, unknown = self._find_untracked()
        generated = set(unknown).difference(before)
        for path in generated.intersection(new):  # git does not ignore it, as with a new lock file
            on_disk(self.path, path).unlink()
        generated -= new
        self._slot.save(replace(record, generated=sorted(generated.union(record.generated))))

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
        touched.update(respelled.values())
        new = {path for path in new.union(respelled) if native(path) not in self.mirror.files}
        hidden = set(unknown).difference(new, copied, record.generated)
        touched, venvs = touched.difference(copied), environments(new)
        new = {path for path in new.difference(copied) if not path.startswith(venvs)}
        private = included(store, new | hidden) | {path for path in hidden if native(path) in self.mirror.files}
        private |= {path for path, time in record.copied_at.items() if modified_at(self.path, path) != time}
        found, ignored = (
            index.sort(touched.difference(respelled.values()) | (new - private)),
            index.sort(hidden | private),
        )
        files = found.files | (found.large & touched)
        tree = self._tree_with(files, gone=touched - found.unreadable)
        unfit = (found.large - files) | found.unreadable
        return Capture(
            between(store, since or self.base, tree),
            left_out=tuple(sorted({*venvs, *unfit})),
            unfit=tuple(path for path in unfit if os.path.isfile(on_disk(self.path, path))),  # noqa: PTH113
            ignored=tuple(ignored.files | ignored.large),
            private=tuple(private),
        )

    def patch_adding(self, paths: Collection[str]) -> TreeDiff:
        """Return a patch that adds only these files, whether git ignores them or not."""
        return between(self._slot.pool.store, self.base, self._tree_with(self._slot.index.sort(paths).files, set()))

    def _tree_with(self, files: set[str], gone: set[str]) -> str:
        """Return the base tree with `files` as they are on disk, and without the other paths in `gone`."""
        return self._slot.index.edited(self.base, files, gone)

    def release(self) -> None:
        """Return the worktree to the pool. Its changes are lost, so call `capture` first. A second call is harmless."""
        if self._lock:
            try:
                if self._lock.held:
                    self.withhold_denied()  # an agent in another worktree can read this one
            finally:
                self._lock.release()
            return
        with self._slot.pool.allocating():
            record = self._slot.load()
            if record.owner == self.owner:
                self._slot.save(replace(record, owner=None, base=None))

    def _record(self) -> SlotRecord:
        record = self._slot.load()
        if (record.owner, record.base) != (self.owner, self.base) or not is_directory(self.path):
            raise WorktreeGone(f"The worktree {self.path} was released or removed.", "Run the step again.")
        return record

    def _find_untracked(self) -> tuple[set[str], dict[str, str], list[str]]:
        """Return the new files that git does not ignore, the old name of each file renamed in case alone, and all
        untracked files. The second is empty unless the file system ignores case, where git cannot see such a rename.
        """
        strays = self._strays()
        few = len(strays) <= MOST_PATHSPECS
        new = self._new_files([f":(literal){path}" for path in strays] if few else ["."])
        unknown = self._files_at(strays)
        ignores_case = unknown and os.path.lexists(self.path / ".GIT")
        respelled = self._slot.outline().respelled(map(native, unknown)) if ignores_case else {}
        return new, {spell(os.fsencode(now)): spell(os.fsencode(old)) for now, old in respelled.items()}, unknown

    def _strays(self) -> list[str]:
        return list(self._slot.outline().strays(str(self.path)))

    def _files_at(self, places: Collection[str]) -> list[str]:
        is_kept, mirror = kept_by(self._slot.pool.keep), self.mirror
        found = files_below(self.path, places, lambda path: path in mirror.own or is_kept(path)) if places else ()
        return [spell(os.fsencode(path)) for path in found if not mirror.is_faithful(path)]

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
class Pool(PoolSettings):
    """The worktrees of one repository, which it leases to steps."""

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
                slot.reconnect()
                slot.save(replace(record, home=str(self.store.home)))
            return self._worktree(slot, None, resumed=True)
        try:
            slot.reset(replace(record, base=None), tree, fill)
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
            for number in itertools.chain([int(outer_folder(wish).stem)] if wish else [], itertools.count()):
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

    def _worktree(self, slot: Slot, lock: Lock | None, *, resumed: bool) -> Worktree:
        record = slot.load()
        assert record.base is not None
        needs_setup = record.wanted is not None and record.set_up != record.wanted
        return Worktree(slot.index.directory, record.base, record.owner, resumed, needs_setup, slot, lock)
