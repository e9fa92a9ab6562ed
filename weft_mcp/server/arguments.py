"""The arguments of each tool, read leniently: what a model or a client plainly meant is accepted.

Each field's description is shown to the model. Its validator raises Weft's own errors, which say what to send instead.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PlainValidator, SkipValidation, ValidationInfo, WithJsonSchema

from weft_engine.errors import UsageError, reject_unknown
from weft_engine.service.listing import STATUSES
from weft_engine.service.service import SECTIONS
from weft_engine.util.json_data import Json
from weft_engine.util.schemas import schema_of
from weft_engine.values.controls import ACTIONS


def _checked(kind: type) -> PlainValidator:
    def check(value: object, info: ValidationInfo) -> object:
        return value if type(value) is kind else schema_of(kind).check(value, str(info.field_name))

    return PlainValidator(check, json_schema_input_type=kind)


def _text(value: object, info: ValidationInfo) -> str:
    """Validate a text argument. A number becomes text, since a token or a git ref with no letter may arrive as one."""
    return str(value) if type(value) in (str, int) else schema_of(str).check(value, str(info.field_name))


def _lower_case(value: object, info: ValidationInfo) -> str:
    return _text(value, info).strip().lower()


def _texts(value: object, info: ValidationInfo) -> list[str]:
    """Validate a list of strings. A string stands for the list that it spells in JSON, or else for its only item."""
    if isinstance(value, str):
        text, value = value, [value]
        with suppress(ValueError, RecursionError):
            value = json.loads(text) if re.match(r'\s*\[\s*["\]]', text) else value
    return schema_of(list[str]).check(value, str(info.field_name))


def _object(value: object, info: ValidationInfo) -> Json:
    """Parse an object that a client sent as a string. Other text stays as it is, for a workflow's only parameter."""
    if not (isinstance(value, str) and re.match(r"""\s*(\{\s*["'}]|null\s*$)""", value)):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f"`{info.field_name}` is a string that is not valid JSON: {error}.",
            "Send it as an object. Text that only looks like JSON goes within a field.",
        ) from None


Text = Annotated[str, PlainValidator(_text, json_schema_input_type=str)]
# An id, a token or one of a few choices. The service refuses an unknown choice, and suggests the nearest.
Word = Annotated[str, PlainValidator(_lower_case, json_schema_input_type=str)]
Texts = Annotated[list[str], PlainValidator(_texts, json_schema_input_type=list[str])]
Integer = Annotated[int, _checked(int)]
Switch = Annotated[bool, _checked(bool)]
Object = Annotated[Json, PlainValidator(_object), WithJsonSchema({"type": "object"})]
_Reuse = Literal["content", "key"]
Reuse = Annotated[_Reuse, PlainValidator(_lower_case, json_schema_input_type=_Reuse)]

RunId = Annotated[Word, Field(description="The run's id, from weft.run or weft.list.")]
Cwd = Annotated[Text | None, Field(description="The checkout's directory, if not this chat's.")]
# The service checks these two, since it knows how they are written.
Wait = Annotated[
    SkipValidation[str] | None,
    Field(description='How long to wait for news, such as "30s"; "0s" returns at once. Best left out.'),
]
Budget = Annotated[
    SkipValidation[str] | None, Field(description='Ceiling for the whole run: "500k" tokens, "$5", or "500k,$5".')
]


class Arguments(BaseModel):
    """The base of each tool's arguments."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @classmethod
    def read(cls, tool: str, given: Mapping[str, object]) -> Self:
        """Check what a client sent to `tool`. A mistake raises a `WeftError`."""
        fields = cls.model_fields
        reject_unknown("argument", given, fields, f"{tool} takes: {', '.join(fields)}.")
        # Models fill in what they mean to leave out with null or "".
        present = {name: value for name, value in given.items() if value is not None and value != ""}
        for name, field in fields.items():
            if field.is_required() and name not in present:
                raise UsageError(f"`{name}` is missing.", field.description)
        return cls.model_validate(present)


class RunArguments(Arguments):
    """The arguments of `weft.run`."""

    workflow: Text | None = Field(None, description="A name from weft.list, or the path of a workflow file.")
    source: Text | None = Field(
        None, description="Instead of `workflow`: Python code, whose last @workflow function is run. See weft.types."
    )
    input: Object = Field(None, description="The workflow's parameters, by name.")
    budget: Budget = None
    base_ref: Text | None = Field(None, description="The ref that changes count from, if not the default branch.")
    on_branch: Text | None = Field(None, description="Work on this new branch from HEAD, not in the user's files.")
    worker: Text | None = None
    cwd: Cwd = None
    wait: Wait = None


class WaitArguments(Arguments):
    """The arguments of `weft.wait`."""

    run_id: RunId
    wait: Wait = None


class AnswerArguments(Arguments):
    """The arguments of `weft.answer`."""

    run_id: RunId
    request_id: Word | None = Field(None, description='The request\'s id, such as "h1".')
    signal: Text | None = Field(
        None, description="Instead of `request_id`: the name of a signal. One sent early is kept."
    )
    answer: Object = Field(None, description='An object that fits the request\'s schema, such as {"approved": true}.')
    answers: Object = Field(None, description='Instead, several by request id: {"h1": {...}, "h2": {...}}.')
    confirm: Word | None = Field(
        None, description="To approve something irreversible: the token in the request's `confirm`."
    )
    wait: Wait = None


class ResumeArguments(Arguments):
    """The arguments of `weft.resume`."""

    run_id: RunId
    source: Text | None = Field(None, description="Corrected code, to replace the run's.")
    budget: Budget = None
    reuse: Reuse = Field("content", description='"key" keeps agent results although their prompts changed.')
    rerun: Texts = Field([], description='Globs of step keys to run again, such as "review:*".')
    retry_failed: Switch = Field(False, description="Also retry the failures that the workflow tolerated.")
    fork: Switch = Field(False, description="Continue in a new run, and leave this one as it is.")
    dry_run: Switch = Field(False, description="Change nothing: show what would run again, why, and its last cost.")
    wait: Wait = None


class ControlArguments(Arguments):
    """The arguments of `weft.control`."""

    run_id: RunId
    action: Word = Field(description=f"One of: {', '.join(ACTIONS)}.", json_schema_extra={"enum": list(ACTIONS)})
    step: Text | None = Field(None, description="The step's key or name. Left out, the only one that is running.")
    text: Text | None = Field(None, description="With say or retry: what to tell the agent.")
    wait: Wait = None


class CancelArguments(Arguments):
    """The arguments of `weft.cancel`."""

    run_id: RunId


class ListArguments(Arguments):
    """The arguments of `weft.list`."""

    status: Word | None = Field(
        None,
        description='Only runs in this state. "open" is any that has not ended.',
        json_schema_extra={"enum": list(STATUSES)},
    )
    workflow: Text | None = Field(None, description="Only this workflow and its runs.")
    limit: Integer = Field(20, description="How many runs. By default 20.")
    cursor: Text | None = Field(None, description="The `next_cursor` of the previous page.")
    all: Switch = Field(False, description="Every repository's runs.")
    cwd: Cwd = None


class ReportArguments(Arguments):
    """The arguments of `weft.report`."""

    run_id: RunId
    section: Word = Field("report", description='By default "report".', json_schema_extra={"enum": list(SECTIONS)})
    step: Text | None = Field(
        None, description="A step's key or name, as the tree shows it, or a pending request's id."
    )
    offset: Integer = Field(0, description="The `next_offset` of the previous page.")


class TypesArguments(Arguments):
    """The arguments of `weft.types`."""

    topic: Text | None = Field(None, description="One of the topics that the guide lists.")


# The tools that are about one run, and so go to the checkout that has it.
AboutARun = WaitArguments | AnswerArguments | ResumeArguments | ControlArguments | CancelArguments | ReportArguments
AnyArguments = AboutARun | RunArguments | ListArguments | TypesArguments
