"""The host's end of its spare: a process that has imported the engine, and waits to be given a run.

This module imports next to nothing, so that a command can start the spare first and load itself meanwhile.
"""

from __future__ import annotations

import atexit
import json
import os
import socket
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import IO

from weft_engine.processes.environment import for_workflow_process, own_module, start_detached

# A spare that forks serves every run. System libraries on macOS do not survive a fork, so there it serves one.
_FORKS = sys.platform == "linux"
# Its message has two paths.
_LONGEST_ORDER = 64 * 1024


class _Spare:
    """One for the whole process. It leaves when its host does, or when it has long been idle."""

    def __init__(self) -> None:
        self._channel: socket.socket | None = None
        self._inherited: object = None
        self._served = 0
        atexit.register(self._let_go)

    def prepare(self, log: IO[bytes] | None = None) -> socket.socket:
        """Start it, unless there is one that has what a new child of this process would inherit."""
        environment = for_workflow_process()
        if self._channel is None or self._inherited != environment:
            self._let_go()
            ours, theirs = socket.socketpair()
            with theirs:
                argv = own_module("weft_engine.runner.main", theirs.fileno(), "fork" if _FORKS else "once")
                try:
                    start_detached(argv, environment, log, [theirs.fileno()])
                except OSError:
                    ours.close()
                    raise
            self._channel, self._inherited = ours, environment
        return self._channel

    def hand_over(self, order: Sequence[str], descriptors: Sequence[int], log: IO[bytes]) -> None:
        """If the spare dies before it has read this, the descriptors close, as if a runner had died."""
        message, enclosed = [json.dumps(order).encode()], [*descriptors, log.fileno()]
        try:
            socket.send_fds(self.prepare(log), message, enclosed)
        except ConnectionError:  # it has left
            self._let_go()
            socket.send_fds(self.prepare(log), message, enclosed)
        self._served += 1
        if not _FORKS:
            # macOS can lose a socket that its sender closes on the way. The spare hangs up once it has them.
            with suppress(ConnectionError):
                self.prepare().recv(1)
            self._let_go()
            if self._served > 1:  # a host that has needed two will need a third
                with suppress(OSError):
                    self.prepare()

    def _let_go(self) -> None:
        if self._channel:
            self._channel.close()
            self._channel = None


SPARE = _Spare()


def receive(channel: socket.socket) -> tuple[list[str], list[int]] | None:
    """The spare's end: the next order with its descriptors, or `None` if there will be no more."""
    try:
        order, descriptors, _, _ = socket.recv_fds(channel, _LONGEST_ORDER, 3)
    except (TimeoutError, ConnectionError):
        return None
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    return (json.loads(order), descriptors) if order else None
