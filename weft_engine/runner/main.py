"""The runner: one detached process for each root run, and the only writer of its journal.

It begins as a spare, which belongs to no run, and has run no workflow's code.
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
from contextlib import suppress
from pathlib import Path

from weft_engine.processes import environment
from weft_engine.runner import spare

_MOST_PRINTED = 8 * 1024 * 1024
_LONGEST_IDLE = 15 * 60


class _BoundedLog(io.TextIOBase):
    """What the workflow prints, up to a point: one that prints in a loop must not fill the disk."""

    def __init__(self) -> None:
        self._room = _MOST_PRINTED

    def write(self, text: str) -> int:
        if self._room > 0:
            self._room -= len(text)
            with suppress(OSError):
                os.write(2, text[:_MOST_PRINTED].encode(errors="backslashreplace"))
        return len(text)


def main(channel: str, mode: str) -> None:
    environment.restore_hash_seed()
    with socket.socket(fileno=int(channel)) as host:
        host.settimeout(_LONGEST_IDLE)
        _warm_up()
        given = _fork_for_each(host) if mode == "fork" else spare.receive(host)
    if given:
        _serve(*given)


def _warm_up() -> None:
    gc.disable()  # nothing that is imported is garbage, and looking costs a tenth of the start-up
    from weft_engine.runner.rehearsal import rehearse

    rehearse()
    gc.freeze()
    gc.set_threshold(20_000)  # a replay makes many objects that all live on
    gc.enable()
    with Path(os.devnull).open("wb") as nowhere:  # a failure to get this far is in the log of the first run
        _print_to(nowhere.fileno())


def _fork_for_each(host: socket.socket) -> tuple[list[str], list[int]] | None:
    """It returns in each new runner, and in the spare once its work is over. No thread has been started."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that a runner leaves no zombie
    while (given := spare.receive(host)) and os.fork():
        for descriptor in given[1]:
            os.close(descriptor)
    if given:
        os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    return given


def _serve(order: list[str], descriptors: list[int]) -> None:
    from weft_engine.config.places import Places
    from weft_engine.engine.tracing import export_from_environment
    from weft_engine.runner import reaper
    from weft_engine.runner.control import post_address
    from weft_engine.runner.server import Runner
    from weft_engine.values.anchors import Anchor

    (root, home, run_id), (lock, listener, log) = order, descriptors
    _print_to(log)
    os.close(log)
    control = socket.socket(fileno=listener)
    post_address(lock, control.getsockname(), os.getpid())
    mark = secrets.token_hex(8)
    reaper.start(lock, mark, control, Anchor(Path(home)))
    os.environ[environment.MARK] = mark
    environment.leave_own_virtualenv(Path(root))
    sys.stdout = _BoundedLog()
    flush_spans = export_from_environment()
    # Not `asyncio.run`, which would wait for threads on the way out.
    asyncio.new_event_loop().run_until_complete(Runner(Places(Path(root), Path(home)), run_id, lock).serve(control))
    flush_spans()


def _print_to(descriptor: int) -> None:
    for stream in (1, 2):
        os.dup2(descriptor, stream)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except BaseException:
        with suppress(OSError):
            traceback.print_exc(limit=-5)
        os._exit(1)
    os._exit(0)
