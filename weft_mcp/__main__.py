"""The entry points of `weft` and `weft-mcp`. Each imports only the host that it needs."""

from __future__ import annotations

import atexit
import gc
import sys

from weft_engine.util.gc_pause import collector_paused

# For these, the runner loads while the command line does.
_NEED_A_RUNNER = ("run", "resume", "answer", "signal")


def weft() -> None:
    """Run the command line."""
    if sys.argv[1:2] and sys.argv[1] in _NEED_A_RUNNER and "--help" not in sys.argv:
        from weft_engine.service import prepare_runner

        prepare_runner()

    gc.set_threshold(50_000)  # a command is mostly imports, which make no garbage
    atexit.register(gc.freeze)  # or Python would search every object for cycles as it exits
    from weft_mcp.cli.app import add_ui, main

    add_ui("weft_mcp.web.command:ui")
    main()


def weft_mcp() -> None:
    """With no arguments it serves MCP on stdio. With any, it is `weft`."""
    if len(sys.argv) > 1:
        weft()
    else:
        with collector_paused():
            from weft_mcp.server.app import serve

            gc.freeze()
        serve()


if __name__ == "__main__":
    weft_mcp()
