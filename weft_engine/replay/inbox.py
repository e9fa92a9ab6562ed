"""Keeps track of a run's open requests, and validates and records the answers and signals that close them."""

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
from weft_engine.values.requests import Shown


@dataclass(frozen=True)
class Question:
    """What a step asks, and the rules for answering it. The inbox journals it as a `Request`.

    `shown` is what the answerer sees besides `text`. `check` raises if an answer has the wrong shape. `guard` raises if
    a valid answer cannot be accepted right now. With `confirm`, an approval must repeat a token. After `timeout`
    seconds the answer is `default` or, with `escalate`, the request is flagged and stays open. `signal` names the
    signal that answers it.
    """

    kind: str
    text: str
    shown: Shown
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
    """Who sends an answer or a signal, and through which channel. A repeated `message` id is applied only once."""

    by: Answerer
    via: str
    message: str | None = None

    def fields(self) -> Sent:
        """Return the sender as fields of a journal event."""
        sent = Sent(by=self.by, via=self.via)
        if self.message:
            sent["message"] = self.message
        return sent


_DEADLINE = Sender("timeout", "deadline")


@dataclass(eq=False)
class OpenRequest:
    """A request that a live step is waiting on. `answered` is done once the answer is in the journal."""

    request: Request
    question: Question
    answered: asyncio.Future[None] = field(default_factory=lambda: asyncio.get_running_loop().create_future())


class Inbox:
    """Holds the open requests of one execution, and applies answers, signals and deadlines to them.

    No method awaits. So when two answers race, the first is recorded completely before the second is looked at.
    """

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._state = journal.state
        self._open: dict[str, OpenRequest] = {}

    def open(self, record: Record, question: Question, *, again: bool) -> OpenRequest:
        """Open a request for the step, and return it to wait on.

        A request that the step made in an earlier execution is reused with its id and deadline, if it still fits the
        question. `again` forces a new one.
        """
        request = record.request
        if request is None or again or not self._still_fits(request, question):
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
        """Return True while the replay has yet to reopen this request or, with `None`, any wait for a signal."""
        wanted = (r for r in self._state.pending() if r.id == request_id or (not request_id and r.kind == "signal"))
        return self._state.replaying or any(request.id not in self._open for request in wanted)

    def close(self, entry: OpenRequest) -> None:
        """Stop accepting answers to a request."""
        self._open.pop(entry.request.id, None)

    def expire(self, entry: OpenRequest) -> None:
        """Apply the timeout policy, if the deadline has passed."""
        deadline = entry.request.deadline
        if entry.request.answered_by or deadline is None or self._journal.clock.now() < deadline:
            return
        if entry.question.escalate:
            self._journal.append({"type": "request.escalated", "id": entry.request.id})
        else:
            self._record_answer(entry, entry.question.default, _DEADLINE)

    def answer(self, request_id: str, answer: JsonObject, sender: Sender, confirm: str | None) -> None:
        """Validate an answer and record it. Raise `UsageError` if it is refused."""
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
        self._record_answer(entry, answer, sender)

    def signal(self, name: str, payload: JsonObject, sender: Sender) -> None:
        """Answer the oldest wait for the signal `name`. If there is none, journal the signal for the next wait."""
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

    def _still_fits(self, request: Request, question: Question) -> bool:
        """Return True if a recorded request, and its answer if it has one, still fit the question in today's code."""
        if request.kind != question.kind:
            return False
        if not request.answered_by:
            return (request.answer_by == "person") == question.person_only and self._shows_default(request, question)
        return request.answered_by == "timeout" or not self._validation_error(
            question, self._journal.load(request.answer)
        )

    def _shows_default(self, request: Request, question: Question) -> bool:
        """Return True unless an edit has changed the default that the request shows for its deadline."""
        journal = self._journal
        return not request.deadline or (
            journal.shown(request).get("default") == journal.secrets.scrub(question.default)
        )

    def _take_early_signal(self, entry: OpenRequest) -> None:
        """Answer a new wait with a signal that arrived before it. Signals that do not fit are journaled as rejected."""
        for signal in list(self._state.signals.values()):
            if signal.name != entry.question.signal:
                continue
            payload = self._journal.load(signal.payload)
            if not (invalid := self._validation_error(entry.question, payload)):
                self._record_answer(entry, payload, Sender(signal.by, signal.via), signal=signal.position)
                return
            self._journal.append(
                {"type": "signal.rejected", "signal": signal.position, "why": shorten(invalid.message, 300)}
            )

    def _validate(self, entry: OpenRequest, answer: JsonObject) -> None:
        try:
            entry.question.check(answer)
        except Exception as error:  # the author's validators may raise anything
            invalid = error if isinstance(error, InvalidValueError) else InvalidValueError(repr(error))
            hint = f"Request {entry.request.id} is still open."
            raise InvalidValueError(invalid.message, hint).about(invalid.problems) from None

    def _record_answer(self, entry: OpenRequest, answer: Json, sender: Sender, signal: int | None = None) -> None:
        self._journal.append(
            {"type": "request.answered", "id": entry.request.id, "value": answer, "signal": signal, **sender.fields()}
        )
        self.close(entry)
        if not entry.answered.done():
            entry.answered.set_result(None)

    @staticmethod
    def _validation_error(question: Question, answer: JsonObject) -> InvalidValueError | None:
        try:
            question.check(answer)
        except InvalidValueError as error:
            return error
        return None

    @staticmethod
    def _approves(answer: JsonObject) -> bool:
        return answer.get("approved") is not False


def answer_object(answer: object) -> JsonObject:
    """Convert an answer to a JSON object, parsing it first if it is a string. Raise if it is not an object."""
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
    """Return the shell command with which a person answers a request."""
    return f"weft answer {run_id} {request_id}"


def undo_unfinished(state: RunState) -> UsageError:
    """Return the error for a command that has to wait until an undo has ended."""
    return UsageError(
        f"An undo of run {state.run_id} is not finished.", "Answer its request, cancel it, or resume with no options."
    )


def require_answerable(state: RunState, request_id: str | None) -> None:
    """Raise `UsageError` if the request cannot be answered or, with `None`, if the run cannot take a signal."""
    request = state.requests.get(request_id or "")
    if request and request.answered_by:
        how = "its deadline" if request.answered_by == "timeout" else f"the {request.answered_by}"
        raise UsageError(f"Request {request_id} was already answered, by {how}. That answer stands.")
    if state.status in ENDED:
        raise UsageError(
            f"Run {state.run_id} has ended as {state.status}, and takes no answers.",
            None if state.status == "complete" else "Resume it first.",
        )
    if state.undo and not (request and request.step == state.undo.id):
        raise undo_unfinished(state)
    # Until the replay has finished, it is not known which requests the code still makes.
    if request_id is not None and not (request and (state.replaying or state.is_pending(request))):
        waiting = ", ".join(pending.id for pending in state.pending()[:20]) or "none"
        error = request and state.steps[request.step].error
        why = " Its step was skipped." if error and error["code"] == "skipped" else ""
        raise UsageError(f"Request {request_id!r:.40} is not open in this run.{why}", f"Open now: {waiting}.")
