"""An agent's conversation on a worker, as a `Session` in the runner.

It passes the job's log to the step's `Observer`, and the step's wishes to the job's orders. After a crash it reads the
log from the start, and skips what the journal has.
"""

from __future__ import annotations

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import astuple, replace
from math import isfinite

from weft_engine.config.clients import claude_settings
from weft_engine.errors import StepError, WeftError
from weft_engine.jobs.protocol import JobStopped
from weft_engine.journal.memos import AgentMemo
from weft_engine.journal.remote import RemoteMemo, RemoteWork
from weft_engine.providers.mailbox import Mailbox
from weft_engine.providers.protocol import Observer, Turn, record
from weft_engine.replay.step import LiveStep
from weft_engine.util.json_data import printable
from weft_engine.util.threads import to_completion
from weft_engine.values.budgets import Budget, Usage
from weft_engine.workers.farm import Farm
from weft_engine.workers.messages import (
    LARGEST_WORK,
    Answered,
    Charged,
    Claimed,
    Entry,
    Envelope,
    Heard,
    Noted,
    Opened,
    Orders,
    Said,
    Saved,
)
from weft_engine.workers.remote_job import RemoteJob
from weft_engine.workers.trees import accept_work

_CLOSE_SECONDS = 5.0


class RemoteSession:
    """Holds the conversation of `envelope.agent` through one job: a new one, or the one in the step's memo."""

    _job: RemoteJob

    def __init__(self, farm: Farm, live: LiveStep, envelope: Envelope, observer: Observer) -> None:
        assert envelope.agent is not None and envelope.agent.worktree is not None
        self.mailbox = Mailbox()
        self.continued = live.record.remote.job is not None
        self._farm, self._live, self._envelope, self._observer = farm, live, envelope, observer
        self._agent, self._spec = envelope.agent, envelope.agent.worktree
        self._turns = 0
        self._answer: Answered | None = None
        self._saved: Saved | None = None
        # How many of the orders' messages have gone into a request.
        self._heard = 0
        self._withdrawing: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[None]:
        """Follow the job during the block. Unless that is cancelled, the job is over afterwards."""
        farm, live = self._farm, self._live
        async with AsyncExitStack() as stack:
            if sent := live.record.remote.job:
                self._job = await RemoteJob.attached(farm, live, sent)
            else:
                tree = await to_completion(farm.for_agents, self._spec.tree, self._agent.request.folder)
                self._job = RemoteJob.new(farm, live, "", tree, Orders())
                live.save_now(AgentMemo(held=True))  # an agent in the queue has not gone quiet
            await stack.enter_async_context(self._job.followed(self._batches))
            stack.callback(lambda: self._withdrawing and self._withdrawing.cancel())
            try:
                if self._job.superseded:
                    await self._job.stop(self._batches)
                    raise JobStopped("The step was told to start again.")
                yield
            except (StepError, JobStopped):
                await self._close()
                raise
            except Exception:
                # A fault on this machine may have stopped the run. A resume then reads the rest of the log.
                if self._job.over or self._answer:
                    await self._close()
                raise
            await self._close()

    async def turn(self, message: str) -> Turn:
        """Have the worker take a turn. The first call on a job that was sent earlier only waits for its latest turn."""
        job, self._answer = self._job, None
        if self._turns:
            await job.put(f"turn-{job.orders.turn + 1}", message.encode())
            job.order(replace(self._orders(), turn=job.orders.turn + 1))
        elif not self.continued:
            await self._send(message)
        self._turns += 1
        job.on_tick = self._review
        async for answer in self._batches():
            if answer:
                return _turn_of(answer)
        if not job.ended and job.worker:
            self._live.save_now(RemoteMemo(unreported=True))
        raise job.failure()

    async def _send(self, message: str) -> None:
        farm, job, reached = self._farm, self._job, self._live.record.remote.reached
        earlier = await to_completion(farm.for_agents, reached["tree"], self._agent.request.folder) if reached else None
        spec = replace(self._spec, tree=job.sent["tree"], earlier_tree=earlier)
        agent = replace(self._agent, request=replace(self._agent.request, prompt=message), worktree=spec)
        files = claude_settings(farm.repo.places.root)
        deny = tuple(rule for file in files for rule in file.strings("permissions", "deny"))
        job.orders = self._orders()
        await job.send(replace(self._envelope, agent=agent, deny=deny), [spec.tree, *filter(None, [earlier])])

    async def _close(self) -> None:
        self._job.forget()
        if not self._job.over:
            with suppress(TimeoutError, WeftError):  # a worker that hears nothing ends the job by itself
                async with asyncio.timeout(_CLOSE_SECONDS):
                    await (self._job.close() if self._answer else self._job.cancel())

    async def _batches(self) -> AsyncIterator[Answered | None]:
        """Apply each batch of the log, and yield the answer to the latest turn if there is one yet."""
        job, live = self._job, self._live
        async for batch in job.batches():
            new = job.read > live.record.remote.job_read
            for entry in batch:
                await self._apply(entry, new=new)
            if new and any(isinstance(entry, Said | Heard) for entry in batch):
                live.save_now(RemoteMemo(job_read=job.read))
            if self._answer:
                await self._take_work()
            elif not job.ended and any(isinstance(entry, Charged) for entry in batch):
                job.order(self._orders())
            yield self._answer
        await self._take_work()

    async def _apply(self, entry: Entry, *, new: bool) -> None:
        observer, job = self._observer, self._job
        match entry:
            case Claimed() if self._live.record.agent.held:
                self._live.save_now(AgentMemo(held=False, held_at=self._live.journal.clock.now()))
            case Opened() if entry.session != self._live.record.agent.session and not job.superseded:
                await observer.session(entry.session)
            case Said() if new:
                record(observer, entry.role, entry.text, entry.tool)
            case Charged():
                unpaid = _excess(entry.total, self._spent())
                if unpaid.tokens or unpaid.usd > 1e-9:
                    observer.charge(unpaid, printable(entry.model))
            case Noted(caveat=str(caveat)):
                observer.caveat(printable(caveat))
            case Noted(plan=plan) if plan and new:
                observer.plan(plan)
            case Heard():
                for text in job.orders.told[self._heard : entry.count] if new else ():
                    with suppress(ValueError):
                        self.mailbox.waiting.remove(text)
                self._heard = entry.count
            case Saved():
                self._saved = entry
            case Answered() if entry.turn == job.orders.turn:
                self._answer = entry

    def _spent(self) -> Usage:
        """Return what the journal has of this job's spending."""
        return _excess(self._live.record.usage, Usage(**self._job.sent["spent_before"]))

    def _may_go_on(self) -> bool:
        try:
            self._observer.checkpoint()
        except WeftError:
            return False
        return True

    def _orders(self) -> Orders:
        """Return the job's orders, brought up to date with the budget and the mailbox."""
        job, left, spent = self._job, self._farm.remaining(self._live.call.scope), self._spent()
        unsent = list(self.mailbox.waiting)
        for text in job.orders.told[self._heard :]:
            with suppress(ValueError):
                unsent.remove(text)
        return replace(
            job.orders,
            told=(*job.orders.told, *unsent),
            ceiling=_beyond(spent, left),
            share=_beyond(spent, left.times(1 / self._farm.agents)),
            acknowledged=job.read,
            stop=not self._may_go_on(),
        )

    def _review(self) -> None:
        """Pass on a new message, a pause or a spent budget. A job that is still queued is then taken back."""
        job = self._job
        if job.orders.closed or self._answer:
            return
        if self.mailbox.waiting or self._may_go_on() == job.orders.stop:
            job.order(self._orders())
        if job.orders.stop and not (job.started or self._withdrawing):
            self._withdrawing = asyncio.create_task(job.withdraw())

    async def _take_work(self) -> None:
        """Fetch and check the latest work that the worker has saved, and journal it."""
        if not (saved := self._saved):
            return
        job, objects, run_id = self._job, self._farm.repo.store, self._live.journal.state.run_id
        pack = await job.get(f"{saved.pack}.pack", LARGEST_WORK) or b""

        def accept() -> list[str]:
            given = [saved.tree, *(tree for _, tree in saved.side)]
            trees = accept_work(objects, pack, job.sent["tree"], given, self._spec.tree)
            for tree in trees:
                objects.pin(run_id, tree)
            return trees

        tree, *side = await to_completion(accept)
        places = {printable(place): each for (place, _), each in zip(saved.side, side, strict=True)}
        before = self._live.record.remote.reached
        work = RemoteWork(tree=tree, side=(before["side"] if before else {}) | places, unkept=list(saved.unkept))
        self._live.save_now(RemoteMemo(reached=work))
        self._saved = None


def _turn_of(answer: Answered) -> Turn:
    try:
        return Turn(json.loads(answer.output), answer.problem, answer.out_of_turns)
    except (ValueError, RecursionError):
        return Turn(problem="It is not JSON.")


def _excess(total: Usage, part: Usage) -> Usage:
    return Usage(*(a - b if isfinite(a) and a > b else 0 for a, b in zip(astuple(total), astuple(part), strict=True)))


def _beyond(spent: Usage, more: Budget) -> Budget:
    return Budget(
        None if more.tokens is None else spent.tokens + more.tokens, None if more.usd is None else spent.usd + more.usd
    )
