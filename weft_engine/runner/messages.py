"""What a host and a runner say to each other over the runner's Unix socket.

A connection carries one message and one reply, each a line of JSON. A runner may be older than the host that writes
to it, since runs outlive upgrades. So the names and meanings of these fields must not change.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Literal, NotRequired, TypeAlias, TypedDict, final

import anyio
from anyio.abc import ByteReceiveStream
from anyio.streams.buffered import BufferedByteReceiveStream

from weft_engine.errors import FieldProblem, UsageError, WeftError
from weft_engine.util.json_data import JsonObject, printable
from weft_engine.util.limits import MIB

_LONGEST_LINE = 64 * MIB


class _Message(TypedDict):
    # The journal records the id, and a runner ignores an id that is there already. `control.send` fills it in.
    id: NotRequired[str]


class Start(_Message):
    """Start a new run. `order` has the fields of `StartOptions`."""

    op: Literal["start"]
    order: JsonObject


class Resume(_Message):
    """Replay the run with today's code, and go on. `order` has the fields of `ResumeOptions`."""

    op: Literal["resume"]
    order: JsonObject
    via: NotRequired[str]


class Answer(_Message):
    """Answer the request `request_id`, or send the signal named `signal`. Exactly one of the two is set."""

    op: Literal["answer"]
    request_id: str | None
    signal: str | None
    answer: JsonObject
    confirm: str | None
    by: Literal["person", "assistant"]
    via: str


class Steer(_Message):
    """Carry out a control. `order` has the fields of `Control`."""

    op: Literal["control"]
    order: JsonObject
    by: Literal["person", "assistant"]
    via: str


class Wake(_Message):
    """Go on with a parked run, because its deadline is due."""

    op: Literal["wake"]


class Cancel(_Message):
    """Stop the run. The reply comes once it has stopped."""

    op: Literal["cancel"]


class Watch(TypedDict):
    """Keep this connection open, and write a line to it now and whenever the journal has grown."""

    op: Literal["watch"]


Command: TypeAlias = Start | Resume | Answer | Steer | Wake | Cancel
Message: TypeAlias = Command | Watch


@final
class Accepted(TypedDict):
    """The command has taken effect, and the journal is synced."""

    ok: Literal[True]


@final
class Refused(TypedDict):
    """The command was not carried out. The fields are those of a `WeftError`."""

    error: str
    hint: str | None
    hint_values: NotRequired[Mapping[str, str]]
    problems: NotRequired[Sequence[FieldProblem]]


Reply: TypeAlias = Accepted | Refused


class Address(TypedDict):
    """Where a run's runner listens. It is written into the run's lock file."""

    socket: str
    pid: int | None
    # The device and inode of the lock file, which give away a copy of it. Weft 0.1 did not write them.
    lock: NotRequired[list[int]]


def refusal_of(error: WeftError) -> Refused:
    """The reply that reports `error`."""
    return {
        "error": printable(error.message),
        "hint": error.hint_template or error.hint,
        "hint_values": error.hint_values,
        "problems": error.problems,
    }


def error_of(refusal: Refused) -> UsageError:
    """The error for the sender to raise."""
    error = UsageError(refusal["error"], refusal["hint"])
    return error.naming(refusal.get("hint_values", {})).about(refusal.get("problems", ()))


def encode(data: Message | Reply) -> bytes:
    """The line that stands for a message or a reply."""
    return json.dumps(data).encode() + b"\n"


async def read_line(stream: ByteReceiveStream) -> bytes | None:
    """The one line that the other side sends, or `None` if it hangs up before the line is whole."""
    try:
        return await BufferedByteReceiveStream(stream).receive_until(b"\n", _LONGEST_LINE)
    except (anyio.IncompleteRead, anyio.DelimiterNotFound, anyio.BrokenResourceError):
        return None
