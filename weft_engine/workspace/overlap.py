"""Running two things at once. Each git process leaves a core idle, and waiting for one frees the GIL."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

A = TypeVar("A")
B = TypeVar("B")


def both(first: Callable[[], A], second: Callable[[], B]) -> tuple[A, B]:
    """Neither is still running when this returns or raises."""
    with ThreadPoolExecutor(1) as thread:
        pending = thread.submit(first)
        result = second()
        return pending.result(), result
