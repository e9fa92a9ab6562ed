"""The executor that gives the jobs of one step to workers."""

from __future__ import annotations

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

from weft_engine.errors import HaltError, StepError
from weft_engine.git.patches.tree_diff import TreeDiff, between
from weft_engine.git.store.object_store import ObjectStore
from weft_engine.jobs.protocol import MOST_JOBS, Executor, JobStopped, Work, WorkerLost, Workspace, gave_up_on_workers
from weft_engine.jobs.specs import AgentJob, CommandJob, Origin, WorktreeSpec
from weft_engine.journal.records import Record
from weft_engine.journal.remote import RemoteMemo
from weft_engine.providers.protocol import Observer, Session
from weft_engine.replay.step import LiveStep
from weft_engine.replay.uncertain import OutcomeUnknown
from weft_engine.util.json_data import digest
from weft_engine.util.schemas import schema_of
from weft_engine.values.results import CommandResult
from weft_engine.workers.farm import Farm
from weft_engine.workers.messages import Envelope, Orders
from weft_engine.workers.remote_job import RemoteJob
from weft_engine.workers.session import RemoteSession

# Room for the line that says where an output was cut.
_CUT_MARK = 100


class RemoteExecutor(Executor):
    """Runs the jobs of the step `live` on `farm`. `Executor` describes its methods.

    It differs from the local executor in that a job outlives the runner. So it journals each job in the step's memo,
    and attaches to the one that it finds there. `patched` says that the step's tree has agents' patches in it.
    """

    def __init__(self, farm: Farm, live: LiveStep, *, patched: bool) -> None:
        self._farm = farm
        self._live = live
        self._envelope = Envelope(patched=patched, secrets=tuple(sorted(live.journal.secrets.names)))
        if (memo := live.record.remote).worker != farm.name or memo.stalled:
            live.save_now(RemoteMemo(worker=farm.name, stalled=""))

    async def run(self, job: CommandJob) -> CommandResult:
        for _ in range(MOST_JOBS):
            try:
                return await self._run_once(job)
            except JobStopped as error:  # it did not begin
                problem = error.message
            except WorkerLost as error:
                if not job.repeatable:
                    self._live.save_now(RemoteMemo(job=None, worker=""))
                    raise OutcomeUnknown(f"{error.message} It may have taken effect.") from None
                self._live.attempted(problem := error.message)
            self._live.save_now(RemoteMemo(job=None))
        raise gave_up_on_workers(problem)

    async def _run_once(self, job: CommandJob) -> CommandResult:
        farm, live = self._farm, self._live
        assert job.worktree is not None
        # A command's step has one job, whatever the files are by now. A check may have several, each for its own tree.
        subject = "" if job.origin.kind in ("exec", "bash") else digest(schema_of(CommandJob).dump(job))
        earlier = await self._earlier_job(subject)
        remote = earlier or RemoteJob.new(farm, live, subject, job.worktree.tree, Orders())
        farm.commands.add(remote.sent["id"])
        async with remote.followed():
            if not earlier:
                await remote.send(replace(self._envelope, command=job), [job.worktree.tree])
            async for _ in remote.batches():
                pass
        if not (outcome := remote.ended and remote.ended.outcome):
            if type(error := remote.failure()) is HaltError:  # a resume sends it again
                remote.forget()
            raise error
        if max(len(outcome.stdout), len(outcome.stderr)) > 2 * job.output_limit + _CUT_MARK:
            raise StepError(f"The worker returned more output than the limit of {job.output_limit:,} bytes.")
        await farm.denied_values.refresh()
        return farm.denied_values.masked(outcome)

    async def _earlier_job(self, subject: str) -> RemoteJob | None:
        """Return the job that an earlier execution sent for `subject`. One for something else is stopped."""
        if not (sent := self._live.record.remote.job) or sent["id"] in self._farm.commands:
            return None
        earlier = await RemoteJob.attached(self._farm, self._live, sent)
        if sent["subject"] == subject and not earlier.superseded:
            return earlier
        async with earlier.followed():
            await earlier.stop()
        return None

    async def sandbox_obstacle(self) -> str | None:
        """Only the worker that takes a job can tell, and it refuses one that it cannot confine."""
        return None

    @asynccontextmanager
    async def open(self, job: AgentJob, observer: Observer) -> AsyncIterator[Session]:
        self._farm.agents += 1
        try:
            session = RemoteSession(self._farm, self._live, replace(self._envelope, agent=job), observer)
            async with session.opened():
                yield session
        finally:
            self._farm.agents -= 1

    async def lease(self, origin: Origin, spec: WorktreeSpec) -> Workspace:
        return RemoteWorkspace(self._farm.repo.store, self._live.record, spec)

    async def holds(self, owner: str) -> bool:
        """The step's memo is all that there is to hold."""
        return True

    async def hand_over(self, owner: str, heir: str) -> None:
        return

    async def held(self, run_id: str) -> Sequence[Workspace]:
        return ()


class RemoteWorkspace:
    """A `Workspace` that has no files on this machine: it is the work that workers have saved for the step `record`."""

    def __init__(self, objects: ObjectStore, record: Record, spec: WorktreeSpec) -> None:
        # The real path changes with the worker. This has the form of one, and leads nowhere.
        self.path = Path("/nonexistent", record.remote.worker, "0")
        self.base = spec.tree
        self.owner = spec.owner
        self.resumed = bool(record.remote.job or record.remote.reached)
        self._objects = objects
        self._record = record

    def environment(self) -> dict[str, str]:
        return {}

    def collect(self, scope: Sequence[str], since: str | None = None) -> Work:
        reached = self._record.remote.reached or {"tree": self.base, "side": {}, "unkept": []}
        side = [(place, between(self._objects, self.base, tree)) for place, tree in reached["side"].items()]
        return Work(
            between(self._objects, since or self.base, reached["tree"]), [], side, reached["unkept"], frozenset()
        )

    def keep_loose(self, work: Work, run_id: str, name: str) -> tuple[Path, TreeDiff]:
        raise NotImplementedError("A worker keeps loose files itself, so `collect` gives none.")

    def release(self) -> None:
        return
