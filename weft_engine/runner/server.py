"""The runner: one detached process for each root run, and the only writer of its journal.

It carries out the commands that arrive on its socket, and exits once its run has ended or parked.
"""

from __future__ import annotations

import asyncio
import json
import socket
import traceback
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import NoReturn, TypeAlias, assert_never

import anyio
import anyio.lowlevel
from anyio.abc import SocketAttribute, SocketListener, SocketStream, TaskGroup

from weft_engine.config.places import Places
from weft_engine.errors import UsageError, WeftError
from weft_engine.journal.events import Answerer, Event
from weft_engine.journal.files import FileRun
from weft_engine.launch.environments import RunEnvironment
from weft_engine.launch.launcher import Launcher
from weft_engine.launch.notices import Notifier
from weft_engine.launch.options import ResumeOptions, StartOptions
from weft_engine.launch.run import Parked, Run
from weft_engine.launch.supervisor import Supervisor
from weft_engine.processes.environment import installation, installed, replace_environment
from weft_engine.replay.inbox import Sender, require_answerable
from weft_engine.replay.steering import require_steerable
from weft_engine.runner.messages import Answer, Command, Message, Reply, Resume, Steer, encode, read_line, refusal_of
from weft_engine.schedules import alarms
from weft_engine.steps.sleep import Obstacle
from weft_engine.util.json_data import printable, shorten
from weft_engine.util.paths import Anchor
from weft_engine.values.controls import Control

# How long a new runner waits for the command that it was started for.
_FIRST_COMMAND = 10.0
# Watchers hear of these events at once, and of others at most once in the interval.
_URGENT = frozenset({"request.opened", "run.waiting", "run.ended"})
_NOTIFY_INTERVAL = 0.1
# After this long, a run's variables go to the keeper even if it has not waited: it may be killed, and then be woken
# by a signal. A shorter run is spared the cost of a keeper.
_KEEP_AFTER = 2.0

# Gives the reaper the URLs to notify if the runner dies. An empty list means that nobody needs to be told.
IfKilled: TypeAlias = Callable[[Sequence[str]], None]


async def serve(places: Places, run_id: str, lock: int, listener: socket.socket, if_killed: IfKilled) -> None:
    """Serve one run until it has ended or parked. `lock` is the descriptor of its lock, which is already held."""
    runner = Runner(places, run_id, lock, if_killed)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(_accept, await SocketListener.from_socket(listener), runner, tasks)
        await runner.wait_until_done()
        tasks.cancel_scope.cancel()
    # Outside the task group, so that an error here is the last line of the log, and not wrapped in a group.
    if runner.run and not runner.home.deleted:
        await runner.finish()
        if runner.notifier:
            await runner.notifier.finish()
            if runner.run.state.status != "running":  # as after a full disk, which interrupts the run too
                if_killed(())


async def _accept(listener: SocketListener, runner: Runner, tasks: TaskGroup) -> None:
    while True:
        try:
            tasks.start_soon(_serve_connection, await listener.accept(), runner)
        except anyio.BrokenResourceError:  # the process may be out of descriptors, which must not end the run
            await anyio.sleep(1)


async def _serve_connection(stream: SocketStream, runner: Runner) -> None:
    """Read one message and act on it. Nothing that goes wrong with a connection ends the run."""
    async with stream:
        with suppress(anyio.BrokenResourceError, anyio.EndOfStream, ValueError, LookupError, TypeError, RecursionError):
            message: Message = json.loads(await read_line(stream) or b"")
            await anyio.lowlevel.checkpoint_if_cancelled()  # a runner that is leaving takes no more commands
            if message["op"] == "watch":
                await runner.notify_until_closed(stream)
            else:
                await runner.reply_to(message, stream)


def _send_now(stream: SocketStream, line: bytes) -> None:
    """Write a few bytes without yielding to the event loop. They are dropped if the reader has gone or is behind."""
    with suppress(OSError):
        stream.extra(SocketAttribute.raw_socket).send(line)


class _AnchoredRun(FileRun):
    """A run's storage that follows its repository when that is moved."""

    def __init__(self, directory: Path, lock: int) -> None:
        super().__init__(directory, lock)
        self.anchor = Anchor(directory)

    @property
    def directory(self) -> Path:
        return self.anchor.path


class Runner(Supervisor):
    """Supervises a run in a process of its own, on behalf of the hosts that connect to it."""

    def __init__(self, places: Places, run_id: str, lock: int, if_killed: IfKilled) -> None:
        self._if_killed = if_killed
        self.home = Anchor(places.home)
        storage = _AnchoredRun(places.runs / run_id, lock)
        super().__init__(Launcher(places, alarm=self._set_alarm), storage, lambda: self.home.path)
        self._root: Anchor | None = None
        self.notifier: Notifier | None = None
        # Whether someone has called. The waker does not count.
        self._called = False
        self._watchers: set[SocketStream] = set()
        self._notify_timer: asyncio.TimerHandle | None = None
        # Set when a command has been handled or the execution is over, since either may leave nothing to do.
        self._maybe_done = anyio.Event()

    async def wait_until_done(self) -> None:
        """Return once no command is being handled, and no execution is under way."""
        with anyio.move_on_after(_FIRST_COMMAND):
            await self._maybe_done.wait()
        while self.messages_in_flight or (self.run and not self.run.execution.over.done()):
            self._maybe_done = anyio.Event()
            await self._maybe_done.wait()

    async def reply_to(self, command: Command, stream: SocketStream) -> None:
        """Carry out a command, and send the reply."""
        if command["op"] != "wake":
            self._attend()
        try:
            with self.handling_message():
                if (reply := await self._attempt(command)) is None:
                    return
                if "ok" in reply:  # at once: the workflow runs next, and might never give the loop back
                    _send_now(stream, encode(reply))
                else:
                    await stream.send(encode(reply))
        finally:
            self._maybe_done.set()

    async def notify_until_closed(self, stream: SocketStream) -> None:
        """Tell a watcher of each change to the journal, until it hangs up."""
        self._watchers.add(stream)
        self._attend()
        try:
            _send_now(stream, b"{}\n")
            await stream.receive()
        finally:
            self._watchers.discard(stream)
            if not (self.run and self.run.execution.closing):  # then it is the runner that leaves
                self._attend()

    def apply_variables(self, variables: dict[str, str]) -> AbstractContextManager[None]:
        replace_environment(variables)
        return nullcontext()

    def on_launch(self, run: Run, environment: RunEnvironment) -> None:
        self._root = Anchor(environment.root)
        if run.config.notify:
            self.notifier = Notifier(run, environment.root, attended=self._called)
            self._tell_reaper(run)
        self._loop.call_later(_KEEP_AFTER, environment.keep)
        run.execution.over.add_done_callback(lambda _: self._maybe_done.set())

    def park_delay(self, run: Run) -> float:
        # Lingering saves the next answer a replay, which is no use if this process could not go on anyway.
        return 0 if run.state.blocked or self._moved else run.config.linger

    def may_park(self, run: Run) -> bool:
        # If Weft's own files have been deleted, no waker could start another runner, so this one meets the deadline.
        needed = run.state.wakes_at and not (installed(installation()) or run.state.blocked or self._moved)
        return (
            not needed
            and super().may_park(run)
            and (self._moved or not self.notifier or self.notifier.before_parking())
        )

    def obstacle(self) -> Obstacle | None:
        return Obstacle() if self._moved else None

    def on_event(self, event: Event) -> None:
        urgent = event["type"] in _URGENT
        if self._watchers and (urgent or self._notify_timer is None):
            if self._notify_timer:
                self._notify_timer.cancel()
            self._notify_timer = self._loop.call_later(0 if urgent else _NOTIFY_INTERVAL, self._notify_watchers)
        if event["type"] == "run.ended":
            self._set_alarm(None)
        super().on_event(event)

    async def _attempt(self, command: Command) -> Reply | None:
        """Carry out `command` unless the journal has it already, and return the reply to send.

        Return `None` if the run has parked meanwhile. With no reply, the sender starts a new runner and sends it again.
        """
        try:
            if "id" not in command or command["id"] not in self.journal.state.messages:
                await self._carry_out(command)
            self.journal.sync()
        except Parked:
            return None
        except WeftError as error:
            return refusal_of(error)
        except Exception as error:
            traceback.print_exc()
            return {"error": f"Weft failed: {error!r:.500}", "hint": None}
        return {"ok": True}

    async def _carry_out(self, command: Command) -> None:
        if command["op"] == "cancel":
            self.cancel()
            if self.run:  # otherwise the sender records the cancel itself, once it has the lock
                await asyncio.shield(self.run.execution.over)
            return
        if self.run and self._moved and self.journal.state.status == "waiting":
            await self._leave_to_next_runner(self.run)
        if command["op"] == "start":
            options, message_id = StartOptions(**command["order"]), command["id"]
            self.launch(partial(self.launcher.start, options=options, message=message_id), folder=options.folder)
        elif command["op"] == "resume":
            await self._resume(command)
        elif command["op"] == "answer":
            await self._answer(command)
        elif command["op"] == "control":
            await self._control(command)
        elif command["op"] == "wake":
            self._meet_deadline()
        else:
            assert_never(command)

    async def _resume(self, command: Resume) -> None:
        options = ResumeOptions(**command["order"])
        if self.run is None:
            resume = partial(self.launcher.resume, options=options, message=command["id"])
            self.launch(resume, waking=self.journal.state.undo is not None)
            return
        if self.run.execution.closing or self.journal.state.status == "waiting":
            # A resume needs a new process, which has the caller's environment and has loaded none of the old code.
            await self._leave_to_next_runner(self.run)
        if options != ResumeOptions(by_person=options.by_person) or not self.launcher.unchanged(self.journal):
            raise UsageError(
                f"Run {self.storage.id} is running, and cannot take other code or options now.",
                "Wait for it, or cancel it and resume: finished steps are kept.",
            )
        if self.journal.state.paused_by:
            by: Answerer = "person" if options.by_person else "assistant"
            self.run.execution.unpause(Sender(by, command.get("via", ""), command["id"]))

    async def _answer(self, command: Answer) -> None:
        sender, request_id = Sender(command["by"], command["via"], command["id"]), command["request_id"]
        require_answerable(self.journal.state, request_id)
        self._wake()
        if request_id is None:
            await self.deliver(lambda run: run.signal(command["signal"] or "", command["answer"], sender))
        else:
            await self.deliver(lambda run: run.answer(request_id, command["answer"], sender, command["confirm"]))

    async def _control(self, command: Steer) -> None:
        control, sender = Control(**command["order"]), Sender(command["by"], command["via"], command["id"])
        if control.action == "undo":
            if self.run and self.run.execution.closing:
                await self._leave_to_next_runner(self.run)
            require_steerable(self.journal.state, control, interrupted=self.run is None)
            if self.run:  # It only waits.
                await self._leave_to_next_runner(self.run)
            self.launch(lambda journal: self.launcher.undo(journal, control.step, sender), waking=True)
            return
        require_steerable(self.journal.state, control)
        self._wake()
        await self.deliver(lambda run: run.control(control, sender))

    def _meet_deadline(self) -> None:
        if self.journal.state.status != "waiting":
            if self.run is None:  # the alarm is left over from a run that no longer waits
                self._set_alarm(None)
            return
        try:
            self._wake()
        except UsageError as error:
            # Nobody sees a reply to the waker, so the reason goes in the journal. The alarm stays, for another try.
            blocked = shorten(printable(f"It could not be woken at its deadline: {error}"), 1000)
            if blocked != self.journal.state.blocked:
                self.journal.append({"type": "run.waiting", "wakes_at": None, "sleeping": False, "blocked": blocked})

    def _attend(self) -> None:
        self._called = True
        if self.notifier and self.run:
            self.notifier.watched_by(len(self._watchers))
            self._tell_reaper(self.run)

    def _tell_reaper(self, run: Run) -> None:
        self._if_killed(() if self._watchers else run.config.notify)  # a watcher sees the runner die

    def _wake(self) -> None:
        if self.run is None:
            self.launch(self.launcher.wake, waking=True)

    @staticmethod
    async def _leave_to_next_runner(run: Run) -> NoReturn:
        run.execution.park()
        await asyncio.shield(run.execution.over)
        raise Parked

    @property
    def _moved(self) -> bool:
        """Whether the repository has moved. If so, the execution's paths are wrong, and a new runner must take over."""
        return self.home.moved or bool(self._root and self._root.moved)

    def _set_alarm(self, at: float | None) -> None:
        root = self._root.path if self._root else self.launcher.places.root
        if not self.home.deleted:
            alarms.set_alarm(Places(root, self.home.path), self.storage.id, at)

    def _notify_watchers(self) -> None:
        self._notify_timer = None
        for watcher in self._watchers:
            _send_now(watcher, b"\n")
