"""Imports a vendor's SDK only when a step really runs."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_loaded: set[Callable[[], object]] = set()


async def load(importer: Callable[[], T]) -> T:
    """Call a function that imports an SDK, and return its result.

    The first call takes most of a second, so it runs in a thread and leaves the event loop free.
    """
    if importer not in _loaded:
        await asyncio.to_thread(_import, importer)
        _loaded.add(importer)
    return importer()


def _import(importer: Callable[[], object]) -> None:
    import genai_prices  # noqa: F401 (or the first charge would import it, on the loop)

    importer()
