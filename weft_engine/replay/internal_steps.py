"""Steps that the engine itself needs, such as a question on behalf of several lanes."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from weft_engine.journal.outcomes import has_stake
from weft_engine.journal.records import Record
from weft_engine.journal.state import RunState
from weft_engine.replay.step import Step

if TYPE_CHECKING:
    from weft_engine.replay.lifecycle import RunServices

CHECKPOINT = "reconcile"


class InternalSteps:
    """Workflow code never sees them, so they have no part in the order of a replay. One of a kind runs at a time."""

    def __init__(
        self, state: RunState, services: RunServices, start: Callable[[Step[Any], Record | None], None]
    ) -> None:
        self._services = services
        self._state = state
        self._start = start
        self._running: dict[str, asyncio.Future[None]] = {}
        self._away = bool(state.steps)

    def join(self, kind: str) -> asyncio.Future[None]:
        """Done when the aside of that kind has succeeded. If it fails, the run does."""
        if kind not in self._running:
            self._running[kind] = asyncio.get_running_loop().create_future()
            last = self._state.of_kind(kind)[-1:]
            self._start(
                self._services.internal_steps[kind](),
                last[0] if last and last[0].status in ("running", "stopped") else None,
            )
        return self._running[kind]

    def under_way(self, kind: str) -> bool:
        return kind in self._running

    def finished(self, kind: str) -> None:
        self._running.pop(kind).set_result(None)

    def take_up_unfinished(self) -> None:
        """So that a request that one of them has open can be answered."""
        for kind in self._services.internal_steps:
            if any(record.status == "running" for record in self._state.of_kind(kind)[-1:]):
                self.join(kind)

    def went_away(self) -> None:
        """The run has waited, and its user may have done anything meanwhile."""
        self._away = True

    def checkpoint(self, *, returned: bool = False) -> asyncio.Future[None] | None:
        """What has to finish before the next effect, or before the run may complete."""
        if kind := self._services.holding_back(returned=returned):
            return self.join(kind)
        due, self._away = self._away, False
        return self.join(CHECKPOINT) if CHECKPOINT in self._running or (due and has_stake(self._state)) else None
