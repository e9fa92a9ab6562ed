"""Reaching a run's runner, and starting one when there is none."""

from __future__ import annotations

import asyncio
import json
import os
import secrets
import signal
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from weft_engine.config.places import Places
from weft_engine.journal.files import FileRun
from weft_engine.processes.sockets import listen_privately, require_own
from weft_engine.runner.spare import SPARE
from weft_engine.values.errors import UsageError, WeftError
from weft_engine.values.frozen import frozen
from weft_engine.values.limits import MIB
from weft_engine.values.wire import JsonObject

LONGEST_MESSAGE = 64 * MIB
LOG = "runner.log"

# Under the minute after which most MCP clients give a call up, and with it the explanation.
_PATIENCE = 45.0
_MOST_LAUNCHES = 4
_RETRY = 0.005


@frozen
class Connection:
    run: FileRun
    address: str
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    async def ask(self, message: JsonObject) -> JsonObject | None:
        """The runner's reply, or `None` if it went away without one."""
        with suppress(ConnectionError):
            self.writer.write(json.dumps(message).encode() + b"\n")
            if (line := await self.reader.readline()).endswith(b"\n"):
                reply: JsonObject = json.loads(line)
                return reply
        return None

    def kill(self) -> None:
        """Only while the connection is open, which proves that the id is still the runner's."""
        with suppress(ProcessLookupError, ValueError):
            posted = json.loads(self.run.lock_file.read_bytes())
            if posted["socket"] == self.address and posted["pid"]:
                os.kill(posted["pid"], signal.SIGKILL)


@asynccontextmanager
async def connect(run: FileRun) -> AsyncIterator[Connection | None]:
    """Call it while someone holds the lock. `None` means that the holder is not, or not yet, listening."""
    try:
        address = json.loads(run.lock_file.read_bytes())
        if address.get("lock") not in (None, _identity(run.lock_file.stat())):
            raise ValueError("It was copied with the repository, and names the original's runner.")
        require_own(address["socket"])
        reader, writer = await asyncio.open_unix_connection(address["socket"], limit=LONGEST_MESSAGE)
    except (OSError, ValueError):
        yield None
        return
    try:
        yield Connection(run, address["socket"], reader, writer)
    finally:
        writer.transport.abort()


async def send(places: Places, run: FileRun, message: JsonObject) -> None:
    """Deliver `message` once, however often it has to be sent. Return when it is journaled."""
    message = {"id": secrets.token_hex(8), **message}
    deadline, launches = time.monotonic() + _PATIENCE, 0
    reached = False
    while time.monotonic() < deadline:
        if run.acquire():
            try:
                if (launches := launches + 1) > _MOST_LAUNCHES:
                    raise WeftError(f"The runner of {run.id} keeps dying. {last_words(run)}".strip())
                _launch(places, run)
            finally:
                run.release()
        async with connect(run) as connection:
            reached = reached or connection is not None
            try:
                async with asyncio.timeout(deadline - time.monotonic()):
                    reply = connection and await connection.ask(message)
            except TimeoutError:
                break
        if reply and "error" in reply:
            raise UsageError(reply["error"], reply["hint"]).about(reply.get("problems", ()))
        if reply:
            return
        await asyncio.sleep(_RETRY)
    if not reached:
        raise _held_elsewhere(run)
    raise WeftError(
        f"Run {run.id} did not respond within {_PATIENCE:.0f}s, so this may or may not have reached it.",
        "Its code may be in an endless loop: weft.cancel stops it.",
    )


async def stop(run: FileRun, grace: float) -> None:
    """Take the lock of a run, after asking its runner to cancel, and killing one that does not."""
    deadline = time.monotonic() + _PATIENCE
    while not run.acquire():
        if time.monotonic() > deadline:
            raise _held_elsewhere(run)
        async with connect(run) as connection:
            if connection:
                try:
                    await asyncio.wait_for(connection.ask({"op": "cancel"}), grace)
                except TimeoutError:
                    connection.kill()
        await asyncio.sleep(_RETRY)


def last_words(run: FileRun) -> str:
    with suppress(OSError), (run.directory / LOG).open("rb") as log:
        log.seek(max(0, log.seek(0, os.SEEK_END) - 600))
        if lines := log.read().decode(errors="replace").strip().splitlines():
            return f"Its log ends: {lines[-1]}"
    return ""


def _held_elsewhere(run: FileRun) -> WeftError:
    return WeftError(
        f"Run {run.id} is held by a program that uses Weft as a library.", "Wait for it, or stop it there."
    )


def _launch(places: Places, run: FileRun) -> None:
    """Hand the lock and a bound socket to a new runner, so that there is no moment with neither."""
    assert run.lock is not None
    try:
        with (run.directory / LOG).open("ab") as log, listen_privately("control") as listener:
            post_address(run.lock, listener.getsockname())
            SPARE.hand_over([str(places.root), str(places.home), run.id], [run.lock, listener.fileno()], log)
    except OSError as error:
        raise WeftError(f"A runner for {run.id} could not be started: {error}.") from None


def post_address(lock: int, path: str, pid: int | None = None) -> None:
    """The sender says where the runner will listen, and the runner adds who it is."""
    posted = {"socket": path, "pid": pid, "lock": _identity(os.fstat(lock))}
    os.pwrite(lock, json.dumps(posted).encode().ljust(128), 0)


def _identity(file: os.stat_result) -> list[int]:
    return [file.st_dev, file.st_ino]
