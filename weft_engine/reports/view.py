"""The part of a run that a report is about: all of it, or one child."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from weft_engine.journal.reader import Reader
from weft_engine.journal.records import NO_USAGE, Record
from weft_engine.journal.state import Status
from weft_engine.journal.store import unknown_run
from weft_engine.values.budgets import Usage
from weft_engine.values.errors import UsageError, suggest
from weft_engine.values.wire import JsonObject


@dataclass
class RunView:
    """`child` is the scope of one child, such as "c12"; empty for the whole run."""

    reader: Reader
    status: Status
    child: str = ""

    def __post_init__(self) -> None:
        self.state = self.reader.state
        if self.child and self.child not in self.children:
            raise unknown_run(self.run_id)

    @property
    def run_id(self) -> str:
        return f"{self.state.run_id}.{self.child}" if self.child else self.state.run_id

    @cached_property
    def children(self) -> dict[str, Record]:
        return {f"c{r.id}": r for r in self.state.steps.values() if r.kind == "workflow"}

    @cached_property
    def records(self) -> list[Record]:
        """Every step, also those that were paid for and are no longer used."""
        every = self.state.steps.values()
        return list(filter(self.covers, every) if self.child else every)

    @cached_property
    def steps(self) -> list[Record]:
        return [record for record in self.records if record.current and not record.aside]

    @cached_property
    def spent(self) -> Usage:
        return total(self.records)

    @cached_property
    def endings(self) -> dict[str, JsonObject]:
        """How each child that has ended did so."""
        ended = (self.reader.load(mark.content) for mark in self.state.current_marks("child"))
        return {ending["child"]: ending for ending in ended}

    def child_status(self, scope: str) -> str:
        unended = self.status if self.status in ("running", "waiting", "interrupted") else "cancelled"
        return str(self.endings.get(scope, {}).get("status", unended))

    def child_end(self, began: Record) -> float | None:
        return self._ended_at.get(f"c{began.id}")

    @cached_property
    def _ended_at(self) -> dict[str, float]:
        return {self.reader.load(mark.content)["child"]: mark.started_at for mark in self.state.current_marks("child")}

    def step(self, name: str) -> Record:
        """The step in use that has this name or key; failing that, the last that had it."""
        return max(self.named(name), key=lambda r: (r.current, self.state.name_of(r) == name, r.id))

    def named(self, name: str) -> list[Record]:
        """The steps that have, or had, this name or key."""
        if found := [record for record in self.records if name in (self.state.name_of(record), record.key)]:
            return found
        names = [self.state.name_of(record) for record in self.steps]
        raise UsageError(f'This run has no step "{name:.80}".{suggest(name, names)}', 'The section "tree" lists them.')

    def marks(self, kind: str) -> list[Record]:
        return [mark for mark in self.state.current_marks(kind) if self.covers(mark)]

    def covers(self, record: Record) -> bool:
        scope = record.scope
        while self.child and scope and scope != self.child:
            scope = self.children[scope].scope
        return not self.child or scope == self.child


def total(records: list[Record]) -> Usage:
    return sum((record.usage for record in records if record.usage is not NO_USAGE), NO_USAGE)


def by_phase(records: list[Record]) -> dict[str | None, list[Record]]:
    phases: dict[str | None, list[Record]] = {}
    for record in records:
        phases.setdefault(record.phase, []).append(record)
    return phases
