"""One execution's way to the repository: its hash, its lock, its stored patches and its worktrees."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol

from weft_engine.config.places import Places
from weft_engine.config.settings import Config
from weft_engine.errors import StepError
from weft_engine.git.patches import landing, merging
from weft_engine.git.patches.applied import still_applied
from weft_engine.git.patches.secrets import seal, unseal
from weft_engine.git.patches.tree_diff import TreeDiff
from weft_engine.git.store import pins, snapshots
from weft_engine.git.store.object_store import ObjectStore
from weft_engine.git.wrapper import GitError
from weft_engine.journal import outcomes
from weft_engine.journal.memos import LaterVerdict, Memo
from weft_engine.journal.records import Record
from weft_engine.journal.writer import Journal
from weft_engine.replay.lifecycle import LiveStep
from weft_engine.steps.patches.replacing import replaced_by
from weft_engine.util.disk import disk_fault
from weft_engine.util.threads import to_completion
from weft_engine.values.patches import CheckResult
from weft_engine.worktrees.ownership import worktree_folder
from weft_engine.worktrees.pool import Pool, Worktree

_A_MOMENT = 0.05
_LOCK_POLL = 0.01
_MOST_NAMED = 20


@dataclass(frozen=True)
class Base:
    """Where a step in a worktree starts: `tree`, which is `since` with its patches applied."""

    since: str
    tree: str
    conflicts: tuple[merging.Conflict, ...]


class RepeatableCheck(Protocol):
    """A check that the engine can run again, when the tree has changed since it passed."""

    async def again(self, live: LiveStep, tree: str | None) -> tuple[CheckResult, LaterVerdict]: ...


class RunRepository:
    def __init__(self, places: Places, config: Config, journal: Journal) -> None:
        self.places = places
        self.config = config
        self.journal = journal
        self.state = journal.state
        # The checks that this execution has met, by record, ready to be run again.
        self.checks: dict[int, RepeatableCheck] = {}
        self._turn = asyncio.Lock()
        self._scanning = asyncio.Lock()
        self._last_mark: tuple[float, float, str | None] = (0, 0, None)

    @cached_property
    def store(self) -> ObjectStore:
        """It blocks the first time."""
        store = ObjectStore.open(self.places.root, self.places.home)
        pins.register(store.home, self.journal.storage)
        return store

    @cached_property
    def pool(self) -> Pool:
        """It blocks the first time."""
        return Pool(self.store, worktree_folder(self.places), self.config.keep, self.config.setup)

    async def mark(self, *, fresh: bool) -> str | None:
        """Steps that ask at about the same time share one look at the files."""
        asked = time.monotonic()
        if not (self.places.root / ".git").exists():
            return None
        async with self._scanning:
            began, ended, mark = self._last_mark
            if began < asked and (fresh or ended < asked - _A_MOMENT):
                began, mark = time.monotonic(), await self._look()
                self._last_mark = began, time.monotonic(), mark
        return mark

    def mark_now(self) -> str | None:
        """As `mark`, only for comparing, and for a caller that cannot await. It blocks."""
        if not (self.places.root / ".git").exists():
            return None
        try:
            return f"{snapshots.fingerprint(self.store)} {self.store.user.resolve('HEAD') or ''}"
        except (GitError, OSError):
            return None

    @asynccontextmanager
    async def locked(self) -> AsyncIterator[None]:
        """Against the other lanes of this run, and against other runs."""
        async with self._turn:
            lock = landing.tree_lock(await asyncio.to_thread(lambda: self.store))
            while not lock.try_acquire():  # a thread that blocked on it could not be cancelled
                await asyncio.sleep(_LOCK_POLL)
            try:
                yield
            finally:
                lock.release()

    def load(self, ref: str) -> TreeDiff:
        return unseal(self.store, self.journal.storage.get_blob(ref), self.journal.secrets)

    def save(self, patch: TreeDiff) -> str:
        """No secret's value is stored. Whether the patch may add one is for the caller to judge."""
        return self.journal.storage.put_blob(seal(self.store, self.state.run_id, patch, self.journal.secrets))

    def removable(self, tree: str, records: Sequence[Record]) -> tuple[list[Record], list[TreeDiff]]:
        """Those of the landings that are in `tree` and come out of it cleanly. It blocks."""
        patches = [self.load(record.landing.landed) for record in records]
        states = still_applied(self.store, tree, patches) if patches else []
        found = [index for index, state in enumerate(states) if state == "present"]
        out = [patches[index] for index in found]
        if out and merging.apply(self.store, tree, [], revert=out).conflicts:
            return [], []
        return [records[index] for index in found], out

    async def base(self, live: LiveStep, on: Sequence[str], without: Sequence[Record], *, clean: bool = True) -> Base:
        """The live tree, less the landings in `without`, plus the patches `on`."""

        landed = outcomes.in_the_tree(self.state)

        def compose(live_tree: str) -> Base:
            taken, out = self.removable(live_tree, without)
            since = merging.apply(self.store, live_tree, [], revert=out).tree if out else live_tree
            patches = [self.load(outcomes.patch_ref(identity)) for identity in on]
            merged = merging.apply(self.store, since, patches) if patches else merging.Merge(since, ())
            still_in = landed - outcomes.patches_of(taken)
            if merged.conflicts and clean and still_in.intersection(on):
                # It has landed, and its lines have been edited since: the tree is the later word.
                patches = [patch for identity, patch in zip(on, patches, strict=True) if identity not in still_in]
                merged = merging.apply(self.store, since, patches)
            if merged.conflicts and clean:
                # The user has edited the same lines since. That is for the landing to sort out.
                try:
                    since, merged = patches[0].base, merging.apply(self.store, patches[0].base, patches)
                except GitError as error:
                    if disk_fault(error):
                        raise
            self.store.pin(self.state.run_id, since)
            if merged.tree != since:
                self.store.pin(self.state.run_id, merged.tree)
            return Base(since, merged.tree, merged.conflicts)

        async with self.locked():  # never half of a landing
            snapshot = await to_completion(snapshots.scan, self.store)
        if snapshot.left_out:
            live.save_at_end(Memo(left_out=snapshot.left_out[:_MOST_NAMED]))
        base = await to_completion(compose, snapshot.tree)
        if base.conflicts and clean:
            names = ", ".join(map(outcomes.patch_namer(self.state), on))
            raise StepError(f"The patches {names} do not apply together: {describe(base.conflicts)}.", code="conflict")
        return base

    @asynccontextmanager
    async def files_of(self, tree: str) -> AsyncIterator[Path]:
        """A folder with the files of `tree`, for reading. No set-up has run in it."""
        leased: list[Worktree] = []  # so that it is released even if this call is cancelled meanwhile
        try:
            await to_completion(lambda: leased.append(self.pool.lease(tree)))
            yield leased[0].path
        finally:
            if leased:
                leased[0].release()

    async def tree_with(self, live: LiveStep, on: Sequence[str]) -> str:
        """The tree that landing these patches would leave."""
        return (await self.base(live, on, replaced_by(self.state, on))).tree

    def tree_now_with(self, on: Sequence[str]) -> str | None:
        """As `tree_with`, only for comparing: `None` if the patches do not apply. It blocks."""
        try:
            tree = snapshots.scan(self.store).tree
            taken, out = self.removable(tree, replaced_by(self.state, on))
            landed = outcomes.in_the_tree(self.state) - outcomes.patches_of(taken)
            patches = [self.load(outcomes.patch_ref(identity)) for identity in on if identity not in landed]
            merged = merging.apply(self.store, tree, patches, revert=out)
        except (GitError, OSError):  # a fresh clone may lack what a patch was made on
            return None
        return None if merged.conflicts else merged.tree

    def return_commits(self) -> None:
        """Put back the run's commits and snapshots that the user's `git gc` has pruned. It blocks."""
        taken = [record.value["ref"] for record in self.state.of_kind("git.snapshot") if record.status == "done"]
        written = self.state.of_kind(*outcomes.KINDS_WITH_FACTS)
        made = [fact["sha"] for record in written for fact in record.git_write.facts or () if fact["sha"]]
        if taken or made:
            self.store.objects.give_back([*taken, *made])

    async def _look(self) -> str | None:
        """A landing merges with the tree that it sees. All else only compares, and asks what became of landed files."""
        merges = any(record.status == "running" for record in self.state.of_kind("integrate"))
        landed = [path for record in outcomes.landings(self.state) for path in record.landing.files]

        def files() -> str:
            return snapshots.scan(store).tree if merges else snapshots.fingerprint(store, landed)

        def commit() -> str | None:
            self.return_commits()  # each step that could name one looks first
            return store.user.resolve("HEAD")

        try:
            store = await asyncio.to_thread(lambda: self.store)
            tree, head = await asyncio.gather(asyncio.to_thread(files), asyncio.to_thread(commit))
        except (GitError, OSError):  # a command may be the very thing that mends the repository, or frees the disk
            return None
        return f"{tree} {head or ''}"


def describe(conflicts: Iterable[merging.Conflict]) -> str:
    return "; ".join(f"{conflict.path} ({conflict.reason})" for conflict in list(conflicts)[:_MOST_NAMED])
