"""One execution's way to the repository: its hash, its lock, its stored patches and its worktrees."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol

from weft_engine.config.places import Places
from weft_engine.config.settings import Config
from weft_engine.errors import HaltError, StepError
from weft_engine.git.patches import landing, merging
from weft_engine.git.patches.applied import still_applied
from weft_engine.git.patches.secrets import seal, unseal
from weft_engine.git.patches.tree_diff import TreeDiff
from weft_engine.git.store import pins, snapshots
from weft_engine.git.store.indexes import Index
from weft_engine.git.store.object_store import ObjectStore
from weft_engine.git.wrapper import GitError
from weft_engine.journal import outcomes
from weft_engine.journal.memos import LaterVerdict, Memo
from weft_engine.journal.records import Record
from weft_engine.journal.writer import Journal
from weft_engine.processes.commands import run_command
from weft_engine.replay.lifecycle import LiveStep
from weft_engine.steps import setup_gate
from weft_engine.steps.patches.replacing import replaced_by
from weft_engine.util.disk import disk_fault, fault_named_in
from weft_engine.util.environments import redirected
from weft_engine.util.threads import to_completion
from weft_engine.util.variables import environ
from weft_engine.values.patches import CheckResult
from weft_engine.worktrees.ownership import worktree_folder
from weft_engine.worktrees.pool import Pool, Worktree

_A_MOMENT = 0.05
_LOCK_POLL = 0.01
_SETUP_TIMEOUT = 30 * 60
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

    async def lease(
        self,
        live: LiveStep,
        tree: str,
        owner: str | None,
        *,
        set_up: bool = True,
        fill: Callable[[Index], None] | None = None,
        wish: Path | None = None,
    ) -> Worktree:
        """The caller releases it. See `Pool.lease`."""
        if set_up and self.config.setup and not setup_gate.approved(self.places, self.config.setup):
            await live.join(setup_gate.SetupGate.kind)
        leased: list[Worktree] = []
        try:
            await to_completion(lambda: leased.append(self.pool.lease(tree, owner, fill, wish)))
            if set_up and leased[0].needs_setup:
                await self._set_up(leased[0])
        except BaseException:
            if leased and not leased[0].resumed:
                await to_completion(leased[0].release)
            raise
        return leased[0]

    @asynccontextmanager
    async def scratch(self, live: LiveStep, tree: str, *, set_up: bool = True) -> AsyncIterator[Worktree]:
        """A worktree whose changes are thrown away."""
        worktree = await self.lease(live, tree, None, set_up=set_up)
        try:
            yield worktree
        finally:
            worktree.release()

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

    def environment(self, worktree: Worktree) -> dict[str, str]:
        return redirected(environ, self.places.root, worktree.path)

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

    async def _set_up(self, worktree: Worktree) -> None:
        assert self.config.setup is not None
        before = await to_completion(worktree.unknown_files)
        # Installers follow VIRTUAL_ENV, and would point the user's own environment at this worktree.
        environment = {name: value for name, value in environ.items() if name != "VIRTUAL_ENV"}
        try:
            async with asyncio.timeout(_SETUP_TIMEOUT):
                result = await run_command(self.config.setup, worktree.path, environment | {"PWD": str(worktree.path)})
            said = self.journal.secrets.scrub(result.stdout + result.stderr)  # before any of it is cut short
            problem = result.exit_code and f"exited with {result.exit_code}: {said[-1500:]}"
        except OSError as error:
            problem = f"did not finish: {str(error) or 'it timed out'}"
        if problem:
            raise HaltError(
                f"worktree.setup {problem}", "Fix the command in the config, then resume."
            ) from fault_named_in(problem)
        await to_completion(worktree.mark_set_up, before)


def describe(conflicts: Iterable[merging.Conflict]) -> str:
    return "; ".join(f"{conflict.path} ({conflict.reason})" for conflict in list(conflicts)[:_MOST_NAMED])
