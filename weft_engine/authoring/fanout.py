"""Runs one lane (asyncio task) for each item, concurrently. `parallel`, `pipeline` and `wave` are built on this.

A lane has *settled* once it has returned, as `Ok`, or raised, as `Failed`. A `UsageError` is a mistake in the workflow
and never becomes `Failed`: it cancels the other lanes and is raised.
"""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeVar

from pydantic import TypeAdapter

from weft_engine.authoring.handle import Handle
from weft_engine.authoring.options import ParallelOptions, check_names, choice
from weft_engine.errors import InvalidValueError, UsageError, require_count
from weft_engine.replay.failures import with_companions
from weft_engine.replay.lanes import Fan, Share, current_lane
from weft_engine.util.json_data import digest
from weft_engine.values.results import Failed, Ok, Settled

T = TypeVar("T")

_ANYTHING: TypeAdapter[object] = TypeAdapter(Any)


class FanOut(Handle):
    """The base of the calls that fan out. It enforces the limits on items and on concurrency."""

    def _items(self, items: Iterable[T]) -> list[T]:
        if isinstance(items, str) or not isinstance(items, Iterable):
            raise UsageError(f"A list of items is needed, not {items!r:.80}.")
        limit = self._host.config.fanout
        listed = list(islice(items, limit + 1))
        if len(listed) > limit:
            discard(listed)
            raise UsageError(
                f"The fan-out is over the limit of {limit:,} items.",
                "Work in batches, or raise limits.fanout in the config.",
            )
        return listed

    async def _fan_out(
        self, names: Sequence[str], start: Callable[[int], object], options: ParallelOptions
    ) -> list[Settled[Any]]:
        """Run `start(index)` in one lane for each of `names`, and return the lanes' outcomes in that order."""
        check_names(options, ParallelOptions)
        options = self._binding.parallel | options
        errors = choice("errors", options.get("errors", "settle"), ("settle", "raise"))
        limit = options.get("concurrency")
        slots = None if limit is None else asyncio.Semaphore(require_count("concurrency", limit, 1))
        parent = current_lane()
        tasks: list[asyncio.Task[Settled[Any]]] = []
        mistakes: list[int] = []
        scope, place = parent.scope, f"{parent.path}#{parent.count('fan-out')}"
        site = digest([scope.id and scope.source, place, self._binding.phase or parent.phase])
        fan = Fan(scope.id + place, site, len(names))
        self._host.budget_tracker.fans.add(fan)

        async def settle(index: int, share: Share) -> Settled[Any]:
            try:
                outcome: Settled[Any] = Ok(await resolve(start(index)))
            except Exception as error:
                if _is_mistake(error):
                    for task in tasks[:index] + tasks[index + 1 :]:
                        task.cancel()
                    mistakes.append(index)
                    raise
                outcome = Failed(error)
            finally:
                share.finish()
                if slots:
                    slots.release()
            return outcome

        try:
            for index, name in enumerate(names):
                if slots:
                    await slots.acquire()
                if mistakes:
                    break
                lane = parent.branch(name)
                lane.phase = self._binding.phase or lane.phase
                lane.share = Share(fan, parent.share)
                tasks.append(self._host.execution.loop.spawn(settle(index, lane.share), lane))
            if tasks:
                await asyncio.wait(tasks)
        finally:
            self._host.budget_tracker.fans.discard(fan)
            for task in tasks:
                task.cancel()
        settled = [tasks[index].result() for index in mistakes or range(len(tasks))]
        self._host.budget_tracker.earlier_runs.note(fan)
        if errors == "raise":
            values_of(settled)
        return settled


def _is_mistake(error: Exception) -> bool:
    return (
        any(map(_is_mistake, error.exceptions)) if isinstance(error, ExceptionGroup) else isinstance(error, UsageError)
    )


async def resolve(result: object) -> Any:
    """Await `result` if it is awaitable, so that an author's callback can be sync or async."""
    return await result if inspect.isawaitable(result) else result


def lane_name(item: object) -> str:
    """Name a lane after its item, so that it keeps its records when other items are added or reordered."""
    if type(item) is int:
        return str(item)
    try:
        # Writing an iterator as JSON would use it up. This dump leaves it unread.
        return "item" if _holds_iterator(_ANYTHING.dump_python(item, warnings=False)) else digest(item)[:12]
    except (InvalidValueError, ValueError, TypeError, RecursionError):
        return "item"


def _holds_iterator(value: object) -> bool:
    if isinstance(value, dict):
        return any(map(_holds_iterator, value.values()))
    if isinstance(value, list | tuple | set | frozenset):
        return any(map(_holds_iterator, value))
    return isinstance(value, Iterator)


def require_settled(results: Iterable[Settled[T]]) -> list[Settled[T]]:
    """Return `results` as a list. Raise `UsageError` if one of them is not an `Ok` or a `Failed`."""
    listed = list(results)
    for result in listed:
        if not isinstance(result, Ok | Failed):
            raise UsageError(
                f"{result!r:.80} is not the outcome of a lane.",
                "Pass what `await ctx.parallel(...)` or `await pipeline.run()` returned.",
            )
    return listed


def values_of(results: list[Settled[T]]) -> list[T]:
    """Return the lanes' values. If any failed, raise the first error with the others attached for a resume to retry."""
    if errors := [result.error for result in results if isinstance(result, Failed)]:
        raise with_companions(errors[0], errors[1:])
    return [result.value for result in results]


def discard(items: Iterable[object]) -> None:
    """Close calls that will never run, so that they are not reported as missing an `await`."""
    for item in items:
        if asyncio.iscoroutine(item):
            item.close()
