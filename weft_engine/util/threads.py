"""Blocking work in threads: finishing it despite a cancel, doing two things at once, and locks."""

from __future__ import annotations

import asyncio
import fcntl
import os
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from contextvars import copy_context
from pathlib import Path
from typing import ParamSpec, Self, TypeVar

from weft_engine.util.disk import try_lock

P = ParamSpec("P")
T = TypeVar("T")
U = TypeVar("U")


async def to_completion(work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Run `work` in a thread. If this call is cancelled, it raises only once the work is done.

    A thread cannot be stopped, so the caller must not release its locks while the thread still runs.
    """
    task = asyncio.ensure_future(asyncio.to_thread(work, *args, **kwargs))
    cancelled = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled:
        task.exception()
        raise cancelled
    return task.result()


class Lock:
    """An exclusive lock on the file `path`. Each holder needs its own instance. `with` waits for the lock."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor: int | None = None

    @property
    def held(self) -> bool:
        """Whether this holder has the lock."""
        return self._descriptor is not None

    def try_acquire(self) -> bool:
        """Take the lock without waiting. Return False if someone else holds it."""
        descriptor = try_lock(self._path)
        if descriptor is not None:
            self._descriptor = descriptor
        return descriptor is not None

    def release(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)

    @asynccontextmanager
    async def polled(self, interval: float) -> AsyncIterator[None]:
        """Hold the lock for the block. It polls, because a thread that blocked on the lock could not be cancelled."""
        while not self.try_acquire():
            await asyncio.sleep(interval)
        try:
            yield
        finally:
            self.release()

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


def both(first: Callable[[], T], second: Callable[[], U]) -> tuple[T, U]:
    """Run two functions at once, and return both results. Neither is still running when this returns or raises."""
    with ThreadPoolExecutor(1) as thread:
        pending = thread.submit(copy_context().run, first)
        result = second()
        return pending.result(), result
