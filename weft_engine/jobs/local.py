"""The executor that runs jobs on this machine, as children of the runner."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Protocol

from weft_engine.config.places import Places
from weft_engine.errors import HaltError, StepError
from weft_engine.files.reading import inside
from weft_engine.git.patches.tree_diff import between
from weft_engine.git.store.indexes import Index
from weft_engine.jobs.preparation import Preparation
from weft_engine.jobs.protocol import CommandOutcome, Executor, NoExitCode
from weft_engine.jobs.specs import AgentJob, CommandJob, Origin, WorktreeSpec, quoted
from weft_engine.jobs.workspace import LocalWorkspace
from weft_engine.processes.commands import run_command
from weft_engine.providers.protocol import Observer, Session
from weft_engine.providers.registry import Providers
from weft_engine.util.disk import fault_named_in
from weft_engine.util.durations import format_seconds
from weft_engine.util.secrets import Scrubber
from weft_engine.util.threads import to_completion
from weft_engine.util.variables import environ
from weft_engine.values.results import CommandResult
from weft_engine.worktrees import reset
from weft_engine.worktrees.pool import Pool, Worktree
from weft_engine.worktrees.projects import ProjectCommand

_SETUP_TIMEOUT = 30 * 60
# What a shell gives for a program that it cannot start.
_NO_EXIT_CODE = 127


class Repository(Protocol):
    """The repository whose trees the jobs name."""

    places: Places

    @property
    def pool(self) -> Pool:
        """Its worktrees. It blocks the first time."""


class LocalExecutor(Executor):
    """Its methods are described in `Executor`. It reads the values of secrets from `secrets`."""

    def __init__(self, repository: Repository, providers: Providers, secrets: Scrubber) -> None:
        self._repository = repository
        self._providers = providers
        self._secrets = secrets

    async def run(self, job: CommandJob) -> CommandResult:
        if job.worktree is None:
            return await self._run_in(job, self._repository.places.root, {})
        outcome, disturbed = await self._run_in_worktree(job, job.worktree)
        if disturbed and job.repeatable:  # from now on, each worktree has its own copy of what was written to
            outcome, _ = await self._run_in_worktree(job, job.worktree)
        return outcome

    def open(self, job: AgentJob, observer: Observer) -> AbstractAsyncContextManager[Session]:
        return self._providers.get(job.provider).open(job.request, observer)

    async def lease(self, origin: Origin, spec: WorktreeSpec) -> LocalWorkspace:
        workspace = await self._lease_and_set_up(origin, spec)
        try:
            if not (workspace.resumed or spec.copy_of or spec.earlier_tree):
                await self._preparation(origin, workspace, spec).run_for_agent()
            await to_completion(workspace.worktree.withhold_denied)
        except BaseException:
            if not workspace.resumed:
                await to_completion(workspace.release)
            raise
        return workspace

    async def _lease_and_set_up(self, origin: Origin, spec: WorktreeSpec) -> LocalWorkspace:
        leased: list[LocalWorkspace] = []  # so that it is released even if this call is cancelled meanwhile
        try:
            await to_completion(lambda: leased.append(self._lease(spec)))
            if spec.setup and leased[0].worktree.needs_setup:
                await self._set_up(leased[0].worktree, spec.setup)
        except BaseException:
            if leased and not leased[0].resumed:
                await to_completion(leased[0].release)
            raise
        return leased[0]

    async def holds(self, owner: str) -> bool:
        return await to_completion(lambda: self._repository.pool.holds(owner))

    async def hand_over(self, owner: str, heir: str) -> None:
        await to_completion(lambda: self._repository.pool.hand_over(owner, heir))

    async def held(self, run_id: str) -> Sequence[LocalWorkspace]:
        return await to_completion(lambda: LocalWorkspace.held(self._repository.pool, run_id))

    async def spawn(self, job: CommandJob, cwd: Path, env: Mapping[str, str]) -> CommandResult:
        """Start the job's program, with `env` as its whole environment. The test harness replaces this."""
        return await run_command(job.argv, cwd, env, job.output_limit)

    async def run_tool(self, origin: Origin, workspace: LocalWorkspace, command: ProjectCommand) -> CommandResult:
        """Run an installer or a build. The test harness replaces this."""
        job = CommandJob(origin, command.argv, _SETUP_TIMEOUT, command.folder or ".")
        try:
            result = await self._run_in(job, workspace.path, workspace.environment())
        except NoExitCode as error:
            return CommandResult(_NO_EXIT_CODE, "", error.message)
        return CommandResult(result.exit_code, *self._secrets.scrub([result.stdout, result.stderr]))

    def _preparation(self, origin: Origin, workspace: LocalWorkspace, spec: WorktreeSpec) -> Preparation:
        run_tool = partial(self.run_tool, origin, workspace)
        return Preparation(self._repository.pool.store, workspace.worktree, spec, run_tool)

    async def _run_in_worktree(self, job: CommandJob, spec: WorktreeSpec) -> tuple[CommandOutcome, bool]:
        """Also return whether another job may have changed a file that this one used."""
        workspace = await self._lease_and_set_up(job.origin, spec)
        try:
            preparation = self._preparation(job.origin, workspace, spec)
            await preparation.run()
            result = preparation.blocked or await self._run_in(job, workspace.path, workspace.environment())
            return await to_completion(preparation.outcome, result), bool(preparation.disturbed)
        finally:
            workspace.release()

    async def _run_in(self, job: CommandJob, root: Path, variables: Mapping[str, str]) -> CommandResult:
        try:
            cwd = inside(root, job.cwd)
            env = {**environ, **variables, **job.weft_env, "PWD": str(cwd), **self._secrets.revealed(job.env)}
            async with asyncio.timeout(job.timeout):
                return await self.spawn(job, cwd, env)
        except TimeoutError:
            raise NoExitCode(
                f"{quoted(job.argv)} did not end within {format_seconds(job.timeout)}, and was stopped.",
                "Raise timeout=, then resume.",
                code="timeout",
            ) from None
        except OSError as error:
            raise NoExitCode(f"{quoted(job.argv)} could not start: {error}.") from None
        except StepError as error:
            raise NoExitCode(error.message, error.hint, code=error.code) from error

    def _lease(self, spec: WorktreeSpec) -> LocalWorkspace:
        pool = replace(self._repository.pool, keep=spec.keep, setup=spec.setup)
        fill: Callable[[Index], None] | None = None
        if spec.copy_of:
            fill = partial(reset.copy_worktree, Path(spec.copy_of), spec.keep)
        elif spec.earlier_tree:
            fill = partial(reset.write_patch, between(pool.store, spec.tree, spec.earlier_tree))
        wish = Path(spec.preferred_path) if spec.preferred_path else None
        return LocalWorkspace(pool, pool.lease(spec.tree, spec.owner, fill, wish))

    async def _set_up(self, worktree: Worktree, argv: Sequence[str]) -> None:
        before = await to_completion(worktree.unknown_files)
        # Installers follow VIRTUAL_ENV, and would point the user's own environment at this worktree.
        environment = {name: value for name, value in environ.items() if name != "VIRTUAL_ENV"}
        try:
            async with asyncio.timeout(_SETUP_TIMEOUT):
                result = await run_command(argv, worktree.path, environment | {"PWD": str(worktree.path)})
            said = self._secrets.scrub(result.stdout + result.stderr)  # before any of it is cut short
            problem = result.exit_code and f"exited with {result.exit_code}: {said[-1500:]}"
        except OSError as error:
            problem = f"did not finish: {str(error) or 'it timed out'}"
        if problem:
            raise HaltError(
                f"worktree.setup {problem}", "Fix the command in the config, then resume."
            ) from fault_named_in(problem)
        await to_completion(worktree.mark_set_up, before)


MakeExecutor = Callable[[Repository, Providers, Scrubber], Executor]
