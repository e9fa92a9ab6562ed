"""Connects replay to the layers above it: the objects that an execution's steps share, and the internal steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from weft_engine.config.places import Places
from weft_engine.config.settings import Config
from weft_engine.errors import HaltError, StepError, WeftError
from weft_engine.files.reading import Fingerprints
from weft_engine.git.store.garbage import compact_if_due
from weft_engine.hints import Hint
from weft_engine.jobs.admission import Admission, RunAdmission
from weft_engine.jobs.local import MakeExecutor
from weft_engine.jobs.machine import MachinePlaces, SharedLimit, machine_folder
from weft_engine.journal import outcomes
from weft_engine.journal.events import RunEnding
from weft_engine.journal.store import RunStore
from weft_engine.journal.writer import Journal
from weft_engine.providers.registry import Providers
from weft_engine.replay.step import Step, World, real_world
from weft_engine.steps.agents import saving
from weft_engine.steps.agents.provider_limits import OverageRequest, Vendors
from weft_engine.steps.budget import BudgetRequest, BudgetTracker
from weft_engine.steps.conflicts.branch_guard import ConflictGuard, ConflictRequest
from weft_engine.steps.dispatch import Dispatcher
from weft_engine.steps.earlier_runs import EarlierRuns
from weft_engine.steps.patches.rechecking import Recheck, recheck_due
from weft_engine.steps.patches.reconcile import Reconcile
from weft_engine.steps.patches.undo import UndoStep
from weft_engine.steps.repository import RunRepository
from weft_engine.steps.sandbox_gates import UnconfinedGate, WideningGate
from weft_engine.steps.setup_gate import SetupGate
from weft_engine.steps.sleep import Hold, Obstacle, SleepStep
from weft_engine.util.threads import to_completion
from weft_engine.worktrees.run_checkout import RunCheckout


class Services:
    """Implements `replay.lifecycle.RunServices`, where the methods are documented."""

    def __init__(
        self,
        journal: Journal,
        store: RunStore,
        places: Places,
        config: Config,
        providers: Providers,
        world: World,
        executor: MakeExecutor,
        alarm: Callable[[float | None], None],
    ) -> None:
        self.config = config
        self.world = world
        self.trees = RunRepository(places, config, journal)
        self.guard = ConflictGuard(places.root, journal.state, self.trees, enabled=world is real_world)
        self.budget_tracker = BudgetTracker(journal.state, EarlierRuns(store, journal.storage, journal.state))
        # The test harness shares nothing with the machine's real runs.
        self._machine = machine_folder() if world is real_world else None
        share = MachinePlaces(self._machine, config.machine, journal.state.run_id) if self._machine else None
        self.admission: Admission = RunAdmission(config.concurrency, share)
        remaining = self.budget_tracker.remaining if world is real_world else None
        self.jobs = Dispatcher(self.trees, executor(self.trees, providers, journal.secrets), remaining)
        self.vendors = Vendors(journal, config, self.admission, self._shared_limit, providers.billing)
        # What keeps effects from starting just now, if anything. Whoever supervises the run supplies it.
        self.obstacle: Callable[[], Obstacle | None] = lambda: None
        # The run's own checkout, if it has one.
        self.checkout: RunCheckout | None = None
        person_only = config.needs_person("budget")
        self.internal_steps: dict[str, Callable[[], Step[Any]]] = {
            ConflictRequest.kind: self.guard.request,
            Reconcile.kind: partial(Reconcile, self.trees, self.guard),
            Recheck.kind: partial(Recheck, self.trees, self.guard),
            SetupGate.kind: partial(SetupGate, places, config),
            WideningGate.kind: partial(WideningGate, places, config),
            UnconfinedGate.kind: partial(UnconfinedGate, self.jobs.unconfined),
            OverageRequest.kind: partial(OverageRequest, self.vendors, person_only=person_only),
            BudgetRequest.kind: partial(BudgetRequest, self.budget_tracker, person_only=person_only),
            UndoStep.kind: partial(UndoStep, self.trees, self.guard),
            Hold.kind: lambda: Hold(self.obstacle),
        }
        self._state = journal.state
        self._providers = providers
        self._alarm = alarm
        self._fingerprints = Fingerprints(places.root)

    def holding_back(self, *, returned: bool) -> str | None:
        # An obstacle with a `reason` is a missing variable, which does no harm once the workflow has returned.
        return Hold.kind if (found := self.obstacle()) and not (returned and found.reason) else None

    def recheck_due(self, step: Step[Any] | None) -> bool:
        return recheck_due(self.trees, step)

    def timer(self, seconds: float) -> Step[None]:
        return SleepStep(seconds)

    def fingerprint(self, globs: Sequence[str]) -> dict[str, str]:
        return self._fingerprints(globs)

    def mark_covers(self, mark: str, glob: str) -> bool:
        return self.trees.mark_covers(mark, glob)

    def changed_between(self, before: str, after: str) -> list[str]:
        return self.trees.changed_between(before, after)

    async def tree_mark(self, *, fresh: bool) -> str | None:
        return await self.trees.mark(fresh=fresh)

    def set_alarm(self, wakes_at: float | None) -> None:
        self._alarm(wakes_at)

    def verify_completion(self) -> None:
        state = self._state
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

    async def clean_up(self, status: RunEnding | None) -> None:
        self.admission.close()
        await self._providers.aclose()
        if status:  # such as the job of a step that an edit has removed
            await self.jobs.close_jobs(self._state.steps.values())
        if status == "complete":
            await self._free_storage()
        if self.checkout:
            # An undo ends with no status of its own.
            self.checkout.close(self.trees.journal, complete=(status or self._state.status) == "complete")

    def _shared_limit(self, provider: str) -> SharedLimit | None:
        return SharedLimit(self._machine / f"{self._providers.account_id(provider)}.limit") if self._machine else None

    async def _free_storage(self) -> None:
        """Free the worktrees of agents that were stopped, and unpin the run's snapshots."""
        state, trees = self._state, self.trees
        placed = any(record.agent.tree for record in state.of_kind("agent"))
        if not (placed or state.has_any("integrate", *outcomes.KINDS_WITH_FACTS)):
            return
        # The run is complete. A worktree that cannot be saved stays leased, and `weft gc` tries again.
        with suppress(StepError, HaltError, OSError):
            for worktree in await self.jobs.executor.held(state.run_id) if placed else ():
                record = saving.holder(state, worktree)
                if record and record.status != "done":
                    await saving.salvage(trees, record, worktree)
                await saving.release(trees, worktree)
            await to_completion(lambda: trees.store.unpin(state.run_id))
            await to_completion(compact_if_due, trees.store)
