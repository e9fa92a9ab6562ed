"""Approvals, questions and signals: steps that someone else completes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeVar

from pydantic import StrictBool

from weft_engine.journal.records import Record, Request
from weft_engine.runtime.inbox import Question
from weft_engine.runtime.lifecycle import LiveStep
from weft_engine.runtime.step import Step
from weft_engine.steps.render import keep_page
from weft_engine.values.durations import format_seconds
from weft_engine.values.errors import StepError
from weft_engine.values.frozen import frozen
from weft_engine.values.pages import Page
from weft_engine.values.results import Decision, Risk
from weft_engine.values.schemas import Schema, schema_of
from weft_engine.values.wire import Json, JsonObject, shorten

T = TypeVar("T")


@frozen
class Terms:
    """Who may answer and by when. `default` is the answer, as someone would send it, once time is up."""

    person_only: bool = False
    timeout: float | None = None
    escalate: bool = False
    default: JsonObject | None = None


@dataclass
class Approval:
    approved: StrictBool
    note: str | None = None


def read_answer(schema: Schema[T], answer: JsonObject) -> T:
    return schema.parse(schema.unbox(answer), "answer.value" if schema.boxed else "answer", exact=True)


def question_for(kind: str, text: str, schema: Schema[T], terms: Terms, **shown: Json) -> Question:
    shown = {name: value for name, value in shown.items() if value or name == "props"}
    if terms.default is not None:
        shown["default"] = terms.default
    return Question(
        kind,
        text,
        shown | {"schema": schema.object_schema},
        lambda answer: read_answer(schema, answer),
        person_only=terms.person_only,
        confirm=shown.get("risk") == "irreversible",
        timeout=terms.timeout,
        escalate=terms.escalate,
        default=terms.default,
        signal=shown.get("signal"),
    )


def identifying(shown: JsonObject) -> JsonObject:
    """What is shown is what is agreed to, so all of it is content. A patch's id stands for its diff."""
    patches = {"patches": [patch["id"] for patch in shown["patches"]]} if shown.get("patches") else {}
    return {name: value for name, value in shown.items() if name != "patches"} | patches


def answer_to(live: LiveStep, request: Request) -> JsonObject:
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
    """A gate, or with no `risk` an approval that no policy can give."""

    outward = False
    waits = True
    observes = True

    def __init__(self, action: str, risk: Risk | None, terms: Terms, *, auto: bool, **shown: Json) -> None:
        self.kind = "gate" if risk else "approve"
        self.content = {"action": action, "risk": risk, **identifying(shown)}
        self.label = shorten(action, 100)
        self._question = question_for(self.kind, action, schema_of(Approval), terms, risk=risk, **shown)
        self._auto = auto

    async def run(self, live: LiveStep) -> Json:
        if self._auto and live.record.request is None:
            return {"approved": True, "note": None, "answered_by": "policy"}
        request = await live.ask(self._question)
        answer = live.journal.load(request.answer) or {"approved": False, "note": "Nobody answered in time."}
        return {
            "approved": answer["approved"],
            "note": answer.get("note"),
            "answered_by": request.answered_by,
        }

    def decode(self, raw: Json, record: Record) -> Decision:
        return Decision(**raw)


class AskStep(Step[T]):
    """A typed question, or the wait for a signal."""

    outward = False
    waits = True
    schema: Schema[T]

    def __init__(
        self, kind: str, text: str, schema: Schema[T], terms: Terms, page: Page | None = None, **shown: Json
    ) -> None:
        self.kind = kind
        self.content = {"question": text, **shown}
        self.label = shorten(text, 100)
        self.schema = schema
        self._question = question_for(kind, text, schema, terms, **shown)
        self._page = page

    async def run(self, live: LiveStep) -> Json:
        keep_page(live, self._page)
        return answer_to(live, await live.ask(self._question))

    def decode(self, raw: Json, record: Record) -> T:
        return read_answer(self.schema, raw)
