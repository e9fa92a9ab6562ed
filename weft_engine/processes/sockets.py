"""Unix sockets that only their user can reach."""

from __future__ import annotations

import os
import socket
import tempfile
from pathlib import Path


def listen_privately(name: str) -> socket.socket:
    """A listener in a new directory, which whoever serves it removes in the end."""
    # Not in the repository, nor in TMPDIR: a socket's whole path may have about 100 bytes.
    path = Path(tempfile.mkdtemp(prefix="weft-", dir="/tmp"), name)
    listener = socket.socket(socket.AF_UNIX)
    try:
        listener.bind(str(path))
        listener.listen(128)
    except OSError:
        listener.close()
        raise
    return listener


def require_own(address: str) -> None:
    """After a reboot, anyone could have made a directory of that name."""
    if Path(address).parent.stat().st_uid != os.getuid():
        raise PermissionError(f"{address} belongs to another user")
