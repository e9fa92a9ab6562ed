"""One pass of workflow code over its journal, from the top until it ends or is parked."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any, TypeVar

from weft_engine.errors import HaltError, InvalidValueError, JournalError, StepError, UsageError, WeftError
from weft_engine.journal.events import RunEnded, RunEnding
from weft_engine.journal.records import Record
from weft_engine.journal.writer import Journal
from weft_engine.replay import failures
from weft_engine.replay.delivery import Replay
from weft_engine.replay.inbox import Inbox
from weft_engine.replay.internal_steps import InternalSteps
from weft_engine.replay.lanes import Lane, RunScope, current_lane
from weft_engine.replay.lifecycle import LiveStep, RunServices, Wait
from weft_engine.replay.loop import Future, WorkflowLoop
from weft_engine.replay.read_sets import ReadSets
from weft_engine.replay.step import Step, StepCall
from weft_engine.util.collector import collector_paused
from weft_engine.util.disk import interruption
from weft_engine.util.json_data import Json, digest, require_portable

T = TypeVar("T")

_STOP_GRACE = 2.0


class Execution:
    """Drains the workflow's loop, delivers one result, and repeats. Live and replay are the same code."""

    def __init__(self, journal: Journal, services: RunServices, concurrency: int, *, resuming: bool) -> None:
        self.journal = journal
        self.inbox = Inbox(journal)
        self.slots = asyncio.Semaphore(concurrency)
        self.reads = ReadSets(journal.state.steps.values(), services.fingerprint, resuming=resuming)
        self.replay = Replay(journal, self.reads)
        # Its I/O methods are left abstract on purpose.
        self.loop = WorkflowLoop(lambda seconds: self.request(services.timer(seconds)))  # type: ignore[abstract]
        self.wanted: dict[StepCall, None] = {}
        self.parking = False
        self._halt: WeftError | None = None
        # A disk fault ends the execution with nothing on record, which leaves the run interrupted.
        self._interruption: JournalError | None = None
        self._host = asyncio.get_running_loop()
        # Done when the execution is over. It holds an error only if its end could not be recorded.
        self.over: asyncio.Future[None] = self._host.create_future()
        self.internal_steps = InternalSteps(journal.state, services, self._start_internal)
        self.services = services
        # What ended the run, if it failed. The journal holds only a description.
        self.failure: BaseException | None = None
        self._resuming = resuming
        self._replaying = True
        self._root = RunScope("", journal.state.source)
        self._live: dict[LiveStep, asyncio.Task[None]] = {}
        self._waits: dict[LiveStep, Wait] = {}
        self._closing: asyncio.Task[None] | None = None
        self._scheduled = False

    def begin(self, body: Coroutine[Any, Any, Json]) -> None:
        self.main = self.loop.spawn(body, Lane(self._root))

    def request(self, step: Step[T], phase: str | None = None) -> Future[T]:
        """Called by workflow code. Nothing starts before every recorded result has been delivered."""
        future: Future[T] = Future(self.loop)
        if self._closing:
            return future
        call = self._identify(step, future, phase)
        try:
            if not self.replay.match(call):
                step.check()
                self.wanted[call] = None
                future.on_cancel = partial(self._abandon, call)
        except JournalError as error:
            self.halt(error)
        return future

    def mark(self, step: Step[Any], phase: str | None, compute: Callable[[], Json] = lambda: None) -> Json:
        """Record something without waiting. On replay it is not recorded again, and has its first value."""
        try:
            if not self._closing:
                return self.replay.mark(self._identify(step, Future(self.loop), phase), compute)
        except JournalError as error:
            self.halt(error)
        return compute()

    def halt(self, reason: WeftError) -> None:
        """End the run before anything else starts, for a reason that workflow code must not catch."""
        self._halt = self._halt or reason

    def schedule(self) -> None:
        if not self._scheduled:
            self._scheduled = True
            self._host.call_soon(self._advance)

    def cancel(self) -> None:
        self._close("cancelled")

    def park(self) -> None:
        """Leave the run as it stands, for another execution to take up."""
        if not self._closing:
            self.parking = True
            self._close(None)

    @property
    def closing(self) -> bool:
        return self._closing is not None

    @property
    def alone(self) -> bool:
        """Whether only one step is under way."""
        return len(self._live) == 1

    @property
    def idle(self) -> bool:
        """Whether nothing is outstanding but waits."""
        return len(self._waits) == len(self._live) and not any(
            wait.until.done() or self._live[live].cancelling() for live, wait in self._waits.items()
        )

    async def meet_deadlines(self) -> None:
        """Return once every wait that is overdue now has ended, and the workflow has acted on that.

        For example, `asyncio.timeout` around a question may have run out while the run was parked. The timer must
        close that question before a late answer to it is judged.
        """
        now = self.journal.clock.now()
        for live, wait in list(self._waits.items()):
            while wait.deadline and wait.deadline <= now and self._waits.get(live) is wait:
                await asyncio.sleep(0.001)
        if self._scheduled:  # `_advance` is already in the loop's queue, so it delivers the results before this goes on
            await asyncio.sleep(0)
        if withdrawn := [task for live, task in self._live.items() if live.call.step.waits and task.cancelling()]:
            await asyncio.wait(withdrawn)

    def resolved(self, call: StepCall, record: Record, value: Any) -> None:
        if not call.step.internal:
            self.replay.offer(call, record, value)
        elif record.error:
            self._fail(HaltError(record.error["message"], record.error["hint"]))
        else:
            self.internal_steps.finished(record.kind)
        self.schedule()

    def waiting(self, live: LiveStep, wait: Wait | None) -> None:
        if wait is None:
            del self._waits[live]
        else:
            self._waits[live] = wait
            self.schedule()

    def catch_up(self, delivered: Callable[[Record], object] | None = None) -> None:
        """Run the workflow as far as the results at hand take it."""

        def deliver() -> bool:
            if self.main.done() or self._halt or not (record := self.replay.deliver()):
                return False
            if delivered:
                delivered(record)
            return True

        self.loop.drain(deliver)
        if self.main.done():
            self.main.result()  # an error of its own goes first: it may be why a call was dropped
        if self._halt:
            raise self._halt

    def _identify(self, step: Step[Any], future: Future[Any], phase: str | None) -> StepCall:
        lane = current_lane()
        try:
            identity = digest((step.kind, step.content, step.schema and step.schema.identity, step.key))
        except InvalidValueError:
            require_portable(step.content, step.kind)  # to name the field
            raise
        if step.key is None:
            occurrence = lane.count(identity)
        elif step.key in lane.scope.keys:
            raise UsageError(
                f'The key "{step.key}" is used twice: at {lane.scope.keys[step.key]} and at {lane.where}.',
                "Give each step its own key. In a loop, put the item or the round in it.",
            )
        else:
            occurrence, lane.scope.keys[step.key] = 0, lane.where
        path = "" if step.key else lane.path
        return StepCall(step, future, identity, lane.scope, path, occurrence, phase or lane.phase, lane.where)

    def _advance(self) -> None:
        self._scheduled = False
        if self._closing:
            return
        try:
            if self._replaying:
                with collector_paused() if self.journal.state.replaying else nullcontext():
                    self.catch_up()
                self._go_live()
            else:
                self.catch_up()
            if self.main.done() and self._may_complete():
                self._close("complete", self.main.result())
                return
            wanted, self.wanted = self.wanted, {}
            for call in wanted:
                self._start(call)
            if not self._live:
                raise UsageError(
                    "The workflow is stuck: every task waits, and no step is left to wake one.",
                    "Look for an event, queue, lock or future that nothing will release.",
                )
            if self.idle:
                self._record_waiting()
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # `sys.exit()` and a stray cancellation end the run, not its host
            self._fail(error)

    def _go_live(self) -> None:
        self._replaying = False
        self.replay.conclude()
        self.internal_steps.take_up_unfinished()
        if self._resuming:
            self.internal_steps.checkpoint()

    def _may_complete(self) -> bool:
        for call in list(self.wanted):
            call.future.cancel()
        strays = [live for live in self._live if not live.call.step.internal]
        for live in strays:
            self._stop(live)
        if strays or self.internal_steps.checkpoint(returned=True):
            return False
        self.services.verify_completion()
        return True

    def _start_internal(self, step: Step[Any], record: Record | None) -> None:
        self._start(StepCall(step, Future(self.loop), step.kind, self._root, "", 0, None, None, record))

    def _start(self, call: StepCall) -> None:
        if self._closing:
            return
        live = LiveStep(self, call)
        task = self._live[live] = self._host.create_task(live.perform())
        task.add_done_callback(partial(self._retire, live))
        call.future.on_cancel = lambda: self._stop(live)

    def _stop(self, live: LiveStep) -> None:
        if live in self._live and not live.ended and not self._live[live].cancelling():
            self._live[live].cancel()

    def _abandon(self, call: StepCall) -> None:
        del self.wanted[call]
        self._record_stop(call)

    def _record_stop(self, call: StepCall) -> None:
        if call.record and call.record.status == "running" and not (self.parking or self.over.done()):
            with suppress(JournalError):  # a journal that has failed says so again at the next append
                self.journal.append({"type": "step.ended", "step": call.record.id, "status": "stopped"})

    def _retire(self, live: LiveStep, task: asyncio.Task[None]) -> None:
        del self._live[live]
        error = None if task.cancelled() else task.exception()
        if error and not (live.ended or self._closing) and (fault := interruption(error)):
            self._interruption = fault
            self.park()
        self._record_stop(live.call)
        if error and not live.ended:
            if isinstance(error, WeftError):
                error.where = live.call.where
                error.step = self.journal.state.name_of(live.record) if live.call.record else None
            self._fail(error)
        if self.main.done() or self.idle:  # otherwise a step that is still at work will bring the next turn
            self.schedule()

    def _record_waiting(self) -> None:
        waits, state = self._waits.values(), self.journal.state
        wakes_at = min((wait.deadline for wait in waits if wait.deadline), default=None)
        if state.status == "waiting" and state.wakes_at == wakes_at:
            return
        self.services.set_alarm(wakes_at)
        self.journal.append(
            {
                "type": "run.waiting",
                "wakes_at": wakes_at,
                "sleeping": any(wait.sleeping for wait in waits),
                "blocked": next((wait.blocked for wait in waits if wait.blocked), None),
            }
        )
        self.journal.sync()

    def _fail(self, error: BaseException) -> None:
        if not self._closing:
            self.failure = error
        self._close("failed", error)

    def _close(self, status: RunEnding | None, outcome: Any = None) -> None:
        if not self._closing:
            self._closing = self._host.create_task(self._wind_down(status, outcome))

    async def _wind_down(self, status: RunEnding | None, outcome: Any) -> None:
        """Stop what is in flight, and record that, before the final event."""
        for live in list(self._live):
            self._stop(live)
        while self._live:
            _, stubborn = await asyncio.wait(self._live.values(), timeout=_STOP_GRACE)
            for task in stubborn:
                task.cancel()
        try:
            await self.services.clean_up(status)
            if status:
                self.replay.conclude()
                self.journal.append(self._ending(status, outcome))
            self.journal.sync()
        except Exception as error:  # whoever waits for the end must hear of it, whatever it is
            self._host.call_soon(self._dismantle, error)
        else:
            self._host.call_soon(self._dismantle, self._interruption)

    def _ending(self, status: RunEnding, outcome: Any) -> RunEnded:
        if not isinstance(outcome, BaseException):
            return {"type": "run.ended", "status": status, "value": outcome}
        ended_by = [cause.record for cause in failures.causes(outcome) if isinstance(cause, StepError) and cause.record]
        ended_by += self.replay.undelivered_failures()
        return {"type": "run.ended", "status": status, "error": failures.describe(outcome), "ended_by": ended_by}

    def _dismantle(self, error: Exception | None) -> None:
        """Unwind the workflow's tasks. Their `finally` blocks run, but no step that they ask for."""
        if error:
            self.over.set_exception(error)
        else:
            self.over.set_result(None)
        for _ in range(10):
            for task in list(self._root.tasks):
                task.cancel()
            with suppress(Exception, SystemExit):
                self.loop.drain()
