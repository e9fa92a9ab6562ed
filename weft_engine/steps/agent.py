"""An agent's turn, repaired and retried until its output fits the schema."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from weft_engine.journal.records import Record
from weft_engine.providers.protocol import AgentRequest, Session
from weft_engine.providers.routing import Route
from weft_engine.runtime.lifecycle import LiveStep
from weft_engine.runtime.step import Step
from weft_engine.values.budgets import Usage
from weft_engine.values.durations import format_seconds
from weft_engine.values.errors import HaltError, InvalidValueError, StepError
from weft_engine.values.results import AgentResult
from weft_engine.values.schemas import Schema
from weft_engine.values.wire import Json, JsonObject, printable, require_portable

T = TypeVar("T")

_CONTINUE = "You were interrupted. Go on from where you were, and give your result. The task again:\n\n{}"
_REPAIR = "Your result was not accepted. {}\nGive the whole result again, corrected."
_FINALIZE = "You are out of turns. Give your result now, from what you have found, and use no other tool."
_LONGEST_BACKOFF = 30.0


@dataclass(frozen=True, slots=True)
class Patience:
    """How hard to try. None of it is part of the step's identity."""

    timeout: float
    retries: int
    repairs: int
    finalize: bool


@dataclass(frozen=True, slots=True)
class AgentTask(Generic[T]):
    request: AgentRequest
    schema: Schema[T]
    route: Route
    patience: Patience


class AgentStep(Step[AgentResult[T]]):
    kind = "agent"
    heavy = True
    schema: Schema[T]

    def __init__(self, task: AgentTask[T]) -> None:
        self.schema = task.schema
        self.request = task.request
        self._route = task.route
        self._patience = task.patience
        self._accepted: tuple[Json, T] | None = None

    async def run(self, live: LiveStep) -> Json:
        if self._route.missing:
            await live.block(
                f"This run began with {', '.join(self._route.missing)} set, and was woken without. "
                "Resume it from a session that has the same login."
            )
        if self._route.provider.scripted or self._route.same_vendor:
            live.remark(scripted=self._route.provider.scripted, same_vendor=self._route.same_vendor)
        live.remark(provider=self._route.name)
        while True:
            try:
                return await self.attempt(live)
            except StepError as error:
                retried = live.record.memo.get("retried", 0)
                if live.ended or retried >= self._patience.retries:
                    raise
                if error.code != "invalid_output":  # that attempt is on record already
                    live.attempted(error.message)
                live.note(retried=retried + 1, session=None)
                await live.pause(min(0.25 * 2**retried, _LONGEST_BACKOFF))

    def decode(self, raw: Json, record: Record) -> AgentResult[T]:
        accepted = self._accepted
        value = accepted[1] if accepted and accepted[0] is raw else self.schema.parse(raw, "output")
        name = record.key or f"{record.label or self.kind}#{record.id}"
        return AgentResult(value, record.usage, [], len(record.attempts) + 1, record.memo.get("session"), name)

    async def attempt(self, live: LiveStep) -> Json:
        return await self.converse(live, self.request, live.finish)

    async def converse(self, live: LiveStep, request: AgentRequest, keep: Callable[[Json], None]) -> Json:
        """`keep` puts the output on record. It is paid for, so that comes before closing the vendor's process."""
        if kept := live.kept():
            return kept[0]
        observer = _Observer(live)
        observer.checkpoint()
        session_id = live.record.memo.get("session")
        request = replace(request, session=session_id) if session_id else request
        try:
            async with (
                asyncio.timeout(self._patience.timeout) as limit,
                self._route.provider.open(request, observer) as session,
            ):
                raw = await self._turns(live, session, observer)
                keep(raw)
                return raw
        except TimeoutError:
            if not limit.expired():
                raise
            raise StepError(
                f"The agent gave no result within {format_seconds(self._patience.timeout)}.",
                "Raise timeout=, or give it less to do. Then resume.",
                code="timeout",
            ) from None

    async def _turns(self, live: LiveStep, session: Session, observer: _Observer) -> Json:
        message = _CONTINUE.format(self.request.prompt) if session.continued else self.request.prompt
        repairs, may_finalize = self._patience.repairs, self._patience.finalize
        while True:
            turn = await session.turn(message)
            if turn.out_of_turns:
                if not may_finalize:
                    raise StepError(
                        f"The agent used its {self.request.max_turns} turns without a result.",
                        "Raise max_turns=, or give it less to do. Then resume.",
                        code="max_turns",
                    )
                may_finalize, message = False, _FINALIZE
            else:
                try:
                    if turn.problem:
                        raise InvalidValueError(turn.problem)
                    raw = self.schema.unbox(turn.output)
                    with live.judging(raw):
                        self._accepted = raw, self.schema.parse(raw, "output")
                    return raw
                except InvalidValueError as error:
                    live.attempted(error.message, value=_storable(turn.output))
                    if not repairs:
                        raise StepError(
                            f"The agent's output does not fit the schema: {error.message}",
                            "Make the prompt or the schema clearer, or raise repair=. Then resume.",
                            code="invalid_output",
                        ) from None
                    repairs, message = repairs - 1, _REPAIR.format(error.message)
            observer.checkpoint()


class _Observer:
    def __init__(self, live: LiveStep) -> None:
        self._live = live
        self.entries: list[JsonObject] = []

    async def session(self, session_id: str) -> None:
        self._live.note(session=session_id)
        await self._live.journal.durable()

    def charge(self, usage: Usage, model: str) -> None:
        self._live.charge(usage, model)

    def caveat(self, text: str) -> None:
        self._live.remark(caveat=text)

    def transcript(self, entry: JsonObject) -> None:
        self.entries.append(entry)

    def checkpoint(self) -> None:
        state = self._live.journal.state
        if state.budget.after(state.spent).empty:
            raise HaltError(
                f"The budget of {state.budget} is spent.", "Resume with a higher `budget`: nothing is lost."
            )


def _storable(output: Json) -> Json:
    try:
        require_portable(output, "output")
    except InvalidValueError:
        return printable(repr(output))
    return output
