"""One step in full, as data or as text."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict
from typing import NotRequired

from typing_extensions import TypedDict

from weft_engine.journal.memos import PatchSummary
from weft_engine.journal.records import Record
from weft_engine.reports.status import status_in
from weft_engine.reports.steps import StepRow, row_of
from weft_engine.reports.view import RunView
from weft_engine.util.json_data import Json
from weft_engine.util.markdown import block, inline
from weft_engine.util.text import value_block
from weft_engine.values.budgets import cost

# The fields of a result that hold what a program printed, which is shown as text and not as a JSON string.
_PRINTED = {"check": ("evidence",), "exec": ("stdout", "stderr"), "bash": ("stdout", "stderr"), "fetch": ("body",)}


class TranscriptEntry(TypedDict):
    """One thing that was said in an agent's session, or one use of a tool."""

    role: str
    tool: str | None
    text: str


class Attempt(TypedDict):
    """One try of an agent. If its output was not accepted, `problem` says why and `output` has it."""

    transcript: list[TranscriptEntry]
    problem: NotRequired[str]
    output: NotRequired[Json]


class StepRequest(TypedDict):
    """The request that a step made, and who answered it through which channel."""

    id: str
    answered_by: str | None
    via: str | None


class StepDetail(StepRow):
    """All that is known of one step. `current` is False if the workflow no longer uses it."""

    phase: str | None
    where: str | None
    current: bool
    provider: str | None
    # The fields of a `Usage`, by model.
    usage: dict[str, dict[str, float]]
    prompt: str | None
    content: Json
    attempts: list[Attempt]
    output: Json
    hint: str | None
    patch: PatchSummary | None
    request: StepRequest | None


def split_result(kind: str, result: Json) -> tuple[Json, dict[str, str]]:
    """Split a step's result into its data, and the texts that its program printed. Empty texts are left out."""
    names = _PRINTED.get(kind, ())
    if not (names and isinstance(result, dict) and all(isinstance(result.get(name), str) for name in names)):
        return result, {}
    rest = {name: value for name, value in result.items() if name not in names}
    return rest, {name: result[name] for name in names if result[name]}


def detail_of(view: RunView, record: Record) -> StepDetail:
    """Gather all that is known of one step."""
    content, request = view.reader.load(record.content), record.request
    return {
        **row_of(view, record),
        "phase": record.phase,
        "where": record.where,
        "current": record.current,
        "provider": record.agent.provider or None,
        "usage": {model: asdict(usage) for model, usage in record.usage_by_model.items()},
        "prompt": content.get("prompt") if record.kind == "agent" else None,
        "content": content,
        "attempts": _attempts(view, record),
        "output": view.result_of(record),
        "hint": view.say(hint) if record.error and (hint := record.error["hint"]) else None,
        "patch": record.agent.patch,
        "request": {"id": request.id, "answered_by": request.answered_by, "via": request.via} if request else None,
    }


def render_step(view: RunView, name: str) -> str:
    """One step as Markdown: its prompt or request, its attempts, and its result or error."""
    record = view.step(name)
    content, status = view.reader.load(record.content), status_in(view, record)
    effort = content.get("effort") if record.kind == "agent" else None
    facts = [
        record.kind,
        record.where,
        record.agent.provider,
        *(model for model in record.usage_by_model if model != record.agent.provider),
        f"on {' then '.join(record.remote.ran_on)}" if record.remote.ran_on else None,
        effort and f"{effort} effort",
        cost(usage) if (usage := view.usage_of(record)).tokens or usage.usd else None,
    ]
    parts = [
        f"# {inline(view.state.name_of(record))}: {status}",
        inline(", ".join(filter(None, facts))) + (". **Its output was scripted.**" * bool(record.agent.scripted)),
    ]
    if isinstance(content, dict) and "prompt" in content:
        parts += ["## Prompt", block(content["prompt"])]
    elif content:
        parts += ["## Request", value_block(content)]
    parts += _attempt_sections(view, record)
    if (error := view.error_of(record)) is not None:
        parts += ["## Outcome" if view.verdict(record) else "## Error", block(error)]
    if status in ("done", "complete") or view.verdict(record):
        rest, printed = split_result(record.kind, view.result_of(record))
        parts += ["## Result", value_block(rest), *(f"### {name}\n\n{block(text)}" for name, text in printed.items())]
    return "\n\n".join(parts) + "\n"


def _attempts(view: RunView, record: Record) -> list[Attempt]:
    """An agent step's transcript, split into its attempts."""
    attempts: list[Attempt] = []
    for event in view.reader.events_of(record):
        if event["type"] not in ("step.said", "step.attempted"):
            continue
        if not attempts or "problem" in attempts[-1]:
            attempts.append({"transcript": []})
        if event["type"] == "step.said":
            attempts[-1]["transcript"].append({"role": event["role"], "tool": event.get("tool"), "text": event["text"]})
        else:
            refused = record.attempts[len(attempts) - 1]
            attempts[-1] |= {"problem": refused["problem"], "output": view.reader.load(refused.get("value"))}
    return attempts


def _attempt_sections(view: RunView, record: Record) -> Iterator[str]:
    for number, attempt in enumerate(_attempts(view, record), 1):
        yield f"## Attempt {number}"
        for said in attempt["transcript"]:
            yield f"{inline(said['role'])}{f' ({inline(tool)})' if (tool := said['tool']) else ''}:"
            yield block(said["text"])
        if "problem" in attempt:
            yield f"Not accepted:\n\n{block(attempt['problem'])}"
        if attempt.get("output") is not None:
            yield value_block(attempt["output"])
