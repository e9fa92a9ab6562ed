"""Scripted agents, for tests and demos. What they return is judged like any other output."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Any, Self

from weft_engine.providers.protocol import AgentRequest, Observer, Turn
from weft_engine.values.budgets import Usage
from weft_engine.values.durations import seconds
from weft_engine.values.errors import UsageError, reject_unknown, require_count
from weft_engine.values.wire import JsonObject, plain

_OPTIONS = ("value", "usd", "tokens", "delay")


class MockProvider:
    """Answers from its fixtures, or else from the step's `provider_options={"mock": {...}}`."""

    scripted = True

    def __init__(self) -> None:
        self._fixtures: list[tuple[str, JsonObject]] = []

    def on(self, key: str, value: Callable[[AgentRequest], Any] | object, **cost: object) -> Self:
        """Answer the steps whose key matches the glob `key`. The first fixture that matches is used.

        A callable gets the request, once for each attempt. `cost` takes `usd`, `tokens` and `delay`.
        """
        _check(cost)
        self._fixtures.append((key, {"value": value, **cost}))
        return self

    def check(self, request: AgentRequest) -> None:
        _check(request.options)

    def open(self, request: AgentRequest, observer: Observer) -> _Session:
        fixtures = (script for glob, script in self._fixtures if fnmatchcase(request.key or "", glob))
        script = next(fixtures, request.options)
        if "value" not in script:
            raise UsageError(
                f"The mock provider has nothing scripted for {request.key or 'this step'}.",
                'Pass provider_options={"mock": {"value": ...}}, or add the fixture '
                f'.on("{request.key or "*"}", value).',
            )
        return _Session(request, observer, script)


def _check(script: JsonObject) -> None:
    reject_unknown("mock option", script, _OPTIONS)
    if "tokens" in script:
        require_count("The mock's tokens", script["tokens"], 0)
    if "usd" in script and not (isinstance(script["usd"], int | float) and script["usd"] >= 0):
        raise UsageError(f"The mock's usd must be a number, not {script['usd']!r}.")
    if "delay" in script:
        seconds(script["delay"], "The mock's delay")


class _Session:
    continued = False

    def __init__(self, request: AgentRequest, observer: Observer, script: JsonObject) -> None:
        self._request = request
        self._observer = observer
        self._script = script

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass

    async def turn(self, message: str) -> Turn:
        script = self._script
        if "delay" in script:
            await asyncio.sleep(seconds(script["delay"]))
        if "tokens" in script or "usd" in script:
            self._observer.charge(Usage(output=script.get("tokens", 0), usd=script.get("usd", 0.0)), "mock")
        value = script["value"]
        if callable(value):
            value = value(self._request)
            value = await value if inspect.isawaitable(value) else value
        value = plain(value, "The scripted value")
        return Turn({"value": value} if self._request.boxed else value)
