"""The private event loop that workflow code runs on.

It has no I/O, threads or clock, so an empty ready queue means that every task is blocked on a step.
"""

from __future__ import annotations

import asyncio
import contextvars
import sys
from collections import deque
from collections.abc import Callable, Coroutine
from itertools import count
from typing import Any, NoReturn, TypeVar, TypeVarTuple

from weft_engine.errors import UsageError
from weft_engine.replay.failures import is_authors
from weft_engine.replay.lanes import LANE, Lane, current_lane
from weft_engine.util.durations import LONGEST

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

_YIELDS = 10_000
_LONGEST_POLL = 10.0


class Future(asyncio.Future[T]):
    """A future that hashes by creation number, so the sets from `asyncio.wait` have the same order on replay."""

    on_cancel: Callable[[], None] | None = None

    def __init__(self, loop: WorkflowLoop) -> None:
        self._number = next(loop.numbers)
        super().__init__(loop=loop)

    def __hash__(self) -> int:
        return self._number

    def cancel(self, msg: Any = None) -> bool:
        cancelled = super().cancel(msg)
        if cancelled and self.on_cancel:
            self.on_cancel()
        return cancelled


class _Task(asyncio.Task[T]):
    # The timer that the task last waited for in the place of a `sleep(0)`.
    pause: asyncio.Future[None] | None = None

    def __init__(self, loop: WorkflowLoop, coro: Any, context: contextvars.Context) -> None:
        self._number = next(loop.numbers)
        super().__init__(coro, loop=loop, context=context)

    def __hash__(self) -> int:
        return self._number

    def cancel(self, msg: Any = None) -> bool:
        if self.pause:
            self.pause.cancel()
        return super().cancel(msg)


def _polling_delay() -> float:
    """Count a `sleep(0)` of the current lane, and return how long it should really wait.

    No step's result is delivered while a task is ready to run, so a loop that polls would otherwise never end.
    """
    rounds, within = divmod(current_lane().count("yield") + 1, _YIELDS)
    return 0.0 if within else min(0.02 * 1.3 ** min(rounds, 30), _LONGEST_POLL)


class WorkflowLoop(asyncio.AbstractEventLoop):
    """A deterministic event loop, which runs only when `drain` is called.

    It has no timers of its own. Each delay goes to `sleep`, which turns it into a journaled step.
    """

    def __init__(self, sleep: Callable[[float], asyncio.Future[None]]) -> None:
        self.numbers = count()
        self._sleep = sleep
        self._ready: deque[asyncio.Handle] = deque()
        self._timers: dict[int, asyncio.Future[None]] = {}

    def drain(self, unblock: Callable[[], bool] = lambda: False) -> None:
        """Run tasks until all are blocked, then call `unblock`. Repeat for as long as that returns True.

        Call this from a plain callback of the host's loop, since asyncio cannot run a task inside another task.
        """
        outer, ready = asyncio._get_running_loop(), self._ready
        asyncio._set_running_loop(self)
        try:
            while ready or unblock():
                if ready and not (handle := ready.popleft()).cancelled():
                    handle._run()
        finally:
            asyncio._set_running_loop(outer)

    def spawn(
        self, coro: Coroutine[Any, Any, T], lane: Lane, context: contextvars.Context | None = None
    ) -> asyncio.Task[T]:
        """Create a task that runs `coro` in `lane`."""
        context = contextvars.copy_context() if context is None else context.copy()
        context.run(LANE.set, lane)
        task: asyncio.Task[T] = _Task(self, coro, context)
        lane.scope.tasks[task] = None
        task.add_done_callback(lane.scope.tasks.pop)
        return task

    def create_task(self, coro: Any, *, name: Any = None, context: Any = None, **_: Any) -> asyncio.Task[Any]:
        task = self.spawn(coro, current_lane().branch(getattr(coro, "__name__", "task")), context)
        task.set_name(name or f"Task-{hash(task)}")
        return task

    def create_future(self) -> Future[Any]:
        return Future(self)

    def call_soon(self, callback: Callable[[*Ts], object], *args: *Ts, context: Any = None) -> asyncio.Handle:
        handle = asyncio.Handle(callback, args, self, context)
        task = None if args else getattr(callback, "__self__", None)
        # A task schedules its own next turn only when it yields, as in `sleep(0)`.
        if isinstance(task, _Task) and task is asyncio.current_task(self) and (delay := _polling_delay()):
            task.pause = self._sleep(delay)
            task.pause.add_done_callback(lambda _: self._ready.append(handle))
        else:
            self._ready.append(handle)
        return handle

    def time(self) -> float:
        if is_authors(sys._getframe(1)):
            raise UsageError("A workflow's loop has no clock.", "Use `await ctx.now()`, or `asyncio.timeout(delay)`.")
        return 0.0  # With the time fixed at 0, a deadline given to `call_at` equals its delay.

    def call_at(
        self, when: float, callback: Callable[[*Ts], object], *args: *Ts, context: Any = None
    ) -> asyncio.TimerHandle:
        handle = asyncio.TimerHandle(when, callback, args, self, context)

        def fire(timer: asyncio.Future[None]) -> None:
            self._timers.pop(id(handle), None)
            if not timer.cancelled() and not handle.cancelled():
                handle._run()

        # `asyncio.sleep(math.inf)` is an idiom, and its deadline still has to be a date.
        timer = self._timers[id(handle)] = self._sleep(min(max(0.0, when), LONGEST))
        timer.add_done_callback(fire)
        return handle

    def call_later(
        self, delay: float, callback: Callable[[*Ts], object], *args: *Ts, context: Any = None
    ) -> asyncio.TimerHandle:
        return self.call_at(delay, callback, *args, context=context)

    def _timer_handle_cancelled(self, handle: asyncio.TimerHandle) -> None:
        if timer := self._timers.pop(id(handle), None):
            timer.cancel()

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        # Raise only errors from callbacks. The other reports are about tasks that nobody awaited, and their timing
        # depends on the garbage collector.
        if "handle" in context:
            raise context["exception"]

    def run_in_executor(self, executor: Any, func: Callable[[*Ts], T], *args: *Ts) -> NoReturn:
        raise UsageError("A thread cannot be replayed.", "Run the work with `await ctx.exec([...])`.")

    def get_debug(self) -> bool:
        return False

    def is_running(self) -> bool:
        return True

    def is_closed(self) -> bool:
        return False
