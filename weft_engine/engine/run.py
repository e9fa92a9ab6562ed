"""A run that this process is executing."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from weft_engine.config.settings import Config
from weft_engine.engine.programs import Program
from weft_engine.engine.tracing import trace_execution
from weft_engine.runtime.execution import Execution
from weft_engine.runtime.inbox import Sender, require_answerable
from weft_engine.steps.hold import Hold, Obstacle
from weft_engine.values.errors import UsageError
from weft_engine.values.wire import JsonObject

_TURNS_FOR_OVERDUE_TIMERS = 8


class Parked(Exception):
    """The execution was parked before it could take a message. The next one will."""


class Run:
    def __init__(self, execution: Execution, program: Program, config: Config) -> None:
        self.execution = execution
        self.program = program
        self.config = config
        self.journal = execution.journal
        self.state = execution.journal.state
        # The workflow's own typed output, once it has one.
        self.output: Any = None
        self._obstacle: Callable[[], Obstacle | None] = lambda: None

    def hold_on(self, obstacle: Callable[[], Obstacle | None]) -> None:
        """Before each effect, wait while there is an obstacle."""
        self._obstacle, asides = obstacle, self.execution.asides
        asides.kinds[Hold.kind] = partial(Hold, obstacle)

        def due() -> str | None:
            returned = self.execution.main.done()  # then no effect is left that could need its variables
            return Hold.kind if (found := obstacle()) and not (returned and found.reason) else None

        asides.overriding = due

    def go(self) -> None:
        """Until this, no step starts and nothing is traced, as a dry run needs."""
        close = trace_execution(self.journal)
        self.execution.over.add_done_callback(lambda _: close())
        self.execution.schedule()

    async def answer(self, request_id: str, answer: JsonObject, sender: Sender, confirm: str | None) -> None:
        """Return once the answer is on disk, or raise why it is not taken."""
        if await self._receive(sender, request_id):
            held_up = self.execution.inbox.expects(request_id) and self._obstacle()
            if held_up and held_up.reason:
                raise UsageError(held_up.reason, f"Request {request_id} is still open.")
            self.execution.inbox.answer(request_id, answer, sender, confirm)
        self.journal.sync()

    async def signal(self, name: str, payload: JsonObject, sender: Sender) -> None:
        if await self._receive(sender, None):
            require_answerable(self.state, None)
            self.execution.inbox.signal(name, payload, sender)
        self.journal.sync()

    async def _receive(self, sender: Sender, request_id: str | None) -> bool:
        """Wait until a message can be judged. False if it has been taken before."""
        execution = self.execution
        while not (execution.closing or self.state.status == "waiting") and execution.inbox.expects(request_id):
            await asyncio.sleep(0.001)
        # A deadline that passed while the run was parked came before this message.
        for _ in range(_TURNS_FOR_OVERDUE_TIMERS):
            await asyncio.sleep(0)
        if execution.closing:
            await asyncio.shield(execution.over)
            if execution.parking:
                raise Parked
        return sender.message not in self.state.messages
