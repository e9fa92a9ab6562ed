"""Starts the Weft that came with this plugin: `python3 -I start.py CLIENT [ARGUMENT...]`.

With no arguments it serves MCP, and with any it is the `weft` command. First it installs the files around it, with uv,
into an environment outside the plugin's folder, which a client deletes at an update while runs may still be going.

That can take minutes, and a client waits a second or two. So this script answers the opening requests itself, from
`handshake.json`, and holds all others until the server is up. It needs only the standard library of Python 3.9.
"""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
import queue
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NoReturn

ROOT = Path(__file__).resolve().parent.parent
_INSTALL = "--install-only"
# A client that is started from a desktop has a shorter PATH than a shell.
_UV_FOLDERS = ("~/.local/bin", "~/.cargo/bin", "/opt/homebrew/bin", "/usr/local/bin")
_INTERNAL_ERROR, _NO_SUCH_METHOD = -32603, -32601

Message = dict[str, Any]


class InstallError(Exception):
    """Weft could not be installed. The message says why, and what to do."""


class Environment:
    """The virtual environment for one client's copy of the plugin. A stamp in it says which files it was made from."""

    def __init__(self, client: str) -> None:
        self.client = client
        self.folder = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share", "weft/plugin", client)
        self.server = str(self.folder / "venv/bin/weft-mcp")
        self._python, self._stamp = self.folder / "venv/bin/python", self.folder / "venv/installed-from"
        self._log = self.folder / "install.log"

    def is_current(self) -> bool:
        """Whether it has a Python, and this plugin's code."""
        return self._python.exists() and self._stamp.exists() and self._stamp.read_text() == _digest()

    def prepare(self) -> None:
        """Bring it up to date, or raise `InstallError`. The work goes on if the chat is closed."""
        if self.is_current():
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        with self._log.open("a+", errors="replace") as log:
            start = log.tell()
            argv = [sys.executable, "-I", __file__, self.client, _INSTALL]
            done = subprocess.run(argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)
            if done.returncode:
                log.seek(start)
                said = log.read().strip()[-1500:]
                raise InstallError(f"Weft's plugin could not be installed. Mend this, then start a new chat:\n{said}")

    def install(self) -> None:
        """Run uv, unless another chat does so first. Exit if that fails."""
        folders = [os.environ.get("PATH", os.defpath), *map(os.path.expanduser, _UV_FOLDERS)]
        uv = shutil.which("uv", path=os.pathsep.join(folders))
        if uv is None:
            sys.exit("uv was not found. See https://docs.astral.sh/uv/ for how to install it.")
        with (self.folder / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if self.is_current():
                return
            digest = _digest()
            self._stamp.unlink(missing_ok=True)
            create = [uv, "venv", "--clear", "--python", ">=3.11", str(self.folder / "venv")]
            # By its path, since the name on an index may be someone else's.
            fill = [uv, "pip", "install", "--python", str(self._python), "--reinstall-package", "weft-mcp", str(ROOT)]
            for argv in [fill] if self._python.exists() else [create, fill]:
                # Not in the user's project, whose uv.toml could name another index.
                if code := subprocess.run(argv, cwd=ROOT).returncode:
                    sys.exit(code)
            self._stamp.write_text(digest)


def _digest() -> str:
    digest = hashlib.sha256()
    for path in sorted([ROOT / "pyproject.toml", *ROOT.glob("weft_*/**/*")]):
        if path.is_file() and "__pycache__" not in path.parts:
            digest.update(os.fsencode(path.relative_to(ROOT)) + b"\0" + path.read_bytes())
    return digest.hexdigest()


class Relay:
    """Stands between the client and the server. With no `environment`, it is a server that offers nothing."""

    def __init__(self, environment: Environment | None) -> None:
        self._environment = environment
        self._recorded: Message = json.loads((ROOT / "plugin/handshake.json").read_bytes())
        self._waiting: queue.SimpleQueue[tuple[Message, bytes]] = queue.SimpleQueue()
        self._answered: dict[object, str] = {}  # the method of each request whose reply from the server is not needed
        self._subscription: Message = {}
        self._cancelled: list[object] = []
        self._is_up = False
        self._output = threading.Lock()

    def serve(self) -> NoReturn:
        """Read from the client until it hangs up. The server then finds its own input closed, and ends too."""
        threading.Thread(target=self._deliver, daemon=True).start()
        for line in sys.stdin.buffer:
            with suppress(ValueError):
                if isinstance(message := json.loads(line), dict):
                    self._receive(message, line)
        os._exit(0)

    def _receive(self, message: Message, line: bytes) -> None:
        method, params = message.get("method", ""), message.get("params") or {}
        if method == "notifications/cancelled" and not self._is_up:
            self._cancelled.append(params.get("requestId"))  # a run that nobody wants any more must not start
        if method == "subscriptions/listen":
            self._subscription = {"_meta": {"io.modelcontextprotocol/subscriptionId": message.get("id")}}
            self._notify("notifications/subscriptions/acknowledged", notifications={"promptsListChanged": True})
        elif method == "ping" and not self._is_up:
            self._reply(message, result={})
        elif method not in self._recorded["results"]:
            self._waiting.put((message, line))
        else:
            self._reply(message, result=self._recorded_result(method, params))
            if method in ("initialize", "prompts/list"):
                self._answered[message.get("id")] = method
                self._waiting.put((message, line))

    def _recorded_result(self, method: str, params: Message) -> Message:
        result: Message = dict(self._recorded["results"][method])
        if method == "initialize" and params.get("protocolVersion") in self._recorded["versions"]:
            result["protocolVersion"] = params["protocolVersion"]
        if self._environment is None:
            result.pop("instructions", None)
            result |= {"tools": []} if method == "tools/list" else {}
        return result

    def _deliver(self) -> None:
        if self._environment is None:
            self._refuse(_NO_SUCH_METHOD, 'Use the server "weft" that `weft init` registered.')
        try:
            self._environment.prepare()
            server = subprocess.Popen([self._environment.server], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        except (InstallError, OSError) as error:
            self._refuse(_INTERNAL_ERROR, str(error))
        assert server.stdin is not None
        threading.Thread(target=self._pass_back, args=[server.stdout], daemon=True).start()
        self._is_up = True
        while True:
            message, line = self._waiting.get()
            if "method" not in message or "id" not in message or message["id"] not in self._cancelled:
                server.stdin.write(line)
                server.stdin.flush()

    def _pass_back(self, replies: IO[bytes]) -> NoReturn:
        try:
            for line in replies:
                method = self._answered.pop(json.loads(line).get("id"), None) if self._answered else None
                if method is None:
                    self._send(line)
                elif method == "prompts/list":  # the client was given none, and can now have the project's workflows
                    self._recorded["results"].pop(method, None)
                    self._notify("notifications/prompts/list_changed")
        finally:
            os._exit(1)  # so that the client sees that its server has gone

    def _refuse(self, code: int, why: str) -> NoReturn:
        while True:
            message, _ = self._waiting.get()
            if "id" in message and message["id"] not in self._answered:
                self._reply(message, error={"code": code, "message": why})

    def _reply(self, request: Message, **outcome: Message) -> None:
        self._send(json.dumps({"jsonrpc": "2.0", "id": request.get("id"), **outcome}).encode() + b"\n")

    def _notify(self, method: str, **params: Message) -> None:
        self._send(
            json.dumps({"jsonrpc": "2.0", "method": method, "params": params | self._subscription}).encode() + b"\n"
        )

    def _send(self, line: bytes) -> None:
        with self._output:
            sys.stdout.buffer.write(line)
            sys.stdout.buffer.flush()


def _registered_with_claude() -> bool:
    """Whether Claude Code also starts Weft by an entry of `weft init`. In Codex, such an entry wins by its name."""
    state = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home(), ".claude.json")
    with suppress(OSError, ValueError, LookupError, TypeError):
        return bool(shutil.which(json.loads(state.read_bytes())["mcpServers"]["weft"]["command"]))
    return False


def main(client: str = "", *arguments: str) -> None:
    """Serve MCP to `client`, or run `weft` with `arguments` in that client's environment."""
    if client not in ("claude", "codex"):
        sys.exit("Usage: python3 -I start.py claude|codex [ARGUMENT...]")
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    environment = Environment(client)
    if arguments == (_INSTALL,):
        environment.install()
    elif not arguments:
        Relay(None if client == "claude" and _registered_with_claude() else environment).serve()
    else:
        try:
            environment.prepare()
            os.execv(environment.server, [environment.server, *arguments])
        except (InstallError, OSError) as error:
            sys.exit(str(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
