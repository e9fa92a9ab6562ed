"""Looks up and calls a test's fixtures, and answers a run's questions and signals from them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, TypeAlias

from weft_engine.errors import UsageError
from weft_engine.journal.records import Request
from weft_engine.launch.run import Run
from weft_engine.replay.inbox import Sender
from weft_engine.reports.status import Pending, pending_of
from weft_engine.util.json_data import plain

# Fixtures by glob, each a value or a function of the request; or one function for all requests.
Table: TypeAlias = Mapping[str, Any] | Callable[[Any], Any] | None
# A function of all open requests, which gives answers by request id.
BulkAnswers: TypeAlias = Callable[[list[Pending]], Any]

MISSING: Any = object()


class FixtureError(AssertionError):
    """A fixture is missing, or has a value that the real thing could not give. A workflow cannot catch this."""


@dataclass(frozen=True)
class Invocation:
    """A command, as passed to a fixture. `cwd` is in the scratch project, or in a worktree if it runs `on` patches."""

    argv: list[str]
    line: str
    cwd: Path
    env: dict[str, str]
    key: str | None


def require_table(name: str, table: object) -> None:
    """Raise `UsageError` unless the argument `name` of `run_workflow` is None, a function or a dict by glob."""
    if not (table is None or callable(table) or (isinstance(table, Mapping) and all(type(k) is str for k in table))):
        raise UsageError(f"{name}= cannot be {table!r:.80}.", 'Write {"glob": value}, or pass a function.')


def find(table: Table, *names: str | None) -> Any:
    """Return the first fixture whose glob matches one of `names`, or else `MISSING`."""
    if callable(table):
        return table
    for glob, fixture in (table or {}).items():
        if any(name == glob or fnmatchcase(name, glob) for name in names if name):
            return fixture
    return MISSING


async def value_of(fixture: Any, *arguments: Any) -> Any:
    """Return a fixture's value, calling and awaiting it if it is a function."""
    value = fixture(*arguments) if callable(fixture) else fixture
    return await value if inspect.isawaitable(value) else value


def missing(what: str, parameter: str, name: str, example: str) -> FixtureError:
    """Return the error for a missing fixture, which shows the argument to add to `run_workflow`."""
    return FixtureError(f"{what} has no fixture. Add {parameter}={{{name!r}: {example}}} to run_workflow.")


_SENDER = Sender("person", "library")
_APPROVALS = ("gate", "approve")


@dataclass(frozen=True)
class People:
    """Stands in for the people who would answer a run's questions and send its signals."""

    answers: Table
    bulk_answers: BulkAnswers | None
    signals: Table

    async def answer_several(self, run: Run) -> bool:
        """Send the answers that `bulk_answers` gives for the open requests, and return whether it gave any."""
        requests = {request.id: request for request in run.state.pending() if request.kind != "signal"}
        if not (self.bulk_answers and requests):
            return False
        given = await value_of(self.bulk_answers, [pending_of(run.journal, request) for request in requests.values()])
        if not given:
            return False
        if not isinstance(given, Mapping) or not given.keys() <= requests.keys():
            raise FixtureError(f"bulk_answers gave {given!r:.80}. Return answers by the ids {', '.join(requests)}.")
        for name, value in given.items():
            await _send(run, requests[name], value)
        return True

    async def answer_one(self, run: Run) -> bool:
        """Answer the oldest request that has a fixture, and return whether there was one. `None` leaves it open."""
        for request in run.state.pending():
            shown, key = pending_of(run.journal, request), run.state.steps[request.step].key
            if request.kind == "signal":
                fixture = find(self.signals, shown.about["signal"])
            else:
                fixture = find(self.answers, key, request.question, request.id)
            if fixture is MISSING or (value := await value_of(fixture, shown)) is None:
                continue
            await _send(run, request, value)
            return True
        return False


async def _send(run: Run, request: Request, value: Any) -> None:
    """Answer a request with a fixture's value, which may be bare."""
    try:
        answer = plain(value, "answer")
        if not isinstance(answer, dict):
            answer = {"approved" if request.kind in _APPROVALS else "value": answer}
        await run.answer(request.id, answer, _SENDER, request.confirm)
    except UsageError as error:
        raise FixtureError(f'The fixture for "{request.question:.200}" was refused: {error.message}') from None


def unanswered(run: Run, request: Request) -> FixtureError:
    """Return the error for a request that no fixture answers."""
    if request.kind == "signal":
        return missing(request.question, "signals", pending_of(run.journal, request).about["signal"], "...")
    name = run.state.steps[request.step].key or request.question
    example = "True" if request.kind in _APPROVALS else "..."
    return missing(f'The {request.kind} request "{request.question:.200}"', "answers", name, example)
