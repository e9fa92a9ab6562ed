"""The vendors' real programs behind a company's proxy and certificate authority. All of it is on loopback."""

import base64
import os
import ssl
import subprocess

import pytest

from tests.support import anthropic_api, openai_api
from tests.support.project import source
from tests.support.standin import Handler, StandIn

HOST, LOGIN = "vendor.test", "me:the-proxys-password"


class _Proxy(Handler):
    """It answers a tunnel to HOST with the stand-in itself, and so connects to nothing."""

    def do_CONNECT(self):
        login = f"Basic {base64.b64encode(LOGIN.encode()).decode()}"
        if (self.path, self.headers["Proxy-Authorization"]) != (f"{HOST}:443", login):
            self._json(407, {})
            return
        self._head(200, {})
        with self.server.context.wrap_socket(self.connection, server_side=True) as tunnel:
            self.server.vendor.finish_request(tunnel, self.client_address)


@pytest.fixture
def proxy(home):
    """It has a certificate for HOST, from the authority in `ca.pem`."""
    request = ["openssl", "req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    leaf = f"-CA ca.pem -CAkey ca.key -addext subjectAltName=DNS:{HOST} -addext basicConstraints=CA:FALSE"
    for more in ("-keyout ca.key -out ca.pem -subj /CN=ca", f"-keyout key.pem -out leaf.pem -subj /CN=leaf {leaf}"):
        subprocess.run([*request, *more.split()], cwd=home, check=True, capture_output=True)
    with StandIn(_Proxy, None) as server:
        server.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        server.context.load_cert_chain(home / "leaf.pem", home / "key.pem")
        os.environ["https_proxy"] = server.url.replace("//", f"//{LOGIN}@")
        yield server


@pytest.mark.parametrize("provider", ["claude", "codex"])
async def test_an_agent_goes_through_it_and_its_shell_never_sees_the_password(project, home, proxy, request, provider):
    if provider == "claude":
        proxy.vendor = request.getfixturevalue("anthropic")
        proxy.vendor.script(anthropic_api.tool("Bash", command="env"), anthropic_api.output(value="done"))
        os.environ.update(ANTHROPIC_BASE_URL=f"https://{HOST}", NODE_EXTRA_CA_CERTS=str(home / "ca.pem"))
    else:
        proxy.vendor = request.getfixturevalue("codex")
        proxy.vendor.script(openai_api.shell("env"), openai_api.output(value="done"))
        config = home / ".codex" / "config.toml"
        config.write_text(config.read_text().replace(proxy.vendor.url, f"https://{HOST}"))
        os.environ["CODEX_CA_CERTIFICATE"] = str(home / "ca.pem")
    step = f"return (await ctx.agent.detailed('Go.', schema=str, provider='{provider}', write=['**'])).value"

    result = await project.engine().run(source=source(step))

    assert (result.error, result.output) == (None, "done")
    seen = proxy.vendor.requests[-1].tool_results[-1]
    assert ("HOME=" in seen, "proxys-password" in seen) == (True, False)
