"""Approvals, questions and signals: steps that someone else completes."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar, cast

from pydantic import StrictBool
from pydantic_core import from_json, to_json

from weft_engine.errors import StepError
from weft_engine.journal.memos import RequestMemo
from weft_engine.journal.records import Record, Request
from weft_engine.journal.store import RunStorage
from weft_engine.replay.inbox import Question
from weft_engine.replay.step import LiveStep, Step
from weft_engine.steps.instant import keep_page
from weft_engine.util.durations import format_seconds
from weft_engine.util.json_data import Json, JsonObject, shorten
from weft_engine.util.schemas import Schema, schema_of
from weft_engine.values.requests import Shown
from weft_engine.values.results import Decision, Risk
from weft_engine.values.views import Page

T = TypeVar("T")


@dataclass(frozen=True)
class Terms:
    """Who may answer a request, and by when. `default` is the answer that a timeout gives, as someone would send it."""

    person_only: bool = False
    timeout: float | None = None
    escalate: bool = False
    default: JsonObject | None = None


@dataclass
class Approval:
    approved: StrictBool
    note: str | None = None


def read_answer(schema: Schema[T], answer: JsonObject) -> T:
    """Validate an answer against `schema`, and return the typed value."""
    return schema.parse_typed(schema.unbox(answer), "answer.value" if schema.boxed else "answer")


def question_for(kind: str, text: str, schema: Schema[T], terms: Terms, shown: Shown) -> Question:
    """Build a question whose answer must fit `schema`. Empty fields of `shown` are left out."""
    shown = cast("Shown", {name: value for name, value in shown.items() if value or name == "props"})
    if terms.default is not None:
        shown["default"] = terms.default
    return Question(
        kind,
        text,
        shown | {"schema": schema.form_schema},
        lambda answer: read_answer(schema, answer),
        person_only=terms.person_only,
        confirm=shown.get("risk") == "irreversible",
        timeout=terms.timeout,
        escalate=terms.escalate,
        default=terms.default,
        signal=shown.get("signal"),
    )


def identifying(shown: Shown) -> JsonObject:
    """Return the part of a step's identity that comes from what it shows.

    That is all of it, since it is what the answerer agrees to. A patch's id stands in for its diff.
    """
    patches = {"patches": [patch["id"] for patch in shown["patches"]]} if shown.get("patches") else {}
    return {name: value for name, value in shown.items() if name != "patches"} | patches


def answer_to(live: LiveStep, request: Request) -> JsonObject:
    """Return a request's answer. Raise `StepError` if it timed out with no default."""
    answer: JsonObject | None = live.journal.load(request.answer)
    if answer is None:
        waited = format_seconds((request.deadline or 0) - live.record.started_at)
        raise StepError(
            f"Nobody answered within {waited}: {shorten(request.question, 200)}",
            "A resume asks again.",
            code="timeout",
        )
    return answer


class ApprovalStep(Step[Decision]):
    """Asks for a yes or a no. With a `risk` it is a gate, and `auto` says that the policy approves it unasked."""

    outward = False
    waits = True
    observes = True
    # Reads the state of the repository that the approval is for: the values to keep, and the lines to show. It blocks.
    covers: Callable[[], tuple[dict[str, str], list[str]]] | None = None

    def __init__(self, action: str, risk: Risk | None, terms: Terms, shown: Shown, *, auto: bool) -> None:
        self.kind = "gate" if risk else "approve"
        self.content = {"action": action, "risk": risk, **identifying(shown)}
        self.label = shorten(action, 100)
        self._question = question_for(self.kind, action, schema_of(Approval), terms, {"risk": risk, **shown})
        self.auto = auto
        # Its record, once it has ended.
        self.record: Record | None = None

    async def run(self, live: LiveStep) -> Json:
        if self.auto and live.record.request is None:
            return {"approved": True, "note": None, "answered_by": "policy"}
        if self.covers and live.record.request is None:
            values, lines = await asyncio.to_thread(self.covers)
            kept = to_json(live.journal.secrets.scrub(values))
            live.save_now(RequestMemo(covers=live.journal.storage.put_blob(kept), about=lines))
        question = self._question
        if about := live.record.request_memo.about:  # it is no part of the step's identity
            detail = "\n".join(filter(None, [question.shown.get("detail"), *about]))
            question = replace(question, shown=question.shown | {"detail": detail})
        request = await live.ask(question)
        answer = live.journal.load(request.answer) or {"approved": False, "note": "Nobody answered in time."}
        if request.answered_by != "timeout" and (answer.get("note") or "").strip():
            live.save_at_end(RequestMemo(unread_note=True))
        return {
            "approved": answer["approved"],
            "note": answer.get("note"),
            "answered_by": request.answered_by,
        }

    def decode(self, raw: Json, record: Record) -> Decision:
        self.record = record
        return Decision(**raw)

    def covered(self, storage: RunStorage) -> dict[str, str] | None:
        """Return the state of the repository that the answer was given for, such as its branch and commit.

        Return `None` if the step has not ended, or nobody was asked.
        """
        ref = self.record.request_memo.covers if self.record else None
        return None if ref is None else dict(from_json(storage.get_blob(ref)))


class AskStep(Step[T]):
    """A typed question, or the wait for a signal."""

    outward = False
    waits = True
    schema: Schema[T]

    def __init__(
        self, kind: str, text: str, schema: Schema[T], terms: Terms, shown: Shown, page: Page | None = None
    ) -> None:
        self.kind = kind
        self.content = {"question": text, **shown}
        self.label = shorten(text, 100)
        self.schema = schema
        self._question = question_for(kind, text, schema, terms, shown)
        self._page = page

    async def run(self, live: LiveStep) -> Json:
        keep_page(live, self._page)
        return answer_to(live, await live.ask(self._question))

    def decode(self, raw: Json, record: Record) -> T:
        return read_answer(self.schema, raw)
