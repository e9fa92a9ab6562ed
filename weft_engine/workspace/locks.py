"""Locks that hold between threads and between processes, and end with their holder."""

from __future__ import annotations

import fcntl
import os
from pathlib import Path
from typing import Self

from weft_engine.values.disk import try_lock


class Lock:
    """One holder's claim on `path`: make one per holder. `with` waits for it, `try_acquire` does not."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor: int | None = None

    def try_acquire(self) -> bool:
        descriptor = try_lock(self._path)
        if descriptor is not None:
            self._descriptor = descriptor
        return descriptor is not None

    def release(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)

    def __enter__(self) -> Self:
        descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        except BaseException:
            os.close(descriptor)
            raise
        self._descriptor = descriptor
        return self

    def __exit__(self, *_: object) -> None:
        self.release()
