"""Reads a journal incrementally, and computes and verifies the checksum that ends each line."""

from __future__ import annotations

import re
import threading
from codecs import BOM_UTF8
from collections.abc import Iterator
from typing import cast
from zlib import crc32

from pydantic_core import from_json

from weft_engine.errors import JournalError
from weft_engine.journal.events import Event
from weft_engine.journal.records import Blob, Record, Request
from weft_engine.journal.state import EVENT_TYPES, FORMAT, RunState
from weft_engine.journal.store import RunStorage
from weft_engine.util.gc_pause import collector_paused
from weft_engine.util.json_data import Json, JsonObject
from weft_engine.values.requests import Shown

_CHECKSUM_FIELD = b',"crc":"%08x"}'
_CHECKSUM_SIZE = len(_CHECKSUM_FIELD % 0)
_STEP_FIELD = re.compile(rb'"step":(\d+),')


class _StepIndex:
    """The offsets of the journal's lines that mention each step. It is filled on demand, from any thread."""

    def __init__(self, storage: RunStorage) -> None:
        self._storage = storage
        self._offsets: dict[int, list[int]] = {}
        self._offset = 0
        self._position = 0
        self._lock = threading.Lock()

    def offsets_of(self, step: int, position: int) -> list[int]:
        """Return those of `step`, after indexing the events up to `position`. Later lines may yet be cut off."""
        with self._lock:
            for line in self._storage.lines(self._offset):
                if self._position >= position:
                    break
                for mentioned in set(_STEP_FIELD.findall(line)):
                    self._offsets.setdefault(int(mentioned), []).append(self._offset)
                self._offset += len(line)
                self._position += bool(text_of(line))
            return list(self._offsets.get(step, ()))


class Reader:
    """A run's state, kept up to date by reading only what has been appended."""

    def __init__(self, storage: RunStorage) -> None:
        self.storage = storage
        self.state = RunState(storage.id)
        self.stamp = (0, 0)
        self._offset = 0
        self._last_line = b""
        self._index = _StepIndex(storage)

    def refresh(self) -> bool:
        """Apply the events that were appended since the last call. Return True if the journal has changed."""
        stamp = self.storage.stamp()
        if stamp == self.stamp:
            return False
        if stamp[0] <= self.stamp[0] or self._was_rewritten():  # rewritten, not appended to
            self.state, self._offset, self._last_line = RunState(self.storage.id), 0, b""
            self._index = _StepIndex(self.storage)
        self._read()
        # The writer syncs in groups, and nobody may be told of an event that a power cut could undo.
        self.storage.sync()
        self.stamp = stamp
        return True

    def load(self, value: Json) -> Json:
        """Return a record's `content` or `value` as JSON, fetching it first if it is stored in a blob."""
        if isinstance(value, bytes):  # the line that began a step, which `_read` keeps in place of its content
            return from_json(value)["content"]
        return from_json(self.storage.get_blob(value.ref)) if isinstance(value, Blob) else value

    def shown(self, request: Request) -> Shown:
        """Return what a request shows besides its question."""
        return cast("Shown", self.load(request.shown))

    def events_of(self, record: Record) -> Iterator[Event]:
        """Yield a step's events from the file. They include what `RunState` does not keep, such as its transcript."""
        for offset in self._index.offsets_of(record.id, self.state.position):
            if (line := next(self.storage.lines(offset), b"")).endswith(b"\n"):
                event = from_json(text_of(line))
                if event.get("step") == record.id:
                    yield event

    def _was_rewritten(self) -> bool:
        """Return True if the last line read is no longer where it was, as when a journal was cut and has
        grown again.
        """
        last = self._last_line
        return bool(last) and next(self.storage.lines(self._offset - len(last)), None) != last

    @collector_paused()
    def _read(self) -> None:
        state, lines = self.state, self.storage.lines(self._offset)
        for line in lines:
            if not line.endswith(b"\n"):
                return  # torn by a crash, or still being written
            if not (text := text_of(line)):
                self._offset, self._last_line = self._offset + len(line), line
                continue
            try:
                event = from_json(text)
            except ValueError:
                if not any(rest.strip() for rest in lines):
                    return
                raise self._damaged("is not JSON") from None
            try:
                if (state.position == 0 or "format" in event) and event["format"] > FORMAT:
                    raise self._newer(f"is in journal format {event['format']}")
                position = event["n"]
                if not intact(text):
                    raise self._damaged("has changed since it was written")
                if position != state.position + 1:
                    raise self._damaged("is missing")
                if event["type"] not in EVENT_TYPES:  # the line is intact, so nobody must be told to cut it off
                    raise self._newer(f"has the event {event['type']!r:.80}")
                if event["type"] == "step.started" and isinstance(event.get("content"), dict):
                    event["content"] = text  # parsed again by `load`: it is seldom read, and takes most of the memory
                self._apply(event)
            except (AttributeError, KeyError, TypeError, ValueError):
                raise self._damaged("is not an event that fits there") from None
            self._offset, self._last_line = self._offset + len(line), line

    def _apply(self, event: Event) -> None:
        if "blobs" in event:
            cast("JsonObject", event).update({name: Blob(ref) for name, ref in event["blobs"].items()})
        self.state.apply(event)

    def _newer(self, sign: str) -> JournalError:
        return JournalError(
            f"Run {self.storage.id} {sign}, from a newer Weft; this one reads up to format {FORMAT}.",
            "Upgrade Weft to open it. If you have, restart the chat or `weft ui`.",
        )

    def _damaged(self, problem: str) -> JournalError:
        return JournalError(
            f"Run {self.storage.id} is damaged: line {self.state.position + 1} of its journal {problem}.",
            "Restore journal.jsonl from a backup, or cut it before that line to keep the earlier steps.",
        )


def text_of(line: bytes) -> bytes:
    """Strip what an editor may have put around a line: a byte order mark, spaces and any kind of line end."""
    return line.removeprefix(BOM_UTF8).strip()


def sealed(event: bytes) -> bytes:
    """Turn an event's JSON into a journal line, by adding a `crc` field and a newline."""
    body = event[:-1]
    return b"%b%b\n" % (body, _CHECKSUM_FIELD % crc32(body))


def intact(text: bytes) -> bool:
    """Return True if the checksum of `text`, a line without its line end, is correct."""
    return text[-_CHECKSUM_SIZE:] == _CHECKSUM_FIELD % crc32(text[:-_CHECKSUM_SIZE])
