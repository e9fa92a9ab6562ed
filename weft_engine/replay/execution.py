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
from weft_engine.replay.inbox import Inbox, Sender
from weft_engine.replay.internal_steps import InternalSteps
from weft_engine.replay.lanes import Lane, RunScope, current_lane
from weft_engine.replay.lifecycle import RunServices, StepRunner, Wait
from weft_engine.replay.loop import Future, WorkflowLoop
from weft_engine.replay.read_sets import ReadSets
from weft_engine.replay.steering import queued_for_skip, target_of
from weft_engine.replay.step import Step, StepCall
from weft_engine.util.disk import interruption
from weft_engine.util.gc_pause import collector_paused
from weft_engine.util.json_data import Json, digest, require_portable
from weft_engine.values.controls import Control

T = TypeVar("T")

_STOP_GRACE = 2.0


class Execution:
    """Drives the workflow: runs its tasks until all are blocked, delivers one result, and repeats.

    Recorded and live results take the same path. `wanted` holds the calls that have no usable record. They are started
    once no recorded result is left to deliver.
    """

    def __init__(self, journal: Journal, services: RunServices, *, resuming: bool) -> None:
        self.journal = journal
        self.inbox = Inbox(journal)
        self.reads = ReadSets(journal.state.steps.values(), services, resuming=resuming)
        self.replay = Replay(journal, self.reads)
        # Its I/O methods are left abstract on purpose.
        self.loop = WorkflowLoop(lambda seconds: self.request(services.timer(seconds)))  # type: ignore[abstract]
        self.wanted: dict[StepCall, None] = {}
        self.parking = False
        self._halt: WeftError | None = None
        # Set by a disk fault. The execution then ends without a final event, which leaves the run interrupted.
        self._interruption: JournalError | None = None
        self._host_loop = asyncio.get_running_loop()
        # Done when the execution has ended or parked. It holds an error only if that could not be recorded.
        self.over: asyncio.Future[None] = self._host_loop.create_future()
        self.internal_steps = InternalSteps(journal.state, services, self._start_internal)
        self.services = services
        # The exception that failed the run. The journal holds only a description of it.
        self.failure: BaseException | None = None
        self._resuming = resuming
        self._replaying = True
        self._root = RunScope("", journal.state.source)
        self._live: dict[StepRunner, asyncio.Task[None]] = {}
        self._waits: dict[StepRunner, Wait] = {}
        self._closing: asyncio.Task[None] | None = None
        self._scheduled = False
        # The steps that are being stopped only to be started again, which is how they come to obey a control.
        self._restarting: set[StepRunner] = set()
        self._unpaused: asyncio.Future[None] | None = None

    def begin(self, body: Coroutine[Any, Any, Json]) -> None:
        """Create the workflow's main task. It does not run until `schedule` or `catch_up` is called."""
        self.main = self.loop.spawn(body, Lane(self._root))

    def request(self, step: Step[T], phase: str | None = None) -> Future[T]:
        """Ask for a step on behalf of workflow code, and return a future for its result.

        The step does not start here. It starts only after every recorded result has been delivered.
        """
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
        """Record a value without suspending the workflow, and return it. A replay returns the recorded value."""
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
        """Arrange for the workflow to advance on the next turn of the host's event loop."""
        if not self._scheduled:
            self._scheduled = True
            self._host_loop.call_soon(self._advance)

    def cancel(self) -> None:
        """Stop the running steps, and end the run as cancelled."""
        self._close("cancelled")

    def park(self) -> None:
        """End this execution without ending the run, so that a later execution can continue it."""
        if not self._closing:
            self.parking = True
            self._close(None)

    def steer(self, control: Control, sender: Sender) -> None:
        """Journal a say, a skip or a retry, and have its step act on it. Raise `UsageError` if it cannot."""
        if queued := queued_for_skip(self.journal.state, control, self._live):
            queued.call.step.accept(control)
            queued.begin()  # a control is kept on its step's record
        record = target_of(self.journal.state, control)
        live = next((live for live in self._live if live.call.record is record), None)
        if live is None or live.call.future.done():
            raise UsageError(f"The workflow no longer waits for {self.journal.state.name_of(record)}.")
        live.call.step.accept(control)
        self.journal.append(
            {
                "type": "step.steered",
                "step": record.id,
                "action": control.action,
                "text": control.text,
                **sender.fields(),
            }
        )
        if control.action == "say":
            live.call.step.steered()
        else:
            self._restart(live)

    def pause(self, sender: Sender) -> None:
        """Start no further step, and let those at work come to a stop.

        A step that is safe to repeat is stopped after its `pause_grace`, unless that would waste paid work.
        """
        if self.journal.state.paused_by:
            return
        self.journal.append({"type": "run.paused", "paused": True, **sender.fields()})
        resumed = self.unpaused()

        def cut_off(live: StepRunner) -> None:
            if self._unpaused is not resumed or live not in self._live:
                return
            if live in self._waits or live.call.step.must_go_on():
                self._host_loop.call_later(live.call.step.pause_grace, cut_off, live)
            else:
                self._restart(live)

        for live in self._live:
            if live.call.step.heavy and live.call.step.repeatable:
                self._host_loop.call_later(live.call.step.pause_grace, cut_off, live)
        self.schedule()

    def unpause(self, sender: Sender) -> None:
        """Take back a pause, in the execution that it has not yet brought to a stop."""
        self.journal.append({"type": "run.paused", "paused": False, **sender.fields()})
        if self._unpaused:
            self._unpaused.set_result(None)
        self._unpaused = None
        self.schedule()

    def unpaused(self) -> asyncio.Future[None] | None:
        """Return a future that is done when the pause is taken back, or `None` if the run is not paused."""
        if self.journal.state.paused_by and not self._unpaused:
            self._unpaused = self._host_loop.create_future()
        return self._unpaused

    @property
    def closing(self) -> bool:
        """Whether the execution has begun to end or park. No step starts after that."""
        return self._closing is not None

    @property
    def alone(self) -> bool:
        """Whether only one step is under way."""
        return len(self._live) == 1

    @property
    def idle(self) -> bool:
        """Whether every live step is only waiting, for example for an answer or a time."""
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
        """Take the outcome of a live step: queue it for the workflow, or fail the run if an internal step failed."""
        if not call.step.internal:
            self.replay.offer(call, record, value)
        elif record.error:
            self._fail(HaltError(record.error["message"], record.error["hint"]))
        else:
            self.internal_steps.finished(record.kind)
        self.schedule()

    def waiting(self, live: StepRunner, wait: Wait | None) -> None:
        """Note that a live step has begun to wait or, with `None`, that it has stopped waiting."""
        if wait is None:
            del self._waits[live]
        else:
            self._waits[live] = wait
            self.schedule()

    def catch_up(self, delivered: Callable[[Record], object] | None = None) -> None:
        """Run the workflow as far as the queued results allow, without starting a step.

        `delivered` is called with each record that the workflow receives.
        """

        def deliver() -> bool:
            if self.main.done() or self._halt or not (record := self.replay.deliver()):
                return False
            if delivered:
                delivered(record)
            return True

        self.loop.drain(deliver)
        if self.main.done():
            self.main.result()  # Raise the workflow's own error first, since it may be the reason for the halt.
        if self._halt:
            raise self._halt

    def _identify(self, step: Step[Any], future: Future[Any], phase: str | None) -> StepCall:
        """Compute the step's identity and its place in the current lane. Raise if its key is already in use."""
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
        """Take one turn: deliver what is ready, then complete the run, start the wanted steps or record a wait."""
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
        """Switch from replaying to running, once the recorded results are used up."""
        self._replaying = False
        self.replay.conclude()
        self.internal_steps.take_up_unfinished()
        if self._resuming:
            self.internal_steps.checkpoint()

    def _may_complete(self) -> bool:
        """Stop the steps that the returned workflow left running. Return True once nothing is left to wait for."""
        for call in list(self.wanted):
            call.future.cancel()
        abandoned = [live for live in self._live if not live.call.step.internal]
        for live in abandoned:
            self._stop(live)
        if abandoned or self.internal_steps.checkpoint(returned=True):
            return False
        self.services.verify_completion()
        return True

    def _start_internal(self, step: Step[Any], record: Record | None) -> None:
        self._start(StepCall(step, Future(self.loop), step.kind, self._root, "", 0, None, None, record))

    def _start(self, call: StepCall) -> None:
        if self._closing:
            return
        live = StepRunner(self, call)
        task = self._live[live] = self._host_loop.create_task(live.perform())
        task.add_done_callback(partial(self._on_step_done, live))
        call.future.on_cancel = lambda: self._stop(live)

    def _stop(self, live: StepRunner) -> None:
        if live in self._live and not live.ended and not self._live[live].cancelling():
            self._live[live].cancel()

    def _restart(self, live: StepRunner) -> None:
        self._restarting.add(live)
        self._stop(live)

    def _abandon(self, call: StepCall) -> None:
        del self.wanted[call]
        self._record_stop(call)

    def _record_stop(self, call: StepCall) -> None:
        if call.record and call.record.status == "running" and not (self.parking or self.over.done()):
            with suppress(JournalError):  # a journal that has failed says so again at the next append
                self.journal.append({"type": "step.ended", "step": call.record.id, "status": "stopped"})

    def _on_step_done(self, live: StepRunner, task: asyncio.Task[None]) -> None:
        """Clean up after a live step's task has ended. An error that the step did not record fails the run."""
        del self._live[live]
        live.call.future.on_cancel = None  # a reference cycle, which would keep the step until the next collection
        error = None if task.cancelled() else task.exception()
        if error and not (live.ended or self._closing) and (fault := interruption(error)):
            self._interruption = fault
            self.park()
        if live in self._restarting:
            self._restarting.remove(live)
            if not (error or live.ended or live.call.future.done() or self._closing or self.main.done()):
                self._start(live.call)
                return
        self._record_stop(live.call)
        if error and not live.ended:
            if isinstance(error, WeftError):
                error.where = live.call.where
                error.step = self.journal.state.name_of(live.record) if live.call.record else None
            self._fail(error)
        # Otherwise a step is still working, and will schedule the next turn when it ends.
        if self.main.done() or self.idle:
            self.schedule()

    def _record_waiting(self) -> None:
        """Journal that the run only waits, and set the alarm for its earliest deadline."""
        waits, state = self._waits.values(), self.journal.state
        wakes_at = min((wait.deadline for wait in waits if wait.deadline), default=None)
        blocked = next((wait.blocked for wait in waits if wait.blocked), None)
        if state.paused_by:  # A deadline that passes meanwhile is met after the resume.
            wakes_at, blocked = None, f"The run was paused by the {state.paused_by}."
        if state.status == "waiting" and state.wakes_at == wakes_at:
            return
        self.services.set_alarm(wakes_at)
        self.journal.append(
            {
                "type": "run.waiting",
                "wakes_at": wakes_at,
                "sleeping": any(wait.sleeping for wait in waits),
                "blocked": blocked,
            }
        )
        self.journal.sync()

    def _fail(self, error: BaseException) -> None:
        if not self._closing:
            self.failure = error
        self._close("failed", error)

    def _close(self, status: RunEnding | None, outcome: Any = None) -> None:
        if not self._closing:
            self._closing = self._host_loop.create_task(self._wind_down(status, outcome))

    async def _wind_down(self, status: RunEnding | None, outcome: Any) -> None:
        """Stop the live steps and record that, then write the run's final event. With no `status`, the run parks."""
        for live in list(self._live):
            self._stop(live)
        while self._live:
            _, still_running = await asyncio.wait(self._live.values(), timeout=_STOP_GRACE)
            for task in still_running:
                task.cancel()
        try:
            await self.services.clean_up(status)
            if status:
                self.replay.conclude()
                self.journal.append(self._ending(status, outcome))
            self.journal.sync()
        except Exception as error:  # Pass any error on to whoever awaits `over`.
            self._host_loop.call_soon(self._unwind_workflow, error)
        else:
            self._host_loop.call_soon(self._unwind_workflow, self._interruption)

    def _ending(self, status: RunEnding, outcome: Any) -> RunEnded:
        if not isinstance(outcome, BaseException):
            return {"type": "run.ended", "status": status, "value": outcome}
        ended_by = [cause.record for cause in failures.causes(outcome) if isinstance(cause, StepError) and cause.record]
        ended_by += self.replay.undelivered_failures()
        return {"type": "run.ended", "status": status, "error": failures.describe(outcome), "ended_by": ended_by}

    def _unwind_workflow(self, error: Exception | None) -> None:
        """Resolve `over` and cancel the workflow's tasks. Their `finally` blocks run, but cannot start a step."""
        if error:
            self.over.set_exception(error)
        else:
            self.over.set_result(None)
        for _ in range(10):
            for task in list(self._root.tasks):
                task.cancel()
            with suppress(Exception, SystemExit):
                self.loop.drain()
