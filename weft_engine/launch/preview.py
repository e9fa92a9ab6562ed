"""The dry run of a resume: it replays a scratch copy of the journal, and starts no step."""

from __future__ import annotations

import asyncio
from dataclasses import replace
from typing import Any

from weft_engine.authoring.definitions import Workflow
from weft_engine.journal import outcomes
from weft_engine.journal.memory import MemoryRun
from weft_engine.journal.records import Record
from weft_engine.journal.state import RunState
from weft_engine.journal.store import RunStorage
from weft_engine.journal.writer import Journal
from weft_engine.launch.launcher import Launcher
from weft_engine.launch.options import Preview, Replaceable, Rerun, ResumeOptions
from weft_engine.replay import failures
from weft_engine.replay.execution import Execution
from weft_engine.replay.step import StepCall
from weft_engine.reports.status import UNCOUNTED


async def preview(
    launcher: Launcher, storage: RunStorage, options: ResumeOptions, function: Workflow[..., Any] | None = None
) -> Preview:
    """Work out which steps a resume with `options` would reuse and which it would run. Nothing is changed."""
    launcher = replace(launcher, dry=True)
    journal = Journal(MemoryRun(storage.id, storage))
    fingerprint = launcher.fingerprint(journal, options, function)  # first, so that no edit falls between
    execution = launcher.resume(journal, options, function).execution
    outcome: asyncio.Future[Preview] = asyncio.get_running_loop().create_future()
    asyncio.get_running_loop().call_soon(lambda: outcome.set_result(_replay(execution, fingerprint)))
    try:
        return await outcome
    finally:
        execution.park()
        await execution.over


def _replay(execution: Execution, fingerprint: str) -> Preview:
    state, error = execution.journal.state, None
    reused: list[Record] = []
    try:
        execution.catch_up(reused.append)
    except BaseException as raised:
        failure = failures.describe(raised)
        error = f"The run would fail at {failure['where']}: {failure['message']}"
    going_on = not (error or execution.main.done())
    rerun, waiting = [], []
    undecided = {record: None for record in execution.replay.steps.unclaimed if going_on and record.current}
    for call in execution.wanted if going_on else ():
        record = call.record
        if record and (record.kind == "sleep" or (record.request and not record.doubt)):
            waiting.append(state.name_of(record))
            continue
        before = record or call.replaces or execution.replay.steps.predecessor(call)
        if not (record or call.replaces or call.step.key or before in undecided):
            before = None
        if before:
            undecided.pop(before, None)
        name = state.qualified(call.scope.id, call.step.key or call.step.label or call.step.kind)
        rerun.append(Rerun(name, _why(call, before), round(before.usage.usd, 6) if before else None))
    return Preview(
        [state.name_of(record) for record in reused if record.kind not in UNCOUNTED],
        rerun,
        waiting,
        [state.name_of(record) for record in undecided if record.kind not in UNCOUNTED],
        round(sum(record.usage.usd for record in undecided), 6),
        error,
        _replaceable(state, set(reused)) if going_on else [],
        fingerprint,
    )


def _replaceable(state: RunState, reused: set[Record]) -> list[Replaceable]:
    name_of = outcomes.patch_namer(state)
    unreached = (r.landing for r in outcomes.landings(state) if r not in reused and not r.landing.gone)
    return [Replaceable(name_of(memo.patches[0]), list(memo.files)) for memo in unreached]


def _why(call: StepCall, before: Record | None) -> str:
    asks = "; someone is asked first whether it has already happened"
    if call.record is None:
        changed = "its prompt, arguments or schema changed" if before else "it is new, or was not reached before"
        return (call.why or changed) + (asks if call.doubt else "")
    if not call.step.repeatable:
        return f"it was interrupted{asks}"
    return "it was interrupted" + ("; its agent continues the session" if call.record.agent.session else "")
