"""Requests that wait for someone, and the answers and signals that end them."""

from __future__ import annotations

import asyncio
import json
import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from weft_engine.errors import InvalidValueError, UsageError
from weft_engine.hints import Hint
from weft_engine.journal.events import Answerer, Sent
from weft_engine.journal.records import Record, Request
from weft_engine.journal.state import ENDED, RunState
from weft_engine.journal.writer import Journal
from weft_engine.util.json_data import Json, JsonObject, plain, shorten


@dataclass(frozen=True)
class Question:
    """`check` judges an answer's shape. `guard` may refuse one for how things stand just now."""

    kind: str
    text: str
    shown: JsonObject
    check: Callable[[JsonObject], object]
    guard: Callable[[JsonObject], None] | None = None
    person_only: bool = False
    confirm: bool = False
    timeout: float | None = None
    escalate: bool = False
    default: Json = None
    signal: str | None = None


@dataclass(frozen=True)
class Sender:
    """Who answers, and through which channel. A `message` id makes sending twice the same as once."""

    by: Answerer
    via: str
    message: str | None = None

    def fields(self) -> Sent:
        sent = Sent(by=self.by, via=self.via)
        if self.message:
            sent["message"] = self.message
        return sent


_DEADLINE = Sender("timeout", "deadline")


@dataclass(eq=False)
class OpenRequest:
    request: Request
    question: Question
    answered: asyncio.Future[None] = field(default_factory=lambda: asyncio.get_running_loop().create_future())


class Inbox:
    """Every method runs to its end without waiting, so of two answers that race, one wins whole."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._state = journal.state
        self._open: dict[str, OpenRequest] = {}

    def open(self, record: Record, question: Question, *, again: bool) -> OpenRequest:
        """The record's own request if it has one, with the id and deadline that it first had."""
        request = record.request
        if request is None or again or not self._still_stands(request, question):
            request = self._create(record, question, None if again else request)
        entry = OpenRequest(request, question)
        if request.answered_by:
            entry.answered.set_result(None)
            return entry
        self._open[request.id] = entry
        if question.signal:
            self._take_early_signal(entry)
        return entry

    def expects(self, request_id: str | None) -> bool:
        """Whether a step has yet to take up this request, or with `None` any wait for a signal, after a replay."""
        wanted = (r for r in self._state.pending() if r.id == request_id or (not request_id and r.kind == "signal"))
        return self._state.replaying or any(request.id not in self._open for request in wanted)

    def close(self, entry: OpenRequest) -> None:
        self._open.pop(entry.request.id, None)

    def expire(self, entry: OpenRequest) -> None:
        """Apply the timeout policy, if the deadline has passed."""
        deadline = entry.request.deadline
        if entry.request.answered_by or deadline is None or self._journal.clock.now() < deadline:
            return
        if entry.question.escalate:
            self._journal.append({"type": "request.escalated", "id": entry.request.id})
        else:
            self._settle(entry, entry.question.default, _DEADLINE)

    def answer(self, request_id: str, answer: JsonObject, sender: Sender, confirm: str | None) -> None:
        if entry := self._open.get(request_id):
            self.expire(entry)
        require_answerable(self._state, request_id)
        if entry is None:
            raise UsageError(f"Request {request_id} is held up by another.", "Answer the other requests first.")
        request, question = entry.request, entry.question
        if request.answer_by == "person" and sender.by != "person":
            raise UsageError(
                f"Only a person may answer {request_id}.",
                f"Ask your user to run: {answer_command(self._state.run_id, request_id)}",
            )
        self._validate(entry, answer)
        if request.confirm and confirm != request.confirm and self._approves(answer):
            raise UsageError(
                f"Approving {request_id} cannot be undone.",
                Hint.CONFIRM,
            ).naming({"token": request.confirm})
        if question.guard:
            question.guard(answer)
        self._settle(entry, answer, sender)

    def signal(self, name: str, payload: JsonObject, sender: Sender) -> None:
        """Give it to the oldest wait for `name`, or keep it for the next."""
        for entry in list(self._open.values()):
            if entry.question.signal == name:
                self.expire(entry)
                if not entry.request.answered_by:
                    return self.answer(entry.request.id, payload, sender, None)
        self._journal.append({"type": "signal.received", "name": name, "value": payload, **sender.fields()})
        return None

    def _create(self, record: Record, question: Question, earlier: Request | None) -> Request:
        deadline = None if question.timeout is None else self._journal.clock.now() + question.timeout
        request_id = f"h{len(self._state.requests) + 1}"
        self._journal.append(
            {
                "type": "request.opened",
                "id": request_id,
                "step": record.id,
                "kind": question.kind,
                "question": question.text,
                "answer_by": "person" if question.person_only else "assistant",
                "content": question.shown,
                "deadline": earlier.deadline if earlier and not earlier.answered_by else deadline,
                "confirm": secrets.token_hex(3) if question.confirm else None,
            }
        )
        return self._state.requests[request_id]

    def _still_stands(self, request: Request, question: Question) -> bool:
        if request.kind != question.kind:
            return False
        if not request.answered_by:
            return (request.answer_by == "person") == question.person_only and self._shows_default(request, question)
        return request.answered_by == "timeout" or not self._misfit(question, self._journal.load(request.answer))

    def _shows_default(self, request: Request, question: Question) -> bool:
        """An edit may have changed what the deadline will answer."""
        journal = self._journal
        return not request.deadline or (
            journal.load(request.shown).get("default") == journal.secrets.scrub(question.default)
        )

    def _take_early_signal(self, entry: OpenRequest) -> None:
        for signal in list(self._state.signals.values()):
            if signal.name != entry.question.signal:
                continue
            payload = self._journal.load(signal.payload)
            if not (misfit := self._misfit(entry.question, payload)):
                self._settle(entry, payload, Sender(signal.by, signal.via), signal=signal.position)
                return
            self._journal.append(
                {"type": "signal.rejected", "signal": signal.position, "why": shorten(misfit.message, 300)}
            )

    def _validate(self, entry: OpenRequest, answer: JsonObject) -> None:
        try:
            entry.question.check(answer)
        except Exception as error:  # the author's validators may raise anything
            misfit = error if isinstance(error, InvalidValueError) else InvalidValueError(repr(error))
            hint = f"Request {entry.request.id} is still open."
            raise InvalidValueError(misfit.message, hint).about(misfit.problems) from None

    def _settle(self, entry: OpenRequest, answer: Json, sender: Sender, signal: int | None = None) -> None:
        self._journal.append(
            {"type": "request.answered", "id": entry.request.id, "value": answer, "signal": signal, **sender.fields()}
        )
        self.close(entry)
        if not entry.answered.done():
            entry.answered.set_result(None)

    @staticmethod
    def _misfit(question: Question, answer: JsonObject) -> InvalidValueError | None:
        try:
            question.check(answer)
        except InvalidValueError as error:
            return error
        return None

    @staticmethod
    def _approves(answer: JsonObject) -> bool:
        return answer.get("approved") is not False


def answer_object(answer: object) -> JsonObject:
    if isinstance(answer, str):  # some clients send every argument as a string
        with suppress(ValueError, RecursionError):
            answer = json.loads(answer)
    data = plain(answer, "answer")
    if not isinstance(data, dict):
        raise UsageError(
            f"An answer is always an object, not {answer!r:.80}.",
            'Send {"approved": true} for an approval, and {"value": ...} where the schema asks for it.',
        )
    return data


def answer_command(run_id: str, request_id: str) -> str:
    return f"weft answer {run_id} {request_id}"


def require_answerable(state: RunState, request_id: str | None) -> None:
    """Say why a request cannot be answered; with `None`, why no signal can be sent."""
    request = state.requests.get(request_id or "")
    if request and request.answered_by:
        how = "its deadline" if request.answered_by == "timeout" else f"the {request.answered_by}"
        raise UsageError(f"Request {request_id} was already answered, by {how}. That answer stands.")
    if state.status in ENDED:
        raise UsageError(
            f"Run {state.run_id} has ended as {state.status}, and takes no answers.",
            None if state.status == "complete" else "Resume it first.",
        )
    # Until a replay is through, nobody knows which requests the code still makes.
    if request_id is not None and not (request and (state.replaying or state.is_pending(request))):
        waiting = ", ".join(pending.id for pending in state.pending()[:20]) or "none"
        raise UsageError(f"Request {request_id!r:.40} is not open in this run.", f"Open now: {waiting}.")
