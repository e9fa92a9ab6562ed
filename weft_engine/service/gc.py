"""`weft gc`: what may be removed from a repository's store, and why the rest stays."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from weft_engine.config.files import user_config
from weft_engine.config.places import Places
from weft_engine.errors import JournalError, UsageError, WeftError
from weft_engine.git.paths import remove, size_of
from weft_engine.git.store import pins
from weft_engine.git.store.garbage import Compacted, compact
from weft_engine.git.store.object_store import ObjectStore
from weft_engine.journal import outcomes
from weft_engine.journal.files import FileRun, FileStore
from weft_engine.journal.reader import Reader
from weft_engine.journal.state import ENDED, RunState
from weft_engine.reports.status import observe, status_of_run
from weft_engine.schedules.records import Schedules
from weft_engine.service import workers
from weft_engine.service.gc_worktrees import Freed, free_worktrees
from weft_engine.util.durations import seconds
from weft_engine.worktrees.ownership import worktree_folder
from weft_engine.worktrees.pool import Pool
from weft_engine.worktrees.pruning import THROUGH_LINK, prune
from weft_engine.worktrees.run_checkout import RunCheckout
from weft_engine.worktrees.slots import outer_folder

_DISCARDED = ".discarded-"
_IN_USE = "it is in use"


@dataclass(frozen=True)
class Item:
    """A run, a worktree, a run's pins, or files in a workers' store. With no `reason` to keep it, it is freed."""

    kind: Literal["run", "worktree", "pins", "store"]
    name: str
    reason: str | None = None
    bytes: int = 0


@dataclass(frozen=True)
class Collected:
    """What a collection freed and kept. `snapshots` is about the object store, which runs and worktrees share."""

    items: list[Item]
    snapshots: Compacted


def collect(places: Places, older_than: str, *, dry_run: bool) -> Collected:
    """Remove what is older than `older_than` and no longer needed. With `dry_run`, only say what would go."""
    before = time.time() - seconds(older_than, "--older-than")
    collection = _Collection(places, before, dry_run)
    items = list(collection.items())
    snapshots = collection.snapshots(items)
    return Collected([*items, *collection.stores(items)], snapshots)


class _Collection:
    def __init__(self, places: Places, before: float, dry_run: bool) -> None:
        self._places, self._before, self._dry_run = places, before, dry_run
        self._runs = FileStore(places.runs)
        used_git = ObjectStore.was_used(places.root, places.home)
        self._pool = Pool(ObjectStore.open(places.root, places.home), worktree_folder(places)) if used_git else None
        self._pinned = self._pool.store.pinned() - {"pool"} if self._pool else set()
        self._forked_by: dict[str | None, str] = {}
        self._freed: list[Freed] = []
        # The tree as each kept run left it, which its resume compares with.
        self._last_trees: set[str] = set()

    def items(self) -> Iterator[Item]:
        linked = self._places.home.is_symlink() or self._places.runs.is_symlink()
        if not (linked or self._dry_run):
            for leftover in self._places.runs.glob(f"{_DISCARDED}r-*"):
                remove(leftover)
        if self._pool and not linked:
            self._freed = free_worktrees(self._places, self._pool, self._before, dry_run=self._dry_run)
        run_ids = self._runs.run_ids()
        for run_id in run_ids:  # newest first, so a fork comes before its original
            run = FileRun(self._places.runs / run_id)
            item = Item("run", run_id, THROUGH_LINK) if linked or run.directory.is_symlink() else self._run(run)
            yield item
            if run_id in self._pinned:
                yield Item("pins", run_id, item.reason and "its run is kept")
        for group in sorted((self._pinned | pins.registered(self._places.home)).difference(run_ids)):
            reason = THROUGH_LINK if linked else self._reason_to_keep_pins(group)
            if not (reason or self._dry_run):
                self._unpin(group)
            if group in self._pinned:
                yield Item("pins", group, reason)
        if self._pool and not self._places.home.is_symlink():
            for pruned in prune(self._pool, self._before, [one.path for one in self._freed], dry_run=self._dry_run):
                yield Item("worktree", str(pruned.path), pruned.kept, pruned.size)

    def snapshots(self, items: list[Item]) -> Compacted:
        """Delete the git objects in Weft's store that nothing needs once `items` are freed. Return the sizes."""
        if not self._pool:
            return Compacted(0, 0)
        store = self._pool.store
        if any(path.is_symlink() for path in (store.home, store.git_dir, store.objects.own)):
            return Compacted(0, size_of(store.objects.own))
        freed = (item for item in items if not item.reason)
        released = [
            f"pool/{outer_folder(Path(item.name)).stem}" if item.kind == "worktree" else item.name for item in freed
        ]
        with self._pool.allocating():  # a writer's worktree has its record before it has a pin
            spare = store.pins.names("pool") - {str(slot.number) for slot in self._pool.slots()}
            for name in () if self._dry_run else spare:
                store.unpin("pool", name)
        released += [f"pool/{name}" for name in spare]
        return compact(store, self._last_trees, released if self._dry_run else (), dry_run=self._dry_run)

    def stores(self, items: list[Item]) -> Iterator[Item]:
        """Clear each workers' store of the jobs of the runs that are complete or removed, and then of the trees."""
        if not (self._places.home / "workers").is_dir():
            return
        removed = {item.name for item in items if item.kind == "run" and not item.reason}
        kept = {item.name for item in items if item.kind == "run" and item.reason}

        def is_needed(run_id: str, written_at: float) -> bool:
            if run_id in kept:
                return status_of_run(self._runs, run_id) != "complete"
            return run_id not in removed and written_at > self._before  # it may be a library's, or a copy's

        for store, name in {settings.store: name for name, settings in user_config().workers.items()}.items():
            try:
                freed, needed = workers.clear_store(name, self._places.home, is_needed, dry_run=self._dry_run)
            except WeftError as error:
                yield Item("store", store, error.message)
                continue
            yield from [Item("store", store, bytes=freed)] if freed else []
            yield from [Item("store", store, "an unfinished run needs them", needed)] if needed else []

    def _run(self, run: FileRun) -> Item:
        reader = Reader(run)
        try:
            status = observe(reader)
            if reason := self._reason_to_keep(reader.state, status):
                self._forked_by[reader.state.forked_from] = run.id
                if reader.state.tree and status != "complete":
                    self._last_trees.add(outcomes.tree_of(reader.state.tree))
                return Item("run", run.id, reason)
            # Only now, since the lock makes an interrupted run look as if it were running.
            if not run.acquire() or reader.refresh():
                return Item("run", run.id, _IN_USE)
            size = size_of(run.directory)
            if reader.state.on_branch and (checkout := RunCheckout(self._places, reader.state)).exists:
                size += size_of(checkout.path)
                if not self._dry_run:
                    checkout.remove()
            if not self._dry_run:
                self._remove(run)
            return Item("run", run.id, bytes=size)
        except UsageError:
            return Item("run", run.id, "it has not begun")
        except JournalError as error:
            return Item("run", run.id, f"it cannot be read: {error.message}")
        except OSError as error:
            return Item("run", run.id, f"it could not be removed: {error}")
        finally:
            run.release()

    def _reason_to_keep(self, state: RunState, status: str) -> str | None:
        run_id = state.run_id
        if status not in ENDED:
            return f"it is {status}"
        freed = {one.path: one for one in self._freed if one.run_id == run_id}
        if any(one.saved for one in freed.values()):
            return "it has the work that was saved from its worktree"
        if state.updated_at > self._before:
            return "it is recent"
        if keys := outcomes.unlanded(state):
            return f"it has an unlanded patch: {', '.join(keys[:5])}"
        if state.branch_saved and (checkout := state.branch_saved.get("checkout")) and Path(checkout).is_dir():
            return f"it has work that is not on {state.on_branch}, in {checkout}"
        slots = (slot for slot in self._pool.slots() if slot.index.directory not in freed) if self._pool else ()
        if any((slot.load().owner or "").startswith(f"{run_id}/") for slot in slots):
            return "it has unsaved work in a worktree"
        if run_id in self._pinned and run_id in self._forked_by:
            return f"its fork {self._forked_by[run_id]} may need its snapshots"
        intents = (schedule.intent for schedule in Schedules(self._places.home).readable())
        if any(intent and intent.run_id == run_id for intent in intents):
            return "its schedule would start it again"
        return None

    def _reason_to_keep_pins(self, run_id: str) -> str | None:
        """Why the pins of a run that is not in this store must stay, or `None`."""
        if (last_used := pins.gone_since(self._places.home, run_id)) is None:
            return "its run is not in this store, and may be open in another"
        if run_id in self._forked_by:
            return f"the fork {self._forked_by[run_id]} may need it"
        return "it is recent" if last_used > self._before else None

    def _remove(self, run: FileRun) -> None:
        """Delete a run. Its folder is renamed first, so that a crash leaves a whole run or none."""
        self._unpin(run.id)
        remove(run.directory.rename(run.directory.with_name(_DISCARDED + run.id)))

    def _unpin(self, run_id: str) -> None:
        if self._pool and run_id in self._pinned:
            self._pool.store.unpin(run_id)
        if self._pool:
            remove(self._pool.kept(run_id))
        pins.forget(self._places.home, run_id)
