"""What hosts do with workers outside a step: list them, stop the jobs of a run that has ended, and clear the store."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest

from weft_engine.config.workers import WorkerSettings
from weft_engine.errors import HaltError
from weft_engine.journal.remote import SentJob
from weft_engine.workers.connections import Store, cancel_activity, connect, temporal_errors
from weft_engine.workers.farm import project_name
from weft_engine.workers.messages import ORDERS, PRESENCE_FOLDER, Orders, presence_key, presence_queue

# A worker's long poll lasts a minute, and Temporal lists a poller for some minutes more.
_POLLED_WITHIN = 75.0
_AT_ONCE = 16
_CALL = timedelta(seconds=5)


async def running_workers(settings: WorkerSettings) -> list[str]:
    """Return the names of the workers that poll the queue and use the store. Raise `HaltError` if either fails."""
    present = {each.key for each in await Store(settings).list(PRESENCE_FOLDER)}
    client = await connect(settings)
    request = DescribeTaskQueueRequest(
        namespace=client.namespace,
        task_queue=TaskQueue(name=presence_queue(settings.queue)),
        task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY,
    )
    with temporal_errors(settings):
        found = await client.workflow_service.describe_task_queue(request, timeout=_CALL)
    recent = (each for each in found.pollers if time.time() - each.last_access_time.seconds < _POLLED_WITHIN)
    return sorted({each.identity for each in recent if presence_key(each.identity) in present})


async def close_jobs(entries: Mapping[str, WorkerSettings], jobs: Sequence[SentJob]) -> None:
    """Have workers end `jobs`, through the store or else through Temporal. If neither answers, their ceilings do."""
    for name in entries.keys() & {job["worker"] for job in jobs}:
        own = [job for job in jobs if job["worker"] == name]
        try:
            await _for_each(partial(_close, Store(entries[name])), own)
        except* HaltError:
            with suppress(HaltError, ExceptionGroup):
                await _for_each(partial(cancel_activity, await connect(entries[name]), entries[name]), own)


async def _close(store: Store, job: SentJob) -> None:
    key = f"{job['folder']}/orders"
    orders = ORDERS.validate_json(content) if (content := await store.get(key)) else Orders()
    if not orders.closed:
        await store.put(key, ORDERS.dump_json(replace(orders, closed=True)))


async def _for_each(act: Callable[[SentJob], Awaitable[None]], jobs: Sequence[SentJob]) -> None:
    """Call `act` for a few jobs at a time, the oldest first, until one call fails."""
    left = iter(jobs)

    async def lane() -> None:
        for job in left:
            await act(job)

    async with asyncio.TaskGroup() as group:
        for _ in range(_AT_ONCE):
            group.create_task(lane())


async def clear_store(
    settings: WorkerSettings, home: Path, is_needed: Callable[[str, float], bool], *, dry_run: bool
) -> tuple[int, int]:
    """Remove from the store what the repository with the Weft home `home` no longer needs.

    `is_needed` gets a run's id and when its jobs were last written to. The trees go once no run is left. Return the
    number of bytes freed, and of those kept.
    """
    store = Store(settings)
    found = await store.list(project_name(home))
    runs = {each: parts[2] for each in found if (parts := each.key.split("/"))[1] == "runs"}
    last_written = {run_id: each.written_at for each, run_id in sorted(runs.items(), key=lambda at: at[0].written_at)}
    needed = {run_id for run_id, at in last_written.items() if is_needed(run_id, at)}
    spare = [each for each in found if (runs[each] not in needed if each in runs else not needed)]
    if spare and not dry_run:
        await store.delete([each.key for each in spare])
    freed = sum(each.size for each in spare)
    return freed, sum(each.size for each in found) - freed
