"""What steps give back to workflow code."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, Literal, NoReturn, TypeAlias, TypeVar

from weft_engine.errors import WeftError
from weft_engine.values.budgets import Usage
from weft_engine.values.patches import Patch

T = TypeVar("T", covariant=True)

AnsweredBy: TypeAlias = Literal["person", "assistant", "policy", "timeout"]
Risk: TypeAlias = Literal["low", "medium", "high", "irreversible"]
NoteKind: TypeAlias = Literal["decision", "claim", "risk", "failure"]
Effort: TypeAlias = Literal["low", "medium", "high", "xhigh", "max"]


@dataclass(frozen=True)
class Ok(Generic[T]):
    """A lane that returned."""

    value: T
    ok: Literal[True] = True
    error: None = None


@dataclass(frozen=True)
class Failed:
    """A lane that raised. Reading `value` raises its error."""

    error: Exception
    ok: Literal[False] = False

    @property
    def value(self) -> NoReturn:
        raise self.error

    @property
    def reason(self) -> str:
        """What went wrong, without any hint for the workflow's author."""
        return self.error.message if isinstance(self.error, WeftError) else str(self.error)

    def __bool__(self) -> bool:
        return False


Settled: TypeAlias = Ok[T] | Failed


@dataclass(frozen=True)
class AgentResult(Generic[T]):
    """An agent's value, with what it took. `attempts` counts repairs and retries too.

    `patch` is `None` unless a writer changed something, and `files` are the patch's.
    """

    value: T
    usage: Usage
    files: list[str]
    attempts: int
    session_id: str | None
    key: str
    patch: Patch | None = None


@dataclass(frozen=True)
class WaveItem(Generic[T]):
    task_id: str
    status: Literal["completed", "failed"]
    output: T | None
    error: str | None


@dataclass(frozen=True)
class Wave(Generic[T]):
    """`results` has every call in planned order, `outputs` the values of those that completed."""

    name: str
    outputs: list[T]
    results: list[WaveItem[T]]


@dataclass(frozen=True)
class Decision:
    """The outcome of a gate or an approval. It is true when approved.

    `files` is set if only those files of its patches were approved: no other will land. A `note` that the workflow
    never reads is reported as a caveat.
    """

    approved: bool
    note: str | None
    answered_by: AnsweredBy
    files: list[str] | None = None

    def __bool__(self) -> bool:
        return self.approved

    if not TYPE_CHECKING:  # or a type checker would allow any attribute

        def __getattribute__(self, name):
            # Serializers read `__dict__`, as when the workflow returns the whole decision.
            if name in ("note", "__dict__") and (tell := _NOTE_WATCHERS.pop(id(self), None)):
                tell()
            return object.__getattribute__(self, name)


# By the id of a decision. They are kept outside it, so that it copies, compares and serializes as plain data.
_NOTE_WATCHERS: dict[int, Callable[[], None]] = {}


def watch_note(decision: Decision, tell: Callable[[], None]) -> None:
    """Call `tell` when the decision's note is first read."""
    _NOTE_WATCHERS[id(decision)] = tell
    weakref.finalize(decision, _NOTE_WATCHERS.pop, id(decision), None)


@dataclass(frozen=True)
class CommandResult:
    """A stream over 2 MiB keeps its start and its end, with a mark where it was cut."""

    exit_code: int
    stdout: str
    stderr: str


READING_METHODS = ("GET", "HEAD")


@dataclass(frozen=True)
class Response:
    status: int
    headers: dict[str, str]
    body: str


@dataclass(frozen=True)
class FileContent:
    content: str
    sha256: str
    size: int


@dataclass(frozen=True)
class Paths:
    paths: list[str]


@dataclass(frozen=True)
class FileStat:
    exists: bool
    size: int | None = None
    mtime_ms: float | None = None
    is_file: bool = False
    is_directory: bool = False


@dataclass(frozen=True)
class RunInfo:
    """`depth` is 0 in the root run, and grows by one in each child. `on_branch` is the run's own branch, if any.

    `branch` is the one that it began on, and `provider` is its agents' default.
    """

    id: str
    cwd: str
    base_ref: str | None
    depth: int
    on_branch: str | None = None
    branch: str | None = None
    provider: str | None = None
