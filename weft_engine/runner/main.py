"""The runner: one detached process for each root run, and the only writer of its journal."""

from __future__ import annotations

import asyncio
import gc
import io
import os
import secrets
import socket
import sys
import traceback
from contextlib import suppress
from pathlib import Path

from weft_engine.processes import environment
from weft_engine.runner import reaper

_MOST_PRINTED = 8 * 1024 * 1024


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


def main(root: str, home: str, run_id: str, lock: str, listener: str) -> None:
    environment.restore_hash_seed()
    for descriptor in (lock, listener):
        os.set_inheritable(int(descriptor), False)
    control = socket.socket(fileno=int(listener))
    mark = secrets.token_hex(8)
    reaper.start(int(lock), mark, Path(control.getsockname()).parent, Path(home))
    os.environ[environment.MARK] = mark
    environment.leave_own_virtualenv(Path(root))
    sys.stdout = _BoundedLog()

    gc.disable()  # nothing that is imported is garbage, and looking costs a tenth of the start-up
    from weft_engine.config.places import Places
    from weft_engine.engine.tracing import export_from_environment
    from weft_engine.runner.server import Runner

    gc.freeze()
    gc.set_threshold(20_000)  # a replay makes many objects that all live on
    gc.enable()
    flush_spans = export_from_environment()
    # Not `asyncio.run`, which would wait for threads on the way out.
    asyncio.new_event_loop().run_until_complete(
        Runner(Places(Path(root), Path(home)), run_id, int(lock)).serve(control)
    )
    flush_spans()


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except BaseException:
        with suppress(OSError):
            traceback.print_exc(limit=-5)
        os._exit(1)
    os._exit(0)
