"""What a runner and a worker write to the store. Each key has one writer, so the store needs no locks.

    <project>/trees/<tree>, <tree>.pack     git objects, from the runner (see `trees.py`)
    <project>/runs/<run>/<job>/job          the `Envelope`, from the runner
    <project>/runs/<run>/<job>/orders       its latest `Orders`
    <project>/runs/<run>/<job>/turn-<n>     its message for an agent's turn, from the second on
    <project>/runs/<run>/<job>/log-<n>      a batch of entries, from the worker, counting from 0
    <project>/runs/<run>/<job>/<id>.pack    the git objects of a `Saved` entry
    workers/<hash of its name>              nothing; it is there while that worker runs

A job runs at most once. A worker writes `Claimed` and then reads the orders. A runner that gives a job up closes the
orders and then reads the log. So either the worker does not begin, or the runner knows that it may have.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Annotated, Literal, TypeAlias

from pydantic import Field, TypeAdapter

from weft_engine.errors import HaltError, StepError, TransientError, UsageError, UsageLimitError, WeftError
from weft_engine.jobs.protocol import CommandOutcome, JobStopped, NoExitCode, WorkerLost
from weft_engine.jobs.specs import AgentJob, CommandJob
from weft_engine.util import limits
from weft_engine.util.json_data import digest
from weft_engine.values.budgets import Budget, PlanUsage, Usage

ACTIVITY = "weft.job"
PRESENCE_FOLDER = "workers"
# The most bytes in one batch of a log, and in the files that an agent has changed.
LARGEST_BATCH = 8 * limits.FILE
LARGEST_WORK = 256 * limits.MIB

ObjectId: TypeAlias = Annotated[str, Field(pattern=r"^([0-9a-f]{40}|[0-9a-f]{64})$")]
_Name: TypeAlias = Annotated[str, Field(max_length=200)]
_Text: TypeAlias = Annotated[str, Field(max_length=20_000)]


def presence_queue(queue: str) -> str:
    """Return the queue, always empty, that every worker polls. One whose slots are full does not poll `queue`."""
    return f"{queue}.presence"


def presence_key(worker: str) -> str:
    """Return the key that shows that `worker` uses this store, and has not been stopped."""
    return f"{PRESENCE_FOLDER}/{digest(worker)}"


@dataclass(frozen=True)
class Envelope:
    """A job, a `command` or an `agent`, and what a worker has to know besides."""

    command: CommandJob | None = None
    agent: AgentJob | None = None
    # Whether the job's tree has agents' patches in it.
    patched: bool = False
    # The names of the run's secrets, and the `permissions.deny` rules of the user's Claude Code settings.
    secrets: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()
    format: Literal[1] = 1


@dataclass(frozen=True)
class Orders:
    """What the runner wants of a job now."""

    # The turn that the agent is to take, and all the messages that people have sent it.
    turn: int = 1
    told: tuple[str, ...] = ()
    # The job stops once it has spent its `ceiling`. While the runner is silent, it stops earlier, at its `share`.
    ceiling: Budget = field(default_factory=Budget)
    share: Budget = field(default_factory=Budget)
    # How many batches of the log the runner has read, and how many it wants to see as a sign of life.
    acknowledged: int = 0
    expected: int = 0
    # `stop` forbids further paid requests. `closed` ends the job at once, and is never taken back.
    stop: bool = False
    closed: bool = False


@dataclass(frozen=True)
class Claimed:
    """The worker `by` has the job, and may begin it."""

    by: _Name
    type: Literal["claimed"] = "claimed"


@dataclass(frozen=True)
class Opened:
    """The vendor's id for the agent's conversation."""

    session: _Name
    type: Literal["opened"] = "opened"


@dataclass(frozen=True)
class Said:
    """An entry of the agent's transcript."""

    role: Literal["user", "assistant", "tool"]
    text: _Text
    tool: _Name | None = None
    type: Literal["said"] = "said"


@dataclass(frozen=True)
class Charged:
    """The job's `total` so far, after a request to `model`. A runner that reads it twice does not count it twice."""

    total: Usage
    model: _Name
    type: Literal["charged"] = "charged"


@dataclass(frozen=True)
class Noted:
    """A `caveat` for the report, or where the worker's subscription stands."""

    caveat: _Text | None = None
    plan: PlanUsage | None = None
    type: Literal["noted"] = "noted"


@dataclass(frozen=True)
class Heard:
    """The first `count` of `Orders.told` have gone into a request."""

    count: int
    type: Literal["heard"] = "heard"


@dataclass(frozen=True)
class Saved:
    """The agent's files are now `tree`. Each of `side` is a place where it left other work, and a tree with that."""

    tree: ObjectId
    pack: ObjectId
    side: Annotated[tuple[tuple[_Text, ObjectId], ...], Field(max_length=100)] = ()
    unkept: Annotated[tuple[_Text, ...], Field(max_length=100)] = ()
    type: Literal["saved"] = "saved"


@dataclass(frozen=True)
class Answered:
    """How a turn ended, as in `Turn`. `output` is JSON text, since an agent's output need not be valid."""

    turn: int
    output: Annotated[str, Field(max_length=limits.FILE)]
    problem: _Text | None = None
    out_of_turns: bool = False
    type: Literal["answered"] = "answered"


Problem: TypeAlias = Literal[
    "step", "no exit code", "usage", "limit", "transient", "halt", "stopped", "lost", "no tree"
]


class TreeMissing(JobStopped):
    """The store lacks a tree that the job names, as after `weft gc`. The runner sends it again."""


# The subclasses come first.
_PROBLEMS: dict[Problem, type[WeftError]] = {
    "no tree": TreeMissing,
    "stopped": JobStopped,
    "lost": WorkerLost,
    "limit": UsageLimitError,
    "transient": TransientError,
    "halt": HaltError,
    "no exit code": NoExitCode,
    "step": StepError,
    "usage": UsageError,
}


@dataclass(frozen=True)
class Failure:
    """An error that ended a job. `at` is when a limit resets, or when to try again."""

    problem: Problem
    message: _Text
    hint: _Text | None = None
    code: Literal["failed", "timeout", "invalid_output", "max_turns", "denied", "conflict"] = "failed"
    cause: Literal["overloaded", "unreachable", "stopped"] = "overloaded"
    at: float | None = None

    @staticmethod
    def problem_of(error: WeftError) -> Problem:
        """Return the name under which the class of `error` travels."""
        return next((name for name, kind in _PROBLEMS.items() if isinstance(error, kind)), "halt")

    def error(self) -> WeftError:
        """Return the error, to raise in the runner."""
        kind = _PROBLEMS[self.problem]
        if issubclass(kind, StepError):
            return kind(self.message, self.hint, code=self.code)
        if kind is UsageLimitError:
            return UsageLimitError(self.message, self.hint, resets_at=self.at)
        if kind is TransientError:
            return TransientError(self.message, self.hint, cause=self.cause, retry_at=self.at)
        return kind(self.message, self.hint)


@dataclass(frozen=True)
class Ended:
    """The last entry. It has a command's `outcome`, a `failure`, or neither if an agent's job was simply closed."""

    outcome: CommandOutcome | None = None
    failure: Failure | None = None
    type: Literal["ended"] = "ended"


Entry: TypeAlias = Claimed | Opened | Said | Charged | Noted | Heard | Saved | Answered | Ended

ENVELOPE = TypeAdapter(Envelope)
ORDERS = TypeAdapter(Orders)
BATCH: TypeAdapter[list[Entry]] = TypeAdapter(list[Annotated[Entry, Field(discriminator="type")]])
