"""`ctx.pipeline`: each item goes through the stages without waiting for the other items."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, Generic, NoReturn, TypeVar, Unpack, overload

from weft_engine.authoring.fanout import FanOut, lane_name, resolve
from weft_engine.authoring.handle import Binding, awaited
from weft_engine.authoring.options import ParallelOptions
from weft_engine.errors import UsageError
from weft_engine.values.results import Failed, Settled

Item = TypeVar("Item")
T = TypeVar("T")
U = TypeVar("U")

_FILTERED = object()


class _Stage:
    def __init__(self, function: Callable[..., Any], *, filters: bool) -> None:
        self.function = function
        self.filters = filters
        try:
            parameters = inspect.signature(function).parameters.values()
        except ValueError:  # a built-in such as `str`
            self.arity = 1
        else:
            positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
            self.arity = max(1, sum(parameter.default is parameter.empty for parameter in positional))
        if self.arity > 3:
            raise UsageError("A pipeline stage takes (value), (value, item) or (value, item, index).")


class Pipeline(FanOut, Generic[Item, T]):
    """Immutable: each method returns a new pipeline.

    A stage takes (value), (value, item) or (value, item, index), and may be async.
    """

    def __init__(self, binding: Binding, items: list[Item], stages: tuple[_Stage, ...] = ()) -> None:
        super().__init__(binding)
        self._source = items
        self._stages = stages

    @overload
    def step(self, fn: Callable[[T], Awaitable[U]]) -> Pipeline[Item, U]: ...
    @overload
    def step(self, fn: Callable[[T, Item], Awaitable[U]]) -> Pipeline[Item, U]: ...
    @overload
    def step(self, fn: Callable[[T, Item, int], Awaitable[U]]) -> Pipeline[Item, U]: ...
    def step(self, fn: Callable[..., Awaitable[U]]) -> Pipeline[Item, U]:
        """Carry the result of `fn` on to the next stage."""
        return self._with(_Stage(fn, filters=False))

    @overload
    def map(self, fn: Callable[[T], Awaitable[U] | U]) -> Pipeline[Item, U]: ...
    @overload
    def map(self, fn: Callable[[T, Item], Awaitable[U] | U]) -> Pipeline[Item, U]: ...
    @overload
    def map(self, fn: Callable[[T, Item, int], Awaitable[U] | U]) -> Pipeline[Item, U]: ...
    def map(self, fn: Callable[..., Awaitable[U] | U]) -> Pipeline[Item, U]:
        """As `step`, for a plain transformation."""
        return self._with(_Stage(fn, filters=False))

    @overload
    def filter(self, fn: Callable[[T], object]) -> Pipeline[Item, T]: ...
    @overload
    def filter(self, fn: Callable[[T, Item], object]) -> Pipeline[Item, T]: ...
    @overload
    def filter(self, fn: Callable[[T, Item, int], object]) -> Pipeline[Item, T]: ...
    def filter(self, fn: Callable[..., object]) -> Pipeline[Item, T]:
        """End the lanes for which `fn` is false. They are not in the results."""
        return self._with(_Stage(fn, filters=True))

    @awaited
    async def run(self, **options: Unpack[ParallelOptions]) -> list[Settled[T]]:
        """The outcome of each lane that was not filtered out, in the order of the items."""
        settled = await self._fan_out([lane_name(item) for item in self._source], self._lane, options)
        return [lane for lane in settled if isinstance(lane, Failed) or lane.value is not _FILTERED]

    if not TYPE_CHECKING:

        def __await__(self) -> NoReturn:
            raise UsageError("A pipeline does nothing until it is run.", "End it with `.run()`.")

    def _with(self, stage: _Stage) -> Pipeline[Item, Any]:
        return Pipeline(self._binding, self._source, (*self._stages, stage))

    async def _lane(self, index: int) -> object:
        value = item = self._source[index]
        for stage in self._stages:
            result = await resolve(stage.function(*(value, item, index)[: stage.arity]))
            if not stage.filters:
                value = result
            elif not result:
                return _FILTERED
        return value
