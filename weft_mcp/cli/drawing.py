"""A run's overview as a tree, one line to a row at any width."""

from __future__ import annotations

import time

from rich.console import Group
from rich.text import Text

from weft_engine.service.overview import Overview, PhaseLine, StepLine
from weft_engine.util.text import counted
from weft_engine.values.budgets import cost, dollars
from weft_mcp.cli.terminal import STYLES, one_line

_MARKS = {"done": "✓", "failed": "✗", "denied": "✗", "skipped": "-", "waiting": "?", "interrupted": "!", "stopped": "-"}
_SPINNER = "◐◓◑◒"
_BAR = 20


def draw(overview: Overview, width: int) -> Group:
    """The overview as lines of at most `width` cells."""
    now = time.time() if overview.status in ("running", "waiting") else overview.updated_at
    names = [len(step.name) + 5 for phase in overview.phases for step in phase.steps]
    column = min(max([12, *names, *(len(phase.name or "") for phase in overview.phases)]), max(12, width * 3 // 8))
    scripted = ("  scripted agents", "yellow") if overview.scripted else ""
    lines = [
        Text.assemble((one_line(overview.workflow), "bold"), "  ", (overview.run_id, "dim"), scripted),
        Text.assemble(
            (overview.status, STYLES.get(overview.status, "")),
            f" · {clock(now - overview.started_at)} · {cost(overview.spent)}",
        ),
    ]
    if overview.earlier:
        lines.append(Text(f"… {counted(overview.earlier, 'other phase')}", "dim"))
    for phase in overview.phases:
        lines.append(_phase(phase, column))
        lines += [_step(step, step is phase.steps[-1], column, now) for step in phase.steps]
    for line in lines:
        line.rstrip()
        line.truncate(width, overflow="ellipsis")
    return Group(*lines)


def clock(seconds: float) -> str:
    """A duration in its two largest units, as in "3m05s"."""
    minutes, second = divmod(max(0, int(seconds)), 60)
    hours, minute = divmod(minutes, 60)
    if hours >= 24:
        return f"{hours // 24}d{hours % 24:02}h"
    return f"{hours}h{minute:02}m" if hours else f"{minute}m{second:02}s" if minute else f"{second}s"


def _phase(phase: PhaseLine, column: int) -> Text:
    done, steps = phase.counts["done"] + phase.counts["skipped"], phase.counts.total()
    failed = phase.failed
    red = failed and max(1, _BAR * failed // steps)
    green = _BAR * (done + failed) // steps - red
    return Text.assemble(
        _cell(Text(one_line(phase.name or "Steps"), "bold"), column),
        ("━" * green, "green"),
        ("━" * red, "red"),
        ("─" * (_BAR - max(0, green) - red), "dim"),
        f" {done:,}/{steps:,}",
        (f"  {failed:,} failed" if failed else "", "red"),
        f"  {dollars(phase.usage.usd)}" if phase.usage.usd else "",
    )


def _step(step: StepLine, last: bool, column: int, now: float) -> Text:
    mark = _MARKS.get(step.status) or _SPINNER[int(now * 4) % len(_SPINNER)]
    style = STYLES.get("failed" if step.failed else step.status, "")
    name = Text.assemble(("└─ " if last else "├─ ", "dim"), (mark, style), " ")
    return Text.assemble(
        _cell(name.append(_both_ends(one_line(step.name), column - len(name))), column),
        (f"{clock((step.ended_at or now) - step.started_at):<7}", "dim"),
        (f"{dollars(step.usage.usd)}  " if step.usage.usd else "", "dim"),
        (one_line(step.note), style),
    )


def _both_ends(name: str, width: int) -> str:
    """Shorten a name in its middle. Steps that are keyed by path begin alike, and differ at the end."""
    head = width // 3
    return name if len(name) <= width else f"{name[:head]}…{name[head + 1 - width :]}"


def _cell(text: Text, width: int) -> Text:
    text.truncate(width, overflow="ellipsis", pad=True)
    return text.append("  ")
