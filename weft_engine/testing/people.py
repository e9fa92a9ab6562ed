"""Fixtures in the place of whoever answers requests and sends signals."""

from __future__ import annotations

from dataclasses import dataclass

from weft_engine.engine.run import Run
from weft_engine.journal.records import Request
from weft_engine.reports.status import pending_of
from weft_engine.runtime.inbox import Sender
from weft_engine.testing.fixtures import MISSING, FixtureError, Table, find, missing, value_of
from weft_engine.values.errors import UsageError
from weft_engine.values.wire import plain

_SENDER = Sender("person", "library")
_APPROVALS = ("gate", "approve")


@dataclass(frozen=True)
class People:
    answers: Table
    signals: Table

    async def answer_one(self, run: Run) -> bool:
        """Answer the oldest request that has a fixture. A fixture of `None` leaves its request open."""
        for request in run.state.pending():
            shown, key = pending_of(run.journal, request), run.state.steps[request.step].key
            if request.kind == "signal":
                fixture = find(self.signals, shown.about["signal"])
            else:
                fixture = find(self.answers, key, request.question, request.id)
            if fixture is MISSING or (value := await value_of(fixture, shown)) is None:
                continue
            try:
                answer = plain(value, "answer")
                if not isinstance(answer, dict):
                    answer = {"approved" if request.kind in _APPROVALS else "value": answer}
                await run.answer(request.id, answer, _SENDER, request.confirm)
            except UsageError as error:
                raise FixtureError(f'The fixture for "{request.question:.200}" was refused: {error.message}') from None
            return True
        return False


def unanswered(run: Run, request: Request) -> FixtureError:
    if request.kind == "signal":
        return missing(request.question, "signals", pending_of(run.journal, request).about["signal"], "...")
    name = run.state.steps[request.step].key or request.question
    example = "True" if request.kind in _APPROVALS else "..."
    return missing(f'The {request.kind} request "{request.question:.200}"', "answers", name, example)
