"""A run that this process is executing, and how answers, signals and controls get into it."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Any

from weft_engine.errors import UsageError
from weft_engine.launch.programs import Program
from weft_engine.launch.services import Services
from weft_engine.launch.tracing import trace_execution
from weft_engine.replay.execution import Execution
from weft_engine.replay.inbox import Sender, require_answerable
from weft_engine.replay.steering import require_steerable
from weft_engine.steps.sleep import Obstacle
from weft_engine.util.json_data import JsonObject
from weft_engine.values.controls import Control


class Parked(Exception):
    """The execution was parked before it could take a message. Send the message again, to a new execution."""


class Run:
    """One execution of a run, with the program and the config that it was launched with. An undo has no program."""

    def __init__(self, execution: Execution, services: Services, program: Program | None) -> None:
        self.execution = execution
        self.program = program
        self.config = services.config
        self.journal = execution.journal
        self.state = execution.journal.state
        # The workflow's own typed output, once it has one.
        self.output: Any = None
        self._services = services

    def hold_on(self, obstacle: Callable[[], Obstacle | None]) -> None:
        """Ask `obstacle` before each effect, and hold the effect back for as long as it returns one."""
        self._services.obstacle = obstacle

    def go(self) -> None:
        """Start the workflow. Until this is called no step starts and nothing is traced, which a dry run relies on."""
        close = trace_execution(self.journal)
        self.execution.over.add_done_callback(lambda _: close())
        self.execution.schedule()

    def save_costs(self) -> None:
        """Leave what the run's fan-outs have cost beside its journal, for later runs' forecasts."""
        self._services.budget_tracker.earlier_runs.save()

    async def answer(self, request_id: str, answer: JsonObject, sender: Sender, confirm: str | None) -> None:
        """Return once the answer is on disk. Raise `UsageError` if it is refused."""
        if await self._receive(sender, request_id):
            held_up = self.execution.inbox.expects(request_id) and self._services.obstacle()
            if held_up and held_up.reason:
                raise UsageError(held_up.reason, f"Request {request_id} is still open.")
            self.execution.inbox.answer(request_id, answer, sender, confirm)
        self.journal.sync()

    async def signal(self, name: str, payload: JsonObject, sender: Sender) -> None:
        """Return once the signal is on disk. Raise `UsageError` if it is refused."""
        if await self._receive(sender, None):
            require_answerable(self.state, None)
            self.execution.inbox.signal(name, payload, sender)
        self.journal.sync()

    async def control(self, control: Control, sender: Sender) -> None:
        """Return once the control is on disk. Raise `UsageError` if it cannot take effect."""
        if await self._receive(sender, None):
            require_steerable(self.state, control)
            if control.action == "pause":
                self.execution.pause(sender)
            else:
                self.execution.steer(control, sender)
        self.journal.sync()

    async def _receive(self, sender: Sender, request_id: str | None) -> bool:
        """Wait until the run is ready to judge a message. Return False if the journal already has that message."""
        execution = self.execution
        # A run that has just been woken must first replay as far as the request.
        while not (execution.closing or self.state.status == "waiting") and execution.inbox.expects(request_id):
            await asyncio.sleep(0.001)
        await execution.meet_deadlines()  # a deadline that has passed came before this message
        if execution.closing:
            await asyncio.shield(execution.over)
            if execution.parking:
                raise Parked
        return sender.message not in self.state.messages
