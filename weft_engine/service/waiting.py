"""Waiting until a run has something to tell its caller."""

from __future__ import annotations

import time
from contextlib import AsyncExitStack

import anyio

from weft_engine.jobs.machine import queued_agents
from weft_engine.journal.files import FileRun
from weft_engine.journal.reader import Reader
from weft_engine.journal.state import RunState, Status
from weft_engine.reports.activity import silences
from weft_engine.reports.status import observe, progress_of, step_status, why_stalled
from weft_engine.reports.stored_files import stored_summary
from weft_engine.reports.view import RunView
from weft_engine.runner.control import Connection, connect
from weft_engine.service.replies import Caller
from weft_engine.util.text import counted

_PARKED_POLL = 0.1
_HANDOVER_POLL = 0.01
_HEARTBEAT = 10.0
_PROGRESS_INTERVAL = 0.5
_LAST_WRITES = 1.0
# A fan-out opens its requests one after another. One reply with all of them costs a chat less than a reply for each.
_GATHER = 0.3


def why_queued(run_id: str) -> str | None:
    """Return a sentence that says so, if agents of a running run are waiting for a place on the machine."""
    if not (queued := queued_agents(run_id)):
        return None
    return f"All places of limits.machine are taken, and it has {counted(queued, 'agent')} waiting for one."


async def wait_for_news(reader: Reader, run: FileRun, caller: Caller, seconds: float) -> Status:
    """Return the run's status once it has ended or needs the caller, or after `seconds`. Report progress meanwhile."""
    deadline, told, told_at = time.monotonic() + seconds, -1, 0.0
    async with AsyncExitStack() as stack:
        changes = _Changes(run, stack)
        while True:
            status, state, now = observe(reader), reader.state, time.monotonic()
            if now >= deadline or _has_news(state, status, caller, deadline - now):
                break
            if caller.on_progress and now - told_at >= (_HEARTBEAT if told == state.position else _PROGRESS_INTERVAL):
                told, told_at = state.position, now
                await caller.on_progress(progress_of(RunView(reader, status)).as_json())
            pause = _HEARTBEAT if told == state.position else _PROGRESS_INTERVAL
            await changes.next(min(deadline - now, _GATHER if status == "running" and state.pending() else pause))
    caller.shown.update((state.run_id, item) for item in _news_items(state))
    return status


async def report_written(run: FileRun) -> None:
    """Wait briefly for the runner to write `report.md`. It writes the summary last, so that shows it is done."""
    began = time.monotonic()
    while not stored_summary(run) and run.held() and (waited := time.monotonic() - began) < _LAST_WRITES:
        await anyio.sleep(max(0.0005, waited / 10))


def _news_items(state: RunState) -> list[str]:
    """Names for the run's open requests, deadline and quiet agents, by which `caller.shown` remembers them."""
    requests = [f"{request.id} {request.escalated}" for request in state.pending()]
    requests += filter(None, [why_stalled(state)])
    return requests + silences(state, time.time()) + ([str(state.wakes_at)] if state.wakes_at else [])


def _has_news(state: RunState, status: Status, caller: Caller, left: float) -> bool:
    if status not in ("running", "waiting") or state.blocked:
        return True
    pending = state.pending()
    unsent = caller.requests.unsent.get(state.run_id, ()) if caller.requests else ()
    if new := [r for r in pending if r.id in unsent or (state.run_id, f"{r.id} {r.escalated}") not in caller.shown]:
        if status == "waiting":
            return True
        # With no step at work, a run is a moment from waiting, and is not to be reported as running.
        working = any(step_status(step, status) == "running" for step in state.steps.values())
        return working and abs(time.time() - new[0].opened_at) >= _GATHER
    if status == "running":
        if caller.by == "person" and (stalled := why_stalled(state)) and (state.run_id, stalled) not in caller.shown:
            return True  # it is for them to start a worker
        return any((state.run_id, silence) not in caller.shown for silence in silences(state, time.time()))
    wakes_in = state.wakes_at - time.time() if state.wakes_at else None
    if wakes_in is not None and (wakes_in <= 0 or (state.sleeping and wakes_in < left)):
        return False  # it is about to move by itself
    # A signal may come from anywhere, so one that has been shown is worth waiting for.
    if any(request.kind != "signal" and caller.by in (request.answer_by, "person") for request in pending):
        return True
    return wakes_in is not None and wakes_in > left and (state.run_id, str(state.wakes_at)) not in caller.shown


class _Changes:
    """Waits for a run to change. A runner reports changes over its socket, and a parked run is polled."""

    def __init__(self, run: FileRun, stack: AsyncExitStack) -> None:
        self._run = run
        self._stack = stack
        self._connection: Connection | None = None

    async def next(self, timeout: float) -> None:
        """Return when the run may have changed."""
        if self._connection:
            with anyio.move_on_after(timeout):
                if not await self._connection.next_change():
                    self._connection = None
            if self._connection is None:
                await self._stack.aclose()
        elif not self._run.held():
            await anyio.sleep(min(timeout, _PARKED_POLL))
        elif not await self._subscribe():
            await anyio.sleep(min(timeout, _HANDOVER_POLL))

    async def _subscribe(self) -> bool:
        self._connection = await self._stack.enter_async_context(connect(self._run))
        if self._connection is None:
            await self._stack.aclose()
            return False
        await self._connection.watch()
        return True
