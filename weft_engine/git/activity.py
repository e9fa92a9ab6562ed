"""Tracks which git commands a program runs in a working tree, as git itself reports them.

`make release` may commit and switch branch, and so may the user while it runs. To tell the two apart, the program gets
`GIT_TRACE2_EVENT`, which makes every git process below it describe itself on a socket (see api-trace2 in git's
documentation). Nothing goes to disk, since a command line may hold a secret. If no report arrives, as from a program
that clears its environment, the change counts as the user's.
"""

from __future__ import annotations

import asyncio
import json
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from weft_engine.git.assumptions import HEAD, OPERATION, STAGED, STASH
from weft_engine.git.head import Head
from weft_engine.processes.environment import GIT_TRACE, GIT_TRACE_SOCKET
from weft_engine.processes.sockets import listen_privately

_EVENTS = tuple(b'{"event":"%b"' % name for name in (b"start", b"def_repo", b"cmd_name", b"cmd_mode", b"exit"))
_COMMITTING = "am bisect checkout cherry-pick commit merge pull rebase reset revert switch symbolic-ref update-ref"
_STAGING = "add apply mv read-tree restore rm stage update-index"
# The subjects (see `assumptions.py`) that each git command may change, apart from which branch is checked out.
_CHANGES: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(_COMMITTING.split(), (HEAD, STAGED, OPERATION)),
    **dict.fromkeys(_STAGING.split(), (STAGED,)),
    "stash": (STAGED, STASH),
}


@dataclass
class _GitProcess:
    """What one git process has reported so far."""

    argv: list[str] = field(default_factory=list)
    worktree: str = ""
    name: str = ""
    mode: str = ""
    code: int | None = None
    unread: bytes = b""

    def feed(self, data: bytes) -> None:
        """Parse the next bytes of the process's trace, which has one JSON event on each line."""
        *lines, self.unread = (self.unread + data).split(b"\n")
        for line in lines:
            if line.startswith(_EVENTS):
                event = json.loads(os.fsdecode(line), strict=False)
                match event["event"]:
                    case "start":
                        self.argv = event["argv"]
                    case "def_repo":  # any later one is a submodule
                        self.worktree = self.worktree or event["worktree"]
                    case "cmd_name":
                        self.name = event["name"]
                    case "cmd_mode":
                        self.mode = event["name"]
                    case "exit":
                        self.code = event["code"]

    @property
    def only_reads(self) -> bool:
        """Whether this is `git symbolic-ref HEAD` reading the branch. Setting it takes a `refs/...` argument."""
        return self.name == "symbolic-ref" and not any(word.startswith("refs/") for word in self.argv)

    @property
    def switches(self) -> bool:
        """Whether this command may have changed which branch is checked out."""
        if self.name == "rebase":  # one that stops at a conflict leaves HEAD detached
            return True
        if self.name == "branch":
            return self.code == 0 and not {"-m", "-M", "--move"}.isdisjoint(self.argv)
        checks_out = self.name in ("bisect", "checkout", "switch", "symbolic-ref")
        return checks_out and self.code == 0 and self.mode not in ("path", "patch")


class Activity:
    """Collects the reports of the git processes that one program starts.

    Give the program the environment `variables`. `switched` is called with the new branch as soon as one of its git
    commands checks one out. Once `watching` has ended, `changed` names what they may have changed, such as "head" or
    "stash".
    """

    def __init__(self, root: Path, listener: socket.socket, switched: Callable[[str], None]) -> None:
        self.variables = {GIT_TRACE: f"af_unix:stream:{listener.getsockname()}"}
        self.changed: set[str] = set()
        self._switched = switched
        self._branch = Head(root).branch()
        self._root = root
        self._listener = listener
        self._processes: dict[socket.socket, _GitProcess] = {}

    def accept(self) -> None:
        """Accept the connections of newly started git processes, and begin to read them."""
        with suppress(OSError):
            while True:
                connection = self._listener.accept()[0]
                connection.setblocking(False)
                self._processes[connection] = _GitProcess()
                asyncio.get_running_loop().add_reader(connection, self._read, connection)

    def finish(self) -> None:
        """Read the reports that are still waiting, and close all connections."""
        self.accept()
        for connection in list(self._processes):
            self._read(connection, last=True)

    def _read(self, connection: socket.socket, *, last: bool = False) -> None:
        process = self._processes[connection]
        with suppress(OSError):
            while data := connection.recv(1 << 16):
                process.feed(data)
            last = True
        # The exit code comes before the end of the stream, which a hook's daemon may keep open.
        if process.name and (last or process.code is not None):
            self._record(process)
            process.name = ""
        if last:
            asyncio.get_running_loop().remove_reader(connection)
            connection.close()
            del self._processes[connection]

    def _record(self, process: _GitProcess) -> None:
        if process.worktree == os.path.realpath(self._root) and not process.only_reads:
            self.changed.update(_CHANGES.get(process.name, ()))
            # Report a switch at once: the run's other steps go on meanwhile, and the user may switch again before the
            # program ends.
            if process.switches and (branch := Head(self._root).branch()) != self._branch:
                self._branch = branch
                self._switched(branch)


@contextmanager
def watching(root: Path, switched: Callable[[str], None]) -> Iterator[Activity]:
    """Yield an `Activity` that follows the git commands of a program which runs in `root` during the block.

    `switched` is called with each branch that they check out. Git waits for as long as the event loop is blocked.
    """
    loop = asyncio.get_running_loop()
    with listen_privately(GIT_TRACE_SOCKET) as listener:
        listener.setblocking(False)
        activity, path = Activity(root, listener, switched), Path(listener.getsockname())
        loop.add_reader(listener, activity.accept)
        try:
            yield activity
        finally:
            loop.remove_reader(listener)
            activity.finish()
            with suppress(FileNotFoundError):  # the program may have cleared /tmp
                path.unlink()
                path.parent.rmdir()
