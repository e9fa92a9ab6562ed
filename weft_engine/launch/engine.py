"""`Engine`: Weft as a library, running workflows in the caller's own process."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeAlias

from weft_engine.authoring.definitions import Workflow, WorkflowCall
from weft_engine.config.places import Places
from weft_engine.config.repositories import remembered
from weft_engine.config.settings import Config
from weft_engine.errors import JournalError, UsageError, require_strings
from weft_engine.git.discovery import locate
from weft_engine.git.patches.tree_diff import diff_in
from weft_engine.journal.files import FileStore
from weft_engine.journal.reader import Reader
from weft_engine.journal.state import RunState
from weft_engine.journal.store import RunName, RunStorage, RunStore
from weft_engine.journal.writer import Journal
from weft_engine.launch import offline, reminders
from weft_engine.launch.answers import AnswerBatch
from weft_engine.launch.environments import RunEnvironment
from weft_engine.launch.launcher import Launcher
from weft_engine.launch.notices import Notifier
from weft_engine.launch.options import Preview, ResumeOptions, StartOptions
from weft_engine.launch.preview import preview
from weft_engine.launch.run import Parked, Run
from weft_engine.launch.supervisor import Supervisor
from weft_engine.processes import library_reaper
from weft_engine.providers.protocol import Provider
from weft_engine.replay.inbox import Sender, answer_object, require_answerable
from weft_engine.replay.steering import as_rerun, require_steerable, require_undone
from weft_engine.reports.catalogue import Catalogue, CatalogueEntry
from weft_engine.reports.status import RunResult, observe, result_of
from weft_engine.reports.stored_files import render_section
from weft_engine.reports.view import RunView
from weft_engine.schedules import alarms
from weft_engine.util.json_data import printable
from weft_engine.util.variables import using
from weft_engine.values.controls import Action, Control

_SENDER = Sender("person", "library")

Startable: TypeAlias = "Workflow[..., Any] | WorkflowCall[Any] | str | os.PathLike[str]"


def start_options(
    workflow: Startable | None, input: Any, source: str | None, budget: str | None, base_ref: str | None
) -> tuple[StartOptions, Workflow[..., Any] | None]:
    """Sort the arguments of `Engine.run` into plain options and, if `workflow` is a function, that function."""
    if isinstance(workflow, WorkflowCall):
        input, workflow = workflow.definition.parameters.dump(workflow.arguments), workflow.definition
    function, reference = (workflow, None) if isinstance(workflow, Workflow) else (None, workflow)
    return StartOptions(None if reference is None else os.fspath(reference), source, input, budget, base_ref), function


class Engine:
    """Runs workflows in this process. Each call returns when the run has ended, or needs an answer to go on.

    With no `store`, runs are kept where the MCP server keeps them; with no `config`, the files are read.
    `providers` adds to the built-in ones, or replaces them by name.
    """

    def __init__(
        self,
        cwd: str | os.PathLike[str] = ".",
        *,
        store: RunStore | None = None,
        providers: Mapping[str, Provider] | None = None,
        config: Config | None = None,
    ) -> None:
        places = locate(Path(cwd))
        self.store = FileStore(places.runs) if store is None else store
        self._launcher = Launcher(places, providers or {}, config, store=self.store)
        # The waker starts an ordinary runner, which would not have a custom store, providers or config.
        self._wakeable = store is None and providers is None and config is None
        elsewhere = store.directory if isinstance(store, FileStore) and store.directory != places.runs else None
        self._keepers_home = elsewhere or places.home
        self._functions: dict[str, Workflow[..., Any]] = {}
        self._live: dict[str, _LibrarySupervisor] = {}
        library_reaper.enlist()

    async def run(
        self,
        workflow: Startable | None = None,
        input: Any = None,
        *,
        source: str | None = None,
        budget: str | None = None,
        base_ref: str | None = None,
        on_branch: str | None = None,
        worker: str | None = None,
    ) -> RunResult:
        """Start a run, and return its status and output once it has ended or needs an answer.

        `workflow` is a `@workflow` function, a bound call of one, a registry name or a path. Pass code as `source`
        instead to run that. `input` holds the workflow's arguments.
        """
        options, function = start_options(workflow, input, source, budget, base_ref)
        options = replace(options, on_branch=on_branch, worker=worker, folder=self._launcher.places.folder)
        launched = self._launch(self.store.create(), lambda j: self._launcher.start(j, options, function), new=True)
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
        """Continue a run with today's code, or with `workflow` or `source`. Return as `run` does.

        Recorded steps are reused if their content is unchanged or, with `reuse="key"`, if their key is. The steps named
        in `rerun` run again, and with `retry_failed` so do those that failed. With `fork`, a copy of the run is
        continued, and the original stays as it is.
        """
        options = ResumeOptions(source, budget, reuse, require_strings("rerun", rerun), retry_failed)
        function, storage = workflow or self._functions.get(run_id), self.store.open(run_id)
        if fork:
            storage = offline.fork(self.store, storage)
        return await self._launch(storage, lambda j: self._launcher.resume(j, options, function), new=fork).result()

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
        """Return which steps `resume` would reuse and which it would run, given these arguments. It changes nothing."""
        options = ResumeOptions(source, None, reuse, require_strings("rerun", rerun), retry_failed)
        return await preview(self._launcher, self.store.open(run_id), options, workflow or self._functions.get(run_id))

    async def answer(
        self,
        run_id: str,
        request_id: str | None = None,
        answer: Mapping[str, Any] | None = None,
        *,
        answers: Mapping[str, Mapping[str, Any]] | None = None,
        confirm: str | None = None,
    ) -> RunResult:
        """Answer a pending request, as a person, or give several `answers` by request id. Return as `run` does.

        Of several, those that fit are taken, and the result's `refused` says why each other was not. If none is taken,
        this raises `UsageError`. `confirm` is the token that an irreversible approval must repeat.
        """
        if answers is not None and request_id is None and answer is None:
            return await self._answer_all(run_id, AnswerBatch(answers), confirm)
        if answers is not None or request_id is None:
            raise UsageError("Give either `request_id` and `answer`, or `answers`.")
        check = partial(require_answerable, request_id=request_id)
        return await self._deliver(
            run_id, check, lambda run: run.answer(request_id, answer_object(answer), _SENDER, confirm)
        )

    async def signal(self, run_id: str, name: str, payload: Mapping[str, Any]) -> RunResult:
        """Send a signal. If the run is not waiting for it yet, it is kept until the run does."""
        check = partial(require_answerable, request_id=None)
        return await self._deliver(run_id, check, lambda run: run.signal(name, answer_object(payload), _SENDER))

    async def control(
        self, run_id: str, action: Action, *, step: str | None = None, text: str | None = None
    ) -> RunResult:
        """Steer a run: `say` text to an agent, `skip` or `retry` a step, `pause` until a resume, or `undo` landings.

        If another call is waiting for the run, a say, a skip or a retry returns as soon as it is recorded.
        """
        control = Control.parse(action, step, text)
        if control.action == "undo":
            undo = partial(self._launcher.undo, patch=control.step, sender=_SENDER)
            undoing = self._launch(self.store.open(run_id), undo, new=False, waking=True)
            result = await undoing.result()
            require_undone(undoing.journal.state)
            return result
        if control.action == "retry" and run_id not in self._live:
            reader = Reader(self.store.open(run_id))
            if rerun := as_rerun(reader.state, observe(reader), control):
                return await self.resume(run_id, rerun=[rerun])

        def check(state: RunState) -> None:
            require_steerable(state, control, interrupted=state.status == "running")

        if (supervisor := self._live.get(run_id)) and control.action in ("say", "skip", "retry"):
            with suppress(Parked):
                await supervisor.deliver(lambda run: run.control(control, _SENDER))
                return result_of(supervisor.journal, supervisor.journal.state.status)
        return await self._deliver(run_id, check, lambda run: run.control(control, _SENDER))

    async def cancel(self, run_id: str) -> RunResult:
        """Stop a run. It stays resumable."""
        if supervisor := self._live.get(run_id):
            supervisor.cancel()
            await supervisor.result()
        storage = self._lock(self.store.open(run_id))
        try:
            offline.record_cancel(self._launcher.places, storage)
            await offline.close_jobs(storage)
            offline.clear_waits(self._launcher.places.home, storage)
        finally:
            storage.release()
        return self.status(run_id)

    def status(self, run_id: str) -> RunResult:
        """Read a run's status from its journal, without running its code. The output is JSON data."""
        reader = Reader(self.store.open(run_id))
        return result_of(reader, observe(reader))

    def runs(self, *, all: bool = False) -> list[CatalogueEntry]:
        """List the runs, newest first. With `all`, those of every repository, each with its `repository`."""
        places = self._launcher.places
        if not all:
            return list(Catalogue(self.store).summaries())
        others = {each.root: FileStore(each.runs) for each in remembered() if each.home != places.home}
        found = []
        for root, store in [(places.root, self.store), *others.items()]:
            for run in Catalogue(store).summaries():
                run["repository"] = printable(str(root))
                found.append(run)
        return sorted(found, key=lambda run: run["run_id"], reverse=True)

    def report(self, run_id: str, section: str = "report", *, step: str | None = None) -> str:
        """Return one section of a run's report, as text."""
        root_id, child = RunName.parse(run_id)
        reader = Reader(self.store.open(root_id))
        return render_section(RunView(reader, observe(reader), child), section, step, diff_in)

    async def _answer_all(self, run_id: str, batch: AnswerBatch, confirm: str | None) -> RunResult:
        async def send(run: Run) -> None:
            await batch.send(lambda request_id, answer: run.answer(request_id, answer_object(answer), _SENDER, confirm))

        result = await self._deliver(run_id, partial(require_answerable, request_id=None), send)
        return replace(result, refused=batch.refused)

    async def _deliver(
        self, run_id: str, check: Callable[[RunState], None], send: Callable[[Run], Awaitable[None]]
    ) -> RunResult:
        """Call `send` with the running run, and return the run's result once it ends or parks.

        A parked run is woken first, unless `check` raises for its state.
        """

        def wake(journal: Journal) -> Run:
            check(journal.state)
            return self._launcher.wake(journal, self._functions.get(run_id))

        while True:
            joined = self._live.get(run_id)
            supervisor = joined or self._launch(self.store.open(run_id), wake, new=False, waking=True)
            try:
                await supervisor.deliver(send)
            except Parked:
                await supervisor.result()
            except JournalError:
                await supervisor.result()
                raise
            except UsageError:
                if not joined:  # this call woke the run, and must not leave it going with no caller
                    await supervisor.result()
                raise
            else:
                return await supervisor.result()

    def _launch(
        self, storage: RunStorage, begin: Callable[[Journal], Run], *, new: bool, waking: bool = False
    ) -> _LibrarySupervisor:
        """Take the run's lock and set it going. A `new` run that fails to launch is removed again."""
        supervisor = _LibrarySupervisor(self._launcher, self._lock(storage), self._keepers_home, self._leave)
        try:
            run = supervisor.launch(begin, waking=waking, folder=self._launcher.places.folder)
        except BaseException:
            storage.release()
            if new:
                storage.discard()
            raise
        if run.program:
            self._functions.pop(storage.id, None)
            if run.program.bundle is None:
                self._functions[storage.id] = run.program.definition
        self._live[storage.id] = supervisor
        return supervisor

    def _leave(self, run: Run, root: Path) -> None:
        """Forget a run that has ended or parked. Hand its next deadline to the waker, if a runner could continue it."""
        del self._live[run.state.run_id]
        if run.program is None:  # An undo leaves the alarm as it is.
            return
        home = self._launcher.places.home
        if self._wakeable and run.program.bundle:
            alarms.set_alarm(Places(root, home), run.state.run_id, run.state.wakes_at)
            alarms.ensure_waker(home)
        elif run.state.wakes_at is None or not run.program.bundle:  # a runner may have left an alarm
            alarms.clear_alarm(home, run.state.run_id)

    @staticmethod
    def _lock(storage: RunStorage) -> RunStorage:
        with reminders.NOTICE_LOCK:
            if not storage.acquire():
                raise UsageError(f"Run {storage.id} is running already.", "Wait for it, or cancel it where it runs.")
        return storage


class _LibrarySupervisor(Supervisor):
    """Keeps a run going while its callers wait, and parks it as soon as it needs an answer.

    `leave` is called with the run and its working tree when the execution is over, before the lock is released.
    """

    def __init__(self, launcher: Launcher, storage: RunStorage, home: Path, leave: Callable[[Run, Path], None]) -> None:
        super().__init__(launcher, storage, lambda: home)
        self._leave = leave

    def apply_variables(self, variables: dict[str, str]) -> AbstractContextManager[None]:
        return using(variables)  # `os.environ` belongs to the caller's program

    def on_launch(self, run: Run, environment: RunEnvironment) -> None:
        self._notifier = Notifier(run, environment.root, attended=True) if run.config.notify else None
        self._outcome = asyncio.create_task(self._conclude(run, environment.root))

    def park_delay(self, run: Run) -> float | None:
        # A run that only sleeps needs nothing from its caller, so the call waits for the sleep to end.
        return 0 if run.state.pending() or run.state.blocked else None

    async def result(self) -> RunResult:
        """Wait until the run ends or parks. If the waiting task is cancelled, so is the run."""
        try:
            return await asyncio.shield(self._outcome)
        except asyncio.CancelledError:  # nothing may go on spending once its caller has gone
            self.cancel()
            await asyncio.wait([self._outcome])
            raise

    async def _conclude(self, run: Run, root: Path) -> RunResult:
        try:
            await self.finish()
            if self._notifier:
                await self._notifier.finish()
            result = result_of(self.journal, run.state.status)
        finally:
            try:
                self._leave(run, root)
            finally:
                self.storage.release()
        reminders.remind(run)
        return replace(result, output=run.output) if result.status == "complete" and run.program else result
