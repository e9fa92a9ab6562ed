"""The reaper of a program that uses Weft as a library: it ends the program's agents and commands once that has gone.

A runner forks its reaper. A program may have threads by now, so this one is a new process, started with the first
step that has any to end.
"""

from __future__ import annotations

import json
import os
import sys
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import IO

import psutil

from weft_engine.processes.environment import own_module, start_detached
from weft_engine.processes.sweep import Traces, end_all, listeners


def enlist() -> None:
    """Have the processes of all later steps ended if this process dies."""
    if _report not in listeners:
        listeners.append(_report)


def _report(families: list[Traces]) -> None:
    with suppress(OSError):
        print(json.dumps(list(map(asdict, families))), file=_pipe(os.getpid()), flush=True)


@cache
def _pipe(pid: int) -> IO[str]:
    """Start the reaper of the process `pid`, which is this one, and return the pipe that leads to it."""
    read_end, write_end = os.pipe()
    pipe = os.fdopen(write_end, "w")
    os.register_at_fork(after_in_child=pipe.close)  # or the reaper would wait for the fork too
    with os.fdopen(read_end):
        variables = {name: value for name, value in os.environ.items() if name.startswith(("PYTHON", "LD_"))}
        start_detached(own_module(__name__, read_end), variables, keep=[read_end], cwd=Path("/"))
    return pipe


def _main(pipe: int) -> None:
    last = []
    with os.fdopen(pipe) as stream:
        for line in stream:
            with suppress(ValueError):
                last = json.loads(line)
    families = list(map(Traces.from_json, last))
    end_all(lambda: [process for traces in families for process in traces.find(psutil.pids())])


if __name__ == "__main__":
    _main(int(sys.argv[1]))
