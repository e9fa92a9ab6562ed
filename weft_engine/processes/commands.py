"""Running a command with bounded memory, and leaving nothing of it behind."""

from __future__ import annotations

import asyncio
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from weft_engine.processes.families import Family, family
from weft_engine.util.limits import COMMAND_OUTPUT
from weft_engine.values.results import CommandResult

_GRACE = 1.0


class _Capture:
    """Keeps the start and the end of a stream. A failure's cause is usually at the start, and a summary at the end."""

    def __init__(self, limit: int) -> None:
        self._half = limit // 2
        self._kept = bytearray()
        self._cut = 0

    def add(self, chunk: bytes) -> None:
        self._kept += chunk
        if len(self._kept) > 6 * self._half:
            self._trim()

    def text(self) -> str:
        self._trim()
        if self._cut:
            self._kept[self._half : self._half] = f"\n[... {self._cut:,} bytes cut ...]\n".encode()
        return self._kept.decode(errors="replace")

    def _trim(self) -> None:
        if (excess := len(self._kept) - 2 * self._half) > 0:
            del self._kept[self._half : self._half + excess]
            self._cut += excess


class _Command(asyncio.SubprocessProtocol):
    def __init__(self, limit: int) -> None:
        self.streams = {1: _Capture(limit), 2: _Capture(limit)}
        self.exited = asyncio.Event()
        self.closed = asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self.streams[fd].add(data)

    def process_exited(self) -> None:
        self.exited.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()


async def run_command(
    argv: Sequence[str], cwd: Path, env: Mapping[str, str], limit: int = COMMAND_OUTPUT, keep: Sequence[int] = ()
) -> CommandResult:
    """Run a command to its end, and return its exit code and output.

    A stream longer than `limit` bytes keeps only its start and its end. The command inherits the descriptors in `keep`.
    When it exits, or this call is cancelled, every process that it started is ended.
    """

    def about_to_start() -> _Command:
        members.mark_next()
        return _Command(limit)

    async with family() as members:
        spawn = asyncio.get_running_loop().subprocess_exec(
            about_to_start,
            *argv,
            stdin=subprocess.DEVNULL,
            cwd=cwd,
            env={**env, **members.variables},
            pass_fds=keep,
            process_group=0,
        )
        # If asyncio is cancelled while it starts a process, it waits for ever for children that hold the pipes.
        starting = asyncio.create_task(spawn)
        try:
            transport, command = await asyncio.shield(starting)
            members.add(transport.get_pid())
            await command.exited.wait()
        finally:
            if not starting.done():
                await asyncio.wait([starting])
            if not starting.exception():
                await _end(members, *starting.result())
    code = transport.get_returncode()
    assert code is not None
    return CommandResult(code, command.streams[1].text(), command.streams[2].text())


async def _end(members: Family, transport: asyncio.SubprocessTransport, command: _Command) -> None:
    """End a command and all that it started, and read the last of its output."""
    group = transport.get_pid()
    try:
        await members.end()  # first, since a child cannot be traced once its parent has been killed
        _signal_group(group, signal.SIGTERM)
        with suppress(TimeoutError):
            await asyncio.wait_for(command.closed.wait(), _GRACE)
    finally:
        _signal_group(group, signal.SIGKILL)
        transport.close()


def _signal_group(group: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)
