"""Disk space that a run holds back, so that a result which is paid for can still be recorded on a full disk."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

_SIZE = 256 * 1024


class Reserve:
    """Holds disk space in an open, unlinked file, so that the space is freed even if the process is killed."""

    def __init__(self) -> None:
        self._descriptor: int | None = None

    def hold(self, directory: Path) -> None:
        """Reserve the space in `directory`. If the disk has no room for it, go on without a reserve."""
        with suppress(OSError):
            self._descriptor = os.open(directory / "reserve", os.O_WRONLY | os.O_CREAT, 0o600)
            (directory / "reserve").unlink()
            if os.pwrite(self._descriptor, bytes(_SIZE), 0) == _SIZE:
                return
        self.release()

    def release(self) -> None:
        """Give the space back."""
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            with suppress(OSError):  # a network volume reports a full disk only now
                os.close(descriptor)

    def backing(self, write: Callable[[], T]) -> T:
        """Call `write`. If the disk is full, free the reserve and call it once more."""
        try:
            return write()
        except OSError as error:
            if self._descriptor is None or error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
        self.release()
        return write()
