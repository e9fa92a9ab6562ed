"""Lands a patch in the user's working tree: plan, then write, and recover if the write was interrupted.

The caller holds `tree_lock` throughout, and saves the plan's `Intent` durably before it calls `write`, so that
`recover` can finish the job after a crash.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Literal

from weft_engine.errors import StepError
from weft_engine.git.patches import case_renames, working_files
from weft_engine.git.patches.merging import Conflict, apply, merge_file
from weft_engine.git.patches.tree_diff import TreeDiff
from weft_engine.git.paths import outside_sparse_checkout, parents
from weft_engine.git.store.object_store import Change, ObjectStore
from weft_engine.git.store.snapshots import Scan, scan
from weft_engine.git.store.untracked import INCLUDE_LIST
from weft_engine.git.wrapper import GitError
from weft_engine.util import limits
from weft_engine.util.json_data import JsonObject, printable
from weft_engine.util.threads import Lock
from weft_engine.util.worktree_variables import ENVIRONMENT_MARK

# The names of the files that decide which other files a scan takes.
_RULES = frozenset((".gitignore", ".gitattributes", INCLUDE_LIST, ENVIRONMENT_MARK))


@dataclass(frozen=True)
class Intent:
    """What a landing is about to write: the file changes that turn the live tree `base` into `tree`."""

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
    """A landing that is worked out but not written.

    With `conflicts`, the intent has everything that merged, plus conflict markers. The choice "keep markers" writes it.
    """

    intent: Intent
    conflicts: tuple[Conflict, ...]


@dataclass(frozen=True)
class Recovery:
    """How much of an interrupted landing is in the working tree after `recover`.

    `kept` names the files that were left alone because the user's own changes conflict with the patch.
    """

    state: Literal["whole", "absent", "partial"]
    kept: tuple[str, ...]


def tree_lock(store: ObjectStore) -> Lock:
    """Return the lock to hold while changing the repository's working trees, index or branches."""
    return Lock(store.home / "tree.lock")


def plan(
    store: ObjectStore, run: str, patch: TreeDiff | None, *, revert: Sequence[TreeDiff] = (), live: Scan | None = None
) -> Plan:
    """Work out which files would change if `patch` were merged into the user's files. No file is changed.

    The earlier landings in `revert` are reverted first. The trees before and after are pinned for the run with the id
    `run`. If the user's files were just scanned, pass the result as `live` to save another scan.
    """
    live = live or scan(store)
    base = live.tree
    store.pin(run, base)
    merged = apply(store, base, [patch] if patch else [], revert=revert)
    changes = store.changes(base, merged.tree)
    hidden = outside_sparse_checkout(store.user, _added(changes)) if live.sparse else []
    taken = dict.fromkeys(working_files.blocked(store, changes), "an ignored or left-out file is in the way")
    taken |= dict.fromkeys(hidden, "git has a file there, outside the sparse checkout")
    tree = store.edited(merged.tree, dict.fromkeys(taken))
    store.pin(run, tree)
    in_the_way = (Conflict(path, reason) for path, reason in taken.items())
    intent = Intent(base, tree, tuple(change for change in changes if change.path not in taken))
    return Plan(intent, (*merged.conflicts, *in_the_way))


def write(store: ObjectStore, intent: Intent) -> list[str]:
    """Write the changes of `intent` to the user's files, and return an empty list.

    If some of those files have changed since the plan, write nothing and return their paths, to plan again.
    """
    return _write(store, intent.changes)


def scan_after(store: ObjectStore, live: Scan, patch: TreeDiff, intent: Intent) -> Scan | None:
    """Return what a scan would find once `intent`, which applies only `patch` to `live`, is written.

    Return `None` if only a scan can tell, since it might leave out a file that is written, or take in another.
    """
    names = {change.path.rpartition("/")[2] for change in intent.changes}
    if not _RULES.isdisjoint(names) or any(len(content) > limits.FILE for content in patch.contents.values()):
        return None
    if added := _added(intent.changes):
        # They were not ignored where the patch was made, so they are not here if the same rules lie above them.
        rules = {INCLUDE_LIST, ".gitignore", *(f"{parent}/.gitignore" for path in added for parent in parents(path))}
        try:
            same_rules = store.around(patch.base, rules) == store.around(live.tree, rules)
        except GitError:  # a fresh clone may lack what a patch was made on
            return None
        if not same_rules or any(path.startswith(live.left_out) for path in added):
            return None
    return replace(live, tree=intent.tree)


def recover(store: ObjectStore, intent: Intent) -> Recovery:
    """Finish a write that may have been interrupted. Edits made since are merged, and never overwritten."""
    missing, kept, begun = [], [], False
    found = working_files.all_current(store, intent.changes)
    for change in intent.changes:
        now = found[change.path]
        if now not in (None, change.old, change.new):
            store.write([working_files.content(store, change.path)])
        wanted, conflict = merge_file(store, change, now)
        if conflict:
            kept.append(change.path)
        elif wanted == now:
            begun = True
        else:
            missing.append(Change(change.path, now, wanted))
    kept += working_files.blocked(store, missing)
    possible = [change for change in missing if change.path not in kept] if begun or not kept else []
    if _write(store, possible):
        return recover(store, intent)
    return Recovery("whole" if not kept else "partial" if begun else "absent", tuple(sorted(kept)))


def _added(changes: Sequence[Change]) -> list[str]:
    return [change.path for change in changes if change.old is None]


def _write(store: ObjectStore, changes: Sequence[Change]) -> list[str]:
    placing = False
    try:
        with working_files.staged(store, changes) as drafts:
            # Check for edits after the slow staging, so that an editor has the least time to save before the renames.
            stale = [c.path for c in changes if c.old and working_files.current(store, c.path) != c.old]
            stale += working_files.blocked(store, changes)
            if not stale:
                placing = True
                working_files.put_in_place(store, changes, drafts)
            return sorted(stale)
    except OSError as error:
        if placing:
            found = working_files.all_current(store, changes)
            undo = [c.reversed() for c in changes if found[c.path] == c.new]
            case_renames.tell_git(store, case_renames.among([c.reversed() for c in changes]))
            with working_files.staged(store, undo) as drafts:
                working_files.put_in_place(store, undo, drafts)
        raise StepError(
            printable(f"The patch was not landed: {error}."), "Make the files writable or free some space."
        ) from error
