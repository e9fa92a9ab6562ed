"""Loading a vendor's SDK only when a step really runs."""

from __future__ import annotations

import asyncio
from importlib import import_module
from types import ModuleType

_loaded: dict[str, ModuleType] = {}


async def load(name: str) -> ModuleType:
    """An SDK takes most of a second to import: not on a replay, and not while answers wait on the loop."""
    if name not in _loaded:
        _loaded[name] = await asyncio.to_thread(_import, name)
    return _loaded[name]


def _import(name: str) -> ModuleType:
    import_module("genai_prices")  # or the first charge would import it, on the loop
    return import_module(name)
