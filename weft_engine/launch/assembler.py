"""Builds one execution of a run from its journal, its code and the services that its steps share."""

from __future__ import annotations

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import partial

from weft_engine.authoring.ctx import enter
from weft_engine.authoring.handle import Binding, RunParts
from weft_engine.authoring.parameters import Arguments
from weft_engine.config.places import Places
from weft_engine.config.settings import Config
from weft_engine.git.head import DETACHED_AT
from weft_engine.jobs.local import MakeExecutor
from weft_engine.journal.store import RunStore
from weft_engine.journal.writer import Journal
from weft_engine.launch.programs import Program, Programs
from weft_engine.launch.run import Run
from weft_engine.launch.services import Services
from weft_engine.launch.undoing import UndoExecution
from weft_engine.loading.source_checks import named_secrets
from weft_engine.providers.credentials import vendor_keys
from weft_engine.providers.registry import Providers
from weft_engine.providers.routing import Router
from weft_engine.replay.execution import Execution
from weft_engine.replay.step import World
from weft_engine.util.json_data import Json
from weft_engine.values.results import RunInfo
from weft_engine.worktrees.run_checkout import RunCheckout


@dataclass(frozen=True)
class Assembler:
    """Holds what an execution needs from its surroundings, such as the config, the providers and the store."""

    places: Places
    config: Config
    providers: Providers
    programs: Programs
    store: RunStore
    alarm: Callable[[float | None], None]
    world: World
    executor: MakeExecutor
    checkout: RunCheckout | None = None

    def assemble_undo(self, journal: Journal) -> Run:
        """Build the run that carries out the undo that `journal` has begun. The alarm stays the workflow's."""
        self.programs.close()
        services = Services(
            journal, self.store, self.places, self.config, self.providers, self.world, self.executor, lambda _: None
        )
        services.checkout = self.checkout
        return Run(UndoExecution(journal, services), services, None)

    def assemble(self, journal: Journal, program: Program, arguments: Arguments, *, resuming: bool = False) -> Run:
        """Build a run that will call `program` with `arguments`. Nothing executes until `Run.go`."""
        state, places, config = journal.state, self.places, self.config
        accounts = [provider.account for provider in self.providers.loaded.values()]
        journal.secrets.watch(vendor_keys(accounts, config.providers.values()))
        self.providers.hide_keys(journal.secrets)
        journal.secrets.watch(named_secrets(program.bundle) if program.bundle else ())
        services = Services(journal, self.store, places, config, self.providers, self.world, self.executor, self.alarm)
        services.checkout = self.checkout
        execution = Execution(journal, services, resuming=resuming)
        host = RunParts(
            execution=execution,
            places=places,
            config=config,
            router=Router(self.providers, state.routing, state.environment),
            budget_tracker=services.budget_tracker,
            vendors=services.vendors,
            guard=services.guard,
            trees=services.trees,
            jobs=services.jobs,
            store=self.store,
            load=partial(self.programs.child, journal),
        )
        execution.over.add_done_callback(lambda _: self.programs.close())
        branch = state.created.get("branch", "")
        info = RunInfo(
            state.run_id,
            str(places.root),
            state.created["base_ref"],
            depth=0,
            on_branch=state.on_branch,
            branch=branch if branch and not branch.startswith(DETACHED_AT) else None,
            provider=state.routing["provider"],
        )
        binding = Binding(
            host, info, deepcopy(journal.load(state.created["content"])), worker=state.created.get("worker")
        )
        run = Run(execution, services, program)

        async def body() -> Json:
            run.output, dumped = await enter(program.definition, arguments, binding)
            return dumped

        execution.begin(body())
        return run
