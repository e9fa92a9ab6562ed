import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.isolation import NOWHERE, scratch_environment
from tests.support.project import source


def test_a_runner_sees_only_the_scratch_environment(chat, home):
    output = chat.run(source("return (await ctx.exec(['env'])).stdout"))["output"]
    seen = dict(line.split("=", 1) for line in output.splitlines())
    vendors = {
        name: value for name, value in seen.items() if name.startswith(("ANTHROPIC", "CLAUDE", "OPENAI", "CODEX"))
    }
    assert vendors.items() <= scratch_environment(home).items()
    assert seen["HOME"] == str(home)
    assert seen["ANTHROPIC_BASE_URL"].startswith("http://127.0.0.1:")


def test_the_default_endpoint_refuses_connections_and_no_server_can_take_it():
    address = ("127.0.0.1", int(NOWHERE.rpartition(":")[2]))
    with pytest.raises(OSError, match="in use"):
        socket.create_server(address)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(address, timeout=5)


def test_the_suite_drops_the_credentials_of_whoever_runs_it():
    planted = {**os.environ, "ANTHROPIC_AUTH_TOKEN": "planted", "OPENAI_API_KEY": "planted", "HOME": "/planted"}
    probe = "import os, tests.conftest; print(dict(os.environ))"
    root = Path(__file__).parent.parent
    seen = subprocess.run(
        [sys.executable, "-c", probe], cwd=root, env=planted, capture_output=True, text=True, check=True
    )
    assert "dummy-key" in seen.stdout
    assert "planted" not in seen.stdout
