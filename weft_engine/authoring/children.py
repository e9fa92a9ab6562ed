"""Runs a child workflow as a task of its parent, and records how it ended."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine, Mapping
from dataclasses import asdict, astuple
from typing import Any, TypeVar

from weft_engine.authoring.handle import Handle
from weft_engine.errors import UsageError
from weft_engine.replay.failures import describe, summary
from weft_engine.replay.lanes import Lane, RunScope
from weft_engine.util.json_data import Json, plain
from weft_engine.util.schemas import schema_of
from weft_engine.values.budgets import Allowance, Budget

T = TypeVar("T")


def allowance_of(budget: str | Mapping[str, float] | None) -> Allowance | None:
    """Validate the `budget=` of `ctx.workflow`, given as text such as "$5" or as a dict."""
    if budget is None:
        return None
    if isinstance(budget, str):
        parsed = Budget.parse(budget)
        return Allowance(tokens=parsed.tokens, usd=parsed.usd)
    allowance = schema_of(Allowance).parse(plain(budget, "budget"), "budget", exact=True)
    if any(amount is not None and amount <= 0 for amount in astuple(allowance)) or (allowance.fraction or 0) > 1:
        raise UsageError(f"budget is {budget!r:.80}.", "Each amount must be above 0, and a fraction at most 1.")
    return allowance


class ChildRunner(Handle):
    """The part of `Ctx` that supervises a child for `ctx.workflow`."""

    async def _run_child(self, body: Coroutine[Any, Any, tuple[T, Json]], lane: Lane) -> T:
        """Run `body` in `lane` until it ends or exceeds its own budget. Then cancel all of the child's tasks."""
        scope: RunScope = lane.scope
        loop = self._host.execution.loop
        scope.over_budget = over_budget = loop.create_future()
        task = loop.spawn(body, lane)
        try:
            await asyncio.wait([task, over_budget], return_when=asyncio.FIRST_COMPLETED)
            if not task.done():
                raise over_budget.result()
            output, dumped = task.result()
        except Exception as error:
            place = {name: value for name, value in describe(error).items() if name in ("step", "where", "traceback")}
            self._ended(scope, place, status="failed", error=summary(error))
            raise
        finally:
            for stray in list(scope.tasks):
                stray.cancel()
        self._ended(scope, None, status="complete", output=dumped)
        return output

    def _ended(self, scope: RunScope, place: Json, **ending: Json) -> None:
        """Record how a child ended.

        `place`, where it failed, is kept out of the mark's identity since edits move it.
        """
        self._mark("child", {"child": scope.id, **ending}, lambda: place)
        if ceiling := self._host.budget_tracker.passed(scope):
            self._mark("overrun", {"child": scope.id, "ceiling": asdict(ceiling)})
