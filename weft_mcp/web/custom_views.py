"""Serving a workflow's custom view. Its own headers confine it, also when it is opened outside the manager's frame."""

from __future__ import annotations

import re
from pathlib import Path

from jinja2.utils import htmlsafe_json_dumps
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from weft_mcp.web.site import site_of

_HEADERS = {
    "Content-Security-Policy": (
        "sandbox allow-scripts allow-forms; default-src 'none'; script-src 'unsafe-inline' 'unsafe-eval'; "
        "style-src 'unsafe-inline'; img-src data: blob:; font-src data:; media-src data: blob:; "
        "form-action 'none'; base-uri 'none'; frame-ancestors 'self'; require-trusted-types-for 'script'"
    ),
    # For what no such policy covers: WebRTC, and connections that are opened ahead of need.
    "Connection-Allowlist": "(); webrtc=block",
    "X-DNS-Prefetch-Control": "off",
}
# An inner page would have WebRTC, which the bridge takes away. An attribute's name has no other spelling.
_INNER_PAGE = re.compile(r"srcdoc(?=\s*=)", re.IGNORECASE)
_STYLE = ":root{color-scheme:light dark;font:14px/1.5 system-ui,sans-serif}body{margin:16px}"
_BRIDGE = Path(__file__).with_name("static").joinpath("bridge.js").read_text(encoding="utf-8")


async def frame(request: Request) -> Response:
    """A step's page, with its props and the bridge script put in front."""
    page, props = site_of(request).details(request).presentation(request.path_params["step"])
    # Before the page's own first line, so that its scripts find `weft` and its styles win.
    opening = (
        f"<!doctype html><meta charset=utf-8><style>{_STYLE}</style>"
        f"<script type=application/json id=weft-props>{htmlsafe_json_dumps(props)}</script><script>{_BRIDGE}</script>"
    )
    return HTMLResponse(opening + _INNER_PAGE.sub("no_srcdoc", page), headers=_HEADERS)
