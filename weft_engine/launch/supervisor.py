"""Supervises a run in the process that holds its lock, whether that is a runner or a program that uses `Engine`."""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from pathlib import Path

from weft_engine.config.places import START_FOLDER
from weft_engine.errors import JournalError
from weft_engine.journal.events import Event
from weft_engine.journal.store import RunStorage
from weft_engine.journal.writer import Journal
from weft_engine.launch.environments import RunEnvironment
from weft_engine.launch.launcher import Launcher
from weft_engine.launch.run import Run
from weft_engine.reports.stored_files import write_projections
from weft_engine.steps.sleep import Obstacle
from weft_engine.util.gc_pause import collector_paused

_PARK_RETRY = 1.0


class Supervisor(ABC):
    """Launches one execution of a run, passes messages to it, parks it when it only waits, and writes its reports.

    To park a run is to end its execution and leave it `waiting` on disk. The next answer or deadline launches a new
    execution, under a new supervisor. A subclass says what depends on the kind of process: where the run's
    environment variables go, and how soon the run is parked.

    `home` gives the directory whose keeper holds the run's variables while it waits.
    """

    def __init__(self, launcher: Launcher, storage: RunStorage, home: Callable[[], Path]) -> None:
        self.launcher = launcher
        self.storage = storage
        self.run: Run | None = None
        self.messages_in_flight = 0
        self._keepers_home = home
        # Kept, since the journal also calls its listeners while the workflow's private loop is the running one.
        self._loop = asyncio.get_running_loop()
        self._park_timer: asyncio.TimerHandle | None = None

    @cached_property
    def journal(self) -> Journal:
        """The run's journal. It is read on first use, so that a damaged one is reported to whoever needed it."""
        journal = Journal(self.storage)
        journal.listeners.append(self.on_event)
        return journal

    def launch(self, begin: Callable[[Journal], Run], *, waking: bool = False, folder: str = "") -> Run:
        """Launch the run that `begin` makes with `Launcher.start`, `resume` or `wake`.

        When `waking`, the run gets back the variables that it began with. Otherwise it gets those of this process.
        `folder` is that of a new run's `StartOptions`.
        """
        with collector_paused():
            root = self.launcher.places_of(self.journal.state).root
            environment = RunEnvironment(self.journal, self._keepers_home, root, waking=waking)
            variables = {name: value for name, value in environment.variables.items() if name != START_FOLDER}
            if folder := self.journal.state.created.get("folder", "") if self.journal.state.position else folder:
                variables[START_FOLDER] = folder
            with self.apply_variables(variables):
                self.run = run = begin(self.journal)
                environment.attach()
                run.hold_on(lambda: environment.obstacle or self.obstacle())
                self.on_launch(run, environment)
                run.go()
        return run

    @contextmanager
    def handling_message(self) -> Iterator[None]:
        """Keep the run from being parked during the block."""
        self.messages_in_flight += 1
        try:
            yield
        finally:
            self.messages_in_flight -= 1
            self._restart_park_timer()

    async def deliver(self, send: Callable[[Run], Awaitable[None]]) -> None:
        """Pass an answer, a signal or a control to the run. `Parked` means that it must go to the next execution."""
        assert self.run is not None
        with self.handling_message():
            try:
                await send(self.run)
            except JournalError:  # nothing more can be recorded, so the run must let go of its lock
                self.run.execution.park()
                raise

    def cancel(self) -> None:
        """Begin to stop the run, if one has been launched."""
        if self.run:
            self.run.execution.cancel()

    async def finish(self) -> None:
        """Wait until the execution has ended or parked, and then write the reports that lie beside the journal."""
        assert self.run is not None
        await self.run.execution.over
        self.run.save_costs()
        write_projections(self.journal, self.journal.state.status, self.storage.stamp())

    @abstractmethod
    def apply_variables(self, variables: dict[str, str]) -> AbstractContextManager[None]:
        """Make `variables` the environment of the block, and of the tasks that it starts."""

    @abstractmethod
    def on_launch(self, run: Run, environment: RunEnvironment) -> None:
        """Called just before the run's first step."""

    @abstractmethod
    def park_delay(self, run: Run) -> float | None:
        """Return how many seconds the run may wait before it is parked, or `None` to keep it from parking."""

    def may_park(self, run: Run) -> bool:
        """Return True if the run may be parked now. It is asked after `park_delay`, and then every second."""
        return run.execution.idle

    def obstacle(self) -> Obstacle | None:
        """Return a reason why this process must not start the run's effects, if it has one."""
        return None

    def on_event(self, event: Event) -> None:
        """Called with each event that is appended to the journal."""
        if event["type"] == "run.waiting":
            self._restart_park_timer()

    def _restart_park_timer(self) -> None:
        if self._park_timer:
            self._park_timer.cancel()
        if self.run and not self.run.execution.closing and (delay := self.park_delay(self.run)) is not None:
            # A timer even for no delay, so that a deadline that is already overdue is met before the run is parked.
            self._park_timer = self._loop.call_later(delay, self._park_if_idle, self.run)

    def _park_if_idle(self, run: Run) -> None:
        if self.messages_in_flight or run.state.status != "waiting" or run.execution.closing:
            return  # the timer restarts when the message has been handled, or when the run waits again
        if self.may_park(run):
            run.execution.park()
        else:
            self._park_timer = self._loop.call_later(_PARK_RETRY, self._park_if_idle, run)
