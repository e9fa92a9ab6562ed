"""What a runner does with the messages on its socket, and when it leaves."""

from __future__ import annotations

import asyncio
import json
import socket
import traceback
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NoReturn

from weft_engine.config.places import Places
from weft_engine.engine import alarms
from weft_engine.engine.environments import RunEnvironment
from weft_engine.engine.launcher import Launcher
from weft_engine.engine.orders import ResumeOrder, StartOrder
from weft_engine.engine.run import Parked, Run
from weft_engine.journal.events import Event
from weft_engine.journal.files import FileRun
from weft_engine.journal.writer import Journal
from weft_engine.processes.environment import installation, installed, replace_environment
from weft_engine.reports.projections import write_projections
from weft_engine.runner.control import LONGEST_MESSAGE
from weft_engine.runtime.inbox import Sender, require_answerable
from weft_engine.steps.hold import Obstacle
from weft_engine.values.anchors import Anchor
from weft_engine.values.errors import UsageError, WeftError
from weft_engine.values.wire import JsonObject, printable, shorten

# How long a new runner waits for the message that it was started for.
_FIRST_MESSAGE = 10.0
_NEWS_INTERVAL = 0.25
_URGENT = frozenset({"request.opened", "run.waiting", "run.ended"})
# A run that ends sooner, and never waits, needs no keeper. A longer one may be killed, and woken by a signal.
_KEEP_AFTER = 2.0


class _AnchoredRun(FileRun):
    """It follows its repository when that is moved."""

    def __init__(self, directory: Path, lock: int) -> None:
        super().__init__(directory, lock)
        self.anchor = Anchor(directory)

    @property
    def directory(self) -> Path:
        return self.anchor.path


class Runner:
    def __init__(self, places: Places, run_id: str, lock: int) -> None:
        self._storage = _AnchoredRun(places.runs / run_id, lock)
        self._home = Anchor(places.home)
        self._root: Anchor | None = None
        self._launcher = Launcher(places, alarm=self._set_alarm)
        self._run: Run | None = None
        self._watchers: set[asyncio.StreamWriter] = set()
        self._news: asyncio.TimerHandle | None = None
        self._linger: asyncio.TimerHandle | None = None
        self._handling = 0
        self._stir = asyncio.Event()

    async def serve(self, listener: socket.socket) -> None:
        self._loop = asyncio.get_running_loop()  # events are also appended from the workflow's own loop
        await asyncio.start_unix_server(self._connected, sock=listener, limit=LONGEST_MESSAGE)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._stir.wait(), _FIRST_MESSAGE)
        while self._handling or (self._run and not self._run.execution.over.done()):
            self._stir.clear()
            await self._stir.wait()
        if self._run and not self._home.deleted:
            self._run.execution.over.result()
            write_projections(self._journal, self._journal.state.status, self._storage.stamp())

    @cached_property
    def _journal(self) -> Journal:
        journal = Journal(self._storage)
        journal.listeners.append(self._appended)
        return journal

    async def _connected(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(ConnectionError, ValueError):
            message = json.loads(await reader.readline())
            if message["op"] == "watch":
                self._watchers.add(writer)
                writer.write(b"{}\n")
                try:
                    await reader.read()
                finally:
                    self._watchers.discard(writer)
            elif reply := await self._reply_to(message):
                writer.write(json.dumps(reply).encode() + b"\n")
        writer.close()

    async def _reply_to(self, message: JsonObject) -> JsonObject | None:
        """With no reply, the sender tries again, and so starts the next runner."""
        self._handling += 1
        try:
            if message.get("id") not in self._journal.state.messages:
                await self._handle(message)
            self._journal.sync()
        except Parked:
            return None
        except WeftError as error:
            return {"error": printable(error.message), "hint": error.hint, "problems": error.problems}
        except Exception as error:
            traceback.print_exc()
            return {"error": f"Weft failed: {error!r:.500}", "hint": None}
        finally:
            self._handling -= 1
            self._arm_linger()
            self._stir.set()
        return {"ok": True}

    async def _handle(self, message: JsonObject) -> None:
        op = message["op"]
        if self._run and self._moved and op != "cancel" and self._journal.state.status == "waiting":
            await self._give_way(self._run)
        if op == "start":
            run = self._launcher.start(self._journal, StartOrder(**message["order"]), message=message["id"])
            self._adopt(run, self._environment(waking=False))
        elif op == "resume":
            await self._resume(ResumeOrder(**message["order"]), message["id"])
        elif op == "cancel":
            if self._run:  # otherwise the sender records it, once it has the lock
                self._run.execution.cancel()
                await asyncio.shield(self._run.execution.over)
        elif op == "wake":
            if self._journal.state.status == "waiting":
                self._meet_deadline()
            elif self._run is None:
                self._set_alarm(None)
        else:
            sender = Sender(message["by"], message["via"], message["id"])
            require_answerable(self._journal.state, message["request_id"])
            if message["request_id"] is None:
                await self._awake().signal(message["signal"], message["answer"], sender)
            else:
                await self._awake().answer(message["request_id"], message["answer"], sender, message["confirm"])

    async def _resume(self, order: ResumeOrder, message_id: str) -> None:
        if self._run is None:
            self._adopt(
                self._launcher.resume(self._journal, order, message=message_id), self._environment(waking=False)
            )
            return
        if self._run.execution.closing or self._journal.state.status == "waiting":
            # A resume is for a new process: it has the caller's environment, and none of the old code.
            await self._give_way(self._run)
        if order != ResumeOrder(by_person=order.by_person) or not self._launcher.unchanged(self._journal):
            raise UsageError(
                f"Run {self._storage.id} is running, and cannot take other code or options now.",
                "Wait for it, or cancel it and resume: finished steps are kept.",
            )

    @staticmethod
    async def _give_way(run: Run) -> NoReturn:
        """Leave the message to the next runner."""
        run.execution.park()
        await asyncio.shield(run.execution.over)
        raise Parked

    def _meet_deadline(self) -> None:
        """Nobody reads what the waker is told, so a refusal goes on record. The alarm stays, for another try."""
        try:
            self._awake()
        except UsageError as error:
            blocked = shorten(printable(f"It could not be woken at its deadline: {error}"), 1000)
            if blocked != self._journal.state.blocked:
                self._journal.append({"type": "run.waiting", "wakes_at": None, "sleeping": False, "blocked": blocked})

    def _awake(self) -> Run:
        if self._run is None:
            environment = self._environment(waking=True)
            replace_environment(environment.variables)
            return self._adopt(self._launcher.wake(self._journal), environment)
        return self._run

    def _environment(self, *, waking: bool) -> RunEnvironment:
        root = self._launcher.places_of(self._journal.state).root
        return RunEnvironment(self._journal, lambda: self._home.path, root, waking=waking)

    @property
    def _moved(self) -> bool:
        """If so, the paths that the execution has are wrong, and a new runner must take over."""
        return self._home.moved or bool(self._root and self._root.moved)

    def _set_alarm(self, at: float | None) -> None:
        root = self._root.path if self._root else self._launcher.places.root
        if not self._home.deleted:
            alarms.set_alarm(Places(root, self._home.path), self._storage.id, at)

    def _adopt(self, run: Run, environment: RunEnvironment) -> Run:
        self._run, self._root = run, Anchor(environment.root)
        environment.attach()
        self._loop.call_later(_KEEP_AFTER, environment.keep)
        run.hold_on(lambda: environment.obstacle or (Obstacle() if self._moved else None))
        run.execution.over.add_done_callback(lambda _: self._stir.set())
        # After the reply has gone out: the workflow may never give the loop back.
        self._loop.call_soon(run.go)
        return run

    def _appended(self, event: Event) -> None:
        urgent = event["type"] in _URGENT
        if self._watchers and (urgent or self._news is None):
            if self._news:
                self._news.cancel()
            self._news = self._loop.call_later(0 if urgent else _NEWS_INTERVAL, self._tell_watchers)
        if event["type"] == "run.waiting":
            self._arm_linger()
        elif event["type"] == "run.ended":
            self._set_alarm(None)

    def _tell_watchers(self) -> None:
        self._news = None
        for watcher in self._watchers:
            if not watcher.transport.get_write_buffer_size():
                watcher.write(b"\n")

    def _arm_linger(self) -> None:
        if self._linger:
            self._linger.cancel()
        if self._run:
            delay = 0 if self._run.state.blocked or self._moved else self._run.config.linger
            self._linger = self._loop.call_later(delay, self._park_if_idle, self._run)

    def _park_if_idle(self, run: Run) -> None:
        # Once Weft's own files are gone, no waker could start another runner, so this one keeps the time.
        stays = run.state.wakes_at and not (installed(installation()) or run.state.blocked or self._moved)
        if stays:
            self._linger = self._loop.call_later(1, self._park_if_idle, run)
        elif not self._handling and run.state.status == "waiting" and run.execution.idle:
            run.execution.park()
