"""Appends events to a journal. Each is written at once, and several can share one sync to disk."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import cast

from pydantic_core import to_json

from weft_engine.errors import JournalError, StepError
from weft_engine.journal.events import Event
from weft_engine.journal.memos import SavedFields, as_json
from weft_engine.journal.reader import Reader, sealed
from weft_engine.journal.records import Record
from weft_engine.journal.store import RunStorage
from weft_engine.util.clock import Clock
from weft_engine.util.json_data import JsonObject
from weft_engine.util.secrets import Scrubber

_LONGEST_LINE = 32 * 1024
_SMALLEST_BLOB = 4 * 1024
_BULKY_FIELDS = ("content", "value")
_TEXT_FIELDS = (*_BULKY_FIELDS, "error", "label", "memo", "phase", "problem", "question", "text")


class Journal(Reader):
    """The only writer of a run's journal, and also a reader of it. Whoever creates it must hold the run's lock."""

    def __init__(self, storage: RunStorage, clock: Clock | None = None, secrets: Scrubber | None = None) -> None:
        super().__init__(storage)
        self.clock = clock or Clock()
        self.listeners: list[Callable[[Event], object]] = []
        self.secrets = secrets or Scrubber()
        self._failure: JournalError | None = None
        self._read()
        self._torn = storage.stamp()[0] > self._offset
        self._synced = 0
        self._group: list[asyncio.Future[None]] = []

    def append(self, event: Event) -> int:
        """Write `event`, apply it to the state and return its position.

        The dict is changed and kept, so do not reuse it.
        """
        if self._failure:
            raise self._failure
        position = event["n"] = self.state.position + 1
        event["at"] = self.clock.now()
        line, fields = to_json(event), cast("JsonObject", event)
        if self.secrets.would_scrub(line):  # replies and reports are made from the journal, so this covers them too
            fields.update({name: self.secrets.scrub(fields[name]) for name in _TEXT_FIELDS if name in fields})
            line = to_json(event)
        try:
            if len(line) > _LONGEST_LINE:
                line = self._spill(fields)
            if self._torn:
                self.storage.truncate(self._offset)
                self._torn = False
            self.storage.append(sealed(line))
        except JournalError as error:
            self._failure = error  # half a line may be there, and nothing may follow it
            raise
        self._apply(event)
        for listener in self.listeners:
            listener(event)
        return position

    def save_memo(self, record: Record, *memos: SavedFields) -> None:
        """Add the fields that were given to `memos` to the memo of `record`."""
        self.append({"type": "step.noted", "step": record.id, "memo": as_json(*memos)})

    def put_blob(self, content: bytes, what: str) -> str:
        """Store bytes that must stay exact, such as a patch. They cannot be masked, so a secret in them is an error."""
        if self.secrets.found_in(content):
            raise StepError(
                f"{what} contains a secret, and was refused.",
                "Keep secrets out of the files that are changed.",
                code="denied",
            )
        return self.storage.put_blob(content)

    def sync(self) -> None:
        """Block until every appended event is on disk. After a failed write or sync, this always raises."""
        if self._failure:
            raise self._failure
        if self._synced < self.state.position:
            try:
                self.storage.sync()
            except JournalError as error:
                self._failure = error  # a second sync may succeed although the data is gone
                raise
            self._synced = self.state.position

    async def durable(self) -> None:
        """Wait until all that was appended is on disk. Callers of one loop turn share one sync."""
        if self._synced < self.state.position:
            loop = asyncio.get_running_loop()
            if not self._group:
                loop.call_soon(self._sync_group)
            self._group.append(waiter := loop.create_future())
            await waiter

    def _sync_group(self) -> None:
        group, self._group = self._group, []
        waiters = [waiter for waiter in group if not waiter.done()]
        try:
            self.sync()
        except JournalError as error:
            for waiter in waiters:
                waiter.set_exception(error)
        else:
            for waiter in waiters:
                waiter.set_result(None)

    def _spill(self, event: JsonObject) -> bytes:
        """Move the event's large fields into blobs, and return the JSON of what is left."""
        for name in _BULKY_FIELDS:
            if len(content := to_json(event.get(name))) > _SMALLEST_BLOB:
                event.setdefault("blobs", {})[name] = self.storage.put_blob(content)
                del event[name]
        return to_json(event)


def copy_run(original: RunStorage, copy: RunStorage) -> None:
    """Copy the journal and blobs of `original` into the empty run `copy`."""
    lines = [line for line in original.lines(0) if line.endswith(b"\n")]
    for ref in original.blob_refs():
        copy.put_blob(original.get_blob(ref))
    copy.append(b"".join(lines))
