"""The reaper: a process that waits for its runner to exit or be killed, and then ends all that the runner started.

It shares the run's lock, so a free lock means that no agent is still spending or writing. It is a fork of the
runner, and loads nothing until its work is done, because Weft's own files may be gone by then: `uvx` prunes its
environments. Last of all, it notifies the user if nobody saw the runner die.
"""

from __future__ import annotations

import json
import os
import signal
import socket
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypedDict

from weft_engine.processes.sweep import Traces, listeners, sweep
from weft_engine.schedules.alarms import ensure_waker
from weft_engine.util.paths import Anchor

# Long enough for whoever has killed the runner on purpose to take the run's lock.
_BEFORE_NOTIFYING = 0.5


class _Report(TypedDict, total=False):
    """A line from the runner. Each field replaces what an earlier line gave for it."""

    traces: list[dict[str, Any]]
    notify: Sequence[str]


def start(
    lock: int, mark: str, control: socket.socket, home: Anchor, notify: Callable[[Path, Sequence[str]], None]
) -> Callable[[Sequence[str]], None]:
    """Fork the reaper. Call this before any thread is started.

    The runner writes to a pipe which processes its steps have. When that pipe closes, the runner is gone. The reaper
    then ends those processes and any with `mark`, removes the socket, frees the lock, and starts the waker if needed.

    The function that is returned gives the reaper URLs. If the last call gave any, the reaper ends by calling `notify`
    with the repository's home and those.
    """
    address = Path(control.getsockname())

    def tidy_up(urls: Sequence[str]) -> None:
        _release(address, lock)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        tried = None
        while tried != (tried := home.path):  # again if the repository has moved meanwhile
            with suppress(FileNotFoundError):
                ensure_waker(tried)
        if urls:
            time.sleep(_BEFORE_NOTIFYING)
            notify(home.path, urls)

    pipe = _fork(mark, control.close, tidy_up)
    return lambda urls: _report(pipe, {"notify": urls})


def start_for_worker(mark: str) -> None:
    """Fork a reaper for a worker, so that no agent of a killed worker goes on spending. Call it as `start`."""
    _fork(mark, lambda: None, lambda _: None)


def _fork(mark: str, first: Callable[[], None], last: Callable[[Sequence[str]], None]) -> int:
    """Fork a reaper that calls `first` at once, and `last` after its sweep. Return the pipe that leads to it."""
    runner, (read_end, write_end) = os.getpid(), os.pipe()
    if os.fork():
        os.close(read_end)
        listeners.append(lambda traces: _report(write_end, {"traces": list(map(asdict, traces))}))
        return write_end
    try:
        os.setsid()
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # it has the runner's name, so a signal by name hits both
        os.close(write_end)
        first()
        traces, urls = _last_report(read_end)
        sweep(runner, mark, traces)
        last(urls)
    except BaseException:
        traceback.print_exc(limit=-5)
    finally:
        os._exit(0)


def _release(address: Path, lock: int) -> None:
    """Remove the runner's socket, and free the run's lock."""
    with suppress(OSError):
        address.unlink(missing_ok=True)
        address.parent.rmdir()
    os.close(lock)


def _report(pipe: int, report: _Report) -> None:
    with suppress(OSError), open(pipe, "w", closefd=False) as stream:
        print(json.dumps(report), file=stream)


def _last_report(pipe: int) -> tuple[list[Traces], Sequence[str]]:
    """Read until the pipe closes, and return the last traces and URLs that came whole."""
    last: _Report = {"traces": [], "notify": []}
    with open(pipe) as stream:
        for line in stream:
            with suppress(ValueError):
                last |= json.loads(line)
    return list(map(Traces.from_json, last["traces"])), last["notify"]


def _reap_outdated_runner(runner: str, mark: str, socket_folder: str, home: str, lock: str) -> None:
    """Be the reaper of a runner of Weft 0.1 that has outlived an upgrade. Its shell runs this module by name."""
    sweep(int(runner), mark, ())
    _release(Path(socket_folder, "control"), int(lock))
    ensure_waker(Path(home))


if __name__ == "__main__":
    _reap_outdated_runner(*sys.argv[1:])
