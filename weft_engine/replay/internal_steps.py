"""Runs the steps that the engine needs for itself, such as one budget question on behalf of several lanes."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from weft_engine.journal.outcomes import has_stake
from weft_engine.journal.records import Record
from weft_engine.journal.state import RunState
from weft_engine.replay.step import Step
from weft_engine.util.json_data import Json

CHECKPOINT = "reconcile"
RECHECK = "recheck"


class InternalStep(Step[None]):
    """A step that the engine asks for itself. Its result never reaches the workflow."""

    internal = True

    def decode(self, raw: Json, record: Record) -> None:
        return None


class InternalStepSource(Protocol):
    """Supplies the internal steps, which are defined in the layers above replay."""

    @property
    def internal_steps(self) -> Mapping[str, Callable[[], Step[Any]]]:
        """How to make each step that the engine asks for itself, by its kind."""

    def holding_back(self, *, returned: bool) -> str | None:
        """Return the kind of internal step that must end before any effect starts, if there is one.

        `returned` says that the workflow has returned, so no further effect will come.
        """

    def recheck_due(self, step: Step[Any] | None) -> bool:
        """Return True if required checks must run again before `step` starts or, with `None`, the run completes."""


class InternalSteps:
    """Starts internal steps on demand, and lets several live steps wait for the same one.

    Only one of each kind runs at a time. Their results never reach workflow code, so they do not affect the order of a
    replay.
    """

    def __init__(
        self, state: RunState, services: InternalStepSource, start: Callable[[Step[Any], Record | None], None]
    ) -> None:
        self._services = services
        self._state = state
        self._start = start
        self._running: dict[str, asyncio.Future[None]] = {}
        self._reconcile_due = bool(state.steps)

    def join(self, kind: str) -> asyncio.Future[None]:
        """Start the internal step of this kind unless it is running. Return a future that is done when it succeeds.

        If the step fails, the whole run fails.
        """
        if kind not in self._running:
            self._running[kind] = asyncio.get_running_loop().create_future()
            last = self._state.of_kind(kind)[-1:]
            self._start(
                self._services.internal_steps[kind](),
                last[0] if last and last[0].status in ("running", "stopped") else None,
            )
        return self._running[kind]

    def under_way(self, kind: str) -> bool:
        """Return True if an internal step of this kind is running."""
        return kind in self._running

    def finished(self, kind: str) -> None:
        """Release everyone who waits for the internal step of this kind."""
        self._running.pop(kind).set_result(None)

    def take_up_unfinished(self) -> None:
        """Continue the internal steps that an earlier execution left running, so their requests can be answered."""
        for kind in self._services.internal_steps:
            if any(record.status == "running" for record in self._state.of_kind(kind)[-1:]):
                self.join(kind)

    def went_away(self) -> None:
        """Note that the run has waited. The user may have changed the repository, so a reconcile step is due."""
        self._reconcile_due = True

    def checkpoint(self, step: Step[Any] | None = None, *, returned: bool = False) -> asyncio.Future[None] | None:
        """Return a future that must be done before the next effect starts, or `None` if nothing is in the way.

        It is that of a step which holds effects back, of the reconcile step that is due after a wait, or of the checks
        that are due after landings. `step` is the one about to start. `returned` says that the workflow has returned,
        and that the run is about to complete.
        """
        if kind := self._services.holding_back(returned=returned):
            return self.join(kind)
        due, self._reconcile_due = self._reconcile_due, False
        if CHECKPOINT in self._running or (due and has_stake(self._state)):
            return self.join(CHECKPOINT)
        return self.join(RECHECK) if (step or returned) and self._services.recheck_due(step) else None
