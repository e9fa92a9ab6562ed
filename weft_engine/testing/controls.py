"""Steers a test's run as a person would: each control is sent as its step's agent or command is about to start."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

from weft_engine.errors import UsageError
from weft_engine.jobs.local import Repository
from weft_engine.jobs.specs import AgentJob, CommandJob, Origin
from weft_engine.launch.run import Run
from weft_engine.providers.protocol import Observer, Session
from weft_engine.providers.registry import Providers
from weft_engine.replay.inbox import Sender
from weft_engine.testing.fixtures import MISSING, FixtureError, Table, find, value_of
from weft_engine.testing.world import FixtureExecutor
from weft_engine.util.secrets import Scrubber
from weft_engine.values.controls import Control
from weft_engine.values.results import CommandResult

_SENDER = Sender("person", "library")


class Controls:
    """The `controls` fixtures of a test. Each step gets its control once, so one that is retried then runs."""

    run: Run

    def __init__(self, table: Table) -> None:
        self._table = table
        self._sent: set[int] = set()

    async def send(self, origin: Origin) -> None:
        """Send the control for this step, if it has one."""
        if origin.step in self._sent or (fixture := find(self._table, origin.key, origin.label)) is MISSING:
            return
        self._sent.add(origin.step)
        name = self.run.state.name_of(self.run.state.steps[origin.step])
        if (value := await value_of(fixture, name)) is None:
            return
        fields: dict[str, Any] = dict(value) if isinstance(value, Mapping) else {"action": value}
        try:
            step = None if fields.get("action") == "pause" else name
            await self.run.control(Control.parse(fields.get("action"), step, fields.get("text")), _SENDER)
        except UsageError as error:
            raise FixtureError(f"The control for {name} was refused: {error}") from None
        await asyncio.sleep(0)  # a step that is to stop does so here

    def resume(self) -> bool:
        """Let a paused run go on. Return False if it is not paused."""
        if paused := bool(self.run.state.paused_by):
            self.run.execution.unpause(_SENDER)
        return paused


class SteeredExecutor(FixtureExecutor):
    """Sends a step its control before it starts the step's job."""

    def __init__(
        self,
        controls: Controls,
        exec: Table,
        bash: Table,
        repository: Repository,
        providers: Providers,
        secrets: Scrubber,
    ) -> None:
        super().__init__(exec, bash, repository, providers, secrets)
        self._controls = controls

    async def run(self, job: CommandJob) -> CommandResult:
        await self._controls.send(job.origin)
        return await super().run(job)

    @asynccontextmanager
    async def open(self, job: AgentJob, observer: Observer) -> AsyncIterator[Session]:
        await self._controls.send(job.origin)
        async with super().open(job, observer) as session:
            yield session
