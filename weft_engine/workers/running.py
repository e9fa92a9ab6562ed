"""Runs one job on a worker, with the local executor, and reports all that happens to the job's log."""

from __future__ import annotations

import asyncio
import json
import os
import re
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from typing import cast

from weft_engine.errors import HaltError, StepError
from weft_engine.git.patches.secrets import files_adding_secrets
from weft_engine.git.patches.tree_diff import TreeDiff
from weft_engine.git.wrapper import GitError, on_disk
from weft_engine.jobs.protocol import CommandOutcome, JobStopped, Workspace, no_result_within
from weft_engine.jobs.specs import AgentJob, CommandJob, WorktreeSpec, quoted
from weft_engine.providers.mailbox import Mailbox, Steerable
from weft_engine.providers.protocol import Session
from weft_engine.providers.registry import Providers
from weft_engine.util.json_data import JsonObject, printable, shorten
from weft_engine.util.secrets import Scrubber, Secret
from weft_engine.util.text import listed
from weft_engine.util.threads import to_completion
from weft_engine.util.variables import environ
from weft_engine.values.budgets import PlanUsage, Usage
from weft_engine.workers.job_log import JobLog
from weft_engine.workers.messages import Answered, Charged, Envelope, Heard, Noted, Opened, Said, Saved
from weft_engine.workers.repositories import WorkerExecutor, WorkerRepository, with_installed
from weft_engine.workers.trees import packed

_SAVE_EVERY = 2.0
_MOST_NAMED = 100
# After this many requests that the runner has not acknowledged, it counts as gone, however quick they were.
_MOST_UNHEARD = 3
_CONTINUE = (
    "You were interrupted, and your very last edits may be missing from the files. Go on from where you were, and give "
    "your result. The task again:\n\n"
)


@dataclass(frozen=True)
class Assignment:
    """A job that this worker has claimed, and all that it needs.

    A runner or a store that has been silent for `lost_after_seconds` counts as gone.
    """

    envelope: Envelope
    log: JobLog
    repository: WorkerRepository
    providers: Providers
    secrets: Scrubber
    lost_after_seconds: float

    def executor(self) -> WorkerExecutor:
        """Return an executor for this job alone."""
        return WorkerExecutor(self.repository, self.providers, self.secrets)

    async def confined(self, spec: WorktreeSpec, *, runs_code: bool) -> WorktreeSpec:
        """Return `spec` as this machine can run it. Without a sandbox, no patch's code runs that needs one."""
        if not spec.sandbox or not (obstacle := await self.executor().sandbox_obstacle()):
            return spec
        if self.envelope.patched and runs_code:
            raise HaltError(
                f"A patch's code cannot be confined: {obstacle}.", "Install bubblewrap on the worker, then resume."
            )
        return replace(spec, sandbox=None)


async def run_command(assignment: Assignment, job: CommandJob, spec: WorktreeSpec) -> CommandOutcome:
    """Run a command in a worktree of `spec`, and return its outcome with the worker's secrets masked."""
    secrets, executor = assignment.secrets, assignment.executor()
    for value in job.env.values():
        if isinstance(value, Secret) and not environ.get(value.name):
            raise HaltError(f"The secret {value.name} is not set.", "Start the worker with it, then resume.")
    executor.as_in_checkout = not (spec.sandbox or assignment.envelope.patched)
    spec = await assignment.confined(spec, runs_code=True)
    with assignment.repository.place("confined" if spec.sandbox else "unconfined") as place:
        result = await executor.run(replace(job, worktree=replace(spec, preferred_path=place)))
    caveats = list(result.caveats) if isinstance(result, CommandOutcome) else []
    if executor.discarded:
        files = listed(executor.discarded)
        caveats.append(f"{quoted(job.argv)} ran on a worker, so your files lack what it changed: {files}.")
    stdout, stderr, *caveats = secrets.scrub([result.stdout, result.stderr, *map(printable, caveats)])
    return CommandOutcome(result.exit_code, stdout, stderr, tuple(caveats))


async def run_agent(assignment: Assignment, job: AgentJob, spec: WorktreeSpec) -> None:
    """Hold an agent's conversation in a worktree of `spec`, for as long as the runner orders further turns."""
    repository, executor, request = assignment.repository, assignment.executor(), job.request
    spec = await assignment.confined(spec, runs_code=bool(spec.setup and request.write is not None))
    repository.set_deny_rules(assignment.envelope.deny)
    if request.write is None:  # it runs none of the project's code, so it need not wait for an install
        spec = replace(spec, setup=None, build=())
    with repository.place("reader" if request.write is None else "confined", request.session) as place:
        spec = replace(spec, owner=assignment.log.folder, preferred_path=place)
        workspace = await executor.lease(job.origin, spec)
        try:
            here = with_installed({"PATH": environ.get("PATH", ""), **workspace.environment()}, workspace.path)
            request = replace(
                request,
                prompt=_relocated(request.prompt, request.project or request.cwd, str(workspace.path)),
                cwd=str(workspace.path),
                project=str(repository.places.root),
                environment=here,
                hidden=tuple(assignment.secrets.names),
                session=request.session if request.session and repository.has_held(request.session, place) else None,
            )
            assignment.providers.require_tools(request, job.provider)
            assignment.providers.get(job.provider).check(request)
            reporter = _Reporter(assignment, place)
            saver = _Saver(assignment, workspace, request.write, spec.earlier_tree or spec.tree)
            async with saver.saving(), executor.open(replace(job, request=request), reporter) as session:
                await _converse(assignment, replace(job, request=request), session, reporter, saver)
        finally:
            await to_completion(workspace.release)


def _relocated(text: str, checkout: str, worktree: str) -> str:
    """Return `text` with the path of the user's checkout, which does not exist here, replaced by the worktree's."""
    return re.sub(rf"(?<![\w./-]){re.escape(checkout)}(?![\w-]|\.\w)", lambda _: worktree, text)


async def _converse(
    assignment: Assignment, job: AgentJob, session: Session, reporter: _Reporter, saver: _Saver
) -> None:
    log, turn, left = assignment.log, 1, job.timeout
    own_mailbox = reporter.deliver_to(session)
    message: str | None = (_CONTINUE if session.continued else job.history) + job.request.prompt
    while message is not None:
        reporter.checkpoint()
        began = time.monotonic()
        try:
            async with asyncio.timeout(left) as limit:
                result = await session.turn(own_mailbox.after(message) if own_mailbox else message)
        except TimeoutError:
            if not limit.expired():
                raise
            raise no_result_within(job.timeout or 0) from None
        left = left and left - (time.monotonic() - began)
        await saver.save(final=True)
        reporter.confirm_messages()
        output, problem = assignment.secrets.scrub([result.output, result.problem and printable(result.problem)])
        await log.write(Answered(turn, json.dumps(output), problem and shorten(problem, 4000), result.out_of_turns))
        turn += 1
        message = await reporter.next_message(turn)


class _Reporter:
    """The `Observer` of an agent on a worker. It also holds the agent to its orders."""

    def __init__(self, assignment: Assignment, place: str) -> None:
        self._assignment = assignment
        self._log = assignment.log
        self._place = place
        self._spent = Usage()
        # When each charge was made that the runner may not have seen, and the log's length before it.
        self._charges: list[tuple[float, int]] = []
        # How many checkpoints have passed since the runner last acknowledged something.
        self._checks = self._acknowledged = 0
        self._mailbox = Mailbox()
        self._posted = self._heard = 0
        self._ordered = asyncio.Event()

    async def session(self, session_id: str) -> None:
        self._assignment.repository.remember(session_id, self._place)
        await self._log.write(Opened(session_id))

    def charge(self, usage: Usage, model: str) -> None:
        self._spent += usage
        self._charges.append((time.monotonic(), self._log.length))
        self.confirm_messages()
        self._log.add(Charged(self._spent, printable(model)[:200]))

    def plan(self, usage: PlanUsage) -> None:
        self._log.add(Noted(plan=usage))

    def caveat(self, text: str) -> None:
        self._log.add(Noted(self._shown(text)))

    def transcript(self, entry: JsonObject) -> None:
        role, tool = entry.get("role"), entry.get("tool")
        text = self._shown(entry.get("text", ""))
        self._log.add(Said(role if role in ("user", "tool") else "assistant", text, tool and printable(tool)[:100]))

    def checkpoint(self) -> None:
        orders, lost_after_seconds = self._log.orders, self._assignment.lost_after_seconds
        self._charges = [charge for charge in self._charges if charge[1] >= orders.acknowledged]
        self._checks = self._checks + 1 if orders.acknowledged == self._acknowledged else 0
        self._acknowledged = orders.acknowledged
        waited = time.monotonic() - self._charges[0][0] if self._charges else 0
        alone = waited > lost_after_seconds / 2 or (waited > 0 and self._checks > _MOST_UNHEARD)
        if orders.stop or orders.ceiling.used_up_by(self._spent) or (alone and orders.share.used_up_by(self._spent)):
            raise JobStopped("The agent was stopped by its run, or has spent its share of the budget.")
        if self._log.silence > lost_after_seconds:  # what it spent now would be neither counted nor kept
            raise JobStopped("The worker was cut off from the store.")

    def deliver_to(self, session: Session) -> Mailbox | None:
        """Pass people's messages to `session` from now on. If it has no mailbox, return one to empty before a turn."""
        steerable = hasattr(session, "mailbox")
        if steerable:
            self._mailbox = cast("Steerable", session).mailbox
        self._log.on_orders = self._take_orders
        self._take_orders()
        return None if steerable else self._mailbox

    def confirm_messages(self) -> None:
        """Report the messages that have left the mailbox."""
        if (heard := self._posted - len(self._mailbox.waiting)) > self._heard:
            self._heard = heard
            self._log.add(Heard(heard))

    async def next_message(self, turn: int) -> str | None:
        """Return the runner's message for `turn`, or None if the runner is gone, so that the slot is not held."""
        with suppress(TimeoutError):
            async with asyncio.timeout(self._assignment.lost_after_seconds):
                while self._log.orders.turn < turn:
                    self._ordered.clear()
                    await self._ordered.wait()
            return (await self._log.get(f"turn-{turn}") or b"").decode()
        return None

    def _take_orders(self) -> None:
        if told := self._log.orders.told[self._posted :]:
            self._posted += len(told)
            self._mailbox.waiting.extend(told)
            self._mailbox.posted.set()
        self._ordered.set()

    def _shown(self, text: str) -> str:
        return shorten(self._assignment.secrets.scrub(printable(text)), 10_000)


class _Saver:
    """Puts a writer's work in the store: every few seconds, after each turn, and when the job ends.

    The runner already has the tree `start`.
    """

    def __init__(self, assignment: Assignment, workspace: Workspace, scope: tuple[str, ...] | None, start: str) -> None:
        self._assignment = assignment
        self._workspace = workspace
        self._scope = scope
        self._turn = asyncio.Lock()
        self._last: object = start, (), ()
        self._answered = False

    @asynccontextmanager
    async def saving(self) -> AsyncIterator[None]:
        """Keep saving during the block, and once more after it unless the agent has been idle since the last save."""
        task = asyncio.create_task(self._keep_saving())
        try:
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])
            if self._assignment.log.orders.turn > 1 or not self._answered:
                with suppress(StepError, OSError):
                    await self.save(final=False)

    async def _keep_saving(self) -> None:
        while True:
            await asyncio.sleep(_SAVE_EVERY)
            with suppress(GitError, OSError):  # the agent is changing the files meanwhile
                await self.save(final=False)

    async def save(self, *, final: bool) -> None:
        """Save the work, less any file that adds one of the worker's secrets. In a `final` save, such a file raises."""
        if self._scope is None:
            return
        log, objects, base = self._assignment.log, self._assignment.repository.objects, self._workspace.base
        async with self._turn:
            leaking: list[str] = []
            found = tree, side, unkept = await to_completion(self._collect, leaking)
            if found != self._last:
                async with packed(objects, [tree, *(each for _, each in side)], base) as pack:
                    await log.put(f"{(name := pack.stem.removeprefix('pack-'))}.pack", pack)
                log.add(Saved(tree, name, side, unkept))
                self._last = found
        self._answered |= final
        if final and leaking:
            raise StepError(
                "The patch contains a secret, and was refused.",
                printable(f"The agent put its value in {listed(leaking)}. The report has the rest of its work."),
                code="denied",
            )

    def _collect(self, leaking: list[str]) -> tuple[str, tuple[tuple[str, str], ...], tuple[str, ...]]:
        """Return the fields of a `Saved`: the work as trees on the worktree's base. It adds to `leaking`."""
        workspace, objects = self._workspace, self._assignment.repository.objects

        def tree_of(patch: TreeDiff) -> str:
            leaking.extend(secret := files_adding_secrets(patch, self._assignment.secrets))
            changes = (change for change in patch.changes if change.path not in secret)
            changes = (change for change in changes if change.old or not self._is_placeholder(change.path))
            kept = list(changes)
            if len(kept) == len(patch.changes) and patch.base == workspace.base:
                return patch.tree
            moved = {change.old_path: None for change in kept if change.old_path}
            return objects.edited(workspace.base, moved | {change.path: change.new for change in kept})

        work = workspace.collect(self._scope or ())
        side = [(printable(place), tree_of(patch)) for place, patch in work.side]
        if work.loose:
            folder, shown = workspace.keep_loose(work, "jobs", self._assignment.log.folder.replace("/", "-"))
            side.append((printable(f"ignored or large files, which the worker keeps in {folder}"), tree_of(shown)))
        unkept = [*work.unkept, *(path for path in work.loose if path not in shown.files)]
        return tree_of(work.patch), tuple(side[-_MOST_NAMED:]), tuple(map(printable, unkept[:_MOST_NAMED]))

    def _is_placeholder(self, path: str) -> bool:
        """Whether a new file is one of the empty, read-only ones that a vendor's sandbox makes while a command runs."""
        with suppress(OSError):
            status = os.lstat(on_disk(self._workspace.path, path))
            return not status.st_size and not status.st_mode & 0o222
        return False
