"""Running lanes side by side: what `parallel`, `pipeline` and `wave` share."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import Any, TypeVar

from weft_engine.authoring.handle import Handle
from weft_engine.authoring.options import ParallelOptions, check_names, choice
from weft_engine.runtime.failures import with_companions
from weft_engine.runtime.lanes import current_lane
from weft_engine.values.errors import InvalidValueError, UsageError, require_count
from weft_engine.values.results import Failed, Ok, Settled
from weft_engine.values.wire import digest

T = TypeVar("T")


class FanOut(Handle):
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
        """Run `start(index)` in a lane of that name, and wait until every lane has settled."""
        check_names(options, ParallelOptions)
        options = self._binding.parallel | options
        errors = choice("errors", options.get("errors", "settle"), ("settle", "raise"))
        limit = options.get("concurrency")
        slots = None if limit is None else asyncio.Semaphore(require_count("concurrency", limit, 1))
        parent = current_lane()
        tasks: list[asyncio.Task[Settled[Any]]] = []
        mistakes: list[int] = []

        async def settle(index: int) -> Settled[Any]:
            try:
                outcome: Settled[Any] = Ok(await resolve(start(index)))
            except UsageError:
                for task in tasks[:index] + tasks[index + 1 :]:
                    task.cancel()
                mistakes.append(index)
                raise
            except Exception as error:
                outcome = Failed(error)
            finally:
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
                tasks.append(self._host.execution.loop.spawn(settle(index), lane))
            if tasks:
                await asyncio.wait(tasks)
        finally:
            for task in tasks:
                task.cancel()
        settled = [tasks[index].result() for index in mistakes or range(len(tasks))]
        if errors == "raise":
            values_of(settled)
        return settled


async def resolve(result: object) -> Any:
    return await result if inspect.isawaitable(result) else result


def lane_name(item: object) -> str:
    """Lanes are named after their items, so that they keep their records when the list changes."""
    try:
        return str(item) if type(item) is int else digest(item)[:12]
    except InvalidValueError:
        return "item"


def require_settled(results: Iterable[Settled[T]]) -> list[Settled[T]]:
    listed = list(results)
    for result in listed:
        if not isinstance(result, Ok | Failed):
            raise UsageError(
                f"{result!r:.80} is not the outcome of a lane.",
                "Pass what `await ctx.parallel(...)` or `await pipeline.run()` returned.",
            )
    return listed


def values_of(results: list[Settled[T]]) -> list[T]:
    if errors := [result.error for result in results if isinstance(result, Failed)]:
        raise with_companions(errors[0], errors[1:])
    return [result.value for result in results]


def discard(items: Iterable[object]) -> None:
    """Close calls that will never run, so that they do not count as forgotten."""
    for item in items:
        if asyncio.iscoroutine(item):
            item.close()
