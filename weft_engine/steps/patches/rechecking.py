"""Runs required checks again when the tree that is about to result is not the one that they tested."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from weft_engine.errors import StepError
from weft_engine.git.assumptions import BRANCH
from weft_engine.hints import Hint
from weft_engine.journal import outcomes
from weft_engine.journal.memos import CheckMemo, LandingMemo, LaterVerdict
from weft_engine.journal.records import Record
from weft_engine.replay.internal_steps import RECHECK, InternalStep
from weft_engine.replay.step import LiveStep, Step
from weft_engine.steps.conflicts.branch_guard import ConflictGuard
from weft_engine.steps.repository import RunRepository
from weft_engine.util.json_data import Json, digest
from weft_engine.util.text import listed
from weft_engine.util.threads import to_completion
from weft_engine.values.patches import CheckResult

# These only add to the user's repository, as a landing does, so the checks of earlier landings can wait.
_LOCAL_WRITES = ("git.add", "git.commit")
# While the checks of earlier landings have no more different commands than this, each landing must pass them first.
_FEW_COMMANDS = 3


def checks_due(
    repo: RunRepository, coming: Collection[str], *, earlier: Collection[str] = ()
) -> list[list[outcomes.CheckRun]]:
    """Return the runs of each required check that tested one of the patches `coming`, or of those that came `earlier`.

    A check is due only once all of its patches have landed or are coming, apart from those that an approval left out.
    One whose failure was tolerated is due too, since other files could bring a new failure.
    """
    state = repo.state
    if not state.has_any("check"):
        return []
    patches = {*coming, *earlier}
    taken, declined = outcomes.landed_by_this_code(state).union(coming), outcomes.declined(state)
    due: dict[str, list[outcomes.CheckRun]] = {}
    for run in outcomes.check_runs(state):
        mine = not patches.isdisjoint(run.on)
        required = run.required or (run.record.id in repo.checks and repo.checks[run.record.id].required)
        if required and run.on and run.tested and mine and run.describes(taken, declined):
            due.setdefault(run.subject, []).append(run)
    return list(due.values())


def with_earlier_checks(repo: RunRepository, due: list[list[outcomes.CheckRun]]) -> list[list[outcomes.CheckRun]]:
    """Add to `due` one check for each other command that landed patches had to pass, unless there are many."""
    landed = checks_due(repo, (), earlier=outcomes.landed_by_this_code(repo.state)) if repo.checks else []
    earlier = {_command_of(repo, runs): runs for runs in landed}
    for runs in due:
        earlier.pop(_command_of(repo, runs), None)
    return [*due, *earlier.values()] if len(earlier) <= _FEW_COMMANDS else due


def _command_of(repo: RunRepository, runs: Sequence[outcomes.CheckRun]) -> str:
    content = repo.journal.load(runs[-1].record.content)
    return digest([content["how"], content.get("sandbox")])


async def run_again(
    repo: RunRepository, live: LiveStep, runs: Sequence[outcomes.CheckRun], tree: str
) -> tuple[CheckResult | None, LaterVerdict]:
    """Run one of the checks that are due on `tree`. Return its failure, if it has one that counts, and its verdict.

    A failure that the baseline has too does not count, unless the check had passed. Checks with the same command share
    one pass on a tree.
    """
    check, same = repo.checks[runs[-1].record.id], f"{_command_of(repo, runs)} {tree}"
    if same in repo.passed_again:
        return None, repo.passed_again[same]
    result, again = await check.again(live, tree)
    if result:
        repo.passed_again[same] = again
    tolerated = check.tolerates(result) and not any(run.required for run in runs)
    return None if result or tolerated else result, again


async def check_what_landed(repo: RunRepository, live: LiveStep, due: Sequence[Sequence[outcomes.CheckRun]]) -> None:
    """Run the checks that are `due` on a copy of the user's files. Raise if one fails."""
    if not due:
        return
    tree = (await repo.base(live, (), ())).tree
    for runs in due:
        if any(run.tested == tree and (run.passed or not run.required) for run in runs):
            continue
        failure, again = await run_again(repo, live, runs, tree)
        for run in runs:
            live.save_now(CheckMemo(again=again), on=run.record)
        if failure is not None:
            raise StepError(
                f"The required check {runs[-1].name} fails on the tree that the landed patches leave together.\n"
                + failure.evidence[-1500:],
                "Mend the tree, then resume.",
            )


class Recheck(InternalStep):
    """The internal step that runs the required checks of landed patches again, once later calls have landed others.

    To run them all at every landing would take n² runs for n patches. So a landing runs only a few, and the rest run
    once, when the run is about to act on the files or to complete.
    """

    kind = RECHECK

    def __init__(self, repo: RunRepository, guard: ConflictGuard) -> None:
        self._repo = repo
        self._guard = guard

    async def run(self, live: LiveStep) -> Json:
        async with self._guard.holding(live, [BRANCH]):
            latest, due = _latest_landing(self._repo), _outdated_checks(self._repo)
        await check_what_landed(self._repo, live, due)
        return latest.landing.landed_at if latest else 0


def recheck_due(repo: RunRepository, step: Step[Any] | None) -> bool:
    """Return True if a `Recheck` must pass before `step` starts or, with `None`, before the run completes."""
    if step and (step.kind in _LOCAL_WRITES or (step.repeatable and not step.mutates)):
        return False
    return bool(_outdated_checks(repo))


def _outdated_checks(repo: RunRepository) -> list[list[outcomes.CheckRun]]:
    """Return the required checks on landed patches that say nothing of what the latest landing left."""
    state = repo.state
    ended = [record for record in state.of_kind(RECHECK) if record.position]
    # The result of a `Recheck` is the position of the latest landing that it covered.
    covered = max((record.value for record in ended if record.status == "done"), default=0)
    failed = bool(ended) and ended[-1].status == "failed"
    if not (repo.checks and (latest := _latest_landing(repo))) or latest.landing.landed_at <= covered:
        return []
    left, position = outcomes.tree_of(latest.memo.after), latest.landing.landed_at

    def settles(run: outcomes.CheckRun) -> bool:
        still_fails = failed and run.required and not run.passed  # a resume must not get past that
        return (run.tested == left or run.position > position) and not still_fails

    due = checks_due(repo, (), earlier=outcomes.landed_by_this_code(state))
    return [runs for runs in due if not any(map(settles, runs))]


def _latest_landing(repo: RunRepository) -> Record | None:
    return next((record for record in reversed(outcomes.landings(repo.state)) if record.status == "done"), None)


async def refuse_known_failure(repo: RunRepository, live: LiveStep, coming: Sequence[str]) -> None:
    """Raise `StepError` if landing the patches `coming`, in order, would give a tree that has failed a required check.

    Call it before the first of them is applied, with the repository's lock held.
    """
    due = checks_due(repo, coming)
    failed = [run for runs in due for run in runs if run.required and not run.passed and not _repaired(repo, run, runs)]
    for run in failed:
        due_after = max(place for place, identity in enumerate(coming, 1) if identity in run.on)
        if run.tested == await to_completion(repo.tree_now_with, coming[:due_after]):
            live.save_at_end(LandingMemo(failed_checks=[each.record.id for each in failed]))
            names = listed([outcomes.patch_namer(repo.state)(identity) for identity in run.on])
            raise StepError(
                f"The required check {run.name} has failed on {names} ({run.summary}), so that was not landed.",
                "Mend that, then resume: the check runs again. To land in spite of it, do not make it required.",
            )


def _repaired(repo: RunRepository, failed: outcomes.CheckRun, runs: Sequence[outcomes.CheckRun]) -> bool:
    """Return True if one of `runs` has since passed on another tree, with the same patches or ones built on them."""
    writers = outcomes.writers(repo.state)
    return any(
        set(run.on).union(*(writers[identity].agent.supersedes for identity in run.on)).issuperset(failed.on)
        for run in runs
        if run.passed and run.position > failed.position and run.tested != failed.tested
    )


async def check_what_was_approved(repo: RunRepository, live: LiveStep, coming: Sequence[str]) -> None:
    """If an approval has left out files, run the required checks on what remains of the patches `coming`.

    Raise `StepError` if one fails. Call it before the first of them is applied, with the repository's lock held.
    """
    if not any(repo.withheld.values()):
        return
    due = checks_due(repo, coming)
    due = [runs for runs in due if any(repo.withheld.get(identity) for run in runs for identity in run.on)]
    # Patches that conflict have no tree yet. Their landings check it, once the conflict is settled.
    if not due or (tree := await to_completion(repo.tree_now_with, coming)) is None:
        return
    await to_completion(repo.store.pin, repo.state.run_id, tree)
    for runs in (runs for runs in due if all(run.tested != tree for run in runs)):
        failure, again = await run_again(repo, live, runs, tree)
        if failure is not None:
            raise StepError(
                f"The required check {runs[-1].name} fails with only the files that were approved, so none of them "
                f"was taken.\n{failure.evidence[-1500:]}",
                Hint.RERUN_GATE,
            )
        for run in runs:
            live.save_now(CheckMemo(again=again), on=run.record)
