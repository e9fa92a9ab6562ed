"""The reaper: when a runner is gone, however it went, ends all that the runner had started.

It shares the run's lock, so a free lock means that no agent is still spending or writing. It is a fork of the
runner, and loads nothing later, because Weft's own files may be gone by then: `uvx` prunes its environments.
"""

from __future__ import annotations

import json
import os
import signal
import socket
import traceback
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from weft_engine.engine.alarms import ensure_waker
from weft_engine.processes.sweep import Traces, listeners, sweep
from weft_engine.values.anchors import Anchor


def start(lock: int, mark: str, control: socket.socket, home: Anchor) -> None:
    """Call it before any thread is started. The reaper waits for a pipe to close, on which it hears of families."""
    runner, (read_end, write_end) = os.getpid(), os.pipe()
    if os.fork():
        os.close(read_end)
        listeners.append(lambda traces: _tell(write_end, traces))
        return
    try:
        os.setsid()
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # meant for the runner, whose name it has
        os.close(write_end)
        address = Path(control.getsockname())
        control.close()
        sweep(runner, mark, _last_told(read_end))
        with suppress(OSError):
            address.unlink(missing_ok=True)
            address.parent.rmdir()
        os.close(lock)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        tried = None
        while tried != (tried := home.path):  # it may be moved meanwhile
            with suppress(FileNotFoundError):
                ensure_waker(tried)
    except BaseException:
        traceback.print_exc(limit=-5)
    finally:
        os._exit(0)


def _tell(pipe: int, traces: list[Traces]) -> None:
    with suppress(OSError), open(pipe, "w", closefd=False) as stream:
        print(json.dumps(list(map(asdict, traces))), file=stream)


def _last_told(pipe: int) -> list[Traces]:
    last = "[]"
    with open(pipe) as stream:
        for line in stream:
            last = line if line.endswith("\n") else last
    return [
        Traces(told["mark"], told["descriptor"], {int(pid): began for pid, began in told["members"].items()})
        for told in json.loads(last)
    ]
