"""Whether a run whose function has returned may complete, and what is cleared away when it does."""

from __future__ import annotations

from contextlib import suppress

from weft_engine.authoring.handle import Host
from weft_engine.journal import outcomes
from weft_engine.journal.state import RunState
from weft_engine.processes.threads import to_completion
from weft_engine.values.errors import HaltError, StepError, WeftError
from weft_engine.values.hints import Hint


def verdict(state: RunState) -> None:
    if failing := outcomes.failing(state):
        names = ", ".join(f"{run.name} ({run.summary})" for run in failing)
        error = WeftError(f"A required check has failed: {names}.", "Mend that, then resume: the check runs again.")
        error.step, error.where = state.name_of(failing[0].record), failing[0].record.where
        raise error
    if unresolved := [identity for identity, fate in outcomes.fates(state).items() if fate == "unresolved"]:
        keys = ", ".join(map(outcomes.patch_namer(state), unresolved[:20]))
        error = WeftError(f"The workflow returned with unresolved patches: {keys}.", Hint.SETTLE_PATCHES)
        record = outcomes.writers(state)[unresolved[0]]
        error.step, error.where = state.name_of(record), record.where
        raise error


async def clear_away(host: Host) -> None:
    """Free the worktrees of agents that were stopped, and unpin the run's snapshots."""
    state = host.execution.journal.state
    placed = any("since" in record.memo for record in state.of_kind("agent"))
    if not (placed or state.has_any("integrate", *outcomes.KINDS_WITH_FACTS)):
        return
    from weft_engine.steps import saving
    from weft_engine.workspace.compacting import compact_if_due

    trees = host.trees
    # The run is complete. A worktree that cannot be saved stays leased, and `weft gc` tries again.
    with suppress(StepError, HaltError, OSError):
        for worktree in await to_completion(lambda: trees.pool.held(f"{state.run_id}/")) if placed else ():
            record = saving.holder(state, worktree)
            if record and record.status != "done":
                await saving.salvage(trees, record, worktree)
            await saving.release(trees, worktree)
        await to_completion(lambda: trees.store.unpin(state.run_id))
        await to_completion(compact_if_due, trees.store)
