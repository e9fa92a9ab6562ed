"""Starts `weft-mcp` by forking a process that has already imported it, which saves half a second for each server.

The fork runs the real entry point, with the test's directory, variables and pipes. Only the start of the interpreter
is shared. The tests with the official MCP client, Claude Code and Codex start the installed script itself.
"""

import atexit
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from functools import cache

import psutil

_TURN = threading.Lock()


class ForkedServer:
    """The part of `subprocess.Popen` that a chat uses."""

    def __init__(self, cwd, env):
        (their_input, our_input), (our_output, their_output) = os.pipe(), os.pipe()
        request = json.dumps([os.fspath(cwd), env]).encode() + b"\n"
        with _TURN:
            socket.send_fds(_channel(), [request], [their_input, their_output, 2])
            self.pid = int(_channel().recv(32))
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
def _channel():
    """The socket to this test process's fork server, which exits when the socket closes."""
    ours, theirs = socket.socketpair()
    with theirs:
        argv, env = [sys.executable, "-P", __file__], {"HOME": "/nonexistent", "LANG": "C.UTF-8"}
        process = subprocess.Popen(argv, cwd="/", env=env, stdin=theirs, stdout=subprocess.DEVNULL)
    atexit.register(process.wait)
    atexit.register(ours.close)
    return ours


def _fork_for_each(channel):
    """Return a request and its descriptors in each child. The fork server itself exits here."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that a server leaves no zombie
    while True:
        request, descriptors, _, _ = socket.recv_fds(channel, 65536, 3)
        if not request:
            os._exit(0)
        while not request.endswith(b"\n"):
            request += channel.recv(65536)
        if not (pid := os.fork()):
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return json.loads(request), descriptors
        channel.sendall(b"%d" % pid)
        for descriptor in descriptors:
            os.close(descriptor)


def _main():
    import gc

    gc.disable()
    import weft_mcp.__main__
    import weft_mcp.server.app

    gc.freeze()
    gc.enable()
    with socket.socket(fileno=os.dup(0)) as channel:
        (cwd, env), descriptors = _fork_for_each(channel)
    for stream, descriptor in enumerate(descriptors):
        os.dup2(descriptor, stream)
        os.close(descriptor)
    sys.stdin, sys.stdout = os.fdopen(0, closefd=False), os.fdopen(1, "w", closefd=False)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    weft_mcp.__main__.weft_mcp()


if __name__ == "__main__":
    _main()
