"""The small calls of `ctx`: `sleep`, `signal`, `now`, `random`, `uuid`, `note`, `summary`, `log` and `budget`."""

from __future__ import annotations

import random
import uuid
from dataclasses import asdict
from datetime import UTC, datetime
from typing import TypeVar

from typing_extensions import TypeForm

from weft_engine.authoring.handle import Handle, awaited
from weft_engine.authoring.options import choice
from weft_engine.errors import require_text
from weft_engine.replay.lanes import current_lane
from weft_engine.steps.human import AskStep, Terms
from weft_engine.steps.instant import Instant, entry
from weft_engine.steps.sleep import SleepStep
from weft_engine.util.durations import Duration, seconds
from weft_engine.util.json_data import Json, printable, shorten
from weft_engine.util.schemas import schema_of
from weft_engine.values.budgets import Budget, BudgetView, Usage
from weft_engine.values.results import NoteKind

T = TypeVar("T")

_LONGEST_LOG_LINE = 4000


class WaitCalls(Handle):
    """The part of `Ctx` for durable waits, values that a replay must repeat, notes and log lines."""

    @awaited
    async def sleep(self, duration: Duration, *, key: str | None = None) -> None:
        """Wait, at no cost: the run parks, and is woken on time."""
        await self._request(SleepStep(seconds(duration)), key)

    @awaited
    async def signal(
        self, name: str, schema: TypeForm[T], *, timeout: Duration | None = None, key: str | None = None
    ) -> T:
        """Wait for the signal `name`, sent with weft.answer. One that came early is kept.

        When `timeout` passes it raises StepError, with the code "timeout".
        """
        terms = Terms(timeout=None if timeout is None else seconds(timeout, "timeout"))
        step = AskStep("signal", f"Signal {require_text('name', name)}", schema_of(schema), terms, {"signal": name})
        return await self._request(step, key)

    @awaited
    async def now(self, *, key: str | None = None) -> datetime:
        """An aware `datetime`, in UTC. A replay gets the same. `from datetime import timedelta` is allowed."""
        return await self._request(Instant("now", None, self._host.execution.journal.clock.now, _moment), key)

    @awaited
    async def random(self, *, key: str | None = None) -> float:
        """A number from 0 up to 1. A replay gets the same."""
        return await self._request(Instant("random", None, random.random, float), key)

    @awaited
    async def uuid(self, *, key: str | None = None) -> str:
        """A random UUID. A replay gets the same."""
        return await self._request(Instant("uuid", None, lambda: str(uuid.uuid4()), str), key)

    @awaited
    async def note(self, text: str, *, kind: NoteKind = "claim", evidence: str | None = None) -> None:
        """Put a conclusion in the report. A "risk" is also one of the reply's caveats.

        After a "failure" the run still completes with its output, but its reply has `"ok": false`, and `weft run`
        exits with 4.
        """
        content = {
            "text": require_text("The note", text),
            "kind": choice("kind", kind, NoteKind),
            "evidence": None if evidence is None else str(evidence),
        }
        await self._request(entry("note", content))

    def summary(self, markdown: str) -> None:
        """Say the result for a person, in Markdown. A chat, a terminal and the browser show it before the output.

        It is not awaited, and the last call counts. Put agents' words in with `patterns.plain` or `patterns.fenced`.
        """
        turns = current_lane().scope.turns  # as for views, whose slots cannot be named ""
        turns[""] += 1
        self._mark("summary", {"text": printable(require_text("The summary", markdown)), "turn": turns[""]})

    def log(self, message: object) -> None:
        """Put a line in the run's log. It is not awaited."""
        self._mark("log", shorten(printable(str(message)), _LONGEST_LOG_LINE))

    @property
    def budget(self) -> BudgetView:
        """What this run or child has spent, and what is left. A replay reads the same figures at the same place."""
        budget_tracker, scope = self._host.budget_tracker, current_lane().scope

        def figures() -> Json:
            return [asdict(budget_tracker.spent(scope)), asdict(budget_tracker.remaining(scope))]

        spent, remaining = self._mark("budget", None, figures)
        return BudgetView(Usage(**spent), Budget(**remaining))


def _moment(timestamp: float) -> datetime:
    return datetime.fromtimestamp(timestamp, UTC)
