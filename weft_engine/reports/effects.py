"""The parts of a report about what a run did outside the working tree: requests, commands and tasks.

Steps that the workflow no longer uses are included, since their effects have happened.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from weft_engine.hints import Hint
from weft_engine.journal.records import Record
from weft_engine.reports.view import RunView
from weft_engine.util.json_data import Json, JsonObject, shorten
from weft_engine.util.markdown import cell, inline
from weft_engine.util.text import capped, counted
from weft_engine.values.results import READING_METHODS

_MUTATIONS = tuple(f"tasks.{name}" for name in ("upsert", "update", "note", "set_criterion", "delete", "apply"))
_VALUES_SHOWN = ("title", "status", "priority")
_NOT_FIELDS = ("workflow", "op", "id", "dedupe_key", "if_revision", "reset_acceptance", "note")
_MOST_SHOWN = 50


def outside(view: RunView) -> list[str]:
    """A line for each HTTP request that may have changed something, and for each command that needed approval."""
    state = view.state
    sent = [r for r in state.of_kind("fetch") if (r.label or "").partition(" ")[0] not in READING_METHODS]
    sent += state.of_kind("github.review", "github.open_pull_request", "github.open_issue", "github.comment")
    approved = [record for record in state.of_kind("exec", "bash") if record.command.risk]
    # A record with a `doubt` did not run. It only asked whether an interrupted step had taken effect.
    records = sorted((r for r in (*sent, *approved) if view.covers(r) and not r.doubt), key=lambda r: r.id)
    rows = []
    for record in records:
        risk = f", approved at {record.command.risk} risk" if record.command.risk else ""
        rows.append(f"- {inline(record.label)}{risk}: {_outcome(record)}")
    return capped(rows, f"{view.say(Hint.TREE_SECTION)} lists the steps.", _MOST_SHOWN)


def _outcome(record: Record) -> str:
    if by := record.memo.assumed:
        return f"done, by the word of the {by}"
    if outcome := record.memo.outcome:
        return str(outcome)
    return (
        f"failed. {inline(record.error['message'], 200)}"
        if record.error
        else "not seen to end, so it may have taken effect"
    )


@dataclass
class _Task:
    key: str
    created: bool = False
    deleted: bool = False
    given: JsonObject = field(default_factory=dict)
    notes: int = 0


def tasks(view: RunView) -> list[str]:
    """The table of tasks that the run created, changed or deleted, less those that only it ever had."""
    touched: dict[str, _Task] = {}
    for record in sorted(view.state.of_kind(*_MUTATIONS), key=lambda record: record.position):
        if record.status == "done" and view.covers(record):
            asked = view.reader.load(record.content)
            operations = asked if isinstance(asked, list) else [asked]
            for operation, change in zip(operations, view.reader.load(record.value), strict=True):
                task = touched.setdefault(change["id"], _Task(change["dedupe_key"]))
                task.created |= change["created"]
                _add(task, operation)
    touched = {id_: task for id_, task in touched.items() if not (task.created and task.deleted)}
    if not touched:
        return []
    rows = [
        f"| {cell(t.key)} | {id_} | {'yes' if t.created else 'no'} | {cell(_told(t))} |" for id_, t in touched.items()
    ]
    return [
        "| Task | Id | New | This run set |\n|---|---|---|---|",
        *capped(rows, f"The run created {sum(task.created for task in touched.values()):,} in all.", _MOST_SHOWN),
        "\n`weft task ls` lists every task as it is now, and `weft task show TASK` has one in full.",
    ]


def _add(task: _Task, operation: JsonObject) -> None:
    task.notes += operation["op"] == "note" or "note" in operation
    task.deleted = operation["op"] == "delete"
    if task.deleted:
        task.given, task.notes = {}, 0
    elif operation["op"] == "set_criterion":
        task.given[f"criterion {operation['criterion_id']}"] = operation["met"]
    elif operation["op"] != "note":
        task.given |= {name: value for name, value in operation.items() if name not in _NOT_FIELDS}


def _told(task: _Task) -> str:
    def field_told(name: str, value: Json) -> str:
        if name.startswith("criterion "):
            return f"{name} {'met' if value else 'not met'}"
        return f'{name} "{shorten(value, 100)}"' if name in _VALUES_SHOWN else name

    if task.deleted:
        return "it was deleted"
    parts = [field_told(name, value) for name, value in task.given.items()]
    return ", ".join([*parts, *[counted(task.notes, "note")] * bool(task.notes)]) or "nothing"
