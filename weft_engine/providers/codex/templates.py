"""Starts the threads of a fan-out as copies of one template, so that they share a prompt cache key and a prefix.

Codex has no setting for the key. It sends a thread's session id, which it reads from the first line of the thread's
file (its *rollout*) on a resume. A fork gets a new one, unless it is ephemeral, and that could not be continued after a
crash. So Codex writes the rollout of a thread that has no turn, and each agent resumes a copy of it under a new
thread id. At the first turn, Codex appends whatever differs for that agent, such as its folder and permissions.
"""

from __future__ import annotations

import asyncio
import json
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

from weft_engine.util.json_data import JsonObject

# Sends a request to the server, and returns its reply.
Call = Callable[..., Awaitable[JsonObject]]

# It ends the developer messages that begin a request, which is where the API looks for a cache entry.
_OPENING = "Your task follows."


@dataclass(frozen=True)
class _Rollout:
    path: Path
    # The first line, which names the thread and its session, and then the other lines.
    head: JsonObject
    rest: bytes

    def copy(self, cwd: str) -> tuple[str, Path]:
        """Write it as a new thread's rollout, and return that thread's id and file."""
        source = self.head["payload"]["id"]
        thread = source[:19] + str(uuid.uuid4())[19:]  # Codex's ids begin with their time
        payload = self.head["payload"] | {"id": thread, "cwd": cwd, "runtime_workspace_roots": [cwd]}
        path = self.path.with_name(self.path.name.replace(source, thread))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(mode=0o600, exist_ok=False)
        path.write_bytes(json.dumps(self.head | {"payload": payload}).encode() + b"\n" + self.rest)
        return thread, path


class Templates:
    """The templates of one server's threads. Making one calls no model."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._rollouts: dict[str, _Rollout] = {}
        self._locks: dict[str, asyncio.Lock] = {}

    async def open(self, name: str, template: JsonObject, options: JsonObject) -> JsonObject:
        """Open a thread with `options`, and return Codex's reply. `template` starts the first thread of that `name`."""
        async with self._locks.setdefault(name, asyncio.Lock()):
            if name not in self._rollouts:
                self._rollouts[name] = await _make(self._call, template)
        thread, path = self._rollouts[name].copy(options["cwd"])
        return await self._call("thread/resume", threadId=thread, path=str(path), excludeTurns=True, **options)


async def add_message(call: Call, thread: str, role: str, text: str) -> None:
    """Add a message to a thread without starting a turn."""
    message = {"type": "message", "role": role, "content": [{"type": "input_text", "text": text}]}
    await call("thread/inject_items", threadId=thread, items=[message])


async def _make(call: Call, options: JsonObject) -> _Rollout:
    thread = (await call("thread/start", **options))["thread"]
    await add_message(call, thread["id"], "user", _OPENING)  # Codex writes the file only now
    path = Path(thread["path"])
    head, _, rest = (await asyncio.to_thread(path.read_bytes)).partition(b"\n")
    await call("thread/delete", threadId=thread["id"])
    return _Rollout(path, json.loads(head), rest)
