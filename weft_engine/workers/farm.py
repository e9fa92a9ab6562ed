"""What the jobs of one execution share for one entry of `workers`: connections, and the reasons for waiting."""

from __future__ import annotations

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Protocol, TypeVar

from temporalio.client import Client

from weft_engine.config.deny_rules import DenyRules
from weft_engine.config.places import Places
from weft_engine.config.workers import WorkerSettings
from weft_engine.errors import JournalError
from weft_engine.git.store.object_store import ObjectStore
from weft_engine.git.wrapper import native, spell
from weft_engine.jobs.denied_values import DeniedValues
from weft_engine.journal.records import Record
from weft_engine.journal.remote import RemoteMemo
from weft_engine.journal.writer import Journal
from weft_engine.replay.lanes import RunScope
from weft_engine.util.json_data import digest
from weft_engine.util.threads import Lock
from weft_engine.values.budgets import Budget
from weft_engine.workers.connections import Store, connect, persist
from weft_engine.workers.trees import TreeSender

T = TypeVar("T")

_TICK = 0.25
# After this many ticks in which jobs are queued and none runs, the run says that no worker has come.
_TICKS_UNTIL_NOTICE = 8
# Each open request costs the runner memory, and Temporal limits long polls.
_MOST_WATCHED = 256
_MOST_SENDING = 16


class Repository(Protocol):
    """The run's repository."""

    places: Places
    journal: Journal

    @property
    def store(self) -> ObjectStore:
        """Weft's own git objects. It blocks the first time."""


class OpenJob(Protocol):
    """A job that a step is following."""

    record: Record
    # Whether a worker has taken it.
    started: bool
    # Called several times a second.
    on_tick: Callable[[], None]


def project_name(home: Path) -> str:
    """Return the folder in every store for the repository whose Weft home is `home`. It stays when that is moved."""
    file = home / "workers" / "project"
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with Lock(file.with_name("lock")):
        if not (file.exists() and file.read_text().isalnum()):
            file.write_text(secrets.token_hex(8))
        return file.read_text()


class Farm:
    """The workers called `name`, as one execution sees them. `remaining` tells what a scope may still spend."""

    def __init__(
        self, name: str, settings: WorkerSettings, repo: Repository, remaining: Callable[[RunScope], Budget]
    ) -> None:
        self.remaining = remaining
        self.name = name
        self.settings = settings
        self.repo = repo
        self.store = Store(settings)
        self.project = project_name(repo.places.home)
        self.denied_values = DeniedValues(repo.places.root)
        self.sending = asyncio.Semaphore(_MOST_SENDING)
        self.cancelling = asyncio.Semaphore(_MOST_SENDING)
        self.watching_queued = asyncio.Semaphore(_MOST_WATCHED)
        self.watching_started = asyncio.Semaphore(_MOST_WATCHED)
        # How many agents share the budget, and the ids of the commands' jobs that this execution has taken up.
        self.agents = 0
        self.commands: set[str] = set()
        self._client: Client | None = None
        self._open: dict[OpenJob, None] = {}
        self._ticking: asyncio.Task[None] | None = None
        self._obstacles: dict[str, str] = {}
        self._noted: Record | None = None
        self._for_agents: dict[tuple[str, str], str] = {}

    async def client(self) -> Client:
        """Return the client of the Temporal server."""
        if self._client is None:
            self._client = await connect(self.settings)
        return self._client

    @cached_property
    def trees(self) -> TreeSender:
        """Sends the repository's trees. A job has a tree only once the object store is open, so this does not block."""
        notes = self.repo.places.home / "workers" / digest(ascii(self.settings.store))
        return TreeSender(self.store, f"{self.project}/trees", self.repo.store, notes)

    def for_agents(self, tree: str, folder: str) -> str:
        """Return `tree` without the files that the user's deny rules keep from an agent in `folder`. This blocks."""
        if (tree, folder) not in self._for_agents:
            rules, objects = DenyRules(self.repo.places.root, folder=folder), self.repo.store
            denied = (path for path in rules.existing("Read") if path.is_relative_to(rules.project))
            names = [spell(bytes(path.relative_to(rules.project))) for path in denied]
            hidden = {path: None for path in objects.around(tree, names) if rules.against("Read", native(path))}
            objects.pin(self.repo.journal.state.run_id, shown := objects.edited(tree, hidden))
            self._for_agents[tree, folder] = shown
        return self._for_agents[tree, folder]

    async def stored(self, record: Record, attempt: Callable[[], Awaitable[T]]) -> T:
        """Use the store for the step `record`. While it cannot be reached, say so and wait."""
        return await persist(attempt, partial(self.report, "store", record))

    def report(self, source: str, record: Record, obstacle: str | None) -> None:
        """Journal what keeps the jobs waiting at `source`, or that nothing does. One step carries it for all."""
        if obstacle:
            self._obstacles[source] = obstacle
        elif not self._obstacles.pop(source, None):
            return
        holder = self._noted if self._noted and self._noted.status == "running" else record
        reasons = [text for name, text in self._obstacles.items() if name != "queue" or len(self._obstacles) == 1]
        if (text := " ".join(reasons)) != holder.remote.stalled:
            self.repo.journal.save_memo(holder, RemoteMemo(stalled=text))
        self._noted = holder

    @contextmanager
    def following(self, job: OpenJob) -> Iterator[None]:
        """Count `job` as open during the block."""
        self._open[job] = None
        if self._ticking is None:
            self._ticking = asyncio.create_task(self._tick())
        try:
            yield
        finally:
            del self._open[job]
            if not self._open:
                self._ticking.cancel()
                self._ticking = None
                self._obstacles.clear()

    async def _tick(self) -> None:
        unserved = 0
        with suppress(JournalError):  # each step meets that by itself
            while True:
                await asyncio.sleep(_TICK)
                for job in self._open:
                    job.on_tick()
                unserved = 0 if any(job.started for job in self._open) else unserved + 1
                notice = (
                    f'No worker of "{self.name}" has taken a job: none is running, or all are busy. '
                    f"Start one with `weft worker {self.name}`."
                )
                self.report("queue", next(iter(self._open)).record, notice if unserved >= _TICKS_UNTIL_NOTICE else None)
