"""`weft ui`."""

from __future__ import annotations

from typing import Annotated

from cyclopts import Parameter, validators


def ui(
    *,
    port: Annotated[int, Parameter(validator=validators.Number(gte=0, lte=65535))] = 4781,
    open: Annotated[bool, Parameter(show_default=False)] = True,
) -> None:
    """Serve the browser manager and the HTTP API, on this machine only.

    Parameters
    ----------
    port
        0 picks a free one.
    open
        Whether to open a browser. The address is printed either way.
    """
    from weft_mcp.web.server import serve

    serve(port, open_browser=open)
