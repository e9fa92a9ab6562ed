"""`ctx.parallel` and `ctx.pipeline`, which fan work out, and `ctx.all` and `ctx.successes`, which unwrap results."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, TypeVar, Unpack, overload

from weft_engine.authoring.fanout import FanOut, discard, lane_name, require_settled, values_of
from weft_engine.authoring.handle import awaited
from weft_engine.authoring.options import ParallelOptions
from weft_engine.authoring.pipeline import Pipeline
from weft_engine.errors import UsageError
from weft_engine.values.results import Failed, Settled

Item = TypeVar("Item")
T = TypeVar("T")


class FlowCalls(FanOut):
    """The part of `Ctx` that fans work out over a list of items."""

    @overload
    async def parallel(
        self, items: Iterable[Item], fn: Callable[[Item], Awaitable[T]], **options: Unpack[ParallelOptions]
    ) -> list[Settled[T]]: ...
    @overload
    async def parallel(
        self, items: Iterable[Awaitable[T] | Callable[[], Awaitable[T]]], **options: Unpack[ParallelOptions]
    ) -> list[Settled[T]]: ...
    @awaited
    async def parallel(
        self,
        items: Iterable[Any],
        fn: Callable[[Any], Awaitable[T]] | None = None,
        **options: Unpack[ParallelOptions],
    ) -> list[Settled[T]]:
        """Run `fn(item)` for each item at once; or, with no `fn`, a list of calls not yet awaited.

        Gives `Ok` or `Failed` for each, in order: pass the list to `ctx.all` or `ctx.successes`. With
        errors="raise", the first failure is raised once every lane has settled.
        """
        listed = self._items(items)
        if fn is not None:
            _require_takes_item(fn)
            return await self._fan_out([lane_name(item) for item in listed], lambda i: fn(listed[i]), options)
        begun: set[int] = set()

        def start(index: int) -> object:
            begun.add(index)
            return listed[index]() if callable(listed[index]) else listed[index]

        try:
            _require_lanes(listed, limited=options.get("concurrency") is not None)
            return await self._fan_out([getattr(item, "__name__", "item") for item in listed], start, options)
        finally:
            discard(item for index, item in enumerate(listed) if index not in begun)

    def pipeline(self, items: Iterable[Item]) -> Pipeline[Item, Item]:
        """Chain `.step(fn)`, `.filter(fn)` and `.map(fn)`, then `await` its `.run()`."""
        return Pipeline(self._binding, self._items(items))

    def all(self, results: Iterable[Settled[T]]) -> list[T]:
        """Every lane's value. Raises the first failure; a resume then retries all that failed."""
        return values_of(require_settled(results))

    def successes(self, results: Iterable[Settled[T]]) -> list[T]:
        """The values of the lanes that returned. The others are reported as dropped."""
        values = []
        for result in require_settled(results):
            if isinstance(result, Failed):
                self._drop(result.error)
            else:
                values.append(result.value)
        return values


def _require_takes_item(fn: Callable[[Any], object]) -> None:
    """Raise if `fn` cannot take one argument. Otherwise every lane would fail, and `ctx.successes` would hide it."""
    try:
        inspect.signature(fn, follow_wrapped=False).bind(None)
    except ValueError:  # a built-in such as `str` has no signature
        pass
    except TypeError as error:
        raise UsageError(
            f"parallel needs a function of one argument, the item: {error}.",
            "Write `lambda item: ...`. A pair comes as one item.",
        ) from None


def _require_lanes(items: list[Any], *, limited: bool) -> None:
    for item in items:
        if not isinstance(item, Awaitable) and not callable(item):
            raise UsageError(
                f"parallel got {item!r:.80}, which cannot be awaited.",
                "Pass a function too, as in `ctx.parallel(items, fn)`, or calls without `await`.",
            )
        if limited and asyncio.isfuture(item):
            raise UsageError("concurrency cannot limit tasks that have already started.", "Pass the calls.")
