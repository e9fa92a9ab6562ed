"""Imports a vendor's SDK only when a step really runs."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from weft_engine.config.mcp_servers import McpServer
    from weft_engine.providers.mcp_client import Connection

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


def mcp_connector() -> Callable[[McpServer], AbstractAsyncContextManager[Connection]]:
    """Import the MCP client. Pass this function to `load`."""
    from weft_engine.providers.mcp_client import connect

    return connect


def _import(importer: Callable[[], object]) -> None:
    import genai_prices  # noqa: F401 (or the first charge would import it, on the loop)

    importer()
