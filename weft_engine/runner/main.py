"""The program of the spare and of each runner.

It starts as a spare, which loads the engine and waits to be given a run. On Linux it forks a runner for each run that
it is given, and elsewhere it becomes the runner of the first. A spare never runs a workflow's code.
"""

from __future__ import annotations

import asyncio
import gc
import io
import os
import secrets
import signal
import socket
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from weft_engine.util.gc_pause import collector_paused

with collector_paused():  # imports make no garbage, and looking for some would cost a tenth of the start-up
    import anyio

    from weft_engine.config.places import Places, user_directory
    from weft_engine.launch.reminders import notify_about
    from weft_engine.launch.tracing import export_from_environment
    from weft_engine.loading import bundle
    from weft_engine.loading.loader import Package
    from weft_engine.processes import (
        environment,
        families,  # noqa: F401
    )
    from weft_engine.runner import reaper, spare
    from weft_engine.runner.control import write_address
    from weft_engine.runner.server import serve
    from weft_engine.runner.spare import Assignment, Descriptors
    from weft_engine.util.paths import Anchor

    gc.freeze()

_MOST_PRINTED = 8 * 1024 * 1024
_LONGEST_IDLE = 15 * 60
_SAMPLE_WORKFLOW = """\
from pydantic import BaseModel
from weft_engine import Ctx, workflow

class Result(BaseModel):
    count: int

@workflow
async def sample(ctx: Ctx, names: list[str] | None = None) -> Result: ...
"""


class _BoundedLog(io.TextIOBase):
    """Writes what the workflow prints to the run's log, up to a limit, so that a printing loop cannot fill the disk."""

    def __init__(self) -> None:
        self._room = _MOST_PRINTED

    def write(self, text: str) -> int:
        if self._room > 0:
            self._room -= len(text)
            with suppress(OSError):
                os.write(2, text[:_MOST_PRINTED].encode(errors="backslashreplace"))
        return len(text)


def main(channel: str, mode: str) -> None:
    """Serve runs from the socket with the descriptor `channel`: many if `mode` is "fork", or else one."""
    environment.restore_hash_seed()
    with socket.socket(fileno=int(channel)) as host:
        host.settimeout(_LONGEST_IDLE)
        _warm_up()
        given = _fork_for_each(host) if mode == "fork" else spare.receive(host)
    if given:
        _become_runner(*given)


def _warm_up() -> None:
    """Load a sample workflow and run an event loop, since libraries import much of themselves only on first use."""
    with collector_paused():
        user_directory()
        package = Package(bundle.from_text(_SAMPLE_WORKFLOW, Path()))
        parameters = package.workflow().parameters
        parameters.parse({})
        _ = parameters.returns.json_schema
        package.close()
        anyio.run(anyio.sleep, 0)
        gc.freeze()
    gc.set_threshold(20_000)  # a replay makes many objects that all stay alive
    # So far the output went to the first run's log, which would explain a failure to start. That is over now.
    with Path(os.devnull).open("wb") as nowhere:
        _print_to(nowhere.fileno())


def _fork_for_each(host: socket.socket) -> tuple[Assignment, Descriptors] | None:
    """Fork a runner for each run that the host sends over the socket `host`.

    In each child, this returns the run to serve and its open files. In the parent, it returns `None` once the host has
    gone or has long been idle. Forking is safe because the parent has started no thread.
    """
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that a runner leaves no zombie
    while (given := spare.receive(host)) and os.fork():
        for descriptor in given[1]:
            os.close(descriptor)
    if given:
        os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    return given


def _become_runner(assignment: Assignment, descriptors: Descriptors) -> None:
    places, lock = Places(Path(assignment.root), Path(assignment.home)), descriptors.lock
    _print_to(descriptors.log)
    os.close(descriptors.log)
    listener = socket.socket(fileno=descriptors.listener)
    write_address(lock, listener.getsockname(), os.getpid())
    mark = secrets.token_hex(8)

    def notify(home: Path, urls: Sequence[str]) -> None:
        notify_about(Places(places.root, home).runs / assignment.run_id, urls)

    if_killed = reaper.start(lock, mark, listener, Anchor(places.home), notify)
    os.environ[environment.MARK] = mark
    environment.leave_own_virtualenv(places.root)
    sys.stdout = _BoundedLog()
    flush_spans = export_from_environment()
    # Not `anyio.run`, which on its way out would wait for the threads of steps that have been stopped.
    asyncio.new_event_loop().run_until_complete(serve(places, assignment.run_id, lock, listener, if_killed))
    flush_spans()


def _print_to(descriptor: int) -> None:
    for stream in (1, 2):
        os.dup2(descriptor, stream)


def run(*arguments: str) -> NoReturn:
    """Run `main`, and exit without waiting for the threads of steps that have been stopped."""
    try:
        main(*arguments)
    except BaseException:
        with suppress(OSError):
            traceback.print_exc(limit=-5)
        os._exit(1)
    os._exit(0)


if __name__ == "__main__":
    run(*sys.argv[1:])
