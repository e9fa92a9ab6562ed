"""Two runs side by side, step by step."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator
from difflib import unified_diff

from typing_extensions import TypedDict

from weft_engine.config.places import Places
from weft_engine.journal.files import FileStore
from weft_engine.journal.reader import Reader
from weft_engine.journal.records import Record
from weft_engine.journal.store import RunName
from weft_engine.reports.status import Spent, observe, spent_json, status_in
from weft_engine.reports.view import RunView
from weft_engine.util.json_data import Json, JsonObject
from weft_engine.util.markdown import visible
from weft_engine.util.text import counted
from weft_engine.values.budgets import dollars


class ComparedRun(TypedDict):
    """The id, workflow, status and cost of one of two runs that are compared."""

    run_id: str
    workflow: str
    status: str
    spent: Spent


class Difference(TypedDict):
    """The two values of a field that differs."""

    before: Json
    after: Json


class ChangedStep(TypedDict):
    """A step that both runs have, with the fields in which it differs."""

    step: str
    fields: dict[str, Difference]


class Comparison(TypedDict):
    """The steps of two runs, by name. `run` has the differences in their input and output."""

    before: ComparedRun
    after: ComparedRun
    same: list[str]
    removed: list[str]
    added: list[str]
    changed: list[ChangedStep]
    run: dict[str, Difference]


def compare_runs(places: Places, before_id: str, after_id: str) -> Comparison:
    """Compare two runs, either of which may be a child."""
    before, after = _view(places, before_id), _view(places, after_id)
    old, new = _by_key(before), _by_key(after)
    changes = {name: _changes(_facts(before, old[name]), _facts(after, new[name])) for name in old if name in new}
    return {
        "before": _summary(before),
        "after": _summary(after),
        "same": [name for name, fields in changes.items() if not fields],
        "removed": [name for name in old if name not in new],
        "added": [name for name in new if name not in old],
        "changed": [{"step": name, "fields": fields} for name, fields in changes.items() if fields],
        "run": _changes(_ends(before), _ends(after)),
    }


def render_comparison(comparison: Comparison) -> str:
    """A comparison as text, in the style of a unified diff."""
    lines = [
        f"{sign} {run['run_id']}  {run['workflow']}, {run['status']}, {dollars(run['spent']['usd'])}"
        for sign, run in (("---", comparison["before"]), ("+++", comparison["after"]))
    ]
    lines += [f"-step {name}" for name in comparison["removed"]] + [f"+step {name}" for name in comparison["added"]]
    for change in [*comparison["changed"], ChangedStep(step="the run", fields=comparison["run"])]:
        for field, values in change["fields"].items():
            lines += [f"@@ {change['step']}: {field}", *_diff(values["before"], values["after"])]
    counts = ", ".join(f"{len(comparison[name]):,} {name}" for name in ("changed", "added", "removed"))
    return visible("\n".join([*lines, f"{counted(len(comparison['same']), 'step')} the same, {counts}"]))


def _view(places: Places, run_id: str) -> RunView:
    root_id, child = RunName.parse(run_id)
    reader = Reader(FileStore(places.runs).open(root_id))
    return RunView(reader, observe(reader), child)


def _by_key(view: RunView) -> dict[str, Record]:
    """A run's steps by name. One with no key is named by its label and a count, since positions differ between runs."""
    found, scopes, turns = {}, {view.child: ""}, Counter[str]()
    for record in view.steps:
        name = scopes.get(record.scope, "") + (record.key or record.label or record.kind)
        turns[name] += 1
        name += f" ({turns[name]})" if turns[name] > 1 else ""
        found[name], scopes[f"c{record.id}"] = record, f"{name}/"
    return found


def _facts(view: RunView, record: Record) -> JsonObject:
    content = view.reader.load(record.content)
    request = dict(content) if isinstance(content, dict) else {"content": content}
    return {
        "status": status_in(view, record),
        "prompt": request.pop("prompt", None),
        "request": request,
        "provider": record.agent.provider or None,
        "result": view.result_of(record),
        "patch": patch["ref"] if (patch := record.agent.patch) else None,
        "error": view.error_of(record),
    }


def _ends(view: RunView) -> JsonObject:
    return {"input": view.input, "output": view.output if view.own_status == "complete" else None}


def _summary(view: RunView) -> ComparedRun:
    return {
        "run_id": view.run_id,
        "workflow": view.workflow,
        "status": view.own_status,
        "spent": spent_json(view.spent),
    }


def _changes(old: JsonObject, new: JsonObject) -> dict[str, Difference]:
    return {name: {"before": old[name], "after": new[name]} for name in old if old[name] != new[name]}


def _diff(old: Json, new: Json) -> Iterator[str]:
    texts = isinstance(old, str) and isinstance(new, str)
    sides = [(value if texts else json.dumps(value, indent=2, ensure_ascii=False)).split("\n") for value in (old, new)]
    for line in list(unified_diff(sides[0], sides[1], lineterm="", n=2))[3:]:
        yield " …" if line.startswith("@@") else line
