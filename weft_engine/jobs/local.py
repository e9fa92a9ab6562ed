"""The executor that runs jobs on this machine, as children of the runner."""

from __future__ import annotations

import asyncio
import shutil
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Protocol

from weft_engine import sandbox
from weft_engine.config.deny_rules import DenyRules
from weft_engine.config.places import Places
from weft_engine.config.sandbox import Sandbox
from weft_engine.config.user_credentials import is_credential
from weft_engine.errors import HaltError, StepError
from weft_engine.files.reading import inside
from weft_engine.git.patches.tree_diff import between
from weft_engine.git.paths import remove
from weft_engine.git.store.indexes import Index
from weft_engine.jobs.denied_values import DeniedValues
from weft_engine.jobs.preparation import Preparation
from weft_engine.jobs.protocol import CommandOutcome, Executor, NoExitCode
from weft_engine.jobs.specs import AgentJob, CommandJob, Origin, WorktreeSpec, quoted
from weft_engine.jobs.workspace import LocalWorkspace, for_checkout
from weft_engine.processes.commands import run_command
from weft_engine.providers.credentials import Secrets
from weft_engine.providers.protocol import Observer, Session
from weft_engine.providers.registry import Providers
from weft_engine.sandbox.policy import Policy, forget_downloads, let_in, offline_variables, policy_for
from weft_engine.util.disk import fault_named_in
from weft_engine.util.durations import format_seconds
from weft_engine.util.secrets import Scrubber
from weft_engine.util.threads import Lock, to_completion
from weft_engine.util.variables import environ
from weft_engine.values.results import CommandResult
from weft_engine.worktrees import reset
from weft_engine.worktrees.pool import Pool, Worktree
from weft_engine.worktrees.projects import ProjectCommand
from weft_engine.worktrees.slots import private_folder

_SETUP_TIMEOUT = 30 * 60
_TURN_POLL = 0.02
# A shorter value, such as the password "postgres", turns up in honest output.
_SHORTEST_KEY = 16
# This file is in a worktree's private folder while only approved code has run in that worktree.
_CLEAN = "clean"
_WIDEN = " It runs in the sandbox: if it needs a credential or a folder, add that to `sandbox` in your config."
# What a shell gives for a program that it cannot start.
_NO_EXIT_CODE = 127


class Repository(Protocol):
    """The repository whose trees the jobs name."""

    places: Places

    @property
    def pool(self) -> Pool:
        """Its worktrees. It blocks the first time."""


@dataclass(frozen=True)
class Confinement:
    """Keeps a program to `worktree`. One that `installs` packages also gets the network, and caches that last."""

    worktree: Path
    sandbox: Sandbox
    installs: bool = False


class LocalExecutor(Executor):
    """Runs jobs on this machine, with the values of secrets from `secrets`. `Executor` describes its methods."""

    def __init__(self, repository: Repository, providers: Providers, secrets: Scrubber) -> None:
        self._repository = repository
        self._providers = providers
        self._secrets = secrets
        self._denied_values = DeniedValues(repository.places.root)

    async def run(self, job: CommandJob) -> CommandResult:
        root, spec = self._repository.places.root, job.worktree
        if spec is None:
            return await self._run_in(job, root, for_checkout(root, job.argv))
        if job.prefers_checkout and (wrapper := await to_completion(self._sparing_the_checkout, job)):
            return await self._run_in(job, root, for_checkout(root, job.argv), wrapper=wrapper)
        # Only a command that can run again may share packages with other steps, since one of them may write to those.
        if job.repeatable or (spec.sandbox and not (spec.sandbox.network or spec.sandbox.write)):
            outcome, disturbed = await self._run_in_worktree(job, spec, share=True)
            if not disturbed:
                return outcome
        return (await self._run_in_worktree(job, spec, share=False))[0]

    async def sandbox_obstacle(self) -> str | None:
        return await asyncio.to_thread(sandbox.obstacle)

    def open(self, job: AgentJob, observer: Observer) -> AbstractAsyncContextManager[Session]:
        return self._providers.get(job.provider).open(job.request, observer)

    async def lease(self, origin: Origin, spec: WorktreeSpec) -> LocalWorkspace:
        workspace = await self._lease_and_set_up(origin, spec)
        try:
            # Without a sandbox, the patch would have to be shown first, and an agent can do without a build.
            if spec.sandbox and spec.prepared and not (workspace.resumed or spec.copy_of or spec.earlier_tree):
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
            unseen = not spec.sandbox and (spec.copy_of or spec.earlier_tree)  # no gate has shown that work
            if spec.setup and leased[0].worktree.needs_setup and not unseen:
                await self._set_up(origin, leased[0].worktree, spec)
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

    async def spawn(
        self, job: CommandJob, cwd: Path, env: Mapping[str, str], within: Confinement | None
    ) -> CommandResult:
        """Run the job's program to its end, with `env` as its whole environment, and return its result.

        With `within`, it runs in that sandbox. The test harness replaces this.
        """
        await self._denied_values.refresh()
        if within is None:
            result = await run_command(job.argv, cwd, env, job.output_limit)
        else:
            policy = await to_completion(self._policy, within)
            result = await sandbox.run(policy, job.argv, cwd, env, job.output_limit)
        return self._denied_values.masked(result)

    async def run_tool(
        self, origin: Origin, workspace: LocalWorkspace, spec: WorktreeSpec, command: ProjectCommand
    ) -> CommandResult:
        """Run an installer or a build in `workspace`, and return its result with secrets masked.

        One that cannot start or times out gives a failed result, not an error. The test harness replaces this.
        """
        job = CommandJob(origin, command.argv, _SETUP_TIMEOUT, command.folder or ".")
        within = Confinement(workspace.path, spec.sandbox, command.installs) if spec.sandbox else None
        try:
            result = await self._run_in(job, workspace.path, workspace.environment(), within)
        except NoExitCode as error:
            return CommandResult(_NO_EXIT_CODE, "", error.message)
        return CommandResult(result.exit_code, *self._secrets.scrub([result.stdout, result.stderr]))

    def _preparation(self, origin: Origin, workspace: LocalWorkspace, spec: WorktreeSpec) -> Preparation:
        run_tool = partial(self.run_tool, origin, workspace, spec)
        return Preparation(self._repository.pool.store, workspace.worktree, spec, run_tool)

    def _sparing_the_checkout(self, job: CommandJob) -> list[str] | None:
        """Return the words that make the job's writes to the checkout vanish, or None if there are none. It blocks."""
        root, program, pool = self._repository.places.root, job.argv[0], self._repository.pool.directory
        # A wrapper would report a missing program with an exit code that the program could have had too.
        found = shutil.which(root / job.cwd / program if "/" in program else program, path=environ.get("PATH"))
        return sandbox.sparing(root, pool.parent) if found else None

    async def _run_in_worktree(
        self, job: CommandJob, spec: WorktreeSpec, *, share: bool
    ) -> tuple[CommandOutcome, bool]:
        """Lease and prepare a worktree, run the command in it, and release it.

        Return the outcome, and whether another job may have changed a file that they `share` meanwhile.
        """
        workspace = await self._lease_and_set_up(job.origin, spec)
        try:
            mirror = workspace.worktree.mirror
            if not share:
                await to_completion(mirror.unshare)
            preparation = self._preparation(job.origin, workspace, spec)
            await preparation.run()
            within = Confinement(workspace.path, spec.sandbox) if spec.sandbox else None
            async with self._loopback(spec.sandbox):
                result = preparation.blocked or await self._run_in(job, workspace.path, workspace.environment(), within)
            return await to_completion(preparation.outcome, result), bool(
                await to_completion(mirror.written_while_shared)
            )
        finally:
            workspace.release()

    @asynccontextmanager
    async def _loopback(self, confined: Sandbox | None) -> AsyncIterator[None]:
        """Hold the repository's lock on the machine's ports during the block, unless the sandbox has its own ports.

        So commands that could want the same port take turns, also with those of the repository's other runs.
        """
        lock = Lock(self._repository.places.home / "loopback.lock")
        shared = not confined or confined.network or not sandbox.OWN_LOOPBACK
        async with lock.polled(_TURN_POLL) if shared else nullcontext():
            yield

    @cached_property
    def _denied(self) -> list[Path]:
        """Return the paths outside the project that the user's deny rules hide, for the sandbox to hide too.

        A command could otherwise print them for an agent. Those within the project stay readable, since tests need
        files such as `.env`. It blocks.
        """
        rules = DenyRules(self._repository.places.root)
        outside = (path for path in rules.existing("Read") if not path.is_relative_to(rules.project))
        return [path for path in outside if not rules.project.is_relative_to(path)]

    def _policy(self, within: Confinement) -> Policy:
        places, store = self._repository.places, self._repository.pool.store
        logins = self._providers.secrets.existing_files()
        return policy_for(
            places, store, within.worktree, within.sandbox, logins, self._denied, installs=within.installs
        )

    def _inherited(self, within: Confinement | None) -> Mapping[str, str]:
        """The run's variables, less those that the sandbox withholds."""
        if within is None:
            return environ
        passed = ((name, environ.get(name, "")) for name in within.sandbox.env)
        self._secrets.hide(
            value for name, value in passed if is_credential(name, value) and len(value) >= _SHORTEST_KEY
        )
        offline = {} if within.sandbox.network or within.installs else offline_variables(within.worktree)
        secrets = self._providers.secrets + Secrets(tuple(self._secrets.names))
        return offline | let_in(environ, within.sandbox, secrets.set_variables())

    async def _run_in(
        self,
        job: CommandJob,
        root: Path,
        variables: Mapping[str, str],
        within: Confinement | None = None,
        wrapper: Sequence[str] = (),
    ) -> CommandResult:
        try:
            cwd = inside(root, job.cwd)
            own = {**variables, **job.weft_env, "PWD": str(cwd), **self._secrets.revealed(job.env)}
            async with asyncio.timeout(job.timeout):
                wrapped = replace(job, argv=(*wrapper, *job.argv))
                return await self.spawn(wrapped, cwd, {**self._inherited(within), **own}, within)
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
        worktree = pool.lease(spec.tree, spec.owner, fill, wish)
        # A reset keeps installed packages and build output, in which code that nobody has seen may have left anything.
        while _runs_unconfined(spec, worktree) and not (private_folder(worktree.path) / _CLEAN).exists():
            try:
                worktree.mirror.drop_shared()
                remove(worktree.path)
                private_folder(worktree.path).mkdir(exist_ok=True)
                (private_folder(worktree.path) / _CLEAN).touch()
            finally:
                worktree.release()
            worktree = pool.lease(spec.tree, spec.owner, fill, worktree.path)
        if _runs_unconfined(spec, worktree) and not sandbox.obstacle():
            worktree.mirror.unshare()  # code in another worktree's sandbox can write to the files that they share
        if spec.sandbox or spec.owner:
            remove(private_folder(worktree.path) / _CLEAN)
        if not worktree.resumed and (worktree.needs_setup or not spec.setup):
            forget_downloads(worktree.path)
        return LocalWorkspace(pool, worktree)

    async def _set_up(self, origin: Origin, worktree: Worktree, spec: WorktreeSpec) -> None:
        job = CommandJob(origin, spec.setup or (), _SETUP_TIMEOUT)
        within = Confinement(worktree.path, spec.sandbox, installs=True) if spec.sandbox else None
        before = await to_completion(worktree.unknown_files)
        # Installers follow VIRTUAL_ENV, and would point the user's own environment at this worktree.
        environment = {name: value for name, value in self._inherited(within).items() if name != "VIRTUAL_ENV"}
        try:
            async with asyncio.timeout(job.timeout):
                result = await self.spawn(job, worktree.path, environment | {"PWD": str(worktree.path)}, within)
            said = self._secrets.scrub(result.stdout + result.stderr)  # before any of it is cut short
            problem = result.exit_code and f"exited with {result.exit_code}: {said[-1500:]}"
        except OSError as error:
            problem = f"did not finish: {str(error) or 'it timed out'}"
        if problem:
            hint = "Fix the command in the config, then resume." + (_WIDEN if within else "")
            raise HaltError(f"worktree.setup {problem}", hint) from fault_named_in(problem)
        await to_completion(worktree.mark_set_up, before)


def _runs_unconfined(spec: WorktreeSpec, worktree: Worktree) -> bool:
    """Whether a command or the set-up is about to run in this worktree with no sandbox."""
    return not spec.sandbox and not worktree.resumed and (spec.owner is None or worktree.needs_setup)


MakeExecutor = Callable[[Repository, Providers, Scrubber], Executor]
