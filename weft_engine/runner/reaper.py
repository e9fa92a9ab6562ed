"""The reaper: a process that waits for its runner to exit or be killed, and then ends all that the runner started.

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

from weft_engine.processes.sweep import Traces, listeners, sweep
from weft_engine.schedules.alarms import ensure_waker
from weft_engine.util.paths import Anchor


def start(lock: int, mark: str, control: socket.socket, home: Anchor) -> None:
    """Fork the reaper. Call this before any thread is started.

    The runner writes to a pipe which processes its steps have. When that pipe closes, the runner is gone. The reaper
    then ends those processes and any with `mark`, removes the socket, frees the lock, and starts the waker if needed.
    """
    runner, (read_end, write_end) = os.getpid(), os.pipe()
    if os.fork():
        os.close(read_end)
        listeners.append(lambda traces: _report(write_end, traces))
        return
    try:
        os.setsid()
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # it has the runner's name, so a signal by name hits both
        os.close(write_end)
        address = Path(control.getsockname())
        control.close()
        sweep(runner, mark, _last_report(read_end))
        with suppress(OSError):
            address.unlink(missing_ok=True)
            address.parent.rmdir()
        os.close(lock)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        tried = None
        while tried != (tried := home.path):  # again if the repository has moved meanwhile
            with suppress(FileNotFoundError):
                ensure_waker(tried)
    except BaseException:
        traceback.print_exc(limit=-5)
    finally:
        os._exit(0)


def _report(pipe: int, traces: list[Traces]) -> None:
    with suppress(OSError), open(pipe, "w", closefd=False) as stream:
        print(json.dumps(list(map(asdict, traces))), file=stream)


def _last_report(pipe: int) -> list[Traces]:
    """Read until the pipe closes, and return the last whole report."""
    last = "[]"
    with open(pipe) as stream:
        for line in stream:
            last = line if line.endswith("\n") else last
    return [
        Traces(fields["mark"], fields["descriptor"], {int(pid): began for pid, began in fields["members"].items()})
        for fields in json.loads(last)
    ]
