"""The only environment that Weft and the vendor binaries ever see in a test."""

import atexit
import os
import shutil
import socket
import sys
import tempfile
from pathlib import Path

# This process holds the port and never listens on it, so nothing else can. A vendor binary that a test forgot to give
# a stand-in is refused there.
_RESERVED = socket.socket()
_RESERVED.bind(("127.0.0.1", 0))
atexit.register(_RESERVED.close)
NOWHERE = f"http://127.0.0.1:{_RESERVED.getsockname()[1]}"
# Weft finds these programs on PATH. Only the tests that ask for one have it.
# Pytest's workers start with a PATH that already lacks them, so they are told of the first one.
_FIRST_PATH = os.environ.setdefault("WEFT_TEST_FIRST_PATH", os.environ.get("PATH", os.defpath))
REAL_AGENTS = {name: shutil.which(name, path=_FIRST_PATH) for name in ("gemini", "opencode", "cursor", "code")}


def _without_agents(folder):
    if not any(Path(folder, name).exists() for name in REAL_AGENTS):
        return folder
    atexit.register(shutil.rmtree, links := tempfile.mkdtemp(prefix="path-"), ignore_errors=True)
    for entry in Path(folder).absolute().iterdir():
        if entry.name not in REAL_AGENTS:
            Path(links, entry.name).symlink_to(entry)
    return links


_PATH = os.pathsep.join(map(_without_agents, os.environ.get("PATH", os.defpath).split(os.pathsep)))
_KEPT_PREFIXES = ("PYTEST_", "WEFT_TEST_")


def scratch_environment(home):
    return {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{_PATH}",
        "HOME": str(home),
        "LANG": "C.UTF-8",
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_AUTHOR_NAME": "Test",
        "GIT_AUTHOR_EMAIL": "test@example.com",
        "GIT_COMMITTER_NAME": "Test",
        "GIT_COMMITTER_EMAIL": "test@example.com",
        "CLAUDE_CONFIG_DIR": str(Path(home, ".claude")),
        "ANTHROPIC_API_KEY": "dummy-key",
        "ANTHROPIC_BASE_URL": NOWHERE,
        "CODEX_HOME": str(Path(home, ".codex")),
        "OPENAI_BASE_URL": NOWHERE,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "DISABLE_TELEMETRY": "1",
        "DISABLE_AUTOUPDATER": "1",
    }


def isolate(home):
    """Replace this process's environment, and with it that of all that it starts."""
    kept = {name: value for name, value in os.environ.items() if name.startswith(_KEPT_PREFIXES)}
    os.environ.clear()
    os.environ.update(kept | scratch_environment(home))
