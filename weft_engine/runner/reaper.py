"""The reaper: when a runner is gone, however it went, ends all that the runner had started.

It shares the run's lock, so a free lock means that no agent is still spending or writing.
"""

from __future__ import annotations

import os
import sys
from pathlib import Path

from weft_engine.processes.environment import own_module

# Until the pipe closes it is a shell blocked on a read, which costs next to nothing.
_WAIT_THEN_RUN = 'read -r _; exec "$@"'


def start(lock: int, mark: str, socket_directory: Path, home: Path) -> None:
    import subprocess

    read_end, _held_until_exit = os.pipe()
    argv = own_module(__name__, os.getpid(), mark, socket_directory, home, lock)
    subprocess.Popen(
        ["/bin/sh", "-c", _WAIT_THEN_RUN, "weft-reaper", *argv],
        stdin=read_end,
        pass_fds=[lock],
        start_new_session=True,
    )
    os.close(read_end)


def main(session: str, mark: str, socket_directory: str, home: str, lock: str) -> None:
    from weft_engine.processes.sweep import sweep

    sweep(int(session), mark)
    Path(socket_directory, "control").unlink(missing_ok=True)
    Path(socket_directory).rmdir()
    os.close(int(lock))

    from weft_engine.engine.alarms import ensure_waker  # not before: the next runner may be waiting for the lock

    ensure_waker(Path(home))


if __name__ == "__main__":
    main(*sys.argv[1:])
