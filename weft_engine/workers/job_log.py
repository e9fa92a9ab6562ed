"""A worker's side of one job's keys in the store: it writes the log, and reads the orders."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from weft_engine.workers.connections import Store, persist
from weft_engine.workers.messages import BATCH, ORDERS, Answered, Charged, Entry, Orders

_FIRST_POLL = 0.005
_LONGEST_POLL = 0.5


class JobLog:
    """The log of the job in the store's `folder`. `announce` is called with its length after each new batch."""

    def __init__(self, store: Store, folder: str, announce: Callable[[int], None]) -> None:
        self.store = store
        self.folder = folder
        self.orders = Orders()
        self.on_orders: Callable[[], None] = lambda: None
        self.length = 0
        self._announce = announce
        self._unwritten: list[Entry] = []
        # The batch that is being written. It never changes, since the runner may have read it.
        self._batch: list[Entry] | None = None
        self._turn = asyncio.Lock()
        self._added = asyncio.Event()
        self._poll_soon = asyncio.Event()
        self._reached_at = time.monotonic()

    @property
    def silence(self) -> float:
        """The seconds since the store last answered."""
        return time.monotonic() - self._reached_at

    def add(self, entry: Entry) -> None:
        """Add an entry, which is written in the background."""
        self._unwritten.append(entry)
        self._added.set()

    async def write(self, *entries: Entry) -> None:
        """Add `entries`, and return once the whole log is in the store. An empty batch is a sign of life."""
        self._unwritten += entries
        async with self._turn:
            while self._batch is not None or self._unwritten or self.orders.expected > self.length:
                if self._batch is None:
                    self._batch, self._unwritten = self._unwritten, []
                await self.put(f"log-{self.length}", BATCH.dump_json(self._batch))
                if any(isinstance(entry, Charged | Answered) for entry in self._batch):
                    self._poll_soon.set()
                self._batch, self.length = None, self.length + 1
                if self.length > 1:  # the claim can wait for the next heartbeat
                    self._announce(self.length)

    async def get(self, name: str) -> bytes | None:
        """Read a key in the job's folder, waiting for the store if need be."""
        found = await persist(partial(self.store.get, f"{self.folder}/{name}"))
        self._reached_at = time.monotonic()
        return found

    async def put(self, name: str, content: bytes | Path) -> None:
        """Write a key in the job's folder, waiting for the store if need be."""
        await persist(partial(self.store.put, f"{self.folder}/{name}", content))

    async def read_orders(self) -> None:
        """Bring `orders` up to date."""
        if (content := await self.get("orders")) and (orders := ORDERS.validate_json(content)) != self.orders:
            self.orders = orders
            self._added.set()  # the runner may want a sign of life
            self.on_orders()

    async def keep_writing(self) -> None:
        """Write each entry that is added, until cancelled."""
        while True:
            await self._added.wait()
            self._added.clear()
            await self.write()

    async def until_closed(self) -> None:
        """Keep reading the orders, and return once they are closed.

        The runner replies to a charge and to an answer at once, so after those the orders are read more often.
        """
        pause = _LONGEST_POLL
        while not self.orders.closed:
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._poll_soon.wait()
            pause = _FIRST_POLL if self._poll_soon.is_set() else min(pause * 1.5, _LONGEST_POLL)
            self._poll_soon.clear()
            await self.read_orders()
