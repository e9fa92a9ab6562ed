"""The process behind `weft ui`."""

from __future__ import annotations

import asyncio
import os
import socket
import sys
import threading
import webbrowser
from pathlib import Path
from types import FrameType

import anyio
import anyio.to_thread
import uvicorn

from weft_engine.errors import UsageError
from weft_engine.service.service import Service
from weft_mcp.web.app import application
from weft_mcp.web.guard import Guard
from weft_mcp.web.site import Site


class _Server(uvicorn.Server):
    """A uvicorn server that sleeps until it is stopped. Uvicorn's own loop wakes ten times a second."""

    def __init__(self, config: uvicorn.Config, site: Site) -> None:
        super().__init__(config)
        self._site = site

    async def main_loop(self) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(anyio.to_thread.run_sync, self._site.service.ensure_waker)
            await self._site.stopping.wait()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        super().handle_exit(sig, frame)
        # This is a signal handler, so the loop has to be woken as if from another thread.
        asyncio.get_running_loop().call_soon_threadsafe(self._site.stopping.set)


def serve(port: int, *, open_browser: bool) -> None:
    """Print the address with its token, and serve until Ctrl-C."""
    site = Site(Service(Path.cwd()))
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise UsageError(
            f"Port {port} cannot be used: {os.strerror(error.errno or 0)}.", "Pass --port 0 to pick a free one."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # asyncio sets it only on sockets of its own
    port = listener.getsockname()[1]
    guard, address = Guard(application(site), port), f"http://127.0.0.1:{port}/?token="
    config = uvicorn.Config(
        guard,
        loop="asyncio",
        ws="none",
        lifespan="off",
        log_level="warning",
        proxy_headers=False,
        timeout_graceful_shutdown=3,
    )
    print(address + guard.token, flush=True)
    print("Ctrl-C stops the manager. Runs go on without it.", file=sys.stderr)
    if open_browser:  # other users can read a browser's command line, so it gets a token that works once
        threading.Thread(target=webbrowser.open, args=(address + guard.one_time_token(),), daemon=True).start()
    _Server(config, site).run([listener])
