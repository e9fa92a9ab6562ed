"""The question that is asked before repeating a step that may already have taken effect, and the reasons for it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field

from weft_engine.errors import HaltError
from weft_engine.replay.inbox import Question
from weft_engine.replay.step import Step
from weft_engine.util.json_data import JsonObject
from weft_engine.util.schemas import schema_of

INTERRUPTED = "It was under way when the run stopped, so it may have taken effect."
TWIN = "The workflow was edited, and an identical step without a key has run before. It may be this one."
OVERTAKEN = "It has run before, but on other files or another commit: the run has changed them since."
REJECTED = "It has run before, but its recorded output no longer fits the schema."


class OutcomeUnknown(HaltError):
    """Raised by a step that is not repeatable, if it cannot tell whether it took effect. Someone is then asked."""


@dataclass
class Resolution:
    action: Annotated[
        Literal["rerun", "done", "fail"],
        Field(description="rerun: run it now. done: it took effect, so go on. fail: count it as failed."),
    ]
    output: Annotated[str, Field(description="With done: the output that the workflow is to see.")] = ""


def resolution(answer: JsonObject) -> Resolution:
    """Parse an answer to "Has this already happened?". Raise `InvalidValueError` if it does not fit."""
    return schema_of(Resolution).parse(answer, "answer", exact=True)


def question(step: Step[Any], doubt: str, name: str | None = None) -> Question:
    """Build the question whether `step` has already happened. `doubt` is a sentence that says why that is unknown."""

    def check(answer: JsonObject) -> None:
        given = resolution(answer)
        if given.action == "done":
            step.assume_done(given.output)

    return Question(
        "uncertain",
        f"Has this already happened? {name or step.label}",
        {"detail": doubt, "schema": schema_of(Resolution).object_schema},
        check,
    )
