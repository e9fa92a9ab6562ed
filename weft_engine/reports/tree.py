"""All of a run's steps, by phase."""

from __future__ import annotations

from typing import NotRequired

from typing_extensions import TypedDict

from weft_engine.journal.records import NO_USAGE, Record
from weft_engine.reports.status import spent_json, status_in
from weft_engine.reports.view import RunView, by_phase
from weft_engine.util.durations import format_seconds
from weft_engine.util.json_data import shorten
from weft_engine.util.markdown import visible
from weft_engine.values.budgets import dollars


class StepNode(TypedDict):
    """One step of the tree. A field that would be empty or zero is left out."""

    name: str
    kind: str
    status: str
    label: NotRequired[str]
    # For a step that began a child run: its id, and the source line at which it failed.
    run_id: NotRequired[str]
    failed_at: NotRequired[str]
    seconds: NotRequired[float]
    tokens: NotRequired[int]
    usd: NotRequired[float]
    scripted: NotRequired[bool]
    # Each worker that has had it, as "farm (1234@host)".
    workers: NotRequired[list[str]]
    error: NotRequired[str]


class PhaseNode(TypedDict):
    """One phase of the tree. Steps outside any phase are under the name `None`."""

    name: str | None
    steps: list[StepNode]


class RunTree(TypedDict):
    """The content of `tree.json`."""

    run_id: str
    status: str
    phases: list[PhaseNode]


def in_order(view: RunView) -> dict[str | None, list[Record]]:
    """The steps by phase. A step that ran again after a resume keeps the place of its first version."""
    if len(view.state.resumes) == 1:
        return by_phase(view.steps)
    first: dict[object, int] = {}
    began: dict[str | None, int] = {}

    def place(record: Record) -> object:
        return record.scope, record.kind, record.key or (record.lane, record.label, record.occurrence)

    for record in view.records:
        began.setdefault(record.phase, record.id)
        if not record.current:
            first.setdefault(place(record), record.id)
    steps = sorted(view.steps, key=lambda record: min(record.id, first.pop(place(record), record.id)))
    return dict(sorted(by_phase(steps).items(), key=lambda item: began[item[0]]))


def tree_json(view: RunView) -> RunTree:
    """The tree as data."""
    phases: list[PhaseNode] = [
        {"name": phase, "steps": [node_of(view, record) for record in records]}
        for phase, records in in_order(view).items()
    ]
    return {"run_id": view.run_id, "status": view.own_status, "phases": phases}


def node_of(view: RunView, record: Record) -> StepNode:
    """One step's entry in the tree."""
    node: StepNode = {"name": view.state.name_of(record), "kind": record.kind, "status": status_in(view, record)}
    if record.key and record.label:
        node["label"] = record.label
    if record.kind == "workflow":
        node["run_id"] = view.child_id(record)
        if where := view.failed_at(record):
            node["failed_at"] = where
    if seconds := round(view.seconds_of(record) or 0, 3):
        node["seconds"] = seconds
    if (usage := view.usage_of(record)) is not NO_USAGE:
        spent = spent_json(usage)
        if spent["tokens"]:
            node["tokens"] = spent["tokens"]
        if spent["usd"]:
            node["usd"] = spent["usd"]
    if record.agent.scripted:
        node["scripted"] = True
    if ran_on := record.remote.ran_on:
        node["workers"] = list(ran_on)
    if (error := view.error_of(record)) is not None:
        node["error"] = error
    return node


def render_tree(view: RunView) -> str:
    """The tree as text, with one line for each step."""
    lines = [f"{view.run_id}: {view.own_status}"]
    for phase in tree_json(view)["phases"]:
        lines.append(phase["name"] or "(no phase)")
        for node in phase["steps"]:
            facts = [node["kind"], node.get("label"), node.get("run_id"), "scripted" if node.get("scripted") else None]
            facts += [format_seconds(node["seconds"])] if "seconds" in node else []
            facts += [f"{node['tokens']:,} tokens"] if "tokens" in node else []
            facts += [dollars(node["usd"])] if "usd" in node else []
            facts += [f"on {' then '.join(node['workers'])}"] if "workers" in node else []
            facts += [f"at {node['failed_at']}"] if "failed_at" in node else []
            error = f": {shorten(node['error'], 200)}" if "error" in node else ""
            line = f"{node['name']} ({', '.join(filter(None, facts))}){error}"
            lines.append(f"  {node['status']:<8} {' '.join(line.split())}")
    return visible("\n".join(lines))
