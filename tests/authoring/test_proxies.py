"""`ctx.fetch` and `openai` behind the proxy and certificate variables of a shell. All of it is on loopback."""

import os
import ssl
import subprocess

import pytest

from tests.support.isolation import NOWHERE
from tests.support.project import source
from tests.support.standin import Handler, StandIn


class _Echo(Handler):
    def do_GET(self):
        self._json(200, self.path)  # a proxy is asked for a whole URL


async def fetched(engine, url):
    result = await engine.run(source=source(f"return await ctx.fetch({url!r}, schema=str)"))
    return result.output or result.error.message


async def test_a_proxy_is_used_and_variables_that_no_request_needs_do_no_harm(engine):
    with StandIn(_Echo, None) as server:
        os.environ.update(http_proxy=server.url.removeprefix("http://"), HTTP_PROXY=NOWHERE, SSL_CERT_FILE="/missing")
        os.environ.update(
            ALL_PROXY=NOWHERE.replace("http", "socks4"), no_proxy="10.0.0.0/8, [::1], *.corp.test,fe80::/10"
        )
        assert await fetched(engine, "http://docs.test/page") == "http://docs.test/page"
        assert await fetched(engine, f"{server.url}/page") == "/page"
        assert "must hold an http://" in await fetched(engine, "https://docs.test/page")
        os.environ["ALL_PROXY"] = NOWHERE.replace("http", "socks")
        assert "onnection" in (said := await fetched(engine, "https://docs.test/page")) and "must hold" not in said


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "CODEX_CA_CERTIFICATE"])
async def test_an_authority_is_trusted_once_any_tools_variable_names_it(engine, home, variable):
    key, certificate = home / "key.pem", home / "certificate.pem"
    made = ["-newkey", "ed25519", "-nodes", "-keyout", key, "-out", certificate, "-subj", "/CN=test"]
    subprocess.run(
        ["openssl", "req", "-x509", *made, "-addext", "subjectAltName=IP:127.0.0.1"], check=True, capture_output=True
    )
    server, context = StandIn(_Echo, None), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    with server:
        url = f"https://127.0.0.1:{server.server_port}/page"
        assert "CERTIFICATE_VERIFY_FAILED" in await fetched(engine, url)
        os.environ[variable] = str(certificate)
        assert await fetched(engine, url) == "/page"
