"""Turning what a step wants into a job, and getting the approvals that the job needs before its executor has it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING

from weft_engine.config.sandbox import Sandbox, remembered
from weft_engine.config.workers import LOCAL, find_workers
from weft_engine.errors import require_text
from weft_engine.jobs.protocol import CommandOutcome, Executor, Workspace
from weft_engine.jobs.specs import CommandJob, Origin, WorktreeSpec, command_line, quoted
from weft_engine.journal import outcomes
from weft_engine.journal.memos import Memo
from weft_engine.journal.records import Record
from weft_engine.replay.lanes import RunScope
from weft_engine.replay.step import LiveStep
from weft_engine.sandbox.policy import may_have_hindered
from weft_engine.steps import setup_gate
from weft_engine.steps.repository import RunRepository, patch_from
from weft_engine.steps.sandbox_gates import Unconfined, UnconfinedRequests, WideningGate
from weft_engine.util import limits
from weft_engine.util.json_data import digest
from weft_engine.util.secrets import Secret
from weft_engine.values.budgets import Budget
from weft_engine.values.requests import shown_patches
from weft_engine.values.results import CommandResult

if TYPE_CHECKING:
    from weft_engine.workers.farm import Farm


@dataclass(frozen=True)
class Command:
    """What identifies a command's step. `ok_codes` of `None` takes any exit code for a result."""

    argv: list[str]
    cwd: str
    env: Mapping[str, str | Secret]
    ok_codes: list[int] | None

    def __str__(self) -> str:
        return quoted(self.argv)


@dataclass(frozen=True)
class OnPatches:
    """The `ids` of the patches in a job's worktree, where their code runs, and how it is confined.

    `sandbox` is `True` for the one that is configured, or `False` for none. A `Sandbox` widens the configured one for
    this job alone, and the caller must have had that approved.
    """

    ids: tuple[str, ...] = ()
    sandbox: Sandbox | bool = True
    worker: str | None = None

    @property
    def content(self) -> dict[str, bool]:
        """What it adds to a step's identity, so that a step which failed in the sandbox runs again outside it."""
        return {"sandbox": False} if self.ids and self.sandbox is False else {}

    def in_place_of_checkout(self) -> OnPatches:
        """Return this for a command that, with no patches, would run in the user's checkout. That has no sandbox."""
        return replace(self, sandbox=False) if self.worker and not self.ids else self


_NO_PATCHES = OnPatches()


def origin_of(live: LiveStep) -> Origin:
    """Return the run and the step that a job of this step belongs to."""
    record = live.record
    return Origin(live.journal.state.run_id, record.id, record.kind, record.key, record.label)


def _untrusted(live: LiveStep) -> str | None:
    """Return the tree of untrusted code that the step runs in, if it does."""
    at = live.call.step.at
    return at.revision if at and at.untrusted else None


class Dispatcher:
    """Builds the jobs of one execution's steps, and passes them to this machine's `executor` or to workers.

    `remaining` tells what a scope may still spend. Without it, as in the test harness, all jobs run on this machine.
    """

    def __init__(self, repo: RunRepository, executor: Executor, remaining: Callable[[RunScope], Budget] | None) -> None:
        self.executor = executor
        self.unconfined = UnconfinedRequests(repo.journal, repo.config)
        self._repo = repo
        self._remaining = remaining
        self._farms: dict[str, Farm] = {}

    def worker(self, name: str | None) -> str | None:
        """Check a step's `worker`, and return it, or `None` if the step runs on this machine."""
        if name is None or require_text("worker", name) == LOCAL or self._remaining is None:
            return None
        if name not in self._farms:
            find_workers(self._repo.config.workers, name)
        return name

    def executor_for(self, live: LiveStep, worker: str | None, patches: Sequence[str]) -> Executor:
        """Return the executor for a job of the step `live`, on a tree that has these `patches`."""
        if worker is None or self._remaining is None:
            return self.executor
        from weft_engine.workers.executor import RemoteExecutor
        from weft_engine.workers.farm import Farm

        if worker not in self._farms:
            self._farms[worker] = Farm(worker, self._repo.config.workers[worker], self._repo, self._remaining)
        return RemoteExecutor(self._farms[worker], live, patched=bool(patches))

    async def close_jobs(self, records: Iterable[Record]) -> None:
        """Have workers end any jobs that they still run for these steps."""
        if self._repo.config.workers and (jobs := outcomes.unfinished_jobs(records)):
            from weft_engine.workers.upkeep import close_jobs

            await close_jobs(self._repo.config.workers, jobs)

    def worktree(self, tree: str) -> WorktreeSpec:
        """A worktree of `tree`, set up as the config says."""
        config = self._repo.config
        return WorktreeSpec(tree, config.setup, config.keep, build=config.build)

    async def lease(self, live: LiveStep, spec: WorktreeSpec) -> Workspace:
        """Get an agent's worktree ready. The caller releases it."""
        executor = self.executor_for(live, live.call.step.worker, live.record.agent.on)
        return await executor.lease(origin_of(live), replace(spec, sandbox=await self.sandbox_for_agent(live, spec)))

    async def sandbox_for_agent(self, live: LiveStep, spec: WorktreeSpec) -> Sandbox | None:
        """Get the approvals that an agent's worktree needs, and return the sandbox of its set-up."""
        # The agent's own shell is in its vendor's sandbox. Only the set-up would run the patches that it starts on.
        on = OnPatches(tuple(live.record.agent.on) if spec.setup else (), worker=live.call.step.worker)
        return await self.authorize(live, Command(list(spec.setup or ()), ".", {}, None), on)

    async def authorize(self, live: LiveStep, command: Command, on: OnPatches) -> Sandbox | None:
        """Get the approvals that `command` needs to run in a worktree, and return its sandbox, if it has one.

        `run` calls this itself. A step calls it earlier too, so that it waits before it looks at the files.
        """
        places, config = self._repo.places, self._repo.config
        if config.setup and not setup_gate.approved(places, config.setup):
            await live.join(setup_gate.SetupGate.kind)
        if on.sandbox is False:
            reason = "the workflow passes sandbox=False"
        elif config.sandbox is None:
            reason = "your config has turned the sandbox off"
        elif not (reason := "" if on.worker else await self.executor.sandbox_obstacle() or ""):  # a worker asks itself
            if WideningGate.due(places, config):
                await live.join(WideningGate.kind)
            wider = on.sandbox if isinstance(on.sandbox, Sandbox) else Sandbox()
            return config.sandbox | config.repository_sandbox | remembered(places) | wider
        foreign = _untrusted(live) if command.argv else None
        if on.ids or foreign:
            await self.unconfined.require(live, self._unconfined_request(command, on.ids, foreign, reason))
        return None

    def _unconfined_request(self, command: Command, ids: Sequence[str], foreign: str | None, reason: str) -> Unconfined:
        journal = self._repo.journal
        writers = outcomes.writers(journal.state)
        patches = [patch_from(outcomes.patch_of(writers[each]), journal.storage) for each in ids]
        code = "A pull request's code" + ", with these patches," * bool(ids) if foreign else "These patches"
        detail = (
            f"{code} would run as you, with your files, keys and network, since {reason}. "
            f"So would the install and the build that they need. The command: {command_line(command.argv)}"
        )
        shown = shown_patches(patches) | {"detail": detail}
        subject = digest([asdict(command), [*ids, foreign] if foreign else ids])
        return Unconfined(subject, f"Run {command} outside the sandbox", shown)

    async def run(
        self,
        live: LiveStep,
        command: Command,
        timeout: float,
        *,
        tree: str | None = None,
        on: OnPatches = _NO_PATCHES,
        weft_env: Mapping[str, str] | None = None,
        output_limit: int = limits.COMMAND_OUTPUT,
        prefers_checkout: bool = False,
    ) -> CommandResult:
        """Run `command` and return its result. Caveats about it are saved in the step's memo.

        With `tree`, it runs in a worktree of that tree, which has the patches `on`, after any approval that it needs.
        Otherwise it runs in the user's checkout. `weft_env` holds the variables that Weft adds to the command's own.
        `prefers_checkout` is that of `CommandJob`.
        """
        executor = self.executor_for(live, on.worker, on.ids)
        worktree = replace(self.worktree(tree), sandbox=await self.authorize(live, command, on)) if tree else None
        job = CommandJob(
            origin_of(live),
            tuple(command.argv),
            timeout,
            command.cwd,
            dict(command.env),
            worktree,
            dict(weft_env or {}),
            output_limit,
            repeatable=live.call.step.repeatable,
            prefers_checkout=prefers_checkout,
        )
        result = await executor.run(job)
        caveats = list(result.caveats) if isinstance(result, CommandOutcome) else []
        code = "a patch" if on.ids else _untrusted(live) and "a pull request"
        if worktree and code and not worktree.sandbox:
            caveats.append(f"{command} ran on {code} outside the sandbox.")
        elif worktree and code and result.exit_code and may_have_hindered(result.stdout + result.stderr):
            # A baseline has no patches. It finds out by itself what the sandbox lacks.
            caveats.append(
                f"{command} failed in the sandbox, with an error that the sandbox can cause. If it needs the network "
                "or to write outside the worktree, add that to `sandbox` in your config."
            )
        if caveats:
            live.save_at_end(Memo(caveat=" ".join(caveats)))
        return CommandResult(result.exit_code, result.stdout, result.stderr)
