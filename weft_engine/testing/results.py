"""The result of `run_workflow`: the output, steps, files and report that a test makes its assertions on."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import Any

from weft_engine.errors import suggest
from weft_engine.journal.reader import Reader
from weft_engine.journal.records import Record, StepStatus
from weft_engine.reports.status import RunResult
from weft_engine.values.budgets import Usage


@dataclass(frozen=True)
class StepView:
    """One step of the run. `content` (what it was asked) and `output` are JSON data.

    `name` is its key, prefixed with the keys of the child workflows that it is in.
    """

    name: str
    kind: str
    key: str | None
    label: str | None
    phase: str | None
    status: StepStatus
    content: Any
    output: Any
    error: str | None
    attempts: int
    usage: Usage
    started_at: datetime

    @property
    def prompt(self) -> str:
        """The prompt of an agent step. For any other kind, this raises `AssertionError`."""
        if self.kind != "agent":
            raise AssertionError(f"{self.name} is a {self.kind} step, and has no prompt. See its `content`.")
        return str(self.content["prompt"])


class RunJournal:
    """The run's steps, those of child workflows included, in the order in which they began, and its logs and notes."""

    def __init__(self, reader: Reader) -> None:
        self._steps = [_view(reader, record) for record in reader.state.current_steps()]
        self.logs: list[str] = [reader.load(mark.content) for mark in reader.state.current_marks("log")]
        self.notes: list[str] = [step.content["text"] for step in self.steps(kind="note")]

    def steps(
        self, *, kind: str | None = None, key: str | None = None, phase: str | None = None, status: str | None = None
    ) -> list[StepView]:
        """Return the steps that match every given filter. `key` is a glob."""
        return [
            step
            for step in self._steps
            if kind in (None, step.kind) and phase in (None, step.phase) and status in (None, step.status)
            if key is None or any(name == key or fnmatchcase(name, key) for name in (step.name, step.key) if name)
        ]

    def step(self, key: str) -> StepView:
        """Return the one step with this key or that matches this glob.

        Raise `AssertionError` if there is not just one.
        """
        found = [step for step in self._steps if step.name == key] or self.steps(key=key)
        if len(found) != 1:
            names = [step.name for step in found or self._steps]
            near = "" if found else suggest(key, names)
            raise AssertionError(f'{len(found)} steps match "{key}".{near} Choose from: {", ".join(names[:50])}.')
        return found[0]


@dataclass(frozen=True)
class WorkflowResult(RunResult):
    """A finished test run. `files` is the scratch project as the run left it, and `report` the text of report.md.

    An `on_branch` run leaves `files` as they were, and `branch_files` has what is on its branch.
    """

    journal: RunJournal = field(repr=False)
    files: dict[str, str] = field(repr=False)
    branch_files: dict[str, str] = field(repr=False)
    report: str = field(repr=False)


class WorkflowFailed(AssertionError):
    """The run failed. `result` has its error and journal, and `__cause__` is what was raised."""

    def __init__(self, result: WorkflowResult) -> None:
        error = result.error
        place = f" at {error.where}" if error and error.where else ""
        super().__init__(f"{result.workflow} failed{place}: {error.message if error else result.status}")
        self.result = result


def _view(reader: Reader, record: Record) -> StepView:
    return StepView(
        reader.state.name_of(record),
        record.kind,
        record.key,
        record.label,
        record.phase,
        record.status,
        reader.load(record.content),
        reader.load(record.value),
        record.error["message"] if record.error else None,
        len(record.attempts) + 1,
        record.usage,
        datetime.fromtimestamp(record.started_at, UTC),
    )
