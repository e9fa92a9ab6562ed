"""Runs required checks again when the tree that is about to result is not the one that they tested."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from weft_engine.errors import StepError
from weft_engine.hints import Hint
from weft_engine.journal import outcomes
from weft_engine.journal.memos import CheckMemo, LandingMemo, LaterVerdict
from weft_engine.replay.step import LiveStep
from weft_engine.steps.repository import RunRepository
from weft_engine.util.text import listed
from weft_engine.util.threads import to_completion
from weft_engine.values.patches import CheckResult


def checks_due(repo: RunRepository, coming: Collection[str], *, all_landed: bool) -> list[list[outcomes.CheckRun]]:
    """Return the runs of each required check that tested one of the patches `coming` or, with `all_landed`, any patch.

    A check is due only once all of its patches have landed or are coming, apart from those that an approval left out.
    One whose failure was tolerated is due too, since other files could bring a new failure.
    """
    state = repo.state
    taken, declined = outcomes.landed_by_this_code(state).union(coming), outcomes.declined(state)
    due: dict[str, list[outcomes.CheckRun]] = {}
    for run in outcomes.check_runs(state):
        mine = all_landed or not set(run.on).isdisjoint(coming)
        required = run.required or (run.record.id in repo.checks and repo.checks[run.record.id].required)
        if required and run.on and run.tested and mine and run.describes(taken, declined):
            due.setdefault(run.subject, []).append(run)
    return list(due.values())


async def run_again(
    repo: RunRepository, live: LiveStep, runs: Sequence[outcomes.CheckRun], tree: str
) -> tuple[CheckResult | None, LaterVerdict]:
    """Run one of the checks that are due on `tree`. Return its failure, if it has one that counts, and its verdict.

    A failure that the baseline has too does not count, unless the check had passed.
    """
    check = repo.checks[runs[-1].record.id]
    result, again = await check.again(live, tree)
    tolerated = check.tolerates(result) and not any(run.required for run in runs)
    return None if result or tolerated else result, again


async def refuse_known_failure(repo: RunRepository, live: LiveStep, coming: Sequence[str]) -> None:
    """Raise `StepError` if landing the patches `coming`, in order, would give a tree that has failed a required check.

    Call it before the first of them is applied, with the repository's lock held.
    """
    for runs in checks_due(repo, coming, all_landed=False):
        for run in (run for run in runs if run.required and not run.passed and not _repaired(repo, run, runs)):
            due_after = max(place for place, identity in enumerate(coming, 1) if identity in run.on)
            if run.tested == await to_completion(repo.tree_now_with, coming[:due_after]):
                live.save_at_end(LandingMemo(failed_check=run.record.id))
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
    due = checks_due(repo, coming, all_landed=False)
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
