"""Saves a conversation on disk, since the endpoint keeps none and an interrupted step must not pay for it again.

Messages are in Chat Completions form whichever API they came through, so either API can continue them.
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
    """The messages of the conversation `session`, or of a new one if that is not on disk. They are kept for 30 days."""

    def __init__(self, session: str | None) -> None:
        self.messages = _read(conversation_file(Path(session).name)) if session else []
        self.id = Path(session).name if session and self.messages else str(uuid.uuid4())
        self._path = conversation_file(self.id)

    def add(self, message: JsonObject) -> None:
        """Append a message, in memory and on disk."""
        self.messages.append(message)
        with self._path.open("a", encoding="utf-8") as file:
            file.write(f"\n{json.dumps(message)}")  # the newline comes first, in case a crash cut the last line short

    def fork(self, session: str | None) -> bool:
        """Begin as a copy of the conversation `session`. Return False if that is not on disk."""
        self.messages = History(session).messages
        if self.messages:
            self._path.write_text("\n".join(map(json.dumps, self.messages)), encoding="utf-8")
        return bool(self.messages)

    def unanswered(self) -> list[str]:
        """Return the ids of tool calls that an interruption left without a result. The API requires those first."""
        answered = set()
        for message in reversed(self.messages):
            if message["role"] != "tool":
                return [call["id"] for call in message.get("tool_calls", ()) if call["id"] not in answered]
            answered.add(message["tool_call_id"])
        return []


def conversation_file(name: str) -> Path:
    """Return the path at which to keep something about a conversation, for 30 days after it was last written."""
    return _prepared(state_directory() / "conversations") / f"{name}.jsonl"


def _read(path: Path) -> list[JsonObject]:
    messages = []
    for line in path.read_bytes().splitlines() if path.is_file() else ():
        with suppress(ValueError):
            messages.append(json.loads(line))
    return messages


@cache
def _prepared(directory: Path) -> Path:
    """Create the folder and delete its expired conversations, once for each process."""
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    for path in directory.glob("*.jsonl"):
        with suppress(OSError):
            if path.stat().st_mtime < time.time() - _KEPT_SECONDS:
                path.unlink()
    return directory
