"""Checks a control against a run's state: which step it is for, and whether it can still take effect.

A control is journaled first and carried out afterwards, by the step that finds it on its record. So one that has been
acknowledged is also carried out after a crash.
"""

from __future__ import annotations

from collections.abc import Iterable
from fnmatch import fnmatchcase

from weft_engine.errors import UsageError, suggest
from weft_engine.hints import Hint
from weft_engine.journal.records import Record
from weft_engine.journal.state import ENDED, UNDO, RunState, Status
from weft_engine.replay.inbox import undo_unfinished
from weft_engine.replay.lifecycle import StepRunner
from weft_engine.util.text import listed
from weft_engine.values.controls import Control

# The kinds of step that can be stopped half-way. A landing or a git write cannot, and a question is answered instead.
_STOPPABLE = ("agent", "exec", "bash", "check", "fetch")
_NOT_CALLED = (
    "A step can be skipped by its key once the workflow has called it, also while it is queued. Try again then. To be "
    "sure that it never starts, pause the run, take the step out of the workflow, and resume: finished steps are kept."
)


def require_steerable(state: RunState, control: Control, *, interrupted: bool = False) -> None:
    """Raise `UsageError` if the control could not take effect. `interrupted` says that the run's process has died."""
    if state.undo:
        raise undo_unfinished(state)
    if control.action == "undo":
        if state.status == "running" and not interrupted:
            raise UsageError(f"Run {state.run_id} is running, so nothing was undone.", "Pause or cancel it first.")
        return
    if state.status in ENDED or interrupted:
        how = "is interrupted" if interrupted else f"has ended as {state.status}"
        raise UsageError(
            f"Run {state.run_id} {how}, so the {control.action} had no effect.",
            None if state.status == "complete" else "Resume it first.",
        )
    # A step that has not started is known only to the execution.
    if control.action != "pause" and not (state.replaying or _may_be_queued(state, control)):
        target_of(state, control)


def require_undone(state: RunState) -> None:
    """Raise `UsageError` if the run's latest undo has failed."""
    if error := state.of_kind(UNDO)[-1].error:
        raise UsageError(f"Nothing was undone. {error['message']}", error["hint"])


def as_rerun(state: RunState, status: Status, control: Control) -> str | None:
    """If the control is a retry that takes a resume, return the name of the step to run again.

    That is so once the step has failed, since the workflow has then seen the failure and must be replayed without it.
    """
    if control.action != "retry" or control.step is None or status == "running" or state.paused_by:
        return None
    if (record := step_named(state, control.step)).status != "failed":
        return None
    if control.text:
        raise UsageError(
            f"{state.name_of(record)} has already failed, and `text` is only for an agent that is running.",
            "Retry it without, and then say the text.",
        )
    name = state.name_of(record)
    for other in state.current_steps():
        if other.status == "done" and any(fnmatchcase(n, name) for n in (state.name_of(other), other.key or "")):
            raise UsageError(
                f"{name} has already failed, and a resume that names it would also run {state.name_of(other)} again.",
                "Resume the run, and have it retry the failures that the workflow tolerated.",
            )
    return name


def target_of(state: RunState, control: Control) -> Record:
    """Return the running step that a say, a skip or a retry is for. With no name, it is the only one that fits."""
    kinds = ("agent",) if control.action == "say" else _STOPPABLE
    if control.step is None:
        fitting = [record for record in state.of_kind(*kinds) if record.current and record.status == "running"]
        if not fitting:
            what = "agent" if control.action == "say" else "agent, command, check or fetch"
            raise UsageError(f"No {what} is running, so the {control.action} had no effect.")
        record = _only(state, fitting)
    else:
        record = step_named(state, control.step, _NOT_CALLED if control.action == "skip" else Hint.LIST_STEPS)
    name = state.name_of(record)
    if record.status != "running":
        ended = {"done": "finished", "failed": "failed"}.get(record.status, "been stopped")
        raise UsageError(f"{name} has already {ended}, so the {control.action} had no effect.", Hint.RERUN_STEP)
    if record.memo.result:
        raise UsageError(f"{name} has already given its result, so the {control.action} had no effect.")
    if record.order == "skip":
        raise UsageError(f"{name} is already being skipped.")
    if (request := record.request) and not request.answered_by and request.kind != "agent":
        raise UsageError(f"{name} waits for an answer.", f"Answer the request {request.id} instead.")
    if record.kind not in kinds:
        raise UsageError(f'{name} is a step of the kind "{record.kind}".', f"{control.action} is for: {listed(kinds)}.")
    if control.text and record.kind != "agent":
        raise UsageError(f"{name} is not an agent, so nothing would read `text`.", "Leave it out.")
    return record


def queued_for_skip(state: RunState, control: Control, steps: Iterable[StepRunner]) -> StepRunner | None:
    """If the control skips a step that the workflow has asked for and that has yet to start, return that step."""
    if not _may_be_queued(state, control):
        return None
    found = []
    for live in steps:
        call, step = live.call, live.call.step
        waiting = call.record is None or call.record.status == "stopped"
        name = state.name_of(call.record) if call.record else step.key and state.qualified(call.scope.id, step.key)
        if waiting and step.kind in _STOPPABLE and control.step in (name, step.key, step.label):
            found.append(live)
    if len(found) > 1:
        raise UsageError(f'{len(found)} waiting steps are called "{control.step}".', "Name one by its key.")
    return found[0] if found else None


def _may_be_queued(state: RunState, control: Control) -> bool:
    """Whether the control is a skip that names a step, and none of that name is running."""
    if control.action != "skip" or control.step is None:
        return False
    running = (record for record in state.current_steps() if record.status == "running")
    return not any(control.step in names_of(state, record) for record in running)


def names_of(state: RunState, record: Record) -> tuple[str | None, ...]:
    """All that a control may call a step. A chat that is the step's agent knows it only by its request's id."""
    return state.name_of(record), record.key, record.label, record.request.id if record.request else None


def step_named(state: RunState, name: str, hint: str = Hint.LIST_STEPS) -> Record:
    """Return the current step called `name`, or raise with `hint`. Main names go first. One that is running wins."""
    steps = list(state.current_steps())
    found = [record for record in steps if state.name_of(record) == name]
    found = found or [record for record in steps if name in names_of(state, record)]
    if not found:
        raise UsageError(
            f'This run has not started a step "{name:.80}".{suggest(name, map(state.name_of, steps))}', hint
        )
    return _only(state, [record for record in found if record.status == "running"] or found[-1:])


def _only(state: RunState, records: list[Record]) -> Record:
    if len(records) > 1:
        names = listed([state.name_of(record) for record in records], 20)
        raise UsageError("Several steps are running.", f"Name one as `step`: {names}.")
    return records[0]
