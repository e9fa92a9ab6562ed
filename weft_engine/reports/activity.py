"""What each running agent is doing, which have gone quiet, and what steering means for a run's result."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NotRequired

from typing_extensions import TypedDict

from weft_engine.journal.records import Record
from weft_engine.journal.state import RunState
from weft_engine.reports.view import RunView
from weft_engine.util.json_data import shorten
from weft_engine.util.text import listed

# An agent is quiet after this many seconds without a message, a tool call, a tool's result or a charge.
QUIET_AFTER = 180.0
_LONGEST_DOING = 120


class Activity(TypedDict):
    """A running agent: the last thing that it did, and for how many seconds nothing has been heard of it."""

    step: str
    doing: str
    idle_seconds: int
    quiet: NotRequired[bool]


def activities(view: RunView, now: float) -> list[Activity]:
    """The agents at work, the longest idle first."""
    found = []
    for record, since in sorted(_at_work(view.state, now) if view.status == "running" else (), key=lambda at: at[1]):
        activity = Activity(step=view.state.name_of(record), doing=doing(record), idle_seconds=max(0, int(now - since)))
        if _is_quiet(view.state, since, now):
            activity["quiet"] = True
        found.append(activity)
    return found


def silences(state: RunState, now: float) -> list[str]:
    """A name for the silence of each quiet agent. It changes if the agent acts and then goes quiet again."""
    return [f"quiet {record.id} {since}" for record, since in _at_work(state, now) if _is_quiet(state, since, now)]


def doing(record: Record) -> str:
    """One line on the last thing that an agent said or did."""
    if (event := record.latest) is None:
        return "starting"
    if event["type"] == "step.attempted":
        line = f"trying again: {event['problem']}"
    elif event["role"] == "user":
        line = "working on its prompt"
    else:
        line = ": ".join(filter(None, [event.get("tool"), event["text"]]))
    return shorten(" ".join(line[:1000].split()), _LONGEST_DOING)


def steering_caveats(view: RunView) -> Iterator[str]:
    """The steps that someone skipped, and the controls that came to nothing."""
    skipped = []
    for record in (record for record in view.state.steered if record.current and view.covers(record)):
        name = view.state.name_of(record)
        if record.error and record.error["code"] == "skipped":
            skipped.append(name)
        elif record.status != "running" and record.order:
            yield f"{name} ended before its {record.order} could take effect."
        if record.status != "running" and (unheard := record.unheard):
            yield f'{name} ended before it was given the message "{shorten(unheard[0]["text"] or "", 80)}".'
    if skipped:
        yield f"Skipped on request, and so missing from the result: {listed(skipped)}."


def _at_work(state: RunState, now: float) -> Iterator[tuple[Record, float]]:
    """Yield each agent that is not held back and waits for no answer, with when it was last heard of."""
    for record in () if state.replaying else state.of_kind("agent"):
        if record.status != "running" or not record.current or (record.request and not record.request.answered_by):
            continue
        if record.request and record.request.kind == "agent":  # the assistant was its agent, and has finished
            continue
        if not record.agent.held and (held_until := state.limited.get(record.agent.provider, 0)) <= now:
            yield record, max(record.active_at, record.started_at, record.agent.held_at, state.continued_at, held_until)


def _is_quiet(state: RunState, since: float, now: float) -> bool:
    return now - since >= QUIET_AFTER and state.status == "running" and not state.paused_by
