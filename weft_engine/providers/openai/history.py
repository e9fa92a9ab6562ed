"""A conversation on disk. The endpoint keeps none, and an interrupted step must not pay for it again.

Messages are in the form of Chat Completions whichever API they came through, so either can go on with them.
"""

from __future__ import annotations

import json
import time
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path

from weft_engine.config.places import state_directory
from weft_engine.util.json_data import JsonObject

_KEPT_SECONDS = 30 * 24 * 3600


class History:
    def __init__(self, session: str | None) -> None:
        directory = _prepared(state_directory() / "conversations")
        self.messages = _read(directory / f"{Path(session).name}.jsonl") if session else []
        self.id = Path(session).name if session and self.messages else str(uuid.uuid4())
        self._path = directory / f"{self.id}.jsonl"

    def add(self, message: JsonObject) -> None:
        self.messages.append(message)
        with self._path.open("a", encoding="utf-8") as file:
            file.write(f"\n{json.dumps(message)}")  # the line before may have been cut short

    def unanswered(self) -> list[str]:
        """The calls that an interruption left without a result. The API takes nothing else until they have one."""
        answered = set()
        for message in reversed(self.messages):
            if message["role"] != "tool":
                return [call["id"] for call in message.get("tool_calls", ()) if call["id"] not in answered]
            answered.add(message["tool_call_id"])
        return []


def _read(path: Path) -> list[JsonObject]:
    messages = []
    for line in path.read_bytes().splitlines() if path.is_file() else ():
        with suppress(ValueError):
            messages.append(json.loads(line))
    return messages


@cache
def _prepared(directory: Path) -> Path:
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    for path in directory.glob("*.jsonl"):
        with suppress(OSError):
            if path.stat().st_mtime < time.time() - _KEPT_SECONDS:
                path.unlink()
    return directory
