"""Starts MCP servers and their spares by forking a process that has already imported them.

That saves nearly a second in each test with a chat. A fork runs the real entry point, with the directory, variables and
descriptors that a new process would have had. Only the start of the interpreter is shared. The tests with the official
MCP client, Claude Code, Codex or the `weft` script start new interpreters, as does any test that sets a variable which
Python reads only at its start.
"""

import atexit
import gc
import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from pathlib import Path

import psutil

from weft_engine.processes.environment import DETACHED, own_module, start_detached, without_marks
from weft_engine.runner import spare

# With this variable, a server starts its spare by itself.
REAL_SPARE = "WEFT_TEST_REAL_SPARE"
_SERVER, _SPARE = "weft_mcp.server.app", "weft_engine.runner.main"
_READ_AT_START = ("PYTHON", "LANG", "LC_", "LD_", "TZ")
_STARTED_WITH = {_SERVER: {"LANG": "C.UTF-8"}, _SPARE: {"LANG": "C.UTF-8", "PYTHONHASHSEED": "0"}}


def can_fork(env, module=_SERVER):
    """Whether a fork would be like a new process with these variables."""
    read = {name: value for name, value in env.items() if name.startswith(_READ_AT_START)}
    return sys.platform == "linux" and read == _STARTED_WITH[module]


class ForkedServer:
    """The part of `subprocess.Popen` that a chat uses."""

    def __init__(self, cwd, env):
        (their_input, our_input), (our_output, their_output) = os.pipe(), os.pipe()
        self.pid = _fork(_channel(_SERVER), cwd, env, [their_input, their_output, 2, _channel(_SPARE).fileno()])
        self._process = psutil.Process(self.pid)
        os.close(their_input)
        os.close(their_output)
        self.stdin, self.stdout = os.fdopen(our_input, "wb"), os.fdopen(our_output, "rb")

    def kill(self):
        with suppress(psutil.NoSuchProcess):
            self._process.kill()

    def wait(self, timeout=30):
        self._process.wait(timeout)


@cache
def _channel(module):
    """The socket to the process that has imported `module`, which exits when the socket closes."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        argv = [sys.executable, *[DETACHED] * (module == _SPARE), "-P", __file__, module]
        env = {"HOME": "/nonexistent", **_STARTED_WITH[module]}
        process = subprocess.Popen(argv, cwd="/", env=env, stdin=theirs, stdout=subprocess.DEVNULL)
    for ending in (process.wait, process.kill, ours.close):
        atexit.register(ending)
    return ours


def _fork(channel, cwd, env, descriptors):
    """Return the id of a new fork. The `descriptors` are its three streams, and one more for its entry point."""
    ours, theirs = os.pipe()
    directory = os.open(cwd, os.O_RDONLY)  # it may have been deleted
    socket.send_fds(channel, [json.dumps(env, default=os.fspath).encode()], [theirs, directory, *descriptors])
    os.close(theirs)
    os.close(directory)
    with os.fdopen(ours) as reply:
        return int(reply.read())


def fork_spares(monkeypatch):
    """Also fork the spares that this process starts, for commands that are called in it."""
    monkeypatch.setattr(spare, "start_detached", lambda *given: _start_spare(_channel(_SPARE), *given))


def _start_spare(channel, argv, env, log, keep):
    """Takes the place of `start_detached` for the spare of a forked server."""
    if REAL_SPARE in env or argv != own_module(_SPARE, *keep, "fork") or not can_fork(env, _SPARE):
        return start_detached(argv, env, log, keep)
    with Path(os.devnull).open("r+b") as null:
        output = (log or null).fileno()
        return _fork(channel, os.curdir, without_marks(env), [null.fileno(), output, output, *keep])


def _fork_for_each(channel):
    """Return the variables and the descriptors of a request in each child. The fork server itself exits here."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that a fork leaves no zombie
    while True:
        request, descriptors, _, _ = socket.recv_fds(channel, 2**18, 6)
        if not request:
            os._exit(0)
        if not (pid := os.fork()):
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            os.close(descriptors[0])
            return json.loads(request), descriptors[1:]
        os.write(descriptors[0], b"%d" % pid)
        for descriptor in descriptors:
            os.close(descriptor)


def _main(name):
    gc.disable()
    module = import_module(name)
    gc.freeze()
    gc.enable()
    with socket.socket(fileno=os.dup(0)) as channel:
        env, (directory, *streams, extra) = _fork_for_each(channel)
    for stream, descriptor in enumerate(streams):
        os.dup2(descriptor, stream)
        os.close(descriptor)
    os.set_inheritable(extra, False)
    sys.stdin, sys.stdout = os.fdopen(0, closefd=False), os.fdopen(1, "w", closefd=False)
    os.fchdir(directory)
    os.close(directory)
    os.environ.clear()
    os.environ.update(env)
    if name == _SPARE:
        os.setsid()
        module.run(str(extra), "fork")
    spare.start_detached = partial(_start_spare, socket.socket(fileno=extra))
    import_module("weft_mcp.__main__").weft_mcp()


if __name__ == "__main__":
    _main(sys.argv.pop())
