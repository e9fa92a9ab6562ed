"""The `integrate` step, which lands one patch in the user's files.

The merge is computed in Weft's own object store, without touching those files. Then the *intent*, a list of what is
about to be written, is synced to the journal, and only then are the files written. After a crash, the intent lets the
next execution make the landing complete or undo it.
"""

from __future__ import annotations

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Literal

from pydantic_core import from_json, to_json

from weft_engine.errors import HaltError, StepError
from weft_engine.git.assumptions import CHECKOUT
from weft_engine.git.patches import landing
from weft_engine.git.patches.applied import still_applied
from weft_engine.git.patches.merging import Conflict, apply, clashing_lines
from weft_engine.git.patches.tree_diff import TreeDiff, between, paths_of
from weft_engine.git.store import snapshots
from weft_engine.journal import outcomes
from weft_engine.journal.memos import CheckMemo, LandingMemo, Memo, SavedFields, as_json
from weft_engine.journal.records import Record
from weft_engine.replay.step import LiveStep, Step
from weft_engine.steps.conflicts.branch_guard import ConflictGuard
from weft_engine.steps.conflicts.questions import ask_action, awaited_action
from weft_engine.steps.patches.rechecking import (
    check_what_landed,
    check_what_was_approved,
    checks_due,
    refuse_known_failure,
    run_again,
    with_earlier_checks,
)
from weft_engine.steps.patches.replacing import brought_back_by, replaced_by
from weft_engine.steps.repository import RunRepository, describe
from weft_engine.util.json_data import Json, JsonObject, printable, shorten
from weft_engine.util.text import listed
from weft_engine.util.threads import to_completion
from weft_engine.values.patches import Patch
from weft_engine.values.requests import Shown, ShownText, shown_patches

_CLASHES_SHOWN = 20
_LONGEST_CLASH = 20_000
Outcome = Literal["landed", "quarantined", "skipped", "resolve"]

_ACTIONS = {
    "retry": "try again, after the clashing edits have been dealt with by hand",
    "agent": "have an agent resolve it",
    "keep_markers": "land it with conflict markers",
    "skip": "leave this patch out",
    "abort": "fail the step",
}


@dataclass(frozen=True)
class Landed:
    """The result of a landing. With "resolve", nothing has landed yet, and an agent is to resolve the `conflicts`."""

    outcome: Outcome
    conflicts: list[str]
    files: list[str]


class LandingStep(Step[Landed]):
    """Lands one patch, and handles a conflict as `on_conflict` says.

    If `patch` comes from an agent that resolved a conflict, `original` is the patch that it was given. `together` has
    the ids of the patches that its `ctx.integrate` call is to land, and `last` says that this is the call's final one.
    """

    kind = "integrate"
    outward = False  # It syncs the journal itself, once the intent is recorded.

    def __init__(
        self,
        repo: RunRepository,
        guard: ConflictGuard,
        patch: Patch,
        original: Patch | None,
        on_conflict: str,
        *,
        last: bool,
        together: Sequence[str],
    ) -> None:
        self._ids = [item.id for item in (original, patch) if item]
        self._withheld = sorted(repo.withheld.get(patch.id, ()))
        self._files = repo.approved_files(patch)
        self._together = together
        self.content = {"patches": self._ids} | ({"without": self._withheld} if self._withheld else {})
        self.label = f"land {patch.key}"
        self._repo = repo
        self._guard = guard
        self._patch = patch
        self._policy = on_conflict
        self._last = last
        self._clashes: dict[str, str] = {}

    def outdated(self, record: Record) -> str | None:
        return "its patch has been taken out of the tree" if record.landing.taken_out else None

    def decode(self, raw: Json, record: Record) -> Landed:
        return Landed(**raw)

    async def run(self, live: LiveStep) -> Json:
        result = await self._land(live)
        if self._last and result["outcome"] in ("quarantined", "skipped"):
            await check_what_landed(self._repo, live, checks_due(self._repo, (), earlier=self._together))
        return result

    async def _land(self, live: LiveStep) -> JsonObject:
        if self._patch.quarantined or not self._files:
            return self._result(live, "quarantined" if self._patch.quarantined else "skipped", ())
        action, asked = "retry", False
        conflicts: list[Conflict] = []
        if (earlier := await awaited_action(live)) in ("skip", "abort"):
            action, conflicts = earlier, [Conflict(**conflict) for conflict in live.record.landing.in_the_way]
        elif not await self._may_redo(live):
            return self._result(live, "skipped", ())
        while action in ("retry", "keep_markers"):
            async with self._guard.holding(live, CHECKOUT, can_skip=not live.record.landing.intent) as held:
                if not held:
                    return self._result(live, "skipped", ())
                await finish_cut_landings(self._repo, live)
                if live.record.landing.landed:  # It landed before a crash, so the tree's earlier state is unknown.
                    if after := await self._repo.mark(fresh=True):
                        live.save_at_end(Memo(before="", after=after))
                    return self._result(live, "landed", ())
                if await self._already_in():
                    return self._result(live, "skipped", ())
                await self._check_what_is_coming(live)
                found = await self._try(live, markers=action == "keep_markers")
            if found is None:
                continue
            if not found:
                return self._result(live, "landed", conflicts)
            conflicts = found
            action = await self._ask(live, conflicts, again=asked) if self._policy == "ask" else self._policy
            asked = True
        if action in ("fail", "abort"):
            raise StepError(
                f"The patch {self._patch.key} conflicts with the tree, and was not landed: {describe(conflicts)}.",
                "Deal with the clashing edits, then resume.",
                code="conflict",
            )
        return self._result(live, "skipped" if action == "skip" else "resolve", conflicts)

    async def _may_redo(self, live: LiveStep) -> bool:
        """If the patch would bring back changes that someone has undone, ask first. Return False to leave it out."""
        state = self._repo.state
        if live.record.landing.landed or not (undone := brought_back_by(state, self._ids)):
            return True
        names = listed([outcomes.patch_namer(state)(record.landing.patches[0]) for record in undone])
        text = f"The patch {self._patch.key} would bring back changes that were undone. What now?"
        detail = f"It has or replaces the changes of {names}. No file has been changed."
        actions = {"proceed": "land it all the same", "skip": _ACTIONS["skip"]}
        if await ask_action(live, text, detail, actions, again=False, evidence=shown_patches([self._patch])) == "skip":
            return False
        for record in undone:
            live.save_now(LandingMemo(redone=True), on=record)
        return True

    async def _already_in(self) -> bool:
        """Return True if the patch is in the files already, through another step or a patch that was built on it.

        The files are inspected, since a stash or a reset may have undone that landing.
        """
        repo = self._repo
        standing = [record for record in outcomes.landings(repo.state) if record.current]
        mine = [n for n, r in enumerate(standing) if self._patch.id in (*r.landing.patches, *r.landing.lineage)]
        if not mine:
            return False
        patches = [repo.load(record.landing.landed) for record in standing]
        states = await to_completion(lambda: still_applied(repo.store, snapshots.scan(repo.store).tree, patches))
        return any(states[number] != "absent" for number in mine)

    async def _try(self, live: LiveStep, *, markers: bool) -> list[Conflict] | None:
        """Try to land the patch. With `markers`, conflicts in text are written to the files with conflict markers.

        Return the conflicts that stopped it, an empty list if it landed, or `None` if the checkout changed.
        """
        repo, patch = self._repo, self._repo.load(self._patch.ref).without(self._withheld)
        giving_way = replaced_by(repo.state, [self._patch.id])
        due = checks_due(repo, self._ids, earlier=self._together if self._last else ())
        due = with_earlier_checks(repo, due) if self._last else due

        def make_plan(snapshot: snapshots.Scan) -> tuple[list[Record], landing.Plan, snapshots.Scan | None]:
            taken, revert = repo.removable(snapshot.tree, giving_way)
            plan = landing.plan(repo.store, repo.state.run_id, patch, revert=revert, live=snapshot)
            return taken, plan, None if taken else landing.scan_after(repo.store, snapshot, patch, plan.intent)

        # A recent scan will do if the plan writes every file of the patch, since the write compares those
        # with the disk. Any other verdict, or a check, must rest on the files as they are now.
        fresh = bool(giving_way or due)
        while True:
            taken, plan, after = await to_completion(make_plan, await repo.snapshot(fresh=fresh))
            if not fresh and (plan.conflicts or paths_of(plan.intent.changes) != set(patch.files)):
                fresh = True
                continue
            if plan.conflicts and not (markers and all(conflict.marked for conflict in plan.conflicts)):
                if self._policy == "ask":
                    marked = [conflict.path for conflict in plan.conflicts if conflict.marked]
                    self._clashes = await to_completion(clashing_lines, repo.store, plan.intent.tree, marked)
                return list(plan.conflicts)
            # A landing that today's code made stays on record and is built upon, because a replay must find it again.
            upon, replaced = [r for r in taken if r.current], [r for r in taken if not r.current]
            ref = await to_completion(repo.save, patch) if self._withheld else self._patch.ref
            if plan.conflicts or upon:
                ref = await to_completion(self._added, plan.intent, replaced)
            wrote = ""
            if not (plan.conflicts or upon or _as_made(patch, plan.intent)):
                wrote = await to_completion(self._added, plan.intent, replaced)
            if plan.conflicts:
                live.save_at_end(LandingMemo(markers=[conflict.path for conflict in plan.conflicts]))
            checked = await self._check_again(live, due, plan.intent.tree)
            lineage = outcomes.writers(repo.state)[self._patch.id].agent.supersedes
            follows, files = [record.id for record in taken], self._files
            memo = LandingMemo(landed=ref, patches=self._ids, lineage=lineage, files=files, follows=follows)
            notes = [(live.record, memo), *checked, *((record, LandingMemo(taken_out=True)) for record in replaced)]
            notes += [(live.record, LandingMemo(wrote=wrote))] * bool(wrote)
            async with live.changing(repo.landing_mark):
                if self._guard.unmet(CHECKOUT):  # the checks may have taken long
                    return None
                if await write(repo, live, live.record, plan.intent, notes, after):
                    return []

    def _added(self, intent: landing.Intent, replaced: Sequence[Record]) -> str:
        """Store the diff that this landing adds to the tree once `replaced` are undone, and return its ref.

        This blocks.
        """
        repo = self._repo
        out = [repo.load(record.landing.landed) for record in replaced]
        return repo.save(between(repo.store, apply(repo.store, intent.base, [], revert=out).tree, intent.tree))

    async def _check_what_is_coming(self, live: LiveStep) -> None:
        """Raise if a required check rules out this patch together with those that follow it."""
        if self._ids == [self._patch.id]:  # A patch that resolves a conflict has no place among the others.
            place = self._together.index(self._patch.id)
            if place == 0:
                await check_what_was_approved(self._repo, live, self._together)
            await refuse_known_failure(self._repo, live, self._together[place:])

    async def _check_again(
        self, live: LiveStep, due: Sequence[Sequence[outcomes.CheckRun]], tree: str
    ) -> list[tuple[Record, SavedFields]]:
        """Rerun the checks that are `due` if they tested a different tree from `tree`, which landing would leave."""
        notes: list[tuple[Record, SavedFields]] = []
        for runs in due:
            if any(run.tested == tree for run in runs):
                continue
            failure, again = await run_again(self._repo, live, runs, tree)
            if failure is not None:
                raise StepError(
                    f"The required check {runs[-1].name} fails on the tree that landing {self._patch.key} would "
                    f"leave, which is not the one tested. The patch was not landed.\n{failure.evidence[-1500:]}",
                    "Mend the tree or the patch, then resume.",
                )
            notes += [(run.record, CheckMemo(again=again)) for run in runs]
        return notes

    async def _ask(self, live: LiveStep, conflicts: Sequence[Conflict], *, again: bool) -> str:
        textual = all(conflict.marked for conflict in conflicts)
        actions = [name for name in _ACTIONS if textual or name not in ("agent", "keep_markers")]
        detail = f"{describe(conflicts)}. No file has been changed."
        text = f"The patch {self._patch.key} conflicts with the tree. What now?"
        live.save_now(LandingMemo(in_the_way=[asdict(conflict) for conflict in conflicts]))
        meanings = {name: _ACTIONS[name] for name in actions}
        evidence: Shown = {"attachments": shown_clashes(self._clashes), **shown_patches([self._patch])}
        return await ask_action(live, text, detail, meanings, again=again, evidence=evidence)

    def _result(self, live: LiveStep, outcome: Outcome, conflicts: Sequence[Conflict]) -> JsonObject:
        if outcome != "resolve":
            live.save_at_end(LandingMemo(fate=outcome, patches=self._ids))
        files = self._files if outcome == "landed" else []
        return {"outcome": outcome, "conflicts": [conflict.path for conflict in conflicts], "files": files}


def shown_clashes(clashes: Mapping[str, str]) -> list[ShownText]:
    """Return the clashing lines of the first few files, as attachments of a request."""
    return [
        {"label": printable(f"The clashing lines of {path}"), "content": shorten(lines, _LONGEST_CLASH)}
        for path, lines in list(clashes.items())[:_CLASHES_SHOWN]
    ]


def _as_made(patch: TreeDiff, intent: landing.Intent) -> bool:
    """Return True if `intent` makes each change just as the patch has it, with nothing merged or already there."""
    return set(intent.changes).issuperset(patch.changes)


async def write(
    repo: RunRepository,
    live: LiveStep,
    record: Record,
    intent: landing.Intent,
    notes: Sequence[tuple[Record, SavedFields]],
    after: snapshots.Scan | None = None,
) -> bool:
    """Journal `intent`, and then write its files. The caller holds the repository's lock.

    Return False, with nothing written, if the files have changed since the plan. `notes` are memos to save on other
    records if it lands. `after` is what a scan would then find, if that is known.
    """
    stored = [(other.id, as_json(memo)) for other, memo in notes]
    content = to_json({"intent": intent.to_json(), "notes": stored})
    live.save_now(LandingMemo(intent=await to_completion(repo.journal.storage.put_blob, content)), on=record)
    await live.journal.durable()
    written = False
    try:
        written = not await to_completion(landing.write, repo.store, intent)
    except StepError:
        live.save_now(LandingMemo(intent=None), on=record)
        raise
    except asyncio.CancelledError:
        await finish_cut_landings(repo, live)
        raise
    else:
        _conclude(live, record, stored if written else [])
    finally:
        await repo.wrote(intent.base, after if written else None)
    return written


async def finish_cut_landings(repo: RunRepository, live: LiveStep) -> None:
    """Complete or undo each landing that a crash interrupted.

    Under the lock, those are the ones with an intent left.
    """
    for record in repo.state.of_kind("integrate"):
        if ref := record.landing.intent:
            stored = from_json(repo.journal.storage.get_blob(ref))
            intent = landing.Intent.from_json(stored["intent"])
            recovery = await to_completion(landing.recover, repo.store, intent)
            await repo.wrote(intent.base, None)
            if recovery.state == "partial":
                raise HaltError(
                    f"A crash cut short the {record.label}, and {', '.join(recovery.kept)} has been edited since.",
                    "Put those files back as they were before or after the patch, then resume.",
                )
            _conclude(live, record, stored["notes"] if recovery.state == "whole" else [])


def _conclude(live: LiveStep, record: Record, notes: Sequence[tuple[int, JsonObject]]) -> None:
    state = live.journal.state
    for step, fields in notes:
        memo = LandingMemo(**fields)
        when = LandingMemo(landed_at=state.position) if memo.landed else LandingMemo()
        live.save_now(memo, when, on=state.steps[step])
    live.save_now(LandingMemo(intent=None), on=record)
