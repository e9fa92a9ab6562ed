"""The keeper: one small process for a repository, which holds in memory what must not go to disk.

It holds the environment variables of waiting runs and schedules. Each entry is tied to a file and is dropped when that
file is deleted, and the keeper exits when it holds nothing. So nothing stays behind when a run is removed or the
repository is deleted. This module is the client, and `keeper_main` is the keeper's program.
"""

from __future__ import annotations

import os
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal, TypedDict

from weft_engine.processes.environment import start_detached
from weft_engine.processes.sockets import listen_privately, require_own
from weft_engine.util import disk

_LOCK = "keeper.lock"
_TIMEOUT = 5.0
_PROGRAM = Path(__file__).with_name("keeper_main.py")


class _Put(TypedDict):
    """Hold `content` under `token` for as long as `file` exists. The reply is "ok"."""

    op: Literal["put"]
    token: str
    file: str
    content: bytes


class _Get(TypedDict):
    """Asks the keeper for the content that it holds under `token`. The reply is empty if it has none."""

    op: Literal["get"]
    token: str


def put(home: Path, token: str, content: bytes, file: Path, write_file: Callable[[str], None]) -> None:
    """Have the keeper process of `home` hold `content` in memory under `token`, for as long as `file` exists.

    A keeper is started if none is running. `write_file` makes that file, and is given the keeper's address.
    """
    request = _Put(op="put", token=token, file=os.path.relpath(file, home), content=content)
    deadline = time.monotonic() + _TIMEOUT
    while time.monotonic() < deadline:
        if (lock := disk.try_lock(home / _LOCK)) is not None:
            address = _start(home, lock)
            write_file(address)
            _send(address, request).close()  # the request waits in the socket while the keeper starts
            return
        if address := address_of(home) or "":
            write_file(address)
            if _ask(address, request):
                return
        time.sleep(0.01)  # a keeper is starting or exiting
    raise TimeoutError("The keeper does not answer.")


def get(address: str, token: str) -> bytes | None:
    """The content held under `token`, or `None` if the keeper at `address` is gone or has dropped it."""
    return _ask(address, {"op": "get", "token": token}) or None


def address_of(home: Path) -> str | None:
    """The socket address of the keeper of `home`, if one is alive."""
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


def _encode(request: _Put | _Get) -> bytes:
    fields = [request["op"].encode(), request["token"].encode()]
    if request["op"] == "put":
        fields += [os.fsencode(request["file"]), request["content"]]
    return b"\0".join(fields)


def _send(address: str, request: _Put | _Get) -> socket.socket:
    require_own(address)
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.settimeout(_TIMEOUT)
        connection.connect(address)
        connection.sendall(_encode(request))
        connection.shutdown(socket.SHUT_WR)
    except OSError:
        connection.close()
        raise
    return connection


def _ask(address: str, request: _Put | _Get) -> bytes:
    with suppress(OSError), _send(address, request) as connection, connection.makefile("rb") as reply:
        return reply.read()
    return b""
