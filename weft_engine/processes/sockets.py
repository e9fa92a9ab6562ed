"""Unix sockets that only their user can reach."""

from __future__ import annotations

import os
import socket
import tempfile
from pathlib import Path


def listen_privately(name: str) -> socket.socket:
    """Listen on a socket in a new private directory. The process that serves it must remove both in the end."""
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
    """Raise unless this user owns the socket's directory. After a reboot, anyone could have made one of that name."""
    if Path(address).parent.stat().st_uid != os.getuid():
        raise PermissionError(f"{address} belongs to another user")
