"""What all of one user's runs on this machine share: the places for agents, and the vendors' usage limits.

There is no daemon. One small file, the *ledger*, says how many places each execution holds and wants, and each edits
it under a lock. A free place goes to the one that holds the fewest, and among those to the one that got a place
longest ago. An execution also holds a lock of its own while it is in the ledger, so the others can tell when it has
been killed, and strike it out.
"""

from __future__ import annotations

import asyncio
import heapq
import json
import os
import secrets
import time
from collections import deque
from contextlib import suppress
from dataclasses import astuple, dataclass
from pathlib import Path

from weft_engine.config.places import state_directory
from weft_engine.util.disk import replace_file, try_lock
from weft_engine.util.threads import Lock
from weft_engine.values.budgets import PlanUsage, PlanWindow

_LEDGER = "ledger.json"
_POLL = 0.1
_LEDGER_BUSY = 0.003
# For this long after places were dealt, one that is given back may go straight to the same run's next agent.
_DEAL_LASTS = 0.05
_LIVENESS_INTERVAL = 0.5
# No place is kept for an execution that has not asked for this long, since its process may be suspended.
_SILENT = 3.0


@dataclass
class _Entry:
    """One execution in the ledger. The times are when it last got a place, last asked, and was last seen alive."""

    held: int
    wanted: int
    served: float
    asked: float
    alive: float


class MachinePlaces:
    """The share of the `limit` places that one execution of a run has. The ledger is in `folder`."""

    def __init__(self, folder: Path, limit: int, run_id: str) -> None:
        self._folder = folder
        self._limit = limit
        self._name = f"{run_id}.{secrets.token_hex(4)}"  # a copied repository has the same run ids
        self._presence = Lock(folder / f"{self._name}.lock")
        self._held = 0
        # Places that were given back, and that the ledger still counts as this execution's.
        self._spare = 0
        self._dealt_until = 0.0
        self._served = 0.0
        self._queue: deque[asyncio.Future[None]] = deque()
        self._timer: asyncio.Handle | None = None

    async def acquire(self) -> None:
        """Wait for a place."""
        if self._spare and not self._queue and time.monotonic() < self._dealt_until:
            self._spare, self._held = self._spare - 1, self._held + 1
            return
        turn = asyncio.get_running_loop().create_future()
        self._queue.append(turn)
        if len(self._queue) == 1:
            self._settle()
        else:
            self._settle_in(0)  # once for all that come together
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.release()
            raise

    def release(self) -> None:
        """Give a place back."""
        self._spare, self._held = self._spare + 1, self._held - 1
        if self._queue:
            self._settle_in(0)  # once for all agents that end together, and with those that follow them
        elif self._timer is None:
            self._settle_in(max(0, self._dealt_until - time.monotonic()))

    def close(self) -> None:
        """Leave the ledger."""
        if self._timer:
            self._timer.cancel()
        if self._presence.held:
            with suppress(OSError):
                (self._folder / f"{self._name}.lock").unlink()
            self._presence.release()

    def _settle_in(self, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(seconds, self._settle)

    def _settle(self) -> None:
        """Tell the ledger what this execution holds and wants, and let in as many agents as it may have."""
        if self._timer:
            self._timer.cancel()
        self._timer, self._spare, self._dealt_until = None, 0, time.monotonic() + _DEAL_LASTS
        self._queue = deque(turn for turn in self._queue if not turn.done())
        try:
            granted = self._claim(len(self._queue))
        except OSError:  # a full or read-only disk must not stop the run for ever: its own limit still holds
            granted = len(self._queue)
        if granted is None:
            self._settle_in(_LEDGER_BUSY)
            return
        self._held += granted
        for _ in range(granted):
            self._queue.popleft().set_result(None)
        if self._queue:
            self._settle_in(_POLL)

    def _claim(self, wanted: int) -> int | None:
        """Return how many more places are this execution's, or `None` if someone else has the ledger just now."""
        if not self._presence.held:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._presence.try_acquire()
        if (ledger := try_lock(self._folder / _LEDGER)) is None:
            return None
        try:
            now, size = time.time(), os.fstat(ledger).st_size
            entries = _parse(os.pread(ledger, size, 0))
            mine = entries[self._name] = _Entry(self._held, wanted, self._served, now, now)
            entries = {name: entry for name, entry in entries.items() if self._is_alive(name, entry, now)}
            if granted := _share_of(mine, list(entries.values()), self._limit, now):
                mine.held, mine.wanted = mine.held + granted, wanted - granted
                mine.served = self._served = now
            # One write that covers all of the old text, so that no kill leaves a mixture.
            text = json.dumps({name: list(vars(entry).values()) for name, entry in entries.items()})
            os.pwrite(ledger, text.encode().ljust(size), 0)
            return granted
        finally:
            os.close(ledger)

    def _is_alive(self, name: str, entry: _Entry, now: float) -> bool:
        if name == self._name:
            return True
        file = self._folder / f"{name}.lock"
        if abs(now - entry.alive) < _LIVENESS_INTERVAL:
            return file.exists() if entry.held or entry.wanted else True
        entry.alive = now
        if (descriptor := try_lock(file)) is not None:
            file.unlink(missing_ok=True)
            os.close(descriptor)
        return descriptor is None


def machine_folder() -> Path:
    """Return the folder of all that this user's runs share."""
    return state_directory() / "machine"


def queued_agents(run_id: str) -> int:
    """Return how many agents of a run are waiting for a place just now."""
    with suppress(OSError):
        entries = _parse((machine_folder() / _LEDGER).read_bytes())
        recent = (item for item in entries.items() if time.time() - item[1].asked < _SILENT)
        return sum(entry.wanted for name, entry in recent if name.startswith(f"{run_id}."))
    return 0


def _parse(content: bytes) -> dict[str, _Entry]:
    """Read the ledger. After a power cut it may be anything, and then nobody in it is alive."""
    with suppress(ValueError, TypeError, AttributeError):
        return {name: _Entry(*fields) for name, fields in json.loads(content).items() if "/" not in name}
    return {}


def _share_of(mine: _Entry, entries: list[_Entry], limit: int, now: float) -> int:
    """Deal the free places one by one, each to whoever then has the fewest. Return how many `mine` gets."""
    waiting = [entry for entry in entries if entry.wanted and abs(now - entry.asked) < _SILENT]
    turns = [(entry.held, entry.served, number) for number, entry in enumerate(waiting)]
    heapq.heapify(turns)
    free, share = limit - sum(entry.held for entry in entries), 0
    while turns and free > 0:
        held, _, number = heapq.heappop(turns)
        entry, free = waiting[number], free - 1
        share += entry is mine
        if held + 1 < entry.held + entry.wanted:
            heapq.heappush(turns, (held + 1, now, number))
    return share


@dataclass(frozen=True)
class UsageLimit:
    """A vendor's refusal, with its message, which a run met at the time `since`."""

    since: float
    until: float
    text: str


@dataclass(frozen=True)
class PlanReport:
    """Where a subscription stood at the time `heard_at`."""

    heard_at: float
    plan: PlanUsage


class SharedLimit:
    """The latest usage limit that any run has met on one account, and the latest report of its plan.

    Failing to share them costs only one request.
    """

    def __init__(self, file: Path) -> None:
        self._file = file
        self._plan_file = file.with_suffix(".plan")

    def read(self) -> UsageLimit | None:
        """Return the limit, which may have passed."""
        if not os.access(self._file, os.F_OK):  # the usual case, before every agent
            return None
        with suppress(OSError, ValueError, TypeError):
            return UsageLimit(*json.loads(self._file.read_bytes()))
        return None

    def publish(self, limit: UsageLimit) -> None:
        """Tell the other runs."""
        _share(self._file, limit)

    def read_plan(self) -> PlanReport | None:
        """Return the latest report of the plan, which may be old."""
        with suppress(OSError, ValueError, TypeError):
            heard_at, (windows, overage) = json.loads(self._plan_file.read_bytes())
            return PlanReport(heard_at, PlanUsage(tuple(PlanWindow(*window) for window in windows), overage))
        return None

    def publish_plan(self, report: PlanReport) -> None:
        """Tell the other runs, and later ones."""
        _share(self._plan_file, report)

    def lift(self) -> None:
        """Forget the limit, since the vendor answers again."""
        with suppress(OSError):
            self._file.unlink()


def _share(file: Path, news: UsageLimit | PlanReport) -> None:
    with suppress(OSError):
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        replace_file(file, json.dumps(astuple(news)).encode(), durable=False)
