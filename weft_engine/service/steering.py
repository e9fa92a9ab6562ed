"""Says what has come of a control, for the reply to it."""

from __future__ import annotations

from weft_engine.journal.state import RunState
from weft_engine.replay.steering import names_of, require_undone
from weft_engine.values.controls import Control

UNDO_UNFINISHED = "The undo is not finished."


def outcome(state: RunState, control: Control) -> str:
    """A sentence on what has come of the control that was just sent. An undo that failed raises."""
    if control.action == "undo":
        require_undone(state)
        return UNDO_UNFINISHED if state.undo else "The undo is done."
    if control.action == "pause":
        return "The run ended before it could be paused." if state.status in ("complete", "failed") else ""
    sent = [
        (event["n"], record)
        for record in state.steered
        for event in record.controls
        if event["action"] == control.action and control.step in (None, *names_of(state, record))
    ]
    if not sent:
        return ""
    record = max(sent, key=lambda pair: pair[0])[1]
    name = state.name_of(record)
    if control.action == "say":
        if not record.unheard:
            return f"{name} has been given the message."
        if record.status == "running":
            return f"{name} gets the message before its next request."
        return f"The message has not reached {name}, which has {record.status}."
    if record.order and record.status == "done":
        return f"{name} finished before the {control.action} could take effect."
    if control.action == "skip":
        return f"{name} was skipped." if record.error else f"{name} is being skipped."
    if not record.order and record.status == "running" and record.agent.held:
        return f"{name} was stopped, and starts again when its turn comes."
    return f"{name} is to start again." if record.order else f"{name} was started again."
