"""The keeper: one small process for a repository, which holds in memory what must not go to disk.

Each thing is held for as long as a file exists, and the keeper leaves when it holds nothing. So nothing stays
behind when a run is removed or the repository is deleted.
"""

from __future__ import annotations

import os
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from weft_engine.processes.environment import start_detached
from weft_engine.processes.sockets import listen_privately, require_own
from weft_engine.values import disk

_LOCK = "keeper.lock"
_PATIENCE = 5.0
_PROGRAM = Path(__file__).with_name("keeper_main.py")


def put(home: Path, token: str, content: bytes, file: Path, write_file: Callable[[str], None]) -> None:
    """Have `content` held while `file` exists. `write_file` makes that file, and is given the keeper's address."""
    request = b"\0".join([b"put", token.encode(), os.fsencode(os.path.relpath(file, home)), content])
    deadline = time.monotonic() + _PATIENCE
    while time.monotonic() < deadline:
        if (lock := disk.try_lock(home / _LOCK)) is not None:
            address = _start(home, lock)
            write_file(address)
            _send(address, request).close()  # it waits in the socket, so nobody has to wait for Python to start
            return
        if address := address_of(home) or "":
            write_file(address)
            if _ask(address, request):
                return
        time.sleep(0.01)  # one is starting or leaving
    raise TimeoutError("The keeper does not answer.")


def get(address: str, token: str) -> bytes | None:
    """`None` if that keeper is gone, or has let go of it."""
    return _ask(address, b"get\0" + token.encode()) or None


def address_of(home: Path) -> str | None:
    """That of the keeper that is alive in `home`."""
    return (home / _LOCK).read_text() if disk.is_locked(home / _LOCK) else None


def _start(home: Path, lock: int) -> str:
    try:
        os.ftruncate(lock, 0)  # in a copied repository, it names the original's keeper
        with listen_privately("keeper") as listener:
            address: str = listener.getsockname()
            argv = [sys.executable, "-I", "-S", str(_PROGRAM), str(listener.fileno())]
            libraries = {name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"}
            start_detached(argv, libraries, keep=[lock, listener.fileno()], cwd=home)
        os.pwrite(lock, address.encode(), 0)
        return address
    finally:
        os.close(lock)


def _send(address: str, request: bytes) -> socket.socket:
    require_own(address)
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.settimeout(_PATIENCE)
        connection.connect(address)
        connection.sendall(request)
        connection.shutdown(socket.SHUT_WR)
    except OSError:
        connection.close()
        raise
    return connection


def _ask(address: str, request: bytes) -> bytes:
    with suppress(OSError), _send(address, request) as connection, connection.makefile("rb") as reply:
        return reply.read()
    return b""
