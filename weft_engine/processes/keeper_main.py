"""The keeper's program. It may live for weeks, so it imports almost nothing. `keeper` has the typed requests.

A request is its fields with a NUL between them, and ends when the sender shuts its side:

    put, token, file, content    hold `content` while `file` exists; the reply is "ok"
    get, token                   the reply is that content, or nothing

The files are relative to the working directory, which follows the repository when that is moved.
"""

import os
import sys
from _socket import socket
from time import monotonic

_TICK = 1.0
_TIMEOUT = 10.0


def serve(listener: socket) -> None:
    """Answer requests until none of the files that content is held for exists any more."""
    held: dict[bytes, tuple[bytes, bytes]] = {}
    check_at = monotonic() + _TICK
    listener.settimeout(_TICK)
    while True:
        try:  # noqa: SIM105
            _answer(socket(fileno=listener._accept()[0]), held)  # type: ignore[attr-defined]
        except (OSError, ValueError):
            pass
        if monotonic() >= check_at:
            check_at = monotonic() + _TICK
            if not (held := {file: entry for file, entry in held.items() if os.access(file, os.F_OK)}):
                return


def _answer(connection: socket, held: dict[bytes, tuple[bytes, bytes]]) -> None:
    try:
        connection.settimeout(_TIMEOUT)
        verb, token, *rest = b"".join(iter(lambda: connection.recv(65536), b"")).split(b"\0")
        if verb == b"put":
            file, content = rest
            held[file] = token, content
            connection.sendall(b"ok")
        else:
            connection.sendall(next((content for known, content in held.values() if known == token), b""))
    finally:
        connection.close()


if __name__ == "__main__":
    given = socket(fileno=int(sys.argv[1]))
    serve(given)
    os.unlink(given.getsockname())  # noqa: PTH108
    os.rmdir(os.path.dirname(given.getsockname()))  # noqa: PTH106, PTH120
