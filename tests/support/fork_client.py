"""Stands in for a Python process: a fork server does the work, and this passes on signals and the exit status.

Its arguments are the folder of the servers' sockets, and then those for Python. Where a fork would differ from a new
process, it becomes that process instead. It runs hundreds of times, so it imports next to nothing.
"""

import _signal
import _socket
import marshal
import os
import sys

# Python reads these only at its start, so each server is for one set of values.
READ_AT_START = ("PYTHON", "LANG", "LC_", "LD_", "TZ")
SERVERS = {"weft_mcp": {"LANG": "C.UTF-8"}, "weft_engine.runner": {"LANG": "C.UTF-8", "PYTHONHASHSEED": "0"}}


def main(folder, *arguments):
    read = {name: value for name, value in os.environ.items() if name.startswith(READ_AT_START)}
    if not (fitting := [name for name, variables in SERVERS.items() if variables == read]):
        os.execv(sys.executable, [sys.executable, *(f"-X{option}" for option in sys._xoptions), *arguments])
    listed = os.listdir("/proc/self/fd")  # noqa: PTH208
    numbers = [int(name) for name in listed if os.path.lexists(f"/proc/self/fd/{name}")]
    directory = os.open(".", os.O_RDONLY)  # it may have been deleted
    server = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    server.connect(f"{folder}/{fitting[0]}")
    enclosed = b"".join(number.to_bytes(4, sys.byteorder) for number in (directory, *numbers))
    request = marshal.dumps((arguments, dict(os.environ), os.umask(0), numbers))
    server.sendmsg([request], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, enclosed)])
    for number in numbers:  # so that locks and pipes are held by the fork alone
        os.close(number)
    pid = int(server.recv(16))
    passed_on = (_signal.SIGINT, _signal.SIGTERM, _signal.SIGHUP)
    for number in passed_on:
        _signal.signal(number, lambda number, _: os.kill(pid, number))
    if (code := int(server.recv(16))) < 0:
        for number in (*passed_on, _signal.SIGPIPE):
            _signal.signal(number, _signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code)


if __name__ == "__main__":
    main(*sys.argv[1:])
