"""Landing a patch in the user's working tree: plan, then write, and recover if the write was cut short.

Hold `tree_lock` throughout, and put the intent on disk before writing it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Literal

from weft_engine.values.errors import StepError
from weft_engine.values.wire import JsonObject, printable
from weft_engine.workspace import livefiles
from weft_engine.workspace.locks import Lock
from weft_engine.workspace.merging import Conflict, apply, merge_file
from weft_engine.workspace.patches import Patch
from weft_engine.workspace.snapshots import scan
from weft_engine.workspace.sparse import outside_sparse_checkout
from weft_engine.workspace.store import Change, Store


@dataclass(frozen=True)
class Intent:
    """The file changes that turn the live tree `base` into `tree`."""

    base: str
    tree: str
    changes: tuple[Change, ...]

    def to_json(self) -> JsonObject:
        return {"base": self.base, "tree": self.tree, "changes": [asdict(change) for change in self.changes]}

    @classmethod
    def from_json(cls, stored: JsonObject) -> Intent:
        return cls(stored["base"], stored["tree"], tuple(Change(**change) for change in stored["changes"]))


@dataclass(frozen=True)
class Plan:
    """With `conflicts`, the intent has all that merged, and markers: writing it is "keep markers"."""

    intent: Intent
    conflicts: tuple[Conflict, ...]


@dataclass(frozen=True)
class Recovery:
    """`kept` names the files that were left alone because the user's own changes clash with the patch."""

    state: Literal["whole", "absent", "partial"]
    kept: tuple[str, ...]


def tree_lock(store: Store) -> Lock:
    """The repository's lock for whatever changes its working trees, index or branches."""
    return Lock(store.home / "tree.lock")


def plan(store: Store, run: str, patch: Patch, *, revert: Sequence[Patch] = (), live: str | None = None) -> Plan:
    """Merge `patch` with the live tree, less the earlier landings in `revert`. No file changes.

    `live` is that tree, if the caller has just scanned it.
    """
    base = live or scan(store).tree
    store.pin(run, base)
    merged = apply(store, base, [patch], revert=revert)
    changes = store.changes(base, merged.tree)
    hidden = outside_sparse_checkout(store.user, [change.path for change in changes if change.old is None])
    taken = dict.fromkeys(livefiles.blocked(store, changes), "an ignored or left-out file is in the way")
    taken |= dict.fromkeys(hidden, "git has a file there, outside the sparse checkout")
    tree = store.edited(merged.tree, dict.fromkeys(taken))
    store.pin(run, tree)
    in_the_way = (Conflict(path, reason) for path, reason in taken.items())
    intent = Intent(base, tree, tuple(change for change in changes if change.path not in taken))
    return Plan(intent, (*merged.conflicts, *in_the_way))


def write(store: Store, intent: Intent) -> list[str]:
    """Write all of `intent`, or nothing. Gives the paths that changed since the plan: if any, plan again."""
    return _write(store, intent.changes)


def recover(store: Store, intent: Intent) -> Recovery:
    """Finish a write that may have been cut short. Edits made since are merged, and never overwritten."""
    missing, kept, begun = [], [], False
    for change in intent.changes:
        now = livefiles.current(store, change.path)
        if now not in (None, change.old, change.new):
            store.write([livefiles.content(store, change.path)])
        wanted, conflict = merge_file(store, change, now)
        if conflict:
            kept.append(change.path)
        elif wanted == now:
            begun = True
        else:
            missing.append(Change(change.path, now, wanted))
    kept += livefiles.blocked(store, missing)
    possible = [change for change in missing if change.path not in kept] if begun or not kept else []
    if _write(store, possible):
        return recover(store, intent)
    return Recovery("whole" if not kept else "partial" if begun else "absent", tuple(sorted(kept)))


def _write(store: Store, changes: Sequence[Change]) -> list[str]:
    placing = False
    try:
        with livefiles.staged(store, changes) as drafts:
            # After the slow part, to leave an editor the least time to slip in between.
            stale = [c.path for c in changes if c.old and livefiles.current(store, c.path) != c.old]
            stale += livefiles.blocked(store, changes)
            if not stale:
                placing = True
                livefiles.put_in_place(store, changes, drafts)
            return sorted(stale)
    except OSError as error:
        if placing:
            undo = [c.reversed() for c in changes if livefiles.current(store, c.path) == c.new]
            with livefiles.staged(store, undo) as drafts:
                livefiles.put_in_place(store, undo, drafts)
        raise StepError(
            printable(f"The patch was not landed: {error}."), "Make the files writable or free some space."
        ) from error
