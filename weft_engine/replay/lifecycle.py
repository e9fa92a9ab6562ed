"""The one path that every live step takes: admit, record the start, execute, validate, record the end."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, nullcontext, suppress
from dataclasses import asdict, dataclass
from typing import Any, Protocol

from weft_engine.errors import InvalidValueError, StepError
from weft_engine.journal.events import RunEnding, StepAttempted, StepEnded, StepFailure
from weft_engine.journal.memos import Memo, SavedFields
from weft_engine.journal.records import Record, Request
from weft_engine.journal.writer import Journal
from weft_engine.replay import uncertain
from weft_engine.replay.inbox import Inbox, Question
from weft_engine.replay.internal_steps import InternalSteps, InternalStepSource
from weft_engine.replay.read_sets import ProjectFiles, ReadSets
from weft_engine.replay.step import Effect, LiveStep, Step, StepCall, TreeMark, World
from weft_engine.util.disk import disk_fault
from weft_engine.util.json_data import Json, JsonObject, printable, shorten
from weft_engine.values.budgets import Usage


@dataclass(frozen=True)
class Wait:
    """What an idle step is waiting for: the future `until`, or the time `deadline` if that comes first.

    `sleeping` marks a plain sleep. `blocked` is the reason why only a resume from elsewhere can continue the run.
    """

    until: asyncio.Future[None]
    deadline: float | None = None
    sleeping: bool = False
    blocked: str | None = None


class BranchGuard(Protocol):
    """Stops a step that sets `Step.needs` from running while another branch is checked out."""

    async def before(self, live: LiveStep) -> None: ...

    async def before_change(self, live: LiveStep) -> None: ...

    def after(self, live: LiveStep) -> None: ...


class Slots(Protocol):
    """Limits how many `heavy` steps run at once."""

    async def acquire(self, *, agent: bool) -> None: ...

    def release(self, *, agent: bool) -> None: ...


class RunServices(InternalStepSource, ProjectFiles, Protocol):
    """All that replay needs from the layers above it, which know about git, providers and the kinds of step."""

    @property
    def world(self) -> World: ...

    @property
    def admission(self) -> Slots: ...

    @property
    def guard(self) -> BranchGuard: ...

    def timer(self, seconds: float) -> Step[None]:
        """Make the step that implements `asyncio.sleep` and `asyncio.timeout` in workflow code."""

    async def tree_mark(self, *, fresh: bool) -> str | None:
        """Return the repository's tree mark, or `None` outside git. Unless `fresh`, a recent one may be reused."""

    def set_alarm(self, wakes_at: float | None) -> None:
        """Arrange a wake at the earliest deadline. Called before the run is recorded as waiting."""

    def verify_completion(self) -> None:
        """Raise if the run may not complete although its function has returned, as after a failed required check."""

    async def clean_up(self, status: RunEnding | None) -> None:
        """Release resources once no step is running. `status` is how the run ends, or `None` if it parks."""


class Driver(Protocol):
    """The part of `Execution` that a live step uses."""

    journal: Journal
    inbox: Inbox
    reads: ReadSets
    internal_steps: InternalSteps
    services: RunServices

    @property
    def alone(self) -> bool: ...

    def resolved(self, call: StepCall, record: Record, value: Any) -> None: ...

    def waiting(self, live: StepRunner, wait: Wait | None) -> None: ...

    def unpaused(self) -> asyncio.Future[None] | None: ...

    def cancel(self) -> None: ...


class StepRunner:
    """Takes one step through its lifecycle. It is also that step's `LiveStep`, where the methods are documented."""

    def __init__(self, driver: Driver, call: StepCall) -> None:
        self.call = call
        self.journal = driver.journal
        self.ended = False
        self._driver = driver
        self._admitted = False
        self._memo: JsonObject = {}

    @property
    def record(self) -> Record:
        assert self.call.record is not None
        return self.call.record

    async def perform(self) -> None:
        """Run the step and record its outcome. A `StepError` is an outcome; a disk fault or any other error is not."""
        try:
            restarted = await self._obey()
            while restarted or not await self._ask_if_uncertain():
                try:
                    async with self.call.step.turn(self) if self.call.step.turn else nullcontext():
                        return await self._execute()
                except uncertain.OutcomeUnknown as error:
                    restarted, self.call.doubt = False, error.message
                    self._free_slot()
        except StepError as error:
            if disk_fault(error):
                raise
            message = self._storable(error.message)
            self._end(error={"message": message, "hint": error.hint, "code": error.code})
        finally:
            self._free_slot()

    def finish(self, raw: Json) -> None:
        if not self.ended:
            raw = self.journal.secrets.scrub(raw)  # before the workflow sees it, as a replay would
            vars(self.record.memo).update(self._memo)  # so that it is decoded from what a replay will see
            value = self.call.step.decode(raw, self.record)
            self._end(raw, value)

    def save_now(self, *memos: SavedFields, on: Record | None = None) -> None:
        self.journal.save_memo(on or self.record, *memos)

    @contextmanager
    def judging(self, raw: Json) -> Iterator[None]:
        try:
            yield
        except InvalidValueError:
            raise
        except Exception:
            self.save_now(Memo(result=[raw]))
            raise

    def kept(self) -> list[Json]:
        record, schema = self.call.record, self.call.step.schema
        if record and schema and (kept := record.memo.result):
            with suppress(InvalidValueError):
                schema.parse(kept[0])
                return list(kept)
        return []

    def save_at_end(self, *memos: SavedFields) -> None:
        for memo in memos:
            self._memo.update(vars(memo))

    def cancel_run(self) -> None:
        self._driver.cancel()

    def attempted(self, problem: str, value: Json = None) -> None:
        event: StepAttempted = {"type": "step.attempted", "step": self.record.id, "problem": self._storable(problem)}
        if value is not None:
            event["value"] = value
        self.journal.append(event)

    def charge(self, usage: Usage, model: str) -> None:
        spent = {name: amount for name, amount in asdict(usage).items() if amount}
        self.journal.append({"type": "step.charged", "step": self.record.id, "model": model, "usage": spent})

    async def reach(self, effect: Effect) -> Any:
        return await self._driver.services.world(effect, self.record)

    async def ask(self, question: Question, *, again: bool = False) -> Request:
        inbox = self._driver.inbox
        entry = inbox.open(self.record, question, again=again)
        try:
            while not entry.answered.done():
                await self._wait(Wait(entry.answered, entry.request.deadline))
                inbox.expire(entry)
                self._note_wait_ended()
        finally:
            inbox.close(entry)
        return entry.request

    async def sleep_until(self, deadline: float) -> None:
        await self._wait(Wait(asyncio.get_running_loop().create_future(), deadline, sleeping=True))
        self._note_wait_ended()

    async def join(self, internal: str) -> None:
        await self._wait(Wait(self._driver.internal_steps.join(internal)))

    async def wait_for(self, event: asyncio.Future[None]) -> None:
        await self._wait(Wait(event))

    def under_way(self, internal: str) -> bool:
        return self._driver.internal_steps.under_way(internal)

    def went_away(self) -> None:
        self._driver.internal_steps.went_away()

    async def reconciled(self) -> None:
        step = self.call.step
        while not (step.waits or step.internal) and (checkpoint := self._driver.internal_steps.checkpoint(step)):
            await self._wait(Wait(checkpoint))

    async def block(self, reason: str) -> None:
        await self._wait(Wait(asyncio.get_running_loop().create_future(), blocked=reason))

    async def unpaused(self) -> None:
        while resumed := self._driver.unpaused():
            await self._wait(Wait(resumed))

    async def pause(self, seconds: float) -> None:
        self._free_slot()
        await self.journal.clock.pause(seconds)
        await self._admit()

    async def _obey(self) -> bool:
        """Carry out the skip or the retry that is on the step's record. Return True for a retry."""
        record, step = self.call.record, self.call.step
        if not (record and record.order):
            return False
        if record.order == "skip":
            await step.give_up(self)
            raise StepError(
                f"It was skipped by the {record.controls[-1]['by']}.",
                "A resume runs it again. To go on without it, catch the StepError.",
                code="skipped",
            )
        await self.unpaused()  # first, so that a resume does not take the retry for an interrupted attempt
        step.start_afresh(self)
        self.attempted(f"It was told to retry by the {record.controls[-1]['by']}.")
        told = record.controls[-1]["n"]
        self.journal.append({"type": "step.obeyed", "step": record.id, "what": "retry", "until": told})
        return True

    async def _ask_if_uncertain(self) -> bool:
        """If an earlier attempt may have taken effect, ask whether to run it again.

        Return True if the step has ended.
        """
        call = self.call
        if not call.step.repeatable and (kept := self.kept()):
            self.finish(kept[0])
            return True
        # A job on a worker outlives its runner, so the step can find out by itself what became of it.
        on_worker = call.record and call.record.remote.worker == call.step.worker
        if call.record and (call.record.doubt or not (call.step.repeatable or on_worker)):
            call.doubt = call.record.doubt or call.doubt or uncertain.INTERRUPTED
        if call.doubt is None:
            return False
        self.begin()
        request = await self.ask(uncertain.question(call.step, call.doubt))
        decision = uncertain.resolution(self.journal.load(request.answer))
        if decision.action == "fail":
            raise StepError(f"{call.step.label} was counted as failed by the {request.answered_by}.")
        if decision.action == "done":
            self.save_at_end(Memo(assumed=request.answered_by))
            self.finish(call.step.assume_done(decision.output))
            return True
        # The rerun gets a new record, so that this answer is not applied again after another crash.
        call.replaces, call.record, call.doubt = call.record, None, None
        return False

    async def _execute(self) -> None:
        step, reads = self.call.step, self._driver.reads
        await self.reconciled()
        step.prepare(self.journal.secrets)
        await self._admit()
        if self.journal.state.paused_by and not (step.waits or step.internal or self._has_asked()):
            await self.unpaused()
        # Skip the guard for a continued step that has a request, which must stay answerable.
        if step.needs and not (self.call.record and self.call.record.request):
            await self._driver.services.guard.before(self)
        if step.reads and self.call.record is None:
            reads.watch(step.reads)
            files = await asyncio.to_thread(reads.fingerprint, step.reads)
            self.begin()
            self.save_now(Memo(reads=step.reads, files=files))
        if step.mutates or step.hold:
            async with (
                step.hold(self) if step.hold else nullcontext(),
                self.changing() if step.mutates else nullcontext(),
            ):
                raw = await self._run()
        else:
            raw = await self._run()
        self._driver.services.guard.after(self)
        self.finish(raw)

    async def _run(self) -> Json:
        self.begin()
        if self.call.step.outward:
            if self._driver.alone:  # No other step could share the sync.
                self.journal.sync()
            else:
                await self.journal.durable()
        return await self.call.step.run(self)

    @asynccontextmanager
    async def changing(self, mark: TreeMark | None = None) -> AsyncIterator[None]:
        reads, scan = self._driver.reads, self._driver.services.tree_mark
        await self._driver.services.guard.before_change(self)
        before = await (mark() if mark else scan(fresh=False))
        watch = await asyncio.to_thread(reads.before_change, before) if reads.watching else None
        failure = None
        try:
            yield
        except StepError as error:
            failure = error
        after = before and await (mark() if mark else scan(fresh=True))
        if before and after:
            self.save_at_end(Memo(before=before, after=after))
            self.call.step.changed(self, before, after)
        if watch and (touched := await asyncio.to_thread(reads.touched, watch, after)):
            self.save_at_end(Memo(touched=touched))
        if failure:
            raise failure

    def _has_asked(self) -> bool:
        """Whether the step has an open request from an earlier execution, which must stay answerable."""
        record = self.call.record
        return bool(record and record.request and not record.request.answered_by)

    def _storable(self, message: str) -> str:
        return shorten(self.journal.secrets.scrub(printable(message)), 4000)

    def begin(self) -> None:
        """Journal the step's start, or that a stopped step continues. Calling it again does nothing."""
        call = self.call
        if call.record is None:
            position = self.journal.append({"type": "step.started", **call.opening()})
            call.record = self.journal.state.steps[position]
        elif call.record.status == "stopped":
            self.journal.append({"type": "step.continued", "step": call.record.id})

    def _end(self, raw: Json = None, result: Any = None, *, error: StepFailure | None = None) -> None:
        if self.ended:
            return
        self.begin()
        event: StepEnded = {"type": "step.ended", "step": self.record.id, "status": "failed" if error else "done"}
        if error:
            event["error"] = error
        else:
            event["value"] = raw
        if self._memo:
            event["memo"] = self._memo
        self.journal.append(event)
        self.ended = True
        self._driver.resolved(self.call, self.record, result)

    async def _admit(self) -> None:
        """Take one of the run's concurrency slots, if the step needs one."""
        if self.call.step.heavy and not self._admitted:
            await self._driver.services.admission.acquire(agent=self.call.step.starts_agent)
            self._admitted = True

    def _note_wait_ended(self) -> None:
        if not self.call.step.internal:
            self.went_away()

    def _free_slot(self) -> None:
        if self._admitted:
            self._driver.services.admission.release(agent=self.call.step.starts_agent)
            self._admitted = False

    async def _wait(self, wait: Wait) -> None:
        """Return when `wait.until` is done or its deadline has passed. A waiting step holds no slot."""
        loop, admitted = asyncio.get_running_loop(), self._admitted
        self._free_slot()
        self._driver.waiting(self, wait)
        try:
            while not wait.until.done():
                woken = loop.create_future()
                wake = _waker(woken)
                wait.until.add_done_callback(wake)
                cancel_timer = wait.deadline and self.journal.clock.call_by(wait.deadline, wake)
                try:
                    await woken
                finally:
                    wait.until.remove_done_callback(wake)
                    if cancel_timer:
                        cancel_timer()
                if wait.deadline and self.journal.clock.now() >= wait.deadline:
                    break
        finally:
            self._driver.waiting(self, None)
        if admitted:
            await self._admit()


def _waker(woken: asyncio.Future[None]) -> Callable[..., None]:
    def wake(*_: object) -> None:
        if not woken.done():
            woken.set_result(None)

    return wake
