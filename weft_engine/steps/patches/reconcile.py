"""The check after a run has waited or been resumed: is its work still there, and do its required checks still pass?"""

from __future__ import annotations

from contextlib import suppress

from weft_engine.errors import StepError
from weft_engine.git import facts
from weft_engine.git.assumptions import BRANCH, CHECKOUT
from weft_engine.git.patches import landing
from weft_engine.git.patches.applied import still_applied
from weft_engine.git.store import snapshots
from weft_engine.git.wrapper import GitError
from weft_engine.journal import outcomes
from weft_engine.journal.memos import CheckMemo, LandingMemo, Memo, ReconcileMemo
from weft_engine.journal.records import Record
from weft_engine.replay.internal_steps import CHECKPOINT, InternalStep
from weft_engine.replay.step import LiveStep
from weft_engine.steps.conflicts.branch_guard import ConflictGuard
from weft_engine.steps.conflicts.questions import aborted, ask_action, awaited_action
from weft_engine.steps.patches.landing import finish_cut_landings, write
from weft_engine.steps.repository import RunRepository, describe
from weft_engine.util.json_data import Json, digest
from weft_engine.util.threads import to_completion

_ACTIONS = {
    "retry": "look again, after it has been put right by hand",
    "restore": "bring back what can be, from the run's journal",
    "skip": "go on with the repository as it is",
    "abort": "stop the run",
}


class Reconcile(InternalStep):
    """The internal step that compares the run's landings and git writes with the repository, and asks about losses.

    It runs once after each wait or resume, and looks at the end result. Checking step by step would not work, since the
    run's own later steps may have undone earlier ones.
    """

    kind = CHECKPOINT

    def __init__(self, repo: RunRepository, guard: ConflictGuard) -> None:
        self._repo = repo
        self._guard = guard
        self._state = repo.state
        self._edited: list[Record] = []

    async def run(self, live: LiveStep) -> Json:
        if await awaited_action(live) == "abort" and (asked := live.record.memo.asked):
            raise aborted(asked["detail"])
        if await self._repo.mark(fresh=False) is None:
            return None
        # Reuse the saved text, so that an answer given while the run was parked still matches the question.
        again, trouble = False, live.record.reconcile.not_restored
        while True:
            cut_short = any(record.landing.intent for record in self._state.of_kind("integrate"))
            async with self._guard.holding(live, [BRANCH] * cut_short):
                await finish_cut_landings(self._repo, live)
                broken, missing = await to_completion(self._survey)
            gone = [record for record in missing if record.current]
            if not broken and not gone:
                break
            if not broken and not self._guard.on_its_branch():  # they may be safe on the run's own branch
                await self._require_branch(live)
                continue
            lost = [item.problem + ("" if item.restorable else " Weft cannot restore that.") for item in broken]
            name_of = outcomes.patch_namer(self._repo.state)
            lost += [f"The patch {name_of(r.landing.patches[0])} is no longer in the tree." for r in gone]
            text = "Some of this run's work is gone from the repository. What now?"
            restorable = gone or any(item.restorable for item in broken)
            actions = {name: meaning for name, meaning in _ACTIONS.items() if restorable or name != "restore"}
            action = await ask_action(live, text, "\n".join(lost) + trouble, actions, again=again)
            if action == "abort":
                raise aborted("\n".join(lost))
            if action == "skip":
                live.save_now(ReconcileMemo(accepted=[_name(item) for item in broken], lost=lost))
                if any(item.fact.kind == "checkout" for item in broken):
                    self._guard.adopt_branch(live)
                break
            again, trouble = True, await self._restore(live, broken) if action == "restore" else ""
            live.save_now(ReconcileMemo(not_restored=trouble))
        for record in missing:  # A landing that today's code has not reached yet will land again if it does.
            live.save_now(LandingMemo(gone=True) if record.current else LandingMemo(taken_out=True), on=record)
        for record in self._edited:
            live.save_now(LandingMemo(edited=True), on=record)
        await self._check_again(live)
        return None

    async def _require_branch(self, live: LiveStep) -> None:
        async with self._guard.holding(live, CHECKOUT):
            pass

    def _survey(self) -> tuple[list[facts.BrokenFact], list[Record]]:
        """Return the git writes whose effect is gone, and the landings whose patch is gone. This blocks."""
        store, state = self._repo.store, self._state
        writes = sorted(
            (r for r in state.of_kind(*outcomes.KINDS_WITH_FACTS) if r.git_write.facts is not None),
            key=lambda r: r.position,
        )
        for record in writes:
            if record.git_write.pack and record.git_write.sha and store.user.resolve(record.git_write.sha) is None:
                with suppress(GitError):  # its parent is missing too
                    pack = self._repo.journal.storage.get_blob(record.git_write.pack)
                    store.user.run("unpack-objects", "-q", "--strict", stdin=pack)
        accepted = {name for record in state.of_kind(CHECKPOINT) for name in record.reconcile.accepted}
        broken = facts.reconcile(store, [fact for record in writes for fact in record.git_write.facts or ()])
        if self._guard.on_its_branch():  # a command or an answer may have moved the run on since its own checkout
            broken = [item for item in broken if item.fact.kind != "checkout"]
        return [item for item in broken if _name(item) not in accepted], self._gone()

    def _gone(self) -> list[Record]:
        store = self._repo.store
        landed = [record for record in outcomes.landings(self._state) if not record.landing.gone]
        live_tree = snapshots.scan(store).tree if landed else None
        last_tree = self._state.tree and outcomes.tree_of(self._state.tree)
        if live_tree is None or live_tree == last_tree:
            return []
        patches = [self._repo.load(record.landing.landed) for record in landed]
        now, then = still_applied(store, live_tree, patches), ["present"] * len(landed)
        if set(now) != {"present"} and last_tree:
            with suppress(GitError):  # a fresh clone has never seen that tree
                then = list(still_applied(store, last_tree, patches))
        states = list(zip(landed, then, now, strict=True))
        self._edited = [record for record, a, b in states if (a, b) == ("present", "partial")]
        return [record for record, a, b in states if a != "absent" and b == "absent"]

    async def _restore(self, live: LiveStep, broken: list[facts.BrokenFact]) -> str:
        """Restore what can be restored. Return a description of what could not be, or ""."""
        repo = self._repo
        async with repo.locked():
            trouble = [item.problem for item in await to_completion(facts.restore, repo.store, broken)]
            if unmet := await to_completion(self._guard.unmet, CHECKOUT):
                trouble += [item.sentence for item in unmet]
            # Look again, since a restored commit may have brought its patch back.
            for record in [] if unmet else await to_completion(self._gone):
                if not record.current:
                    continue
                patch = repo.load(record.landing.landed)
                plan = await to_completion(landing.plan, repo.store, self._state.run_id, patch)
                if plan.conflicts:
                    trouble.append(f"{record.label}: {describe(plan.conflicts)}.")
                else:
                    await write(repo, live, record, plan.intent, [])
        return "".join(f"\nNot restored: {problem}" for problem in trouble)

    async def _check_again(self, live: LiveStep) -> None:
        """Rerun each required check whose files have changed since it ran. Raise if one that passed now fails."""
        mark = await self._repo.mark(fresh=True)
        tree = mark and outcomes.tree_of(mark)
        runs = [run for run in outcomes.latest_required(self._state) if not outcomes.changed_since(self._state, run)]
        seen = {run.subject: {run.tested, run.left} for run in runs}
        for later in outcomes.counting(self._state):  # Files that one check generated do not make another check stale.
            for trees in seen.values():
                trees.update([later.left] if later.tested in trees else ())
        live.save_at_end(Memo(found=mark))
        for run in runs:
            if tree in seen[run.subject] or run.record.id not in self._repo.checks:
                continue
            if not self._guard.on_its_branch():
                await self._require_branch(live)
                await self._check_again(live)
                return
            result, again = await self._repo.checks[run.record.id].again(live, None)
            live.save_now(CheckMemo(again=again), on=run.record)
            if run.passed and not result:
                raise StepError(
                    f"The required check {run.name} had passed, but fails now that the files have changed.\n"
                    + result.evidence[-1500:],
                    "Mend that, then resume.",
                )


def _name(broken: facts.BrokenFact) -> str:
    return digest([broken.fact.kind, broken.fact.name, broken.fact.sha])
