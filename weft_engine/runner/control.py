"""The host's side of a runner's socket: sending it commands, and starting a runner when there is none."""

from __future__ import annotations

import json
import os
import secrets
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import anyio
from anyio.abc import SocketStream

from weft_engine.config.places import Places
from weft_engine.errors import UsageError, WeftError
from weft_engine.hints import Hint
from weft_engine.journal.files import FileRun
from weft_engine.processes.sockets import listen_privately, require_own
from weft_engine.runner.messages import Address, Command, Message, Reply, encode, error_of, read_line
from weft_engine.runner.spare import SPARE, Assignment

LOG = "runner.log"

# Most MCP clients give a call up after a minute. This is shorter, so that they still get to see the error.
_TIMEOUT = 45.0
_MOST_LAUNCHES = 4
_RETRY_INTERVAL = 0.005


@dataclass(frozen=True)
class Connection:
    """An open connection to the runner of `run`, which listens on the socket at `path`."""

    run: FileRun
    path: str
    stream: SocketStream
    # Whether the runner is that of Weft 0.1, and has outlived an upgrade.
    outdated: bool

    async def ask(self, command: Command) -> Reply | None:
        """The runner's reply, or `None` if it went away without one."""
        await self._write(command)
        line = await read_line(self.stream)
        reply: Reply | None = json.loads(line) if line else None
        return reply

    async def watch(self) -> None:
        """Subscribe to the run's changes. The runner reports a first one at once, so that none can be missed."""
        await self._write({"op": "watch"})

    async def next_change(self) -> bool:
        """After `watch`, wait until the journal has grown. Return False if the runner has gone instead."""
        try:
            await self.stream.receive()
        except (anyio.EndOfStream, anyio.BrokenResourceError):
            return False
        return True

    def kill(self) -> None:
        """Kill the runner. The open connection proves that the process id in the lock file is still the runner's."""
        with suppress(ProcessLookupError, ValueError):
            address = _read_address(self.run)
            if address["socket"] == self.path and address["pid"]:
                os.kill(address["pid"], signal.SIGKILL)

    async def _write(self, message: Message) -> None:
        with suppress(anyio.BrokenResourceError):  # the read that follows finds that the runner has gone
            await self.stream.send(encode(message))


@asynccontextmanager
async def connect(run: FileRun) -> AsyncIterator[Connection | None]:
    """Connect to whoever holds the run's lock. `None` means that the holder is not listening, or not yet."""
    try:
        address = _read_address(run)
        if "lock" in address and address["lock"] != _identity(run.lock_file.stat()):
            raise ValueError("The lock file was copied with the repository, and names the original's runner.")
        require_own(address["socket"])
        stream = await anyio.connect_unix(address["socket"])
    except (OSError, ValueError):
        yield None
        return
    async with stream:
        yield Connection(run, address["socket"], stream, outdated="lock" not in address)


async def send(places: Places, run: FileRun, command: Command) -> None:
    """Have the run's runner carry out `command`, and return once the journal has it. A refusal raises `UsageError`.

    A runner may park or die at any moment, so the command is sent until one replies. Its id makes it count once.
    """
    command = command.copy()
    command.setdefault("id", secrets.token_hex(8))
    launches, reached = 0, False
    with anyio.move_on_after(_TIMEOUT):
        if command["op"] != "start":
            await _park_outdated_runner(run, command)
        while True:
            if run.acquire():
                try:
                    if (launches := launches + 1) > _MOST_LAUNCHES:
                        raise WeftError(f"The runner of {run.id} keeps dying. {log_tail(run)}".strip())
                    _launch(places, run)
                finally:
                    run.release()
            async with connect(run) as connection:
                reached = reached or connection is not None
                reply = await connection.ask(command) if connection else None
            if reply and "error" in reply:
                raise error_of(reply)
            if reply:
                return
            await anyio.sleep(_RETRY_INTERVAL)
    if not reached:
        raise _held_elsewhere(run)
    raise WeftError(
        f"Run {run.id} did not respond within {_TIMEOUT:.0f}s, so this may or may not have reached it.",
        Hint.CANCEL_LOOP,
    )


async def stop(run: FileRun, grace: float) -> None:
    """Stop any runner of `run`, and return with the run's lock held.

    The runner is asked to cancel, and is killed if it has not replied after `grace` seconds.
    """
    deadline = anyio.current_time() + _TIMEOUT
    while not run.acquire():
        if anyio.current_time() > deadline:
            raise _held_elsewhere(run)
        async with connect(run) as connection:
            if connection:
                with anyio.move_on_after(grace) as waiting:
                    await connection.ask({"op": "cancel"})
                if waiting.cancelled_caught:
                    connection.kill()
        await anyio.sleep(_RETRY_INTERVAL)


def log_tail(run: FileRun) -> str:
    """A sentence that quotes the last line of the runner's log, or "" if the log is empty."""
    with suppress(OSError), (run.directory / LOG).open("rb") as log:
        log.seek(max(0, log.seek(0, os.SEEK_END) - 600))
        if lines := log.read().decode(errors="replace").strip().splitlines():
            return f"Its log ends: {lines[-1]}"
    return ""


def write_address(lock: int, path: str, pid: int | None = None) -> None:
    """Write the socket's path into the lock file. The host does that first, and the runner then adds its own id."""
    address = Address(socket=path, pid=pid, lock=_identity(os.fstat(lock)))
    os.pwrite(lock, json.dumps(address).encode().ljust(128), 0)


async def _park_outdated_runner(run: FileRun, command: Command) -> None:
    """If a runner of Weft 0.1 only waits, make it exit, so that the run goes on in this version.

    It knows few of today's commands, and the modules that it has yet to import have been replaced. A plain resume does
    that: a runner that waits exits without a reply, and one that is at work replies and goes on.
    """
    async with connect(run) as connection:
        if not (connection and connection.outdated):
            return
        at_work = await connection.ask({"op": "resume", "order": {}, "id": secrets.token_hex(8)})
    if at_work and command["op"] not in ("answer", "wake"):
        raise UsageError(
            f"Run {run.id} is still at work in the version of Weft from before the upgrade.",
            "Wait for it, or cancel it and resume: finished steps are kept.",
        )


def _read_address(run: FileRun) -> Address:
    address: Address = json.loads(run.lock_file.read_bytes())
    return address


def _identity(file: os.stat_result) -> list[int]:
    return [file.st_dev, file.st_ino]


def _held_elsewhere(run: FileRun) -> WeftError:
    return WeftError(
        f"Run {run.id} is held by a program that uses Weft as a library.", "Wait for it, or stop it there."
    )


def _launch(places: Places, run: FileRun) -> None:
    """Start a runner. It inherits the lock and a socket that is already listening, so no sender has to wait for it."""
    assert run.lock is not None
    try:
        with (run.directory / LOG).open("ab") as log, listen_privately("control") as listener:
            write_address(run.lock, listener.getsockname())
            SPARE.hand_over(Assignment(str(places.root), str(places.home), run.id), run.lock, listener.fileno(), log)
    except OSError as error:
        raise WeftError(f"A runner for {run.id} could not be started: {error}.") from None
