"""Decides from the journal which earlier landings a new patch replaces.

For example, an agent's patch has landed, and the author edits its prompt and resumes. The agent's new patch takes the
place of the old one, which is undone as the new one lands.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from weft_engine.journal import outcomes
from weft_engine.journal.records import Record
from weft_engine.journal.state import RunState

# A key or a lane, behind the keys of the children that it is in: each child has keys and lanes of its own.
_Name = tuple[str | None, ...]


def unreached(state: RunState) -> list[Record]:
    """Return the landings of an earlier version of the code that today's code has not asked for, and may never."""
    return [record for record in outcomes.landings(state) if not record.current]


def replaced_by(state: RunState, identities: Sequence[str]) -> list[Record]:
    """Return the landings that the patches with these ids replace, in the order in which they landed."""
    writers, standing = _Writers(state), outcomes.landings(state)
    own = [identity for identity in identities if identity in writers.made]
    superseded = {earlier for identity in own for earlier in writers.supersedes(identity)}
    keys = writers.keys([*identities, *superseded])
    files = {path for identity in own for path in writers.files(identity)}

    def gives_way(record: Record) -> bool:
        memo = record.landing
        if record.current:  # Today's code landed it, so only a patch that was built on it can replace it.
            return not superseded.isdisjoint(memo.patches)
        return bool(keys & writers.keys([*memo.patches, *memo.lineage]) or files.intersection(memo.files))

    found = set(filter(gives_way, standing))
    # If no key or file matches, a patch replaces the first landing from its lane whose writer the code has dropped.
    dropped = [record for record in standing if not writers.any_current(record.landing.patches)]
    landed = outcomes.patches_of(standing)
    for identity in own if dropped else ():
        lineage = [identity, *writers.supersedes(identity)]
        lanes, touched = writers.keyless_lanes(lineage), set(writers.files(identity))
        alike = [record for record in dropped if lanes & writers.keyless_lanes(record.landing.patches)]
        if landed.isdisjoint(lineage) and all(touched.isdisjoint(record.landing.files) for record in alike):
            found.update([record for record in alike if record not in found][:1])
    return [record for record in standing if record in found]


def brought_back_by(state: RunState, identities: Sequence[str]) -> list[Record]:
    """Return the undone landings whose changes these patches include, or whose place they take after a resume."""
    if not (undone := outcomes.undone(state)):
        return []
    writers = _Writers(state)
    lineage = {*identities, *(earlier for identity in identities for earlier in writers.supersedes(identity))}
    keys, files = writers.keys(lineage), {path for identity in identities for path in writers.files(identity)}
    return [
        record
        for record in undone
        if not lineage.isdisjoint(record.landing.patches)
        or (not record.current and (keys & writers.keys(record.landing.patches) or files & set(record.landing.files)))
    ]


def commits_on(state: RunState, branch: str) -> list[Record]:
    """Return the steps that have committed patches on `branch`, oldest first."""
    return [r for r in state.of_kind("git.commit") if r.status == "done" and r.git_write.branch == branch]


def replaced_on_branch(state: RunState, branch: str, identities: Sequence[str]) -> list[str]:
    """Return the ids of the patches that the run has committed on `branch`, and that these replace, oldest first."""
    writers = _Writers(state)
    superseded = {earlier for identity in identities for earlier in writers.supersedes(identity)}
    keys = writers.keys([*identities, *superseded])
    return [
        identity
        for record in commits_on(state, branch)
        for identity in record.git_write.committed
        if identity in superseded or (not record.current and keys & writers.keys([identity]))
    ]


class _Writers:
    """What is known of the step that made each patch. Every method takes patch ids."""

    def __init__(self, state: RunState) -> None:
        self.made = outcomes.writers(state)
        self._state = state

    def supersedes(self, identity: str) -> Sequence[str]:
        return self.made[identity].agent.supersedes

    def files(self, identity: str) -> Sequence[str]:
        return outcomes.patch_of(self.made[identity])["files"]

    def any_current(self, identities: Iterable[str]) -> bool:
        return any(record.current for record in self._records(identities))

    def keys(self, identities: Iterable[str]) -> set[_Name]:
        scopes = {identity: self.made[identity].scope if identity in self.made else "" for identity in identities}
        return {self._name(scope, outcomes.patch_key(identity)) for identity, scope in scopes.items()}

    def keyless_lanes(self, identities: Iterable[str]) -> set[_Name]:
        return {self._name(record.scope, record.lane) for record in self._records(identities) if record.key is None}

    def _records(self, identities: Iterable[str]) -> list[Record]:
        return [self.made[identity] for identity in identities if identity in self.made]

    def _name(self, scope: str, last: str | None) -> _Name:
        if not scope:
            return (last,)
        child = self._state.child(scope)
        return (*self._name(child.scope, child.key), last)
