"""Undoes a run's landings in an execution of its own, which runs none of the workflow's code.

An undo begins with the `step.started` of an internal step, and ends with its `step.ended`. In between, the run is
running or waiting for that step alone. Afterwards it has the status that it had before.
"""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from weft_engine.errors import StepError
from weft_engine.journal.events import RunEnding, StepStarted
from weft_engine.journal.state import UNDO
from weft_engine.journal.writer import Journal
from weft_engine.launch.services import Services
from weft_engine.replay.execution import Execution
from weft_engine.replay.inbox import Sender
from weft_engine.steps.patches.undo import to_undo


def record_undo(journal: Journal, patch: str | None, sender: Sender) -> None:
    """Journal the start of an undo of all landings, or of `patch`. Raise `UsageError` if there is nothing to undo."""
    landings = [record.id for record in to_undo(journal.state, patch)]
    event: StepStarted = {
        "type": "step.started",
        "kind": UNDO,
        "identity": UNDO,
        "source": journal.state.source,
        "aside": True,
        "content": {"landings": landings, "by": sender.by, "via": sender.via},
    }
    if sender.message:
        event["message"] = sender.message
    journal.append(event)


class UndoExecution(Execution):
    """Runs the undo step that the journal has begun, and then parks. It never ends the run."""

    def __init__(self, journal: Journal, services: Services) -> None:
        super().__init__(journal, services, resuming=False)
        self._repo = services.trees

        async def nothing() -> None:
            return None

        self.begin(nothing())

    def cancel(self) -> None:
        """Stop the undo, and leave the run as it was."""
        for live in self._live:
            self._stop(live)

    def _go_live(self) -> None:
        self._replaying = False
        self.internal_steps.join(UNDO)

    def _may_complete(self) -> bool:
        return not self._live

    def _close(self, status: RunEnding | None, outcome: Any = None) -> None:
        if not self.closing and self.journal.state.status == "complete":
            with suppress(StepError, OSError):  # As at its completion, the run needs no snapshots any more.
                self._repo.store.unpin(self.journal.state.run_id)
        self.parking = True
        super()._close(None)
