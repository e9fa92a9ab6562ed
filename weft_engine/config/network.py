"""The transport for Weft's own HTTP requests, which follows the run's proxy and certificate variables."""

from __future__ import annotations

import ipaddress
import ssl
import sys
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from urllib.request import getproxies

import httpx2

from weft_engine.util.variables import environ

# Each tool has its own variable for a company's certificate authority, and people set only the ones they have needed,
# so all are read.
_MORE_AUTHORITIES = (
    *("SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
    *("NODE_EXTRA_CA_CERTS", "CODEX_CA_CERTIFICATE"),
)


class Transport(httpx2.AsyncBaseTransport):
    """An HTTP transport that chooses the proxy for each request from the run's environment variables.

    httpx2 would read this process's variables, which may differ from the run's, and would fail on a proxy variable that
    it cannot use even if no request needs it.
    """

    def __init__(self) -> None:
        self._variables = dict(environ)
        self._by_proxy: dict[str | None, httpx2.AsyncHTTPTransport] = {}

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        proxy = self._proxy_for(request.url)
        if proxy not in self._by_proxy:
            trusted = _authorities(*map(self._variables.get, ("SSL_CERT_FILE", *_MORE_AUTHORITIES)))
            try:
                through = (
                    httpx2.Proxy(proxy, ssl_context=trusted if proxy.startswith("https") else None) if proxy else None
                )
            except (ValueError, httpx2.InvalidURL):
                said = "The connection failed: a proxy variable must hold an http://, https:// or socks5:// URL"
                raise httpx2.ConnectError(said, request=request) from None
            limits = httpx2.Limits(max_connections=None)  # the run limits its own concurrency
            self._by_proxy[proxy] = httpx2.AsyncHTTPTransport(verify=trusted, proxy=through, limits=limits)
        return await self._by_proxy[proxy].handle_async_request(request)

    async def aclose(self) -> None:
        for transport in self._by_proxy.values():
            await transport.aclose()

    def _proxy_for(self, url: httpx2.URL) -> str | None:
        # A proxy cannot reach this machine's loopback addresses.
        direct = ["localhost", "127.0.0.0/8", "::1", *self._setting("no").replace(",", " ").split()]
        if any(_covers(entry, url) for entry in direct):
            return None
        proxy = self._setting(url.scheme) or self._setting("all")
        if not proxy and sys.platform == "darwin":  # macOS can also have a proxy in System Settings
            proxy = getproxies().get(url.scheme, "")
        return (proxy.replace("socks://", "socks5://") if "://" in proxy else f"http://{proxy}") if proxy else None

    def _setting(self, kind: str) -> str:
        return self._variables.get(f"{kind}_proxy", self._variables.get(f"{kind.upper()}_PROXY", "")).strip()


def _covers(entry: str, url: httpx2.URL) -> bool:
    """Return whether a `no_proxy` entry covers this host: by domain, with or without a port, or by network."""
    with suppress(ValueError):
        return ipaddress.ip_address(url.host) in ipaddress.ip_network(entry.strip("[]"), strict=False)
    port = url.port or (443 if url.scheme == "https" else 80)
    return entry == "*" or f".{url.host}".endswith("." + entry.lower().lstrip("*.").removesuffix(f":{port}"))


@lru_cache(maxsize=4)  # loading certificates takes ten times as long as a request to a nearby host
def _authorities(file: str | None, *more: str | None) -> ssl.SSLContext:
    """Return an SSL context that trusts the certificates in `file` (or else the system's) and those in `more`.

    As in Node, a path that holds no certificate is skipped.
    """
    context = None
    with suppress(OSError):
        context = ssl.create_default_context(cafile=file) if file else None
    context = context or httpx2.create_ssl_context(trust_env=False)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # strict checks refuse many company certificates that curl accepts
    for path in filter(None, more):
        with suppress(OSError):
            context.load_verify_locations(*((path, None) if Path(path).is_file() else (None, path)))
    return context
