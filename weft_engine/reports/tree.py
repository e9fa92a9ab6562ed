"""A run's steps: all of them by phase, or one in full."""

from __future__ import annotations

from collections.abc import Iterator

from weft_engine.journal.records import NO_USAGE, Record
from weft_engine.reports.status import spent_json, step_status
from weft_engine.reports.text import cost, dollars, value_block
from weft_engine.reports.view import RunView, by_phase
from weft_engine.values.durations import format_seconds
from weft_engine.values.markdown import block, inline, visible
from weft_engine.values.wire import JsonObject, shorten


def in_order(view: RunView) -> dict[str | None, list[Record]]:
    """The steps by phase. One that ran again stands where its first version did, and not behind all that was kept."""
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


def tree_json(view: RunView) -> JsonObject:
    phases = [
        {"name": phase, "steps": [node_of(view, record) for record in records]}
        for phase, records in in_order(view).items()
    ]
    return {"run_id": view.run_id, "status": view.status, "phases": phases}


def status_in(view: RunView, record: Record) -> str:
    return view.child_status(f"c{record.id}") if record.kind == "workflow" else step_status(record, view.status)


def node_of(view: RunView, record: Record) -> JsonObject:
    """Without the fields that have nothing to say."""
    node: JsonObject = {"name": view.state.name_of(record), "kind": record.kind, "status": status_in(view, record)}
    if record.key and record.label:
        node["label"] = record.label
    if record.kind == "workflow":
        node["run_id"] = f"{view.state.run_id}.c{record.id}"
    elif record.ended_at and (seconds := round(record.ended_at - record.started_at, 3)):
        node["seconds"] = seconds
    if record.usage is not NO_USAGE:
        node |= {name: amount for name, amount in spent_json(record.usage).items() if amount}
    if record.memo.get("scripted"):
        node["scripted"] = True
    if record.error:
        node["error"] = record.error["message"]
    return node


def render_tree(view: RunView) -> str:
    lines = [f"{view.run_id}: {view.status}"]
    for phase in tree_json(view)["phases"]:
        lines.append(phase["name"] or "(no phase)")
        for node in phase["steps"]:
            facts = [node["kind"], node.get("label"), node.get("run_id"), node.get("scripted") and "scripted"]
            facts += [format_seconds(node["seconds"])] if "seconds" in node else []
            facts += [f"{node['tokens']:,} tokens"] if "tokens" in node else []
            facts += [dollars(node["usd"])] if "usd" in node else []
            error = f": {shorten(node['error'], 200)}" if "error" in node else ""
            line = f"{node['name']} ({', '.join(filter(None, facts))}){error}"
            lines.append(f"  {node['status']:<8} {' '.join(line.split())}")
    return visible("\n".join(lines))


def render_step(view: RunView, name: str) -> str:
    record = view.step(name)
    load = view.reader.load
    content = load(record.content)
    effort = content.get("effort") if record.kind == "agent" else None
    facts = [
        record.kind,
        record.where,
        record.memo.get("provider"),
        *(model for model in record.usage_by_model if model != record.memo.get("provider")),
        effort and f"{effort} effort",
        cost(record.usage) if record.usage.tokens or record.usage.usd else None,
    ]
    parts = [
        f"# {inline(view.state.name_of(record))}: {step_status(record, view.status)}",
        inline(", ".join(filter(None, facts))) + (". **Its output was scripted.**" * bool(record.memo.get("scripted"))),
    ]
    if isinstance(content, dict) and "prompt" in content:
        parts += ["## Prompt", block(content["prompt"])]
    elif content:
        parts += ["## Request", value_block(content)]
    parts += _attempts(view, record)
    if record.error:
        parts += ["## Error", block(record.error["message"])]
    elif record.status == "done":
        parts += ["## Result", value_block(load(record.value))]
    return "\n\n".join(parts) + "\n"


def attempts_of(view: RunView, record: Record) -> list[JsonObject]:
    """Each has its `transcript` and, if it was not accepted, the `problem` and the `output` that had it."""
    attempts: list[JsonObject] = []
    for event in view.reader.events_of(record):
        if event["type"] not in ("step.said", "step.attempted"):
            continue
        if not attempts or "problem" in attempts[-1]:
            attempts.append({"transcript": []})
        if event["type"] == "step.said":
            attempts[-1]["transcript"].append({name: event.get(name) for name in ("role", "tool", "text")})
        else:
            refused = record.attempts[len(attempts) - 1]
            attempts[-1] |= {"problem": refused["problem"], "output": view.reader.load(refused.get("value"))}
    return attempts


def _attempts(view: RunView, record: Record) -> Iterator[str]:
    for number, attempt in enumerate(attempts_of(view, record), 1):
        yield f"## Attempt {number}"
        for said in attempt["transcript"]:
            yield f"{inline(said['role'])}{f' ({inline(tool)})' if (tool := said['tool']) else ''}:"
            yield block(said["text"])
        if "problem" in attempt:
            yield f"Not accepted:\n\n{block(attempt['problem'])}"
        if attempt.get("output") is not None:
            yield value_block(attempt["output"])
