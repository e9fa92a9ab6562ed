"""The `undo` step, which takes landings back out of the user's files by a reverse merge.

It writes as a landing does, through one intent for all of its patches. So they go together or not at all, also after a
crash, and the user's later edits stay. It changes files only: the index and any commits stay as they are.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from weft_engine.errors import HaltError, StepError, UsageError, suggest
from weft_engine.git.assumptions import CHECKOUT
from weft_engine.git.patches import landing
from weft_engine.git.patches.applied import still_applied
from weft_engine.git.patches.merging import Conflict, clashing_lines
from weft_engine.git.store import snapshots
from weft_engine.journal import outcomes
from weft_engine.journal.memos import LandingMemo, Memo
from weft_engine.journal.records import Record
from weft_engine.journal.state import UNDO, RunState
from weft_engine.replay.inbox import undo_unfinished
from weft_engine.replay.internal_steps import InternalStep
from weft_engine.replay.step import LiveStep
from weft_engine.steps.conflicts.branch_guard import ConflictGuard
from weft_engine.steps.conflicts.questions import ask_action, awaited_action
from weft_engine.steps.patches.landing import finish_cut_landings, shown_clashes, write
from weft_engine.steps.repository import RunRepository, describe
from weft_engine.util.json_data import Json
from weft_engine.util.text import listed
from weft_engine.util.threads import to_completion

_ON_A_CONFLICT = {
    "retry": "try again, after the clashing edits have been dealt with by hand",
    "keep_markers": "undo it with conflict markers",
    "skip": "leave the patches that clash, and undo any others",
    "abort": "undo nothing",
}
_ELSEWHERE = {
    "retry": "look again, after it has been put right by hand",
    "proceed": "undo in the files as they are",
    "abort": "undo nothing",
}


def to_undo(state: RunState, name: str | None) -> list[Record]:
    """Return the run's landings or, with `name`, that patch's. Raise `UsageError` if there is nothing to undo."""
    if state.undo:
        raise undo_unfinished(state)
    name_of, records = outcomes.patch_namer(state), state.of_kind("integrate")
    if name is not None:
        names = {identity: name_of(identity) for identity in outcomes.writers(state)}
        meant = {identity for identity, full in names.items() if full == name}
        meant = meant or {identity for identity in names if outcomes.patch_key(identity) == name}
        if not meant:
            raise UsageError(
                f'This run has no patch "{name:.80}".{suggest(name, names.values())}',
                f"Its patches are: {listed(sorted(set(names.values()))) or 'none'}.",
            )
        if len(several := sorted({names[identity] for identity in meant})) > 1:
            raise UsageError(f'Several patches have the key "{name:.80}".', f"Name one: {listed(several)}.")
        records = [record for record in records if meant.intersection(_patch_ids(record))]
    standing = set(outcomes.landings(state))
    if found := [record for record in records if record in standing or record.landing.intent]:
        return found
    what = f"The patch {name:.80}" if name else f"What run {state.run_id} landed"
    if any(record.landing.undone for record in records):
        raise UsageError(f"{what} has been undone already.")
    what = f"The patch {name:.80} has not landed" if name else f"Run {state.run_id} has landed no patch"
    raise UsageError(f"{what}, so there is nothing to undo.", "What commands, file writes and git did is not undone.")


def _patch_ids(record: Record) -> Sequence[str]:
    """Return a landing's patches. One that a crash cut short has them only in its content."""
    return record.landing.patches or (record.content["patches"] if isinstance(record.content, dict) else ())


@dataclass(frozen=True)
class _Reversal:
    """The plan that undoes `records`."""

    records: list[Record]
    plan: landing.Plan


class UndoStep(InternalStep):
    """Undoes the landings that its record names, and asks if they clash with later edits."""

    kind = UNDO

    def __init__(self, repo: RunRepository, guard: ConflictGuard) -> None:
        self._repo = repo
        self._guard = guard

    async def run(self, live: LiveStep) -> Json:
        try:
            await self._undo(live)
        except HaltError as error:  # The undo has failed, and the run has not.
            raise StepError(error.message, error.hint) from error
        return None

    async def _undo(self, live: LiveStep) -> None:
        repo = self._repo
        action = await awaited_action(live)
        while action != "abort":
            if action == "proceed":
                live.save_now(Memo(any_checkout=True))
            async with repo.locked():
                unmet = [] if live.record.memo.any_checkout else await to_completion(self._guard.unmet, CHECKOUT)
                if not unmet and not (clash := await self._try(live, action)):
                    return
            if unmet:
                trouble = " ".join(item.sentence for item in unmet)
                text = f"{trouble} Nothing has been undone yet. What now?"
                action = await ask_action(live, text, trouble, _ELSEWHERE, again=action is not None)
            else:
                assert clash is not None
                action = await self._ask(live, clash, again=action is not None)
        raise StepError("It was stopped, as asked.")

    async def _try(self, live: LiveStep, action: str | None) -> _Reversal | None:
        """Undo what is still to be undone, or return the reversal that has conflicts. The caller holds the lock."""
        repo = self._repo
        await finish_cut_landings(repo, live)
        asked = set(live.journal.load(live.record.content)["landings"])
        while not any(repo.state.steps[step].landing.undone == live.record.id for step in asked):
            records = [record for record in outcomes.landings(repo.state) if record.id in asked]
            reversal = await to_completion(self._plan, records, action == "skip")
            conflicts = reversal.plan.conflicts
            if conflicts and not (action == "keep_markers" and all(conflict.marked for conflict in conflicts)):
                return reversal
            memo = LandingMemo(undone=live.record.id)
            notes = [(record, memo) for record in reversal.records]
            notes.append((live.record, LandingMemo(markers=[conflict.path for conflict in conflicts])))
            async with live.changing():
                await write(repo, live, reversal.records[0], reversal.plan.intent, notes)
        return None

    def _plan(self, records: Sequence[Record], leave_clashes: bool) -> _Reversal:
        """Plan to undo those of `records` that are still in the files. This blocks."""
        store, run_id = self._repo.store, self._repo.state.run_id
        snapshot = snapshots.scan(store)
        patches = {record: self._repo.load(record.landing.wrote or record.landing.landed) for record in records}
        states = still_applied(store, snapshot.tree, list(patches.values()))
        patches = {record: patches[record] for record, state in zip(records, states, strict=True) if state != "absent"}
        why = "The files no longer have those changes."
        while patches:
            plan = landing.plan(store, run_id, None, revert=list(patches.values()), live=snapshot)
            if not (plan.conflicts and leave_clashes):
                return _Reversal(list(patches), plan)
            clashing = _paths(plan.conflicts)
            rest = {record: patch for record, patch in patches.items() if clashing.isdisjoint(patch.files)}
            patches, why = rest if len(rest) < len(patches) else {}, "All of it clashes with later edits."
        raise StepError(why)

    async def _ask(self, live: LiveStep, reversal: _Reversal, *, again: bool) -> str:
        conflicts, name_of = reversal.plan.conflicts, outcomes.patch_namer(self._repo.state)
        paths, marked = _paths(conflicts), [conflict.path for conflict in conflicts if conflict.marked]
        names = [name_of(r.landing.patches[0]) for r in reversal.records if paths.intersection(r.landing.files)]
        actions = {a: text for a, text in _ON_A_CONFLICT.items() if a != "keep_markers" or len(marked) == len(paths)}
        clashes = await to_completion(clashing_lines, self._repo.store, reversal.plan.intent.tree, marked)
        text = f"Undoing {listed(names, 5) or 'this'} conflicts with later edits. What now?"
        detail = f"{describe(conflicts)}. No file has been changed."
        return await ask_action(
            live, text, detail, actions, again=again, evidence={"attachments": shown_clashes(clashes)}
        )


def _paths(conflicts: Sequence[Conflict]) -> set[str]:
    return {conflict.path for conflict in conflicts}
