"""What the rest of a fan-out is likely to cost, going by the lanes that have finished."""

from __future__ import annotations

from dataclasses import dataclass

from weft_engine.journal.records import NO_USAGE
from weft_engine.values.budgets import Budget, Usage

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
