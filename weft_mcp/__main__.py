"""The two scripts. Each imports only the host that it needs."""

from __future__ import annotations

import sys


def weft() -> None:
    from weft_mcp.cli.app import add_ui, main

    add_ui("weft_mcp.web.command:ui")
    main()


def weft_mcp() -> None:
    """With no arguments it serves MCP on stdio. With any, it is `weft`."""
    if len(sys.argv) > 1:
        weft()
    else:
        from weft_mcp.server.app import serve

        serve()


if __name__ == "__main__":
    weft_mcp()
