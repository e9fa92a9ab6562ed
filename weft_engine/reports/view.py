"""The part of a run that a report is about: all of it, or one child."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from typing_extensions import TypedDict

from weft_engine.errors import UsageError, suggest
from weft_engine.hints import AS_WRITTEN, Hint, Wording
from weft_engine.journal.events import RunFailure
from weft_engine.journal.reader import Reader
from weft_engine.journal.records import NO_USAGE, Record
from weft_engine.journal.state import ENDED, Status
from weft_engine.journal.store import RunName, unknown_run
from weft_engine.reports.verdicts import Verdict, verdict_of
from weft_engine.util.json_data import Json
from weft_engine.values.budgets import Usage
from weft_engine.values.results import NoteKind


class ChildEnding(TypedDict, total=False):
    """How a child run ended, as its mark in the journal has it."""

    status: str
    output: Json
    error: str


@dataclass
class RunView:
    """A whole run, or one child of it, with what reports need to know about its steps.

    `child` is the scope of the child, such as "c12", and is empty for the whole run. `status` is always the root's.
    """

    reader: Reader
    status: Status
    child: str = ""
    wording: Wording = AS_WRITTEN

    def __post_init__(self) -> None:
        self.state = self.reader.state
        if self.child and self.child not in self.children:
            raise unknown_run(self.run_id)

    @property
    def run_id(self) -> str:
        """The id of the run or the child."""
        return str(RunName(self.state.run_id, self.child))

    @property
    def workflow(self) -> str:
        """The name of its workflow."""
        return str(self.children[self.child].label) if self.child else self.state.workflow

    @property
    def own_status(self) -> str:
        """The child's status, if this is a child, and otherwise the run's."""
        return self.child_status(self.child) if self.child else self.status

    @property
    def input(self) -> Json:
        """The input of the run or the child."""
        if self.child:
            return self.reader.load(self.children[self.child].content).get("input")
        return self.reader.load(self.state.created.get("content"))

    @property
    def output(self) -> Json:
        """The output of the run or the child, or `None` if it has none yet."""
        return self.endings.get(self.child, {}).get("output") if self.child else self.reader.load(self.state.output)

    @property
    def summary(self) -> str | None:
        """The result in Markdown, as the run or the child itself last gave it to `ctx.summary`."""
        given = [self.reader.load(mark.content) for mark in self.marks("summary") if mark.scope == self.child]
        return max(given, key=lambda each: each["turn"])["text"] if given else None

    def notes(self, kind: NoteKind) -> list[str]:
        """The texts of the workflow's notes of one kind, its children's included."""
        records = [record for record in self.state.of_kind("note") if record.current and self.covers(record)]
        return [note["text"] for record in records if (note := self.reader.load(record.content))["kind"] == kind]

    @cached_property
    def children(self) -> dict[str, Record]:
        """For every child of the root run, by scope, the step that began it."""
        return {f"c{r.id}": r for r in self.state.steps.values() if r.kind == "workflow"}

    @cached_property
    def records(self) -> list[Record]:
        """Every step, also those that were paid for and are no longer used."""
        every = self.state.steps.values()
        return list(filter(self.covers, every) if self.child else every)

    @cached_property
    def steps(self) -> list[Record]:
        """The workflow's steps that are in use. The engine's internal steps are left out."""
        return [record for record in self.records if record.current and not record.internal]

    @property
    def scripted(self) -> bool:
        """Whether any agent's output that is in use came from a script, and not from a model."""
        return any(r.agent.scripted and r.current and self.covers(r) for r in self.state.of_kind("agent"))

    @cached_property
    def spent(self) -> Usage:
        """What all of `records` cost."""
        return total(self.records)

    @cached_property
    def endings(self) -> dict[str, ChildEnding]:
        """How each child that has ended did so."""
        return {scope: self.reader.load(mark.content) for scope, mark in self._end_marks.items()}

    def child_id(self, began: Record) -> str:
        """The run id of the child that this step began."""
        return str(RunName(self.state.run_id, f"c{began.id}"))

    def child_status(self, scope: str) -> str:
        """A child's status. One that has not ended shares the root's, or is cancelled if the root has ended."""
        unended = self.status if self.status in ("running", "waiting", "interrupted") else "cancelled"
        return str(self.endings.get(scope, {}).get("status", unended))

    def result_of(self, record: Record) -> Json:
        """A step's result. For the step that begins a child, it is the child's output."""
        if record.kind == "workflow":
            return self.endings.get(f"c{record.id}", {}).get("output")
        return self.reader.load(record.value)

    def error_of(self, record: Record) -> str | None:
        """Why a step or its child failed, or why its result is bad. Otherwise `None`."""
        if record.error:
            return str(record.error["message"])
        if verdict := self.verdict(record):
            return verdict.reason
        return self.endings.get(f"c{record.id}", {}).get("error") if record.kind == "workflow" else None

    def verdict(self, record: Record) -> Verdict | None:
        """How to show a step that finished with a bad result. Otherwise `None`."""
        return verdict_of(self.reader, record)

    @property
    def failure(self) -> RunFailure | None:
        """Why the run or the child failed, if it did."""
        if self.child:
            return self.child_failure(self.child)
        return {**error, "hint": self.say(error["hint"])} if (error := self.state.error) else None

    def say(self, hint: str) -> str:
        """Put a hint in the words of the host that this is shown in."""
        return self.wording.say(hint, self.state.run_id)

    def child_failure(self, scope: str) -> RunFailure | None:
        """Why a child failed, in the shape of a run's error. One that failed under 0.1 has only the message."""
        if not (message := self.error_of(self.children[scope])):
            return None
        place = self.reader.load(self._end_marks[scope].value) if scope in self._end_marks else None
        step, where, traceback = ((place or {}).get(name) for name in ("step", "where", "traceback"))
        return {"message": message, "step": step, "where": where, "hint": "", "traceback": traceback or ""}

    def failed_at(self, began: Record) -> str | None:
        """The source line at which the child that this step began has failed."""
        return failure["where"] if (failure := self.child_failure(f"c{began.id}")) else None

    def end_of(self, record: Record) -> float | None:
        """When a step ended. For the step that begins a child, it is when the child ended."""
        return self._child_ends.get(f"c{record.id}") if record.kind == "workflow" else record.ended_at

    def seconds_of(self, record: Record) -> float | None:
        """How long a step took, or `None` until it has ended. Time for which the run was stopped does not count."""
        return None if (end := self.end_of(record)) is None else self.state.seconds(record.started_at, end)

    def usage_of(self, record: Record) -> Usage:
        """What a step cost. For the step that begins a child, it is what the child cost."""
        return self.state.spent_by_child.get(f"c{record.id}", NO_USAGE) if record.kind == "workflow" else record.usage

    @cached_property
    def _end_marks(self) -> dict[str, Record]:
        return {self.reader.load(mark.content)["child"]: mark for mark in self.state.current_marks("child")}

    @cached_property
    def _child_ends(self) -> dict[str, float]:
        """When each child ended: at its last step or its end mark, whichever is later.

        The mark alone will not do. A resumed child that ends as before keeps its first mark, and a cancelled one has
        none.
        """
        ends = {scope: mark.started_at for scope, mark in self._end_marks.items()}
        stopped = self.status in ENDED
        for record in self.state.current_steps():
            scope = record.scope
            while scope and record.ended_at:
                if stopped or scope in self._end_marks:
                    ends[scope] = max(ends.get(scope, 0), record.ended_at)
                scope = self.children[scope].scope
        return ends

    def step(self, name: str) -> Record:
        """The step in use that has this name or key; failing that, the last that had it."""
        return max(self.named(name), key=lambda r: (r.current, self.state.name_of(r) == name, r.id))

    def named(self, name: str) -> list[Record]:
        """The steps that have, or had, this name or key."""
        if found := [record for record in self.records if name in (self.state.name_of(record), record.key)]:
            return found
        names = [self.state.name_of(record) for record in self.steps]
        raise UsageError(f'This run has no step "{name:.80}".{suggest(name, names)}', Hint.LIST_STEPS)

    def marks(self, kind: str) -> list[Record]:
        """The current marks of one kind, such as "log" or "drop", in this run or child."""
        return [mark for mark in self.state.current_marks(kind) if self.covers(mark)]

    def covers(self, record: Record) -> bool:
        """Whether a record belongs to this run or child, or to a child below it."""
        scope = record.scope
        while self.child and scope and scope != self.child:
            scope = self.children[scope].scope
        return not self.child or scope == self.child


def total(records: list[Record]) -> Usage:
    """What these steps cost together."""
    return sum((record.usage for record in records if record.usage is not NO_USAGE), NO_USAGE)


def by_phase(records: list[Record]) -> dict[str | None, list[Record]]:
    """Group steps by their phase, in the same order."""
    phases: dict[str | None, list[Record]] = {}
    for record in records:
        phases.setdefault(record.phase, []).append(record)
    return phases
