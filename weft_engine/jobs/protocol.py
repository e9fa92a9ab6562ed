"""What steps ask of an executor. It does the work, and knows nothing of the journal, validation or retries."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from weft_engine.errors import HaltError, StepError, TransientError
from weft_engine.git.patches.tree_diff import TreeDiff
from weft_engine.jobs.specs import AgentJob, CommandJob, Origin, WorktreeSpec
from weft_engine.providers.protocol import Observer, Session
from weft_engine.util.durations import format_seconds
from weft_engine.values.results import CommandResult

# How many jobs a step sends to workers in a row. A job may be what kills them.
MOST_JOBS = 20


class NoExitCode(StepError):
    """The command could not start, or ran out of time. A check counts that as a failure."""


class JobStopped(HaltError):
    """A job on a worker ended in good order before it had a result, or never began. A new job can go on from there."""


class WorkerLost(TransientError):
    """A worker died, was stopped or was cut off while it had a job. It may have done more than it reported."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message, hint, cause="stopped")


def gave_up_on_workers(last_problem: str) -> HaltError:
    """Return the error for a step whose `MOST_JOBS` jobs have all ended early."""
    return HaltError(f"{MOST_JOBS} jobs in a row did not finish the step. {last_problem}", "Fix that, then resume.")


def no_result_within(timeout: float) -> StepError:
    """Return the error for an agent that has run out of time."""
    return StepError(
        f"The agent gave no result within {format_seconds(timeout)}.",
        "Raise timeout=, or give it less to do. Then resume.",
        code="timeout",
    )


@dataclass(frozen=True)
class CommandOutcome(CommandResult):
    """The result of a command in a worktree. `caveats` say why it might differ in the user's checkout."""

    caveats: tuple[str, ...] = ()


@dataclass(frozen=True)
class Work:
    """All that an agent has left in its worktree.

    `loose` files, and the `side` patches with the place where each was left, are worth keeping but are not in `patch`.
    `unkept` names whatever else it lacks, which has no content of its own. No report shows the `private` files.
    """

    patch: TreeDiff
    loose: list[str]
    side: list[tuple[str, TreeDiff]]
    unkept: list[str]
    private: frozenset[str]

    @property
    def empty(self) -> bool:
        """Whether nothing would be lost with the worktree."""
        return not (self.patch.changes or self.loose or self.side)


class Workspace(Protocol):
    """A worktree that an executor has leased to an agent's step. Its methods block."""

    @property
    def path(self) -> Path:
        """Where it is, on the machine that has it."""

    @property
    def base(self) -> str:
        """The tree that it began with."""

    @property
    def owner(self) -> str | None:
        """The name under which it is leased."""

    @property
    def resumed(self) -> bool:
        """Whether it is as an earlier attempt of the same owner left it."""

    def environment(self) -> dict[str, str]:
        """The variables by which commands use its code, and not the checkout's."""

    def collect(self, scope: Sequence[str], since: str | None = None) -> Work:
        """Return the agent's work, with a patch against `base` or the tree `since`.

        Ignored files are collected only within the globs `scope`. The patch's objects are then in the run's store.
        """

    def keep_loose(self, work: Work, run_id: str, name: str) -> tuple[Path, TreeDiff]:
        """Keep the loose files under `name`. Return their folder, and a patch of those that a report can show."""

    def release(self) -> None:
        """Give the worktree back. The next lease wipes it, so call `collect` first."""


class Executor(Protocol):
    """Runs jobs. Cancelling a call ends all that it started."""

    async def run(self, job: CommandJob) -> CommandResult:
        """Run a command to its end, or raise `NoExitCode`. A set-up that fails raises `HaltError`."""

    async def sandbox_obstacle(self) -> str | None:
        """Why it cannot confine a job, or None if it can."""

    def open(self, job: AgentJob, observer: Observer) -> AbstractAsyncContextManager[Session]:
        """Start an agent. Its progress and spend go to `observer` as they happen."""

    async def lease(self, origin: Origin, spec: WorktreeSpec) -> Workspace:
        """Get a worktree ready for an agent. The caller releases it."""

    async def holds(self, owner: str) -> bool:
        """Whether `lease` would give that owner its worktree as it was left."""

    async def hand_over(self, owner: str, heir: str) -> None:
        """Give a leased worktree another owner."""

    async def held(self, run_id: str) -> Sequence[Workspace]:
        """The worktrees that the steps of a run have not released."""
