"""`run_workflow`, which runs a workflow on the real engine, with fixtures for everything outside it."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from weft_engine.config.settings import Config
from weft_engine.errors import UsageError
from weft_engine.git.patches.tree_diff import diff_in
from weft_engine.journal.memory import MemoryStore
from weft_engine.journal.writer import Journal
from weft_engine.launch.engine import Startable, start_options
from weft_engine.launch.launcher import Launcher
from weft_engine.launch.run import Run
from weft_engine.providers.mock import MockProvider
from weft_engine.replay.inbox import Sender
from weft_engine.reports.status import result_of
from weft_engine.reports.stored_files import render_section
from weft_engine.reports.view import RunView
from weft_engine.testing.controls import Controls, SteeredExecutor
from weft_engine.testing.fixtures import BulkAnswers, FixtureError, People, Table, require_table, unanswered
from weft_engine.testing.results import RunJournal, WorkflowFailed, WorkflowResult
from weft_engine.testing.scratch import commit_all, files_in, files_on, implied_files, scratch_project
from weft_engine.testing.vendors import OnlyMock, mock
from weft_engine.testing.world import FixtureSecrets, FixtureWorld
from weft_engine.util.clock import Clock

_START = datetime(2030, 1, 1, tzinfo=UTC)
# A workflow that polls for what no fixture will bring must fail its test, and not hang it.
_MOST_WAITS = 10_000


async def run_workflow(
    workflow: Startable | None = None,
    input: Any = None,
    *,
    source: str | None = None,
    provider: MockProvider | None = None,
    exec: Table = None,
    bash: Table = None,
    fetch: Table = None,
    env: Mapping[str, str | None] | None = None,
    git: Mapping[str, Any] | None = None,
    github: Mapping[str, Any] | None = None,
    files: Mapping[str, str | bytes] | None = None,
    outputs: Mapping[str, Any] | None = None,
    answers: Table = None,
    bulk_answers: BulkAnswers | None = None,
    signals: Table = None,
    controls: Table = None,
    undo: bool | str = False,
    now: datetime = _START,
    budget: str | None = None,
    base_ref: str | None = None,
    on_branch: str | None = None,
    config: Config | None = None,
    cwd: str | os.PathLike[str] = ".",
) -> WorkflowResult:
    """Run a `@workflow` function, a bound call, a name, a path or `source` to its end. See docs/testing.md.

    Raises `FixtureError` for a missing or invalid fixture, and `WorkflowFailed` if the run fails.
    """
    tables = {"exec": exec, "bash": bash, "fetch": fetch, "answers": answers, "signals": signals, "controls": controls}
    for name, table in tables.items():
        require_table(name, table)
    if not (bulk_answers is None or callable(bulk_answers)):
        raise UsageError("bulk_answers= must be a function of the open requests.", "A table goes in answers=.")
    people = People(answers, bulk_answers, signals)
    if now.tzinfo is None:
        raise UsageError("now= has no time zone.", "Add tzinfo=UTC.")
    options, function = start_options(workflow, input, source, budget, base_ref)
    world = FixtureWorld(fetch, env or {}, git or {}, github or {}, outputs or {}, has_files=files is not None)
    settings = replace(config or Config(), provider="mock", setup=None)
    store, clock, steering = MemoryStore(), VirtualClock(now.timestamp()), Controls(controls)
    with scratch_project(Path(cwd), {**implied_files(git or {}), **(files or {})}) as places:
        if on_branch is not None:
            commit_all(places.root)
        journal = Journal(store.create(), clock, FixtureSecrets(world.env))
        launcher = Launcher(
            places,
            OnlyMock(provider or mock()),
            settings,
            store=store,
            world=world,
            executor=partial(SteeredExecutor, steering, exec, bash),
        )
        run = steering.run = launcher.start(journal, replace(options, on_branch=on_branch), function)
        try:
            await _drive(run, people, steering, clock)
        finally:
            run.execution.cancel()
            await asyncio.shield(run.execution.over)
        if undo:
            undoing = launcher.undo(journal, None if undo is True else undo, Sender("person", "library"))
            try:
                await _drive(undoing, people, steering, clock)
            finally:
                undoing.execution.park()
                await asyncio.shield(undoing.execution.over)
        return _outcome(run, places.root)


async def _drive(run: Run, people: People, steering: Controls, clock: VirtualClock) -> None:
    """Drive the run to its end. Whenever it is waiting, answer it from a fixture or skip to its next deadline."""
    execution, state, changed = run.execution, run.state, asyncio.Event()
    run.journal.listeners.append(lambda event: changed.set() if event["type"] == "run.waiting" else None)
    execution.over.add_done_callback(lambda _: changed.set())
    execution.schedule()  # not `run.go()`: a test's spans, with their virtual times, belong in no trace
    for _ in range(_MOST_WAITS):
        await changed.wait()
        changed.clear()
        if execution.closing:
            return
        if state.status != "waiting" or (state.wakes_at and state.wakes_at <= clock.now()):
            continue
        if steering.resume() or await people.answer_several(run) or await people.answer_one(run):
            continue
        if not state.wakes_at:
            break
        clock.advance_to(state.wakes_at)
    if pending := state.pending():
        raise unanswered(run, pending[0])
    raise FixtureError(state.blocked or f"The workflow has waited {_MOST_WAITS:,} times. Give it what ends its loop.")


def _outcome(run: Run, root: Path) -> WorkflowResult:
    journal, state, failure = run.journal, run.state, run.execution.failure
    if isinstance(failure, AssertionError):  # a fixture is missing, or has made an assertion of its own
        raise failure
    for record in state.of_kind("agent"):
        if record.error and record.error["code"] == "invalid_output":
            raise FixtureError(f"The fixture for {state.name_of(record)} was refused. {record.error['message']}")
    result = WorkflowResult(
        **vars(replace(result_of(journal, state.status), output=run.output if failure is None else None)),
        journal=RunJournal(journal),
        files=files_in(root),
        branch_files=files_on(root, state.on_branch) if state.on_branch else {},
        report=render_section(RunView(journal, state.status, ""), "report", None, diff_in),
    )
    if result.status != "complete":
        raise WorkflowFailed(result) from failure
    return result


class VirtualClock(Clock):
    """A clock that moves only when told to, so that a test's sleeps and timeouts take no real time."""

    def __init__(self, start: float) -> None:
        self._now = start
        self._timers: dict[Callable[[], None], float] = {}

    def now(self) -> float:
        return self._now

    def call_by(self, deadline: float, wake: Callable[[], None]) -> Callable[[], object]:
        if deadline <= self._now:
            return asyncio.get_running_loop().call_soon(wake).cancel
        self._timers[wake] = deadline
        return partial(self._timers.pop, wake, None)

    async def pause(self, seconds: float) -> None:
        until = self._now + seconds
        await asyncio.sleep(0)  # so that pauses which begin together overlap
        self.advance_to(until)

    def advance_to(self, moment: float) -> None:
        """Move the clock forward to `moment`, and fire the timers that are due, earliest first."""
        self._now = max(self._now, moment)
        for wake in sorted((w for w, due in self._timers.items() if due <= moment), key=self._timers.__getitem__):
            del self._timers[wake]
            wake()
