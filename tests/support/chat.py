"""An MCP client that talks to the real server over stdio, as a chat would."""

import json
import os
import queue
import subprocess
import sys
import threading
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import ClassVar

from jsonschema import Draft202012Validator

from tests.support.fork_server import python

SERVER = str(Path(sys.executable).with_name("weft-mcp"))
NO_ROOTS = {"error": {"code": -32601, "message": "Method not found"}}


class Refused(Exception):
    """An `isError` result. Its text is all that a model sees."""


class Gone(Exception):
    """The server ended before it replied."""


class Chat:
    # By tool, a validator for its output schema. Every server lists the same, so only the first is asked.
    _outputs: ClassVar = {}

    def __init__(self, cwd, client="tests", env=None, under=(), roots=None):
        self.roots = roots
        environment = {name: value for name, value in {**os.environ, **(env or {})}.items() if value is not None}
        argv = [*under, SERVER] if under else python(SERVER)
        self.server = subprocess.Popen(argv, cwd=cwd, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.notifications = []
        self._ids = count(1)
        self._replies = {}
        self._gone = False
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": client, "version": "1"}}
        self.hello = self.request("initialize", **hello | ({"capabilities": {"roots": {}}} if roots else {}))
        self._send({"method": "notifications/initialized"})
        for tool in () if self._outputs else self.request("tools/list")["tools"]:
            self._outputs[tool["name"]] = Draft202012Validator(tool["outputSchema"] | {"additionalProperties": False})

    def request(self, method, **params):
        number = next(self._ids)
        self._replies[number] = queue.Queue()
        self._send({"id": number, "method": method, "params": params})
        reply = None if self._gone else self._replies[number].get(timeout=90)
        if reply is None:
            raise Gone
        assert "error" not in reply, reply
        return reply["result"]

    def call(self, tool, **arguments):
        result = self.request("tools/call", name=f"weft.{tool}", arguments=arguments, _meta={"progressToken": tool})
        if result.get("isError"):
            raise Refused(result["content"][0]["text"])
        self._outputs[f"weft.{tool}"].validate(result["structuredContent"])
        return result["structuredContent"]

    def run(self, source=None, **arguments):
        return self.call("run", source=source, **arguments)

    def answer(self, reply, answer, **arguments):
        """Answer the first request that is pending in `reply`."""
        arguments.setdefault("request_id", reply["pending"][0]["id"])
        return self.call("answer", run_id=reply["run_id"], answer=answer, **arguments)

    def on(self, reply, tool, **arguments):
        return self.call(tool, run_id=reply["run_id"], **arguments)

    def report(self, reply, **arguments):
        pages, offset = [], 0
        while offset is not None:
            page = self.on(reply, "report", offset=offset, **arguments)
            pages.append(page["text"])
            offset = page["next_offset"]
        return "".join(pages)

    def close(self):
        self.server.kill()
        self.server.wait()
        self._reader.join()
        with suppress(BrokenPipeError):  # it was killed before it had read a call
            self.server.stdin.close()
        self.server.stdout.close()

    def _send(self, message):
        self.server.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.server.stdin.flush()

    def _read(self):
        for line in filter(lambda line: line.endswith(b"\n"), self.server.stdout):
            message = json.loads(line)
            if message.get("method") == "roots/list":
                found = {"result": {"roots": [{"uri": uri} for uri in self.roots or ()]}}
                self._send({"id": message["id"], **(found if self.roots else NO_ROOTS)})
            elif "id" in message:
                self._replies[message["id"]].put(message)
            else:
                self.notifications.append(message)
        self._gone = True
        for waiting in list(self._replies.values()):
            waiting.put(None)
