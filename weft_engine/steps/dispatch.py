"""Turning what a step wants into a job, and getting the approvals that the job needs before its executor has it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from weft_engine.jobs.protocol import CommandOutcome, Executor, Workspace
from weft_engine.jobs.specs import CommandJob, Origin, WorktreeSpec, quoted
from weft_engine.journal.memos import Memo
from weft_engine.replay.lifecycle import LiveStep
from weft_engine.steps import setup_gate
from weft_engine.steps.repository import RunRepository
from weft_engine.util import limits
from weft_engine.util.secrets import Secret
from weft_engine.values.results import CommandResult


@dataclass(frozen=True)
class Command:
    """What identifies a command's step. `ok_codes` of `None` takes any exit code for a result."""

    argv: list[str]
    cwd: str
    env: Mapping[str, str | Secret]
    ok_codes: list[int] | None

    def __str__(self) -> str:
        return quoted(self.argv)


def origin_of(live: LiveStep) -> Origin:
    """How the jobs of this step name it."""
    record = live.record
    return Origin(live.journal.state.run_id, record.id, record.kind, record.key, record.label)


class Dispatcher:
    """The way from the steps of one execution to its executor."""

    def __init__(self, trees: RunRepository, executor: Executor) -> None:
        self.executor = executor
        self._trees = trees

    def worktree(self, tree: str) -> WorktreeSpec:
        """A worktree of `tree`, set up as the config says."""
        config = self._trees.config
        return WorktreeSpec(tree, config.setup, config.keep, build=config.build)

    async def lease(self, live: LiveStep, spec: WorktreeSpec) -> Workspace:
        """Get an agent's worktree ready. The caller releases it."""
        await self._approve_setup(live)
        return await self.executor.lease(origin_of(live), spec)

    async def run(
        self,
        live: LiveStep,
        command: Command,
        timeout: float,
        *,
        tree: str | None = None,
        weft_env: Mapping[str, str] | None = None,
        output_limit: int = limits.COMMAND_OUTPUT,
    ) -> CommandResult:
        """Run `command` in a worktree of `tree`, or without one in the user's checkout."""
        if tree:
            await self._approve_setup(live)
        job = CommandJob(
            origin_of(live),
            tuple(command.argv),
            timeout,
            command.cwd,
            dict(command.env),
            self.worktree(tree) if tree else None,
            dict(weft_env or {}),
            output_limit,
            repeatable=live.call.step.repeatable,
        )
        result = await self.executor.run(job)
        if isinstance(result, CommandOutcome) and result.caveats:
            live.save_at_end(Memo(caveat=" ".join(result.caveats)))
        return CommandResult(result.exit_code, result.stdout, result.stderr)

    async def _approve_setup(self, live: LiveStep) -> None:
        places, setup = self._trees.places, self._trees.config.setup
        if setup and not setup_gate.approved(places, setup):
            await live.join(setup_gate.SetupGate.kind)
