"""What steps use to work with the repository: its tree mark, its lock, stored patches and the worktree pool."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Protocol

from weft_engine.config.places import Places
from weft_engine.config.settings import Config
from weft_engine.errors import StepError
from weft_engine.files.finding import find_through_git
from weft_engine.git.patches import landing, merging
from weft_engine.git.patches.applied import still_applied
from weft_engine.git.patches.secrets import seal, unseal
from weft_engine.git.patches.tree_diff import TreeDiff, diff_in
from weft_engine.git.store import pins, snapshots
from weft_engine.git.store.object_store import ObjectStore
from weft_engine.git.store.trees import LINK, mode
from weft_engine.git.wrapper import GitError, native
from weft_engine.journal import outcomes
from weft_engine.journal.memos import LaterVerdict, Memo, PatchSummary
from weft_engine.journal.records import Record
from weft_engine.journal.store import RunStorage
from weft_engine.journal.writer import Journal
from weft_engine.replay.step import At, LiveStep
from weft_engine.steps.patches.replacing import replaced_by
from weft_engine.util.disk import disk_fault
from weft_engine.util.json_data import printable
from weft_engine.util.threads import to_completion
from weft_engine.values.patches import CheckResult, DiffStats, Patch
from weft_engine.worktrees.ownership import worktree_folder
from weft_engine.worktrees.pool import Pool, Worktree

_MARK_REUSE_SECONDS = 0.05
# For how many seconds landings build on one scan. They check the files that they write, and so can miss only an edit of
# another file, which then counts as made after them.
_LANDING_REUSE_SECONDS = 2.0
_LOCK_POLL = 0.01
_MOST_NAMED = 20


@dataclass(frozen=True)
class Base:
    """Where a step in a worktree starts: `tree`, which is `since` with its patches applied.

    `checkout` is the tree of the user's files, from which both were made.
    """

    since: str
    tree: str
    conflicts: tuple[merging.Conflict, ...]
    checkout: str


@dataclass(frozen=True)
class _Look:
    """One look at the repository: when it `began` and `ended`, and its tree `mark`.

    `snapshot` is there if the files' content was stored too, so that a landing can merge with it.
    """

    began: float = 0
    ended: float = 0
    mark: str | None = None
    snapshot: snapshots.Scan | None = None


class RepeatableCheck(Protocol):
    """A check that the engine can run again, when the tree has changed since it passed."""

    @property
    def required(self) -> bool: ...

    def tolerates(self, result: CheckResult) -> bool: ...

    async def again(self, live: LiveStep, tree: str | None) -> tuple[CheckResult, LaterVerdict]: ...


class RunRepository:
    """One execution's access to the repository, shared by all of its steps."""

    def __init__(self, places: Places, config: Config, journal: Journal) -> None:
        self.places = places
        self.config = config
        self.journal = journal
        self.state = journal.state
        # The checks that this execution has run or replayed, by record id, so that they can be run again.
        self.checks: dict[int, RepeatableCheck] = {}
        # The passes of checks that ran again, by a hash of the command, its sandbox and the tree.
        self.passed_again: dict[str, LaterVerdict] = {}
        # By patch id, the files that the approvals which the workflow has received so far have left out.
        self.withheld: dict[str, set[str]] = {}
        self._turn = asyncio.Lock()
        self._scanning = asyncio.Lock()
        # When the latest scan for a worktree began, and what it found.
        self._last_scan: tuple[float, snapshots.Scan] | None = None
        self._last_look = _Look()
        self._resolving = asyncio.Lock()
        self._trees_at: dict[At, str] = {}

    @cached_property
    def store(self) -> ObjectStore:
        """Weft's own git object store for this repository. The first use blocks."""
        store = ObjectStore.open(self.places.root, self.places.home)
        pins.register(store.home, self.journal.storage)
        return store

    @cached_property
    def pool(self) -> Pool:
        """The repository's pool of worktrees. The first use blocks."""
        return Pool(self.store, worktree_folder(self.places), self.config.keep, self.config.setup)

    async def mark(self, *, fresh: bool) -> str | None:
        """Return the repository's tree mark (see `outcomes.tree_of`), or `None` if it has none.

        Steps that ask at about the same time share one scan of the files. With `fresh`, only a scan that began after
        this call will do.
        """
        return (await self._recent_look(0 if fresh else _MARK_REUSE_SECONDS)).mark

    async def snapshot(self, *, fresh: bool) -> snapshots.Scan:
        """Return the user's files for a running landing to merge with. Unless `fresh`, a recent scan will do."""
        look = await self._recent_look(0 if fresh or not self._last_look.snapshot else _LANDING_REUSE_SECONDS)
        return look.snapshot or await to_completion(snapshots.scan, self.store)  # which raises what went wrong

    async def landing_mark(self) -> str | None:
        """Return the tree mark for a landing to record: that of its `snapshot`, and then that of what it `wrote`."""
        return (await self._recent_look(_LANDING_REUSE_SECONDS)).mark

    async def wrote(self, base: str, after: snapshots.Scan | None) -> None:
        """Bring the latest look up to date, after a write to the files of the tree `base`.

        `after` is what a scan would now find. Without it, or if the look found another tree, the look is dropped.
        """
        async with self._scanning:
            look, self._last_look = self._last_look, _Look()
            if after and look.mark and outcomes.tree_of(look.mark) == base:
                self._last_look = replace(look, mark=look.mark.replace(base, after.tree, 1), snapshot=after)

    def mark_covers(self, mark: str, glob: str) -> bool:
        """Return True if `glob` matches files, and the tree of `mark` holds them all. This blocks.

        Ignored files and links do not count. Nor do braces, since one of their choices may name a file to come.
        """
        paths = [] if "{" in glob else find_through_git(self.places.root, glob)
        with suppress(GitError):
            entries = self.store.around(outcomes.tree_of(mark), paths)
            return bool(paths) and all(path in entries and mode(entries[path]) != LINK for path in paths)
        return False

    def changed_between(self, before: str, after: str) -> list[str]:
        """Return the files that differ between two tree marks, named as globs find them. This blocks."""
        with suppress(GitError):  # The step has run, and its result must not be lost.
            changes = self.store.changes(outcomes.tree_of(before), outcomes.tree_of(after))
            return [printable(native(change.path)) for change in changes]
        return []

    def mark_now(self) -> str | None:
        """Return a tree mark that is only good for comparing, to a caller that cannot await. This blocks."""
        if not (self.places.root / ".git").exists():
            return None
        try:
            return f"{snapshots.fingerprint(self.store)} {self.store.user.resolve('HEAD') or ''}"
        except (GitError, OSError):
            return None

    @asynccontextmanager
    async def locked(self) -> AsyncIterator[None]:
        """Hold the lock on the user's files, which excludes this run's other lanes and other runs."""
        async with self._turn:
            lock = landing.tree_lock(await self._opened())
            async with lock.polled(_LOCK_POLL):
                yield

    def load(self, ref: str) -> TreeDiff:
        """Load a patch from the run's blobs, with any masked secrets put back."""
        return unseal(self.store, self.journal.storage.get_blob(ref), self.journal.secrets)

    def as_approved(self, identity: str) -> TreeDiff:
        """Load the patch with this id, less any files that an approval has left out."""
        return self.load(outcomes.patch_ref(identity)).without(self.withheld.get(identity, ()))

    def approved_files(self, patch: Patch) -> list[str]:
        """Return the files of `patch` that no approval has left out."""
        return [path for path in patch.files if path not in self.withheld.get(patch.id, ())]

    def save(self, patch: TreeDiff) -> str:
        """Store a patch with its secrets masked, and return its ref. The caller decides whether it may add a secret."""
        return self.journal.storage.put_blob(seal(self.store, self.state.run_id, patch, self.journal.secrets))

    def removable(self, tree: str, records: Sequence[Record]) -> tuple[list[Record], list[TreeDiff]]:
        """Return the landings among `records` that can be cleanly undone in `tree`, and their patches. This blocks."""
        patches = [self.load(record.landing.landed) for record in records]
        states = still_applied(self.store, tree, patches) if patches else []
        found = [index for index, state in enumerate(states) if state == "present"]
        out = [patches[index] for index in found]
        if out and merging.apply(self.store, tree, [], revert=out).conflicts:
            return [], []
        return [records[index] for index in found], out

    async def base(self, live: LiveStep, on: Sequence[str], without: Sequence[Record], *, clean: bool = True) -> Base:
        """Compute a worktree's starting tree: the user's files, less the landings in `without`, plus the patches `on`.

        With `clean`, patches that conflict with each other raise `StepError`. Otherwise the conflicts are returned.
        A step that is `at` other files starts from those, in which nothing has landed.
        """
        at = live.call.step.at
        landed, without = (set(), ()) if at else (outcomes.in_the_tree(self.state), without)

        def compose(live_tree: str) -> Base:
            taken, out = self.removable(live_tree, without)
            since = merging.apply(self.store, live_tree, [], revert=out).tree if out else live_tree
            patches = [self.as_approved(identity) for identity in on]
            merged = merging.apply(self.store, since, patches) if patches else merging.Merge(since, ())
            still_in = landed - outcomes.patches_of(taken)
            if merged.conflicts and clean and still_in.intersection(on):
                # A patch has landed and its lines have been edited since, so the user's files take precedence.
                patches = [patch for identity, patch in zip(on, patches, strict=True) if identity not in still_in]
                merged = merging.apply(self.store, since, patches)
            if merged.conflicts and clean:
                # The user has edited the same lines since. Use the patches' own base, and leave that conflict to the
                # landing.
                try:
                    since, merged = patches[0].base, merging.apply(self.store, patches[0].base, patches)
                except GitError as error:
                    if disk_fault(error):
                        raise
            self.store.pin(self.state.run_id, since)
            if merged.tree != since:
                self.store.pin(self.state.run_id, merged.tree)
            return Base(since, merged.tree, merged.conflicts, live_tree)

        start = await (self._tree_at(at) if at else self._users_tree(live))
        base = await to_completion(compose, start)
        if base.conflicts and clean:
            names = ", ".join(map(outcomes.patch_namer(self.state), on))
            raise StepError(f"The patches {names} do not apply together: {describe(base.conflicts)}.", code="conflict")
        return base

    async def _tree_at(self, at: At) -> str:
        """Return the tree for a step that is `at` other files. The user's filters are not run on untrusted ones."""
        async with self._resolving:
            if at not in self._trees_at:
                find = ObjectStore.tree_of if at.untrusted else snapshots.as_committed
                self._trees_at[at] = await to_completion(lambda: find(self.store, at.revision))
        return self._trees_at[at]

    async def _users_tree(self, live: LiveStep) -> str:
        asked = time.monotonic()
        async with self.locked():  # Lock, so as never to see a half-written landing.
            if not self._last_scan or self._last_scan[0] < asked:  # the steps of a fan-out share a scan
                self._last_scan = time.monotonic(), await to_completion(snapshots.scan, self.store)
            snapshot = self._last_scan[1]
        if snapshot.left_out:
            live.save_at_end(Memo(left_out=snapshot.left_out[:_MOST_NAMED]))
        return snapshot.tree

    @asynccontextmanager
    async def files_of(self, tree: str) -> AsyncIterator[Path]:
        """Yield a folder with the files of `tree`, for reading. No set-up command has run in it."""
        leased: list[Worktree] = []  # so that it is released even if this call is cancelled meanwhile
        try:
            await to_completion(lambda: leased.append(self.pool.lease(tree)))
            yield leased[0].path
        finally:
            if leased:
                leased[0].release()

    async def tree_with(self, live: LiveStep, on: Sequence[str]) -> str:
        """Return the tree that landing these patches would leave."""
        return (await self.base(live, on, replaced_by(self.state, on))).tree

    def tree_now_with(self, on: Sequence[str]) -> str | None:
        """Act as `tree_with`, but only for comparing. Return `None` if the patches do not apply. This blocks."""
        try:
            tree = snapshots.scan(self.store).tree
            taken, out = self.removable(tree, replaced_by(self.state, on))
            landed = outcomes.in_the_tree(self.state) - outcomes.patches_of(taken)
            patches = [self.as_approved(identity) for identity in on if identity not in landed]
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

    async def _opened(self) -> ObjectStore:
        return self.store if "store" in vars(self) else await asyncio.to_thread(lambda: self.store)

    async def _recent_look(self, age: float) -> _Look:
        """Return a look that ended at most `age` seconds ago or, with 0, one that began after this call."""
        asked = time.monotonic()
        if not (self.places.root / ".git").exists():
            return _Look()
        async with self._scanning:
            last = self._last_look
            if last.began < asked and (not age or last.ended < asked - age):
                self._last_look = await self._look()
            return self._last_look

    async def _look(self) -> _Look:
        """Scan the files for a tree mark.

        A running landing merges with the tree, so it needs a full snapshot. Otherwise a fingerprint is enough, with the
        content of only the landed files.
        """
        began = time.monotonic()
        merges = any(record.status == "running" for record in self.state.of_kind("integrate"))
        landed = [path for record in outcomes.landings(self.state) for path in record.landing.files]

        def files() -> tuple[str, snapshots.Scan | None]:
            snapshot = snapshots.scan(store) if merges else None
            return snapshot.tree if snapshot else snapshots.fingerprint(store, landed), snapshot

        def commit() -> str | None:
            self.return_commits()  # Any step that could name one of those commits takes a tree mark first.
            return store.user.resolve("HEAD")

        try:
            store = await self._opened()
            (tree, snapshot), head = await asyncio.gather(asyncio.to_thread(files), asyncio.to_thread(commit))
        except (GitError, OSError):  # A command may be the very thing that repairs the repository, or frees the disk.
            return _Look(began, time.monotonic())
        return _Look(began, time.monotonic(), f"{tree} {head or ''}", snapshot)


def patch_from(about: PatchSummary, storage: RunStorage) -> Patch:
    """Return a writer's patch as a workflow or a request has it."""
    return Patch(
        key=about["key"],
        ref=about["ref"],
        files=about["files"],
        stats=DiffStats(**about["stats"]),
        quarantined=about["quarantined"],
        out_of_scope=about["out_of_scope"],
        diff=diff_in(storage.get_blob(about["ref"])),
    )


def describe(conflicts: Iterable[merging.Conflict]) -> str:
    """List conflicts for a message, as `path (reason); path (reason)`."""
    return "; ".join(f"{conflict.path} ({conflict.reason})" for conflict in list(conflicts)[:_MOST_NAMED])
