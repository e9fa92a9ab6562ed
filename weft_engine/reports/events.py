"""Reading raw events from a journal's file, for the few things that its folded state does not keep."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from pydantic_core import from_json

from weft_engine.journal.reader import Reader, text_of
from weft_engine.journal.store import RunStorage
from weft_engine.util.json_data import Json


class Tail:
    """The lines of a journal that follow the position `after`, as far as `reader` has checked them.

    Each line is read once. Iterating again continues where the last iteration stopped.
    """

    def __init__(self, reader: Reader, after: int = 0) -> None:
        self._reader = reader
        self._after = after
        self._position = 0
        self._offset = 0

    def __iter__(self) -> Iterator[tuple[int, bytes]]:
        """Yield each position with its line."""
        if self._position >= self._reader.state.position:
            return
        for line in self._reader.storage.lines(self._offset):
            if self._position >= self._reader.state.position:
                return
            self._offset += len(line)
            if text := text_of(line):
                self._position += 1
                if self._position > self._after:
                    yield self._position, text


def input_of(run: RunStorage) -> Json:
    """A run's input, for which only the first line of its journal is read."""
    created = from_json(next(filter(None, map(text_of, run.lines(0))), b""))
    ref = created.get("blobs", {}).get("content")
    return from_json(run.get_blob(ref)) if ref else created.get("content")


def event_times(reader: Reader, positions: Sequence[int]) -> list[float]:
    """The times of the events at these positions."""
    wanted = set(positions)
    return [from_json(line)["at"] for position, line in Tail(reader) if position in wanted] if wanted else []
