"""Lanes, which say where in a workflow's concurrent structure a call is made, and what a fan-out's lanes spend.

A *lane* is one asyncio task of a workflow. The main function is the root lane, and each item of a fan-out or each
`create_task` adds one below it. Replay uses a lane's path to tell identical calls apart. A *scope* is the root run or
one child workflow, and has its own tree of lanes.
"""

from __future__ import annotations

import asyncio
import re
from collections import Counter
from contextvars import ContextVar
from dataclasses import dataclass, field

from weft_engine.errors import StepError, UsageError
from weft_engine.journal.memos import FanCost
from weft_engine.journal.records import NO_USAGE
from weft_engine.util.json_data import JsonObject
from weft_engine.values.budgets import Allowance, Budget, Usage

_REPEAT = re.compile(r"~\d+")
_LANES_NEEDED_FOR_FORECAST = 3


@dataclass(eq=False)
class RunScope:
    """The root run, or one child workflow within it. Each scope has its own keys, lanes and records.

    `id` is empty for the root. `source` is the digest of the scope's code.
    """

    id: str
    source: str
    parent: RunScope | None = None
    allowance: Allowance | None = None
    # What each enclosing scope had spent when this one began.
    spent_at_start: dict[str, JsonObject] = field(default_factory=dict)
    # Resolved with the error that ends this scope when it exceeds its own budget.
    over_budget: asyncio.Future[StepError] | None = None
    # Whether a resume runs this scope's stale reads and checks again.
    fresh: bool = False
    # Each key that is in use, with the line that used it.
    keys: dict[str, str | None] = field(default_factory=dict)
    # How often each wave has planned each call.
    planned: Counter[str] = field(default_factory=Counter)
    # How often each slot has been rendered to.
    turns: Counter[str] = field(default_factory=Counter)
    tasks: dict[asyncio.Task[object], None] = field(default_factory=dict)

    def chain(self) -> list[RunScope]:
        """Return this scope and the enclosing ones, from the innermost to the root."""
        return [self, *(self.parent.chain() if self.parent else ())]


@dataclass(slots=True, eq=False)
class Lane:
    """One asyncio task of the workflow. Its `path` names the chain of tasks that created it.

    Each part of the path is the task's item or function. Only siblings with the same name are numbered, as in `/review`
    and `/review~1`, so an edit elsewhere in the workflow does not change the path.
    """

    scope: RunScope
    path: str = ""
    phase: str | None = None
    # The author's line that made the call now under way.
    where: str | None = None
    share: Share | None = None
    _counts: dict[str, int] = field(default_factory=dict)

    def count(self, name: str) -> int:
        """Count one more use of `name` in this lane, and return how many came before it."""
        seen = self._counts.get(name, 0)
        self._counts[name] = seen + 1
        return seen

    def branch(self, name: str) -> Lane:
        """Return the lane for a new task that this lane creates."""
        repeat = self.count(f"/{name}")
        path = f"{self.path}/{name}~{repeat}" if repeat else f"{self.path}/{name}"
        return Lane(self.scope, path, self.phase, self.where, self.share)


LANE: ContextVar[Lane] = ContextVar("weft_lane")


def current_lane() -> Lane:
    """Return the lane of the running task. Raise if the caller is not workflow code."""
    try:
        return LANE.get()
    except LookupError:
        raise UsageError("ctx was used outside its workflow.", "Keep it within the function.") from None


def unnumbered(path: str) -> str:
    """Remove the `~N` numbers from a lane's path. An edit can give such a number to another lane."""
    return _REPEAT.sub("", path)


@dataclass(eq=False)
class Fan:
    """Tracks what one fan-out has spent, to forecast what its remaining lanes will cost.

    `name` is the same on every replay, and `site` in every run of the workflow. `spent` counts all lanes, and
    `spent_by_finished` only the finished ones.
    """

    name: str
    site: str
    lanes: int
    finished: int = 0
    spent: Usage = NO_USAGE
    spent_by_finished: Usage = NO_USAGE

    @property
    def needs_earlier_runs(self) -> bool:
        """Whether it is wide enough for a forecast, and too few of its own lanes have finished to make one."""
        return self.finished < _LANES_NEEDED_FOR_FORECAST < self.lanes

    def rest(self, earlier: FanCost | None) -> Budget | None:
        """Estimate what it has yet to spend, by `earlier` runs or else by its finished lanes, if there are enough."""
        if earlier:
            scale, tokens, usd = self.lanes / earlier["lanes"], earlier["tokens"], earlier["usd"]
        elif self.finished >= _LANES_NEEDED_FOR_FORECAST:
            scale, tokens, usd = self.lanes / self.finished, self.spent_by_finished.tokens, self.spent_by_finished.usd
        else:
            return None
        return Budget(
            max(0, round(tokens * scale) - self.spent.tokens), max(0.0, round(usd * scale - self.spent.usd, 6))
        )


@dataclass(eq=False, slots=True)
class Share:
    """What one lane of a fan-out has spent. In a nested fan-out, `outer` is the share of the enclosing lane."""

    fan: Fan
    outer: Share | None
    spent: Usage = NO_USAGE

    def add(self, usage: Usage) -> None:
        """Charge `usage` to this lane, its fan-out and every enclosing one."""
        self.spent += usage
        self.fan.spent += usage
        if self.outer:
            self.outer.add(usage)

    def finish(self) -> None:
        """Count this lane as finished, so that its cost goes into the forecast."""
        self.fan.finished += 1
        if self.spent is not NO_USAGE:
            self.fan.spent_by_finished += self.spent

    def fans(self) -> list[Fan]:
        """Return this lane's fan-out and the enclosing ones, innermost first."""
        return [self.fan, *(self.outer.fans() if self.outer else ())]
