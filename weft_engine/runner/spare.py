"""The spare: a process that has already imported the engine, so that a new runner need not wait for Python to start.

A host starts one spare, and sends it each run that needs a runner. This module has both ends of that channel, and
`main` is the spare's program. It imports very little, so that a command can start its spare before its own imports.
"""

from __future__ import annotations

import atexit
import json
import os
import socket
import sys
from contextlib import suppress
from typing import IO, NamedTuple

from weft_engine.processes.environment import for_workflow_process, own_module, start_detached

# A spare that forks serves every run. System libraries on macOS do not survive a fork, so there it serves one.
_FORKS = sys.platform == "linux"
_LONGEST_ASSIGNMENT = 64 * 1024


class Assignment(NamedTuple):
    """The run that a new runner is to serve, with the paths of its working tree and its store. Sent as a JSON list."""

    root: str
    home: str
    run_id: str


class Descriptors(NamedTuple):
    """The open files that come with an `Assignment`."""

    lock: int
    listener: int
    log: int


class _Spare:
    """The host's handle on its spare. The spare exits when the channel closes, or when it has long been idle."""

    def __init__(self) -> None:
        self._channel: socket.socket | None = None
        self._environment: object = None
        self._served = 0
        atexit.register(self._close)

    def prepare(self, log: IO[bytes] | None = None) -> socket.socket:
        """Return the channel to the spare. One is started if there is none, or if the environment has changed."""
        environment = for_workflow_process()
        if self._channel is None or self._environment != environment:
            self._close()
            ours, theirs = socket.socketpair()
            with theirs:
                argv = own_module("weft_engine.runner.main", theirs.fileno(), "fork" if _FORKS else "once")
                try:
                    start_detached(argv, environment, log, [theirs.fileno()])
                except OSError:
                    ours.close()
                    raise
            self._channel, self._environment = ours, environment
        return self._channel

    def hand_over(self, assignment: Assignment, lock: int, listener: int, log: IO[bytes]) -> None:
        """Have the spare start a runner for `assignment`, and pass it the run's lock, listening socket and log.

        If the spare dies before it reads this, the descriptors close, and the sender sees a runner that has died.
        """
        message, enclosed = [json.dumps(assignment).encode()], Descriptors(lock, listener, log.fileno())
        try:
            socket.send_fds(self.prepare(log), message, enclosed)
        except ConnectionError:  # the spare has exited
            self._close()
            socket.send_fds(self.prepare(log), message, enclosed)
        self._served += 1
        if not _FORKS:
            # macOS can lose a socket that is closed in transit, so wait for the spare to hang up: it has them then.
            with suppress(ConnectionError):
                self.prepare().recv(1)
            self._close()
            if self._served > 1:  # a host that has started two runners is likely to start more
                with suppress(OSError):
                    self.prepare()

    def _close(self) -> None:
        if self._channel:
            self._channel.close()
            self._channel = None


SPARE = _Spare()


def receive(channel: socket.socket) -> tuple[Assignment, Descriptors] | None:
    """In the spare, wait for the next run. Return `None` if the host has gone or the channel has timed out."""
    try:
        message, descriptors, _, _ = socket.recv_fds(channel, _LONGEST_ASSIGNMENT, len(Descriptors._fields))
    except (TimeoutError, ConnectionError):
        return None
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    return (Assignment(*json.loads(message)), Descriptors(*descriptors)) if message else None
