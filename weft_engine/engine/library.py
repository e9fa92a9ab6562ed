"""`Engine`: Weft as a library, running workflows in the caller's own process."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, TypeAlias

from weft_engine.authoring.definitions import Workflow, WorkflowCall
from weft_engine.config.places import Places
from weft_engine.config.settings import Config
from weft_engine.engine import alarms, offline
from weft_engine.engine.environments import RunEnvironment
from weft_engine.engine.launcher import Launcher
from weft_engine.engine.orders import ResumeOrder, StartOrder
from weft_engine.engine.preview import Preview, preview
from weft_engine.engine.run import Parked, Run
from weft_engine.journal.files import FileStore
from weft_engine.journal.reader import Reader
from weft_engine.journal.store import RunStorage, Store
from weft_engine.journal.writer import Journal
from weft_engine.providers.protocol import Provider
from weft_engine.reports.projections import render_section, write_projections
from weft_engine.reports.status import RunResult, observe, result_of
from weft_engine.reports.view import RunView
from weft_engine.runtime.inbox import Sender, answer_object, require_answerable
from weft_engine.values.collector import collector_paused
from weft_engine.values.errors import JournalError, UsageError, require_strings
from weft_engine.values.variables import using
from weft_engine.workspace.repository import locate

_SENDER = Sender("person", "library")

Startable: TypeAlias = "Workflow[..., Any] | WorkflowCall[Any] | str | os.PathLike[str]"


def start_order(
    workflow: Startable | None, input: Any, source: str | None, budget: str | None, base_ref: str | None
) -> tuple[StartOrder, Workflow[..., Any] | None]:
    """The order, and the function if one was given and not a reference."""
    if isinstance(workflow, WorkflowCall):
        input, workflow = workflow.definition.parameters.dump(workflow.arguments), workflow.definition
    function, reference = (workflow, None) if isinstance(workflow, Workflow) else (None, workflow)
    return StartOrder(None if reference is None else os.fspath(reference), source, input, budget, base_ref), function


class Engine:
    """Each call returns when the run has ended, or can do nothing more without an answer.

    With no `store`, runs are kept where the MCP server keeps them; with no `config`, the files are read.
    `providers` adds to the built-in ones, or replaces them by name.
    """

    def __init__(
        self,
        cwd: str | os.PathLike[str] = ".",
        *,
        store: Store | None = None,
        providers: Mapping[str, Provider] | None = None,
        config: Config | None = None,
    ) -> None:
        places = locate(Path(cwd))
        self.store = FileStore(places.runs) if store is None else store
        self._launcher = Launcher(places, providers or {}, config, store=self.store)
        # A runner could not go on with another store, other providers or another config.
        self._wakeable = store is None and providers is None and config is None
        elsewhere = store.directory if isinstance(store, FileStore) and store.directory != places.runs else None
        self._keepers_home = elsewhere or places.home
        self._functions: dict[str, Workflow[..., Any]] = {}
        self._live: dict[str, _Attended] = {}

    async def run(
        self,
        workflow: Startable | None = None,
        input: Any = None,
        *,
        source: str | None = None,
        budget: str | None = None,
        base_ref: str | None = None,
    ) -> RunResult:
        """Start a `@workflow` function, a bound call of one, a registry name, a path, or `source`."""
        order, function = start_order(workflow, input, source, budget, base_ref)
        launched = self._launch(self.store.create(), lambda j: self._launcher.start(j, order, function), new=True)
        return await launched.result()

    async def resume(
        self,
        run_id: str,
        *,
        workflow: Workflow[..., Any] | None = None,
        source: str | None = None,
        budget: str | None = None,
        reuse: Literal["content", "key"] = "content",
        rerun: Sequence[str] = (),
        retry_failed: bool = False,
        fork: bool = False,
    ) -> RunResult:
        """Replay with today's code, or with `workflow` or `source`, and go on from there."""
        order = ResumeOrder(source, budget, reuse, require_strings("rerun", rerun), retry_failed)
        function, storage = workflow or self._functions.get(run_id), self.store.open(run_id)
        if fork:
            storage = offline.fork(self.store, storage)
        return await self._launch(storage, lambda j: self._launcher.resume(j, order, function), new=fork).result()

    async def dry_run(
        self,
        run_id: str,
        *,
        workflow: Workflow[..., Any] | None = None,
        source: str | None = None,
        reuse: Literal["content", "key"] = "content",
        rerun: Sequence[str] = (),
        retry_failed: bool = False,
    ) -> Preview:
        """What that resume would reuse and run again. It changes nothing."""
        order = ResumeOrder(source, None, reuse, require_strings("rerun", rerun), retry_failed)
        return await preview(self._launcher, self.store.open(run_id), order, workflow or self._functions.get(run_id))

    async def answer(
        self, run_id: str, request_id: str, answer: Mapping[str, Any], *, confirm: str | None = None
    ) -> RunResult:
        """Answer a pending request, as a person."""
        return await self._deliver(
            run_id, request_id, lambda run: run.answer(request_id, answer_object(answer), _SENDER, confirm)
        )

    async def signal(self, run_id: str, name: str, payload: Mapping[str, Any]) -> RunResult:
        return await self._deliver(run_id, None, lambda run: run.signal(name, answer_object(payload), _SENDER))

    async def cancel(self, run_id: str) -> RunResult:
        """Stop a run. It stays resumable."""
        if attended := self._live.get(run_id):
            attended.run.execution.cancel()
            await attended.result()
        storage = self._lock(self.store.open(run_id))
        try:
            offline.record_cancel(storage)
            offline.clear_waits(self._launcher.places.home, storage)
        finally:
            storage.release()
        return self.status(run_id)

    def status(self, run_id: str) -> RunResult:
        """Where a run stands, from its journal alone. The output is JSON data."""
        reader = Reader(self.store.open(run_id))
        return result_of(reader, observe(reader))

    def report(self, run_id: str, section: str = "report", *, step: str | None = None) -> str:
        from weft_engine.workspace.patches import diff_in

        root_id, _, child = run_id.partition(".")
        reader = Reader(self.store.open(root_id))
        return render_section(RunView(reader, observe(reader), child), section, step, diff_in)

    async def _deliver(self, run_id: str, request_id: str | None, send: Callable[[Run], Any]) -> RunResult:
        def wake(journal: Journal) -> Run:
            require_answerable(journal.state, request_id)
            return self._launcher.wake(journal, self._functions.get(run_id))

        while True:
            joined = self._live.get(run_id)
            attended = joined or self._launch(self.store.open(run_id), wake, new=False, waking=True)
            try:
                await attended.handle(send)
            except Parked:
                await attended.result()
            except JournalError:  # nothing more can be recorded, so the run must let go of its lock
                attended.run.execution.park()
                await attended.result()
                raise
            except UsageError:
                if not joined:  # the run has been woken, and must not be left going with no caller
                    await attended.result()
                raise
            else:
                return await attended.result()

    def _launch(
        self, storage: RunStorage, launch: Callable[[Journal], Run], *, new: bool, waking: bool = False
    ) -> _Attended:
        self._lock(storage)
        try:
            with collector_paused():
                journal = Journal(storage)
                root = self._launcher.places_of(journal.state).root
                environment = RunEnvironment(journal, lambda: self._keepers_home, root, waking=waking)
                with using(environment.variables):
                    run = launch(journal)
            environment.attach()
        except BaseException:
            storage.release()
            if new:
                storage.discard()
            raise
        self._functions.pop(storage.id, None)
        if run.program.bundle is None:
            self._functions[storage.id] = run.program.definition
        run.hold_on(lambda: environment.obstacle)
        with using(environment.variables):
            self._live[storage.id] = attended = _Attended(run, lambda: self._leave(run, root))
        return attended

    def _leave(self, run: Run, root: Path) -> None:
        del self._live[run.state.run_id]
        home = self._launcher.places.home
        if self._wakeable and run.program.bundle:
            alarms.set_alarm(Places(root, home), run.state.run_id, run.state.wakes_at)
            alarms.ensure_waker(home)
        elif run.state.wakes_at is None or not run.program.bundle:  # a runner may have left one
            alarms.clear_alarm(home, run.state.run_id)

    @staticmethod
    def _lock(storage: RunStorage) -> RunStorage:
        if not storage.acquire():
            raise UsageError(f"Run {storage.id} is running already.", "Wait for it, or cancel it where it runs.")
        return storage


class _Attended:
    """Keeps a run going while its callers wait, and parks it once it needs an answer."""

    def __init__(self, run: Run, forget: Callable[[], object]) -> None:
        self.run = run
        self._messages = 0
        self._outcome = asyncio.create_task(self._finish(forget))
        run.journal.listeners.append(lambda event: self._park_if_stuck())
        run.go()

    async def handle(self, send: Callable[[Run], Any]) -> None:
        self._messages += 1
        try:
            await send(self.run)
        finally:
            self._messages -= 1
            self._park_if_stuck()

    async def result(self) -> RunResult:
        try:
            return await asyncio.shield(self._outcome)
        except asyncio.CancelledError:  # nothing may go on spending once its caller has gone
            self.run.execution.cancel()
            await asyncio.wait([self._outcome])
            raise

    def _park_if_stuck(self) -> None:
        state = self.run.state
        if not self._messages and state.status == "waiting" and (state.pending() or state.blocked):
            self.run.execution.park()

    async def _finish(self, forget: Callable[[], object]) -> RunResult:
        journal = self.run.journal
        try:
            await self.run.execution.over
            result = result_of(journal, journal.state.status)
            write_projections(journal, result.status, journal.storage.stamp())
        finally:
            try:
                forget()
            finally:
                journal.storage.release()
        return replace(result, output=self.run.output) if result.status == "complete" else result
