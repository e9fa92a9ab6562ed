"""Where a run's money went: by phase, by model and by step."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from weft_engine.journal.records import NO_USAGE, Record
from weft_engine.reports.status import UNCOUNTED, status_in
from weft_engine.reports.tree import in_order
from weft_engine.reports.view import RunView, total
from weft_engine.util.durations import format_time
from weft_engine.util.markdown import cell, inline
from weft_engine.util.text import counted
from weft_engine.values.budgets import Usage, dollars

_STEPS_SHOWN = 15


def phases(view: RunView) -> Iterator[str]:
    """The table of phases, with the steps, the spend and the cache hit rate of each."""
    if view.steps:
        yield "| Phase | Steps | Tokens | Cost | Cache hits |\n|---|---|--:|--:|--:|"
    for phase, records in in_order(view).items():
        counts = Counter(status_in(view, record) for record in records if record.kind not in UNCOUNTED)
        steps = ", ".join(f"{number} {status}" for status, number in counts.items())
        usage = total(records)
        yield f"| {cell(phase or '(none)')} | {steps or 'none'} | {_amounts(usage)} | {_hit_rate(usage)} |"


def costs(view: RunView) -> Iterator[str]:
    """The tables of spend by model and by step, then how much of each subscription is used."""
    paid = [record for record in view.records if record.usage is not NO_USAGE]
    if not paid:
        return
    models: dict[str, Usage] = {}
    for record in paid:
        for model, usage in record.usage_by_model.items():
            models[model] = models.get(model, NO_USAGE) + usage
    yield "| Model | Input | Output | Cache read | Cache write | Cost |\n|---|--:|--:|--:|--:|--:|"
    for model, usage in models.items():
        counts = " | ".join(f"{count:,}" for count in (usage.input, usage.output, usage.cache_read, usage.cache_write))
        yield f"| {cell(model)} | {counts} | {dollars(usage.usd)} |"
    yield "\n| Step | Attempts | Tokens | Cost |\n|---|--:|--:|--:|"
    paid.sort(key=lambda record: (-record.usage.usd, -record.usage.tokens))
    for record in paid[:_STEPS_SHOWN]:
        name = cell(view.state.name_of(record)) + ("" if record.current else " (no longer used)")
        yield f"| {name} | {_attempts(record)} | {_amounts(record.usage)} |"
    if rest := paid[_STEPS_SHOWN:]:
        yield f"| {counted(len(rest), 'other step')} | | {_amounts(total(rest))} |"
    for provider, plan in () if view.child else view.state.plans.items():
        used = (
            f"{w.used:.0%} of its {w.name} allowance, which resets at {format_time(w.resets_at)}" for w in plan.windows
        )
        yield "\n" + inline(f"The plan of {provider} last stood at {', and '.join(used)}.")


def _attempts(record: Record) -> int:
    judged_last = record.error is not None and record.error["code"] == "invalid_output"
    return len(record.attempts) + (not judged_last)


def _amounts(usage: Usage) -> str:
    return f"{usage.tokens:,} | {dollars(usage.usd)}"


def _hit_rate(usage: Usage) -> str:
    """Return the share of the input tokens that were read from the vendor's prompt cache, or "" if there were none."""
    sent = usage.tokens - usage.output
    return f"{usage.cache_read / sent:.0%}" if sent else ""
