"""Who is let in: programs that have the token, and this origin's pages that have the key.

There is no cookie, since a browser would send it to every port of the host. The key is kept in the pages' storage,
which is separate for each port. So a browser's first request has no key, and gets a script that asks again with it.
"""

from __future__ import annotations

import hmac
import secrets

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from weft_mcp.web.rendering import STATIC

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    # A view's frame can thereby be sent nowhere else, not even by itself.
    "frame-src http://{host}/views/; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_NO_TOKEN = "Open the address that `weft ui` printed, or send its token as `Authorization: Bearer TOKEN`."
_ENTRANCE = f'<!doctype html><script src="{STATIC}/enter.js"></script>'


class Guard:
    """ASGI middleware that refuses other hosts, other origins and unknown callers, and adds the security headers."""

    def __init__(self, app: ASGIApp, port: int) -> None:
        self.token = secrets.token_urlsafe(32)
        self._app = app
        self._hosts = tuple(name if port == 80 else f"{name}:{port}" for name in ("127.0.0.1", "localhost"))
        self._key = secrets.token_urlsafe(32)
        self._unused_tokens: set[str] = set()

    def one_time_token(self) -> str:
        """A token that can be swapped for the key once, and is good for nothing else."""
        self._unused_tokens.add(token := secrets.token_urlsafe(32))
        return token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        host = request.headers.get("host", "").lower()
        policy = _POLICY.format(host=host if host in self._hosts else self._hosts[0])

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in (*_HEADERS.items(), ("Content-Security-Policy", policy)):
                    headers.setdefault(name, value)
            await send(message)

        await (self._intercept(request, host) or self._app)(scope, receive, with_headers)

    def _intercept(self, request: Request, host: str) -> Response | None:
        headers = request.headers
        if host not in self._hosts:
            return _refusal(request, 403, f"This server answers only as {self._hosts[0]}.")
        if headers.get("origin", f"http://{host}") != f"http://{host}":
            return _refusal(request, 403, "Pages of other origins may not use this server.")
        foreign = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
        if request.method == "GET" and not _is_api(request) and self._redeem(request.query_params.get("token", "")):
            return self._welcome(request, foreign)
        if foreign:
            return _refusal(request, 403, "Another site led here. Enter this address yourself to open it.")
        path = str(request.scope["path"])
        if path.startswith(f"{STATIC}/") or self._admits(request):
            return None
        # The script makes the reply a page of this origin, which a view or a blob must never be.
        if headers.get("sec-fetch-dest") == "document" and not path.startswith(("/api/", "/views/")):
            return HTMLResponse(_ENTRANCE)
        return _refusal(request, 401, _NO_TOKEN)

    def _admits(self, request: Request) -> bool:
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and _same(bearer.strip(), self.token):
            return True
        if _same(request.headers.get("weft-key", ""), self._key):
            return True
        # Frames, streams and links can send no header. A signature lets them read their one path.
        signature = hmac.new(self._key.encode(), request.scope["raw_path"], "sha256").hexdigest()
        return request.method == "GET" and _same(request.query_params.get("signature", ""), signature)

    def _redeem(self, token: str) -> bool:
        used = {known for known in self._unused_tokens if _same(token, known)}
        self._unused_tokens -= used
        return bool(used) or _same(token, self.token)

    def _welcome(self, request: Request, foreign: bool) -> Response:
        target = f"{request.url.remove_query_params('token')}#key={self._key}"  # a fragment is sent to no server
        if foreign:  # a redirect would still count as the other site's request
            return PlainTextResponse("", headers={"Refresh": f"0; url={target}"})
        return RedirectResponse(target, 303)


def _same(given: str, secret: str) -> bool:
    return secrets.compare_digest(given.encode(errors="replace"), secret.encode())


def _is_api(request: Request) -> bool:
    return str(request.scope["path"]).startswith("/api/")


def _refusal(request: Request, status: int, message: str) -> Response:
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
    if _is_api(request):
        return JSONResponse({"error": message}, status, headers)
    return PlainTextResponse(message, status, headers)
