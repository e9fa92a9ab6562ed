"""One job, as the runner follows it: sending it, reading its log, giving it orders, and giving it up.

The step's memo names the only job whose log counts. Temporal never repeats a job. If its worker is lost, the runner
closes the job's orders, reads the log for the last time, and may then send a new job.
"""

from __future__ import annotations

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict, replace
from datetime import timedelta
from functools import partial
from hashlib import sha256

from pydantic import ValidationError
from temporalio.api.enums.v1 import ActivityExecutionStatus, PendingActivityState
from temporalio.api.workflowservice.v1 import DescribeActivityExecutionRequest, DescribeActivityExecutionResponse
from temporalio.common import ActivityIDReusePolicy, RetryPolicy
from temporalio.exceptions import ActivityAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from weft_engine.errors import HaltError, StepError, WeftError
from weft_engine.jobs.protocol import JobStopped, WorkerLost
from weft_engine.journal.remote import RemoteMemo, SentJob
from weft_engine.replay.step import LiveStep
from weft_engine.util.json_data import printable, shorten
from weft_engine.workers.connections import Unreachable, cancel_activity, persist, temporal_errors
from weft_engine.workers.farm import Farm
from weft_engine.workers.messages import (
    ACTIVITY,
    BATCH,
    ENVELOPE,
    LARGEST_BATCH,
    ORDERS,
    Claimed,
    Ended,
    Entry,
    Envelope,
    Orders,
    TreeMissing,
)

# The worker enforces a job's own timeout. Temporal wants one too.
_LONGEST_JOB = timedelta(days=365)
_CALL = timedelta(seconds=10)
# The server answers a long poll after 20 seconds.
_LONG_POLL = timedelta(seconds=30)
_POLL = 0.25
_STOP_SECONDS = 10.0
# After one of these, no worker can still be at work on the job. After a timeout, one may.
_SURELY_OVER = (
    ActivityExecutionStatus.ACTIVITY_EXECUTION_STATUS_COMPLETED,
    ActivityExecutionStatus.ACTIVITY_EXECUTION_STATUS_CANCELED,
    ActivityExecutionStatus.ACTIVITY_EXECUTION_STATUS_TERMINATED,
)


class RemoteJob:
    """The job `sent` of the step `live`. Get one from `new` or `attached`, and use it within `followed`."""

    def __init__(self, farm: Farm, live: LiveStep, sent: SentJob, orders: Orders) -> None:
        self.sent = sent
        self.orders = orders
        self.record = live.record
        self.started = False
        self.on_tick: Callable[[], None] = lambda: None
        # How many batches of the log have been read, the worker that claimed it, and its last entry.
        self.read = 0
        self.worker: str | None = None
        self.ended: Ended | None = None
        self._farm = farm
        self._live = live
        self._written = orders
        self._writing: asyncio.Task[None] | None = None
        # What Temporal has said: how many batches there are, and where its long poll goes on.
        self._announced = 0
        self._cursor = DescribeActivityExecutionResponse()
        # Whether Temporal is done with the job, and if so, for how many more polls its worker may still show up.
        self._gone = self._completed = False
        self._grace = self._polls_left = 0
        self._given_up = False

    @classmethod
    def new(cls, farm: Farm, live: LiveStep, subject: str, tree: str, orders: Orders) -> RemoteJob:
        """Journal a new job for the step, in place of any earlier one. `send` then sends it."""
        state, record = live.journal.state, live.record
        name = f"{record.id}-{secrets.token_hex(4)}"
        sent = SentJob(
            id=f"{state.run_id}-{name}",
            worker=farm.name,
            folder=f"{farm.project}/runs/{state.run_id}/{name}",
            subject=subject,
            tree=tree,
            sent_at=state.position,
            spent_before=asdict(record.usage),
        )
        live.save_now(RemoteMemo(job=sent, job_read=0))
        return cls(farm, live, sent, orders)

    @classmethod
    async def attached(cls, farm: Farm, live: LiveStep, sent: SentJob) -> RemoteJob:
        """Return the job that an earlier attempt has sent, or was about to. Its log is read from the start."""
        stored = await farm.stored(live.record, partial(farm.store.get, f"{sent['folder']}/orders"))
        return cls(farm, live, sent, ORDERS.validate_json(stored) if stored else Orders())

    @property
    def superseded(self) -> bool:
        """Whether someone has told the step to start again since the job was sent."""
        return self.record.restarted > self.sent["sent_at"]

    @property
    def over(self) -> bool:
        """Whether all of the log that counts has been read."""
        return self.ended is not None or self._given_up

    @asynccontextmanager
    async def followed(self, drain: Callable[[], AsyncIterator[object]] | None = None) -> AsyncIterator[None]:
        """Count the job as open during the block. If that is cancelled, stop the job, and briefly wait for its end.

        `drain` reads the rest of the log then. The memo keeps the job, so a resume gets whatever came too late.
        """
        try:
            with self._farm.following(self):
                yield
        except asyncio.CancelledError:
            with suppress(TimeoutError, WeftError):
                async with asyncio.timeout(_STOP_SECONDS):
                    await self.stop(drain)
            raise
        finally:
            if self._writing:
                self._writing.cancel()

    async def send(self, envelope: Envelope, trees: list[str]) -> None:
        """Put the job and its `trees` in the store, and have Temporal queue it."""
        farm, content = self._farm, ENVELOPE.dump_json(envelope)
        await self._live.journal.durable()
        async with farm.sending:
            for tree in trees:
                await farm.stored(self.record, partial(farm.trees.send, tree))
            await asyncio.gather(self.put("job", content), *([self._write_orders()] if envelope.agent else []))
            await persist(
                partial(self._start, sha256(content).hexdigest()), partial(farm.report, "server", self.record)
            )

    async def put(self, name: str, content: bytes) -> None:
        """Write a key in the job's folder."""
        await self._farm.stored(self.record, partial(self._farm.store.put, f"{self.sent['folder']}/{name}", content))

    async def get(self, name: str, largest: int) -> bytes | None:
        """Read a key in the job's folder."""
        return await self._farm.stored(
            self.record, partial(self._farm.store.get, f"{self.sent['folder']}/{name}", largest)
        )

    def order(self, orders: Orders) -> None:
        """Change the job's orders. They are written in the background."""
        self.orders = orders
        if orders != self._written and (self._writing is None or self._writing.done()):
            if self._writing:
                self._writing.result()
            self._writing = asyncio.create_task(self._keep_writing())

    async def close(self) -> None:
        """Close the orders. Afterwards the job cannot begin, and a worker that has it ends it."""
        self.order(replace(self.orders, closed=True))
        if self._writing:
            await self._writing

    async def cancel(self) -> None:
        """Close the orders, and have Temporal cancel the job. One of the two is enough to stop it."""
        await asyncio.gather(self.close(), self.withdraw())

    async def withdraw(self) -> None:
        """Have Temporal cancel the job, if the server can be reached. That takes a queued job off the queue."""
        with suppress(HaltError):
            async with self._farm.cancelling:
                await cancel_activity(await self._farm.client(), self._farm.settings, self.sent)

    async def stop(self, drain: Callable[[], AsyncIterator[object]] | None = None) -> None:
        """Cancel the job, and read its log to the end, through `drain` if that is given."""
        await self.cancel()
        async for _ in (drain or self.batches)():
            pass

    async def batches(self) -> AsyncIterator[list[Entry]]:
        """Yield the batches of the log that have not been read, as they come, until the job is over."""
        unsure = False
        while not self.ended:
            if (unsure or self._gone or self._announced > self.read) and (batch := await self._next()) is not None:
                yield batch
            elif self._given_up:
                return
            elif self._gone or (self.orders.closed and unsure and not self.worker):
                await self._give_up_unless_alive()
            else:
                unsure = not await self._watch()

    def forget(self) -> None:
        """Journal that the job is over, so that nothing more of it counts."""
        self._live.save_now(RemoteMemo(job=None))

    def failure(self) -> WeftError:
        """Return why the job is over without a result."""
        if self.ended and self.ended.failure:
            if isinstance(error := self.ended.failure.error(), TreeMissing):
                self._farm.trees.start_over(self.sent["sent_at"], self._live.journal.state.position)
            return error
        if self._completed and not self.worker:
            return JobStopped("A worker took the job, but could not read it. Give it the same `store` as this machine.")
        if self.ended or not self.worker:
            return JobStopped("The job was closed before it had a result.")
        return WorkerLost(f"The worker {self.worker} was lost while it had this step.")

    async def _start(self, digest: str) -> None:
        farm = self._farm
        with temporal_errors(farm.settings), suppress(ActivityAlreadyStartedError):
            await (await farm.client()).start_activity(
                ACTIVITY,
                args=[self.sent["folder"], digest],
                id=self.sent["id"],
                task_queue=farm.settings.queue,
                id_reuse_policy=ActivityIDReusePolicy.REJECT_DUPLICATE,
                retry_policy=RetryPolicy(maximum_attempts=1),
                start_to_close_timeout=_LONGEST_JOB,
                heartbeat_timeout=timedelta(seconds=farm.settings.lost_after_seconds / 2),
                rpc_timeout=_CALL,
            )

    async def _write_orders(self) -> None:
        orders = self.orders
        await self.put("orders", ORDERS.dump_json(orders))
        self._written = orders

    async def _keep_writing(self) -> None:
        while self.orders != self._written:
            await self._write_orders()

    async def _next(self) -> list[Entry] | None:
        if (content := await self.get(f"log-{self.read}", LARGEST_BATCH)) is None:
            self._announced = self.read
            return None
        try:
            batch = BATCH.validate_json(content)
        except ValidationError as error:
            problem = error.errors(include_input=False)[0]
            where = shorten(printable(f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}"), 200)
            raise StepError(
                f"What the worker returned was refused ({where}).", "Run the same version of Weft on the worker."
            ) from None
        self.read, self.started, self._polls_left = self.read + 1, True, self._grace
        for entry in batch:
            if isinstance(entry, Claimed):
                self._note_worker(printable(entry.by))
            elif isinstance(entry, Ended):
                self.ended = entry
        return batch

    def _note_worker(self, name: str) -> None:
        self.worker, place = name, f"{self._farm.name} ({name})"
        if place not in (earlier := self.record.remote.ran_on):
            self._live.save_now(RemoteMemo(ran_on=[*earlier, place]))

    async def _watch(self) -> bool:
        """Wait until Temporal has news of the job. Return False if the server does not answer."""
        farm = self._farm
        try:
            # A queued job keeps its place until it starts, so the ones that are watched are the next to start.
            async with farm.watching_started if self.started or self.orders.closed else farm.watching_queued:
                await self._describe()
                while not (self.started or self._gone):
                    await self._describe()
        except Unreachable as error:
            farm.report("server", self.record, error.message)
            await asyncio.sleep(4 * _POLL)
            return False
        return True

    async def _describe(self) -> None:
        farm, client = self._farm, await self._farm.client()
        request = DescribeActivityExecutionRequest(
            namespace=client.namespace,
            activity_id=self.sent["id"],
            run_id=self._cursor.run_id,
            long_poll_token=self._cursor.long_poll_token,
            include_heartbeat_details=True,
        )
        self._cursor = DescribeActivityExecutionResponse()
        with temporal_errors(farm.settings):
            try:
                found = await client.workflow_service.describe_activity_execution(request, timeout=_LONG_POLL)
            except RPCError as error:
                if error.status != RPCStatusCode.NOT_FOUND:
                    raise
                found = None
        farm.report("server", self.record, None)
        if found is None:
            self._note_gone(surely_over=False)
        elif found.HasField("info"):  # a long poll that ran out is empty
            info = found.info
            self._cursor = DescribeActivityExecutionResponse(run_id=found.run_id, long_poll_token=found.long_poll_token)
            self.started |= info.run_state == PendingActivityState.PENDING_ACTIVITY_STATE_STARTED
            if (details := info.heartbeat_details.payloads) and details[0].data.isdigit():
                self._announced = int(details[0].data)
            if info.status != ActivityExecutionStatus.ACTIVITY_EXECUTION_STATUS_RUNNING:
                self._completed = info.status == ActivityExecutionStatus.ACTIVITY_EXECUTION_STATUS_COMPLETED
                self._note_gone(surely_over=info.status in _SURELY_OVER)

    def _note_gone(self, *, surely_over: bool) -> None:
        self._gone = True
        self._grace = self._polls_left = 0 if surely_over else round(self._farm.settings.lost_after_seconds / 2 / _POLL)

    async def _give_up_unless_alive(self) -> None:
        """Give the job up, unless its worker shows a sign of life in the store.

        Temporal also loses a job when the server itself was down, and that worker is still doing paid work.
        """
        if self.worker and self._polls_left:
            self._polls_left -= 1
            self.order(replace(self.orders, expected=self.read + 1))
            await asyncio.sleep(_POLL)
        else:
            await self.close()
            self._gone = self._given_up = True
