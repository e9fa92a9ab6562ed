"""The process behind `weft worker`: it takes jobs from Temporal, and runs each with `running.py`."""

from __future__ import annotations

import asyncio
import itertools
import os
import re
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from functools import partial
from hashlib import sha256
from pathlib import Path

from pydantic import ValidationError
from temporalio import activity
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.worker import Worker as TemporalWorker

from weft_engine.config.places import state_directory
from weft_engine.config.sandbox import in_home
from weft_engine.config.settings import Config
from weft_engine.config.workers import TlsSettings, WorkerSettings
from weft_engine.errors import HaltError, StepError, TransientError, UsageLimitError, WeftError
from weft_engine.jobs.protocol import CommandOutcome, JobStopped, WorkerLost
from weft_engine.jobs.specs import CommandJob
from weft_engine.providers.credentials import Secrets, vendor_keys
from weft_engine.providers.registry import Providers
from weft_engine.util.json_data import digest, printable, shorten
from weft_engine.util.secrets import Scrubber
from weft_engine.util.threads import Lock, to_completion
from weft_engine.workers import running
from weft_engine.workers.connections import Store, connect, persist, temporal_errors
from weft_engine.workers.job_log import JobLog
from weft_engine.workers.messages import (
    ACTIVITY,
    ENVELOPE,
    Claimed,
    Ended,
    Envelope,
    Failure,
    presence_key,
    presence_queue,
)
from weft_engine.workers.repositories import WorkerRepository, remove_unused

_FOLDER = re.compile(r"(?P<project>\w+)/runs/[\w-]+/[\w-]+")
# The first heartbeat tells the runner of the claim. Later ones are rarer, since each costs the server a write.
_FIRST_HEARTBEAT = 1.0
# A heartbeat also announces a new batch of the log, so it must not be held back.
_THROTTLE = timedelta(milliseconds=5)
_STOP_SECONDS = 10.0
_SETUP = "worktree.setup "
_STORE_KEYS = ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")


async def serve(name: str, settings: WorkerSettings, config: Config, say: Callable[[str], None]) -> None:
    """Run jobs for the workers called `name` until SIGINT or SIGTERM. `say` gets a line for each thing that happens."""
    worker = Worker(name, settings, config, say)
    serving = asyncio.create_task(worker.run())

    def stop() -> None:
        worker.stopping = True
        say("Stopping. Agents save their work, and go on with another worker.")
        serving.cancel()

    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop)
    with suppress(asyncio.CancelledError):
        await serving


class Worker:
    """One worker. It uses the logins, secrets and providers of its own environment and `config`."""

    def __init__(self, name: str, settings: WorkerSettings, config: Config, say: Callable[[str], None]) -> None:
        # Whether it was told to stop. That signal may also have reached the programs of its jobs.
        self.stopping = False
        self._name, self._settings, self._say = name, settings, say
        self._identity = f"{os.getpid()}@{socket.gethostname()}"
        self._store = Store(settings)
        self._providers = Providers({}, config.providers, _own_secrets(settings))
        accounts = [provider.account for provider in self._providers.loaded.values()]
        self._keys = [*vendor_keys(accounts, config.providers.values()), *self._providers.secrets.variables]
        self._home, self._lock = _claim_home(name)
        self._repositories: dict[str, WorkerRepository] = {}
        self._opening = asyncio.Lock()
        self._obstacle: str | None = None

    async def run(self) -> None:
        """Take jobs until cancelled. The jobs at work then save what they have, and go on elsewhere."""
        await to_completion(remove_unused, self._home)
        settings, presence = self._settings, presence_key(self._identity)
        client = await persist(self._connect, self._report)
        await persist(partial(self._store.put, presence, b""), self._report)
        polling = partial(TemporalWorker, client, activities=[self._take], max_heartbeat_throttle_interval=_THROTTLE)
        try:
            async with (
                polling(task_queue=presence_queue(settings.queue), max_concurrent_activities=1),
                polling(task_queue=settings.queue, max_concurrent_activities=settings.slots),
            ):
                self._say(f"{self._identity} is a worker of {self._name}, for {settings.slots} jobs at a time.")
                await asyncio.Future()
        finally:
            await self._providers.aclose()
            self._lock.release()
            with suppress(HaltError, TimeoutError):
                await asyncio.wait_for(self._store.delete([presence]), _STOP_SECONDS)

    async def _connect(self) -> Client:
        client = await connect(self._settings, identity=self._identity, lazy=False)
        with temporal_errors(self._settings):
            await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace=client.namespace))
        return client

    def _report(self, obstacle: str | None) -> None:
        if obstacle and obstacle != self._obstacle:
            self._say(f"{obstacle} Waiting for it.")
        self._obstacle = obstacle

    @activity.defn(name=ACTIVITY)
    async def _take(self, folder: str, expected_hash: str) -> None:
        """Run the job in the store's `folder`. Nothing is returned or raised, since Temporal would record it."""
        log = JobLog(self._store, folder, activity.heartbeat)
        stop = asyncio.Event()
        job = asyncio.create_task(self._run(log, expected_hash, stop))
        pause = min(_FIRST_HEARTBEAT, _patience() / 4)
        while not job.done():
            try:
                await asyncio.wait([job], timeout=pause)
                activity.heartbeat(log.length)
                pause = _patience() / 4
            except asyncio.CancelledError:
                # If Temporal has only lost track of the job, the runner decides, through the orders.
                if not ((why := activity.cancellation_details()) and (why.not_found or why.timed_out)):
                    stop.set()
                    asyncio.get_running_loop().call_later(_STOP_SECONDS, job.cancel)
        if not job.cancelled() and (error := job.exception()):
            self._say_of_job(str(error))

    async def _run(self, log: JobLog, expected_hash: str, stop: asyncio.Event) -> None:
        """Claim the job, run it until it ends or is stopped, and write the last entry of its log."""
        named = _FOLDER.fullmatch(log.folder)
        content, claimed = await asyncio.gather(log.get("job"), log.get("log-0")) if named else (None, None)
        if not named or claimed:
            return
        if content is None or sha256(content).hexdigest() != expected_hash:
            raise HaltError(f"The job is not in the store {self._settings.store}. Give the runner the same `store`.")
        await log.write(Claimed(self._identity))
        await log.read_orders()
        secrets = Scrubber()
        ended = Ended() if log.orders.closed else await self._supervise(log, named["project"], content, secrets, stop)
        await log.write(ended)
        result = f"ended with exit code {ended.outcome.exit_code}." if ended.outcome else "ended."
        self._say_of_job(ended.failure.message if ended.failure else result)

    def _say_of_job(self, text: str) -> None:
        self._say(f"{activity.info().activity_id}: {text}")

    async def _supervise(
        self, log: JobLog, project: str, content: bytes, secrets: Scrubber, stop: asyncio.Event
    ) -> Ended:
        work = asyncio.create_task(self._work(log, project, content, secrets))
        others = [asyncio.create_task(each) for each in (log.until_closed(), log.keep_writing(), stop.wait())]
        try:
            await asyncio.wait([work, *others], return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in (work, *others):
                task.cancel()
            await asyncio.wait([work, *others])
        if work.cancelled() or (self.stopping and _failed(work)):
            stopped = WorkerLost(f"The worker {self._identity} was stopped while it had this step.")
            was_agent = ENVELOPE.validate_json(content).agent is not None
            return Ended() if was_agent and log.orders.closed else Ended(failure=self._failure(stopped, secrets))
        if (error := work.exception()) is None:
            return Ended(work.result())
        if not isinstance(error, WeftError):
            error = WorkerLost(f"The worker {self._identity} met an error: {error!r}.")
        return Ended(failure=self._failure(error, secrets))

    async def _work(self, log: JobLog, project: str, content: bytes, secrets: Scrubber) -> CommandOutcome | None:
        envelope = _read(content)
        job = envelope.command or envelope.agent
        assert job is not None and job.worktree is not None
        secrets.watch([*self._keys, *envelope.secrets])
        secrets.hide(self._providers.secrets.values)
        step = job.origin.key or job.origin.label or job.origin.kind
        self._say_of_job(f"started {shorten(secrets.scrub(step), 200)}")
        repository = await self._repository(project, "sha1" if len(job.worktree.tree) == 40 else "sha256")
        spec = await repository.fetch(self._store, project, job.worktree)
        assignment = running.Assignment(envelope, log, repository, self._providers, secrets, _patience())
        try:
            if isinstance(job, CommandJob):
                return await running.run_command(assignment, job, spec)
            await running.run_agent(assignment, job, spec)
        except HaltError as error:
            if job.worktree.setup or not error.message.startswith(_SETUP):
                raise
            raise HaltError(
                f"The install from the lock files {error.message.removeprefix(_SETUP)}",
                "Give the worker that package manager, or set worktree.setup. Then resume.",
            ) from None
        return None

    async def _repository(self, project: str, algorithm: str) -> WorkerRepository:
        async with self._opening:
            if project not in self._repositories:
                self._repositories[project] = await to_completion(WorkerRepository, self._home / project, algorithm)
        return self._repositories[project]

    def _failure(self, error: WeftError, secrets: Scrubber) -> Failure:
        """Describe `error` for the runner. If something must be fixed, it says on which machine."""
        here = "" if isinstance(error, StepError | WorkerLost | JobStopped) else f"On the worker {self._identity}: "
        message, hint = (shorten(secrets.scrub(printable(text or "")), 4000) for text in (error.message, error.hint))
        failure = partial(Failure, Failure.problem_of(error), here + message, hint or None)
        if isinstance(error, StepError):
            return failure(error.code)  # type: ignore[arg-type]
        if isinstance(error, TransientError):
            return failure(cause=error.cause, at=error.retry_at)
        return failure(at=error.resets_at if isinstance(error, UsageLimitError) else None)


def _failed(work: asyncio.Task[CommandOutcome | None]) -> bool:
    return bool(work.exception() or ((outcome := work.result()) and outcome.exit_code))


def _patience() -> float:
    """Return the seconds after which Temporal misses a heartbeat of the current job. Its runner has chosen that."""
    return (activity.info().heartbeat_timeout or timedelta(minutes=1)).total_seconds()


def _read(content: bytes) -> Envelope:
    try:
        return ENVELOPE.validate_json(content)
    except ValidationError:
        raise HaltError("The job cannot be read.", "Run the same version of Weft there, then resume.") from None


def _own_secrets(settings: WorkerSettings) -> Secrets:
    """Return what no agent or patch may see: the ways into the store, which has other jobs, and into Temporal."""
    key = settings.tls.key if isinstance(settings.tls, TlsSettings) else None
    files = filter(None, [settings.directory, key and in_home(key)])
    return Secrets((*_STORE_KEYS, *filter(None, [settings.api_key_env])), tuple(map(Path, files)))


def _claim_home(name: str) -> tuple[Path, Lock]:
    """Return a folder for this worker's repositories, and its lock. Each worker on one machine has its own."""
    homes = (state_directory() / "workers" / f"{digest(name)[:8]}-{number}" for number in itertools.count())
    while True:
        (home := next(homes)).mkdir(mode=0o700, parents=True, exist_ok=True)
        if (lock := Lock(home / "lock")).try_acquire():
            return home, lock
