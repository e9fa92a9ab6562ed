"""Lanes: where in a workflow's concurrent structure a call is made."""

from __future__ import annotations

import asyncio
import re
from collections import Counter
from contextvars import ContextVar
from dataclasses import dataclass, field

from weft_engine.errors import StepError, UsageError
from weft_engine.journal.records import NO_USAGE
from weft_engine.util.json_data import JsonObject
from weft_engine.values.budgets import Allowance, Budget, Usage

_REPEAT = re.compile(r"~\d+")


@dataclass(eq=False)
class RunScope:
    """The root run, or one child within it. Keys, lanes and records are each scope's own."""

    id: str
    source: str
    parent: RunScope | None = None
    allowance: Allowance | None = None
    # What each scope around it had spent when it began.
    began_at: JsonObject = field(default_factory=dict)
    # Gets the error with which its own ceiling ends it.
    broke: asyncio.Future[StepError] | None = None
    # Whether a resume takes its stale reads and checks again.
    fresh: bool = False
    # Each key, with the place that used it.
    keys: dict[str, str | None] = field(default_factory=dict)
    # How often each wave has planned each call.
    planned: Counter[str] = field(default_factory=Counter)
    # How often each slot has been rendered to.
    turns: Counter[str] = field(default_factory=Counter)
    tasks: dict[asyncio.Task[object], None] = field(default_factory=dict)

    def chain(self) -> list[RunScope]:
        """Itself, and each scope around it up to the root."""
        return [self, *(self.parent.chain() if self.parent else ())]


@dataclass(slots=True, eq=False)
class Lane:
    """One task of the workflow. Its path is the chain of spawns that led to it.

    A spawn is named after its item or its function, and numbered only among namesakes, so that an edit
    elsewhere leaves the path as it was.
    """

    scope: RunScope
    path: str = ""
    phase: str | None = None
    # The author's line that made the call now under way.
    where: str | None = None
    share: Share | None = None
    _counts: dict[str, int] = field(default_factory=dict)

    def count(self, name: str) -> int:
        """How often this lane has counted `name` before."""
        seen = self._counts.get(name, 0)
        self._counts[name] = seen + 1
        return seen

    def branch(self, name: str) -> Lane:
        repeat = self.count(f"/{name}")
        path = f"{self.path}/{name}~{repeat}" if repeat else f"{self.path}/{name}"
        return Lane(self.scope, path, self.phase, self.where, self.share)


LANE: ContextVar[Lane] = ContextVar("weft_lane")


def current_lane() -> Lane:
    try:
        return LANE.get()
    except LookupError:
        raise UsageError("ctx was used outside its workflow.", "Keep it within the function.") from None


def unnumbered(path: str) -> str:
    """The part of a lane's path that no edit can pass on to another lane."""
    return _REPEAT.sub("", path)


_ENOUGH_TO_GO_BY = 3


@dataclass(eq=False)
class Fan:
    """`name` is the same on every replay. `spent` is by all lanes, `spent_by_finished` by those that are done."""

    name: str
    lanes: int
    finished: int = 0
    spent: Usage = NO_USAGE
    spent_by_finished: Usage = NO_USAGE

    def rest(self) -> Budget | None:
        if self.finished < _ENOUGH_TO_GO_BY:
            return None
        scale = self.lanes / self.finished
        tokens = round(self.spent_by_finished.tokens * scale) - self.spent.tokens
        return Budget(max(0, tokens), max(0.0, round(self.spent_by_finished.usd * scale - self.spent.usd, 6)))


@dataclass(eq=False, slots=True)
class Share:
    """One lane of a fan-out, within the `outer` lane that began it."""

    fan: Fan
    outer: Share | None
    spent: Usage = NO_USAGE

    def add(self, usage: Usage) -> None:
        self.spent += usage
        self.fan.spent += usage
        if self.outer:
            self.outer.add(usage)

    def finish(self) -> None:
        self.fan.finished += 1
        if self.spent is not NO_USAGE:
            self.fan.spent_by_finished += self.spent

    def fans(self) -> list[Fan]:
        return [self.fan, *(self.outer.fans() if self.outer else ())]
