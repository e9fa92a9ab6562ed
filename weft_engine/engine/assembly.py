"""Putting one execution together from its parts."""

from __future__ import annotations

from collections.abc import Callable
from copy import deepcopy
from functools import partial

from weft_engine.authoring.ctx import enter
from weft_engine.authoring.handle import Binding, Host
from weft_engine.authoring.parameters import Arguments
from weft_engine.config.places import Places
from weft_engine.config.settings import Config
from weft_engine.engine import settlement
from weft_engine.engine.programs import Program, Programs
from weft_engine.engine.run import Run
from weft_engine.journal.outcomes import has_stake
from weft_engine.journal.store import Store
from weft_engine.journal.writer import Journal
from weft_engine.loading.inspection import named_secrets
from weft_engine.providers.claude.account import keys_in_settings
from weft_engine.providers.credentials import vendor_keys
from weft_engine.providers.registry import Providers
from weft_engine.providers.routing import Router
from weft_engine.runtime.asides import CHECKPOINT
from weft_engine.runtime.effects import World, real_world
from weft_engine.runtime.execution import Execution, Settings
from weft_engine.runtime.step import Step
from weft_engine.steps.guard import ConflictRequest, Guard
from weft_engine.steps.setup import SetupGate
from weft_engine.steps.sleep import SleepStep
from weft_engine.steps.spending import BudgetRequest, Purse
from weft_engine.steps.vendors import OverageRequest
from weft_engine.values.frozen import frozen
from weft_engine.values.results import RunInfo
from weft_engine.values.wire import Json
from weft_engine.workspace.files import Fingerprints


@frozen
class Parts:
    places: Places
    config: Config
    providers: Providers
    programs: Programs
    store: Store
    alarm: Callable[[float | None], None]
    world: World

    def assemble(self, journal: Journal, program: Program, arguments: Arguments, *, resuming: bool = False) -> Run:
        state, places, config = journal.state, self.places, self.config
        accounts = [provider.account for provider in self.providers.loaded.values()]
        journal.secrets.watch(vendor_keys(accounts, config.providers.values()))
        journal.secrets.hide(keys_in_settings())
        journal.secrets.watch(named_secrets(program.bundle) if program.bundle else ())
        purse = Purse(state)
        guard = Guard(places.root, state, lambda: host.trees, enabled=self.world is real_world)

        async def tidy(status: str | None) -> None:
            await self.providers.aclose()
            if status == "complete":
                await settlement.clear_away(host)

        settings = Settings(
            concurrency=config.concurrency,
            fingerprint=Fingerprints(places.root),
            timer=SleepStep,
            alarm=self.alarm,
            tree_mark=lambda fresh: host.trees.mark(fresh=fresh),
            guard=guard,
            verdict=partial(settlement.verdict, state),
            tidy=tidy,
            world=self.world,
            resuming=resuming,
        )
        execution = Execution(journal, settings)
        router = Router(self.providers, state.routing, state.environment)
        load = partial(self.programs.child, journal)
        host: Host = Host(execution, places, config, router, purse, guard, self.store, load)
        execution.asides.has_stake = partial(has_stake, state)
        execution.asides.kinds = {
            ConflictRequest.kind: guard.request,
            CHECKPOINT: partial(_reconcile, host),
            SetupGate.kind: partial(SetupGate, places, config),
            OverageRequest.kind: partial(OverageRequest, host.vendors, person_only=config.needs_person("budget")),
            BudgetRequest.kind: partial(
                BudgetRequest, purse, execution.cancel, person_only=config.needs_person("budget")
            ),
        }
        execution.over.add_done_callback(lambda _: self.programs.close())
        info = RunInfo(state.run_id, str(places.root), state.created["base_ref"], depth=0)
        binding = Binding(host, info, deepcopy(journal.load(state.created["content"])))
        run = Run(execution, program, config)

        async def body() -> Json:
            run.output, dumped = await enter(program.definition, arguments, binding)
            return dumped

        execution.begin(body())
        return run


def _reconcile(host: Host) -> Step[None]:
    from weft_engine.steps.reconcile import Reconcile

    return Reconcile(host.trees, host.guard)
