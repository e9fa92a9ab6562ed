"""Notifications through Apprise, for a run that nobody is watching.

A notice has the workflow's name, the repository's, the run's id and the first line of a question. It has no diff,
output or error, since it goes to a third party. It is journaled before it is sent, so no replay sends it again.
"""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from weft_engine.errors import JournalError
from weft_engine.journal.records import Request
from weft_engine.journal.state import RunState
from weft_engine.journal.writer import Journal
from weft_engine.launch.run import Run
from weft_engine.reports.view import RunView
from weft_engine.util.json_data import printable, shorten
from weft_engine.util.markdown import visible
from weft_engine.util.text import counted
from weft_engine.values.budgets import dollars

_LONGEST_SEND = 20.0
_LONGEST_QUESTION = 160
_MOST_NAMED = 5
_LOOK_EVERY = 1.0
_NOT_SENT = "A notification could not be sent. Check `notify` in your config."

_log = logging.getLogger(__name__)


class Notifier:
    """Sends the notices of one execution, of a run in the working tree `root`.

    `attended` says that a call began the execution, and not a deadline or a schedule.
    """

    def __init__(self, run: Run, root: Path, *, attended: bool) -> None:
        self._run = run
        self._state = run.state
        self._root = root
        self._watchers = 0
        self._seen_at = time.time() if attended else 0.0
        self._told = run.state.unattended
        self._first_pass = not run.state.endings
        self._sending: set[asyncio.Task[None]] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._look()

    def watched_by(self, watchers: int) -> None:
        """Hear that someone has called, or has begun or ceased to watch."""
        self._watchers, self._seen_at = watchers, time.time()

    def before_parking(self) -> bool:
        """Send what is untold, since a parked run has no process to do it later. Return True once nothing is left."""
        if not self._watchers:
            self._tell(untold_requests(self._state))
        return not (self._sending or untold_requests(self._state))

    async def finish(self) -> None:
        """Once the execution is over, send the notice of the run's end, if it went unattended."""
        state = self._state
        if self._timer:
            self._timer.cancel()
        alone = not self._watchers and time.time() - self._seen_at >= self._run.config.linger
        meant_to_be = self._first_pass and (state.created.get("scheduled") or (state.on_branch and not self._watchers))
        if state.status in ("complete", "failed") and (self._told or alone or meant_to_be):
            lines = [f"It spent {dollars(state.spent.usd)}."]
            lines += [f"It worked on the branch {state.on_branch}."] if state.on_branch else []
            how = "is complete" if state.status == "complete" else "has failed"
            if state.status == "complete" and RunView(self._run.journal, "complete").notes("failure"):
                how = "is complete, but not ok"
            await self._send(
                how, [*lines, f"weft report {state.run_id}"], "info" if how == "is complete" else "failure"
            )
        await asyncio.gather(*self._sending)

    def _look(self) -> None:
        """Tell of requests that have waited for `limits.linger`, also while other lanes keep the run busy."""
        self._timer = asyncio.get_running_loop().call_later(_LOOK_EVERY, self._look)
        untold = untold_requests(self._state)
        if untold and not self._watchers and time.time() - untold[0].opened_at >= self._run.config.linger:
            self._tell(untold)

    def _tell(self, requests: list[Request]) -> None:
        if not requests or self._run.execution.closing:
            return
        ids = [request.id for request in requests]
        with suppress(JournalError):  # the run finds that out for itself
            self._run.journal.append({"type": "run.notified", "requests": ids})
            self._run.journal.sync()
            self._told = True
            self._sending.add(task := asyncio.create_task(self._ask_for_answers(requests)))
            task.add_done_callback(self._sending.discard)

    async def _ask_for_answers(self, requests: list[Request]) -> None:
        if not await self._send(*waiting_notice(self._run.journal, requests), "warning"):
            with suppress(JournalError):
                self._run.journal.append({"type": "run.notified", "requests": [], "failed": True})

    async def _send(self, what: str, lines: list[str], kind: str) -> bool:
        title = title_of(self._state, self._root, what)
        try:
            async with asyncio.timeout(_LONGEST_SEND):
                return await asyncio.to_thread(deliver, self._run.config.notify, title, lines, kind)
        except TimeoutError:
            _log.warning(_NOT_SENT)
            return False


def untold_requests(state: RunState) -> list[Request]:
    """The open requests of which no notice has told."""
    return [request for request in state.pending() if request.id not in state.notified]


def waiting_notice(journal: Journal, requests: list[Request]) -> tuple[str, list[str]]:
    """The end of the title, and the lines, of a notice about open requests."""
    lines = [f"{request.id}: {_summary(journal, request)}" for request in requests[:_MOST_NAMED]]
    lines += [f"And {counted(len(requests) - _MOST_NAMED, 'more request')}."] if requests[_MOST_NAMED:] else []
    return "waits for you", [*lines, f"weft status {journal.state.run_id}"]


def _summary(journal: Journal, request: Request) -> str:
    if request.kind == "agent":  # its question is a prompt, which may quote any file
        return "a step for the calling assistant"
    first_line = next(iter(journal.secrets.scrub(request.question).strip().splitlines()), "")
    return shorten(first_line.partition("diff --git")[0], _LONGEST_QUESTION)


def title_of(state: RunState, root: Path, what: str) -> str:
    """The title of a notice about a run in the working tree `root`."""
    return visible(printable(f"Weft: {state.workflow} in {root.name} {what}"))


def deliver(urls: Sequence[str], title: str, lines: list[str], kind: str) -> bool:
    """Send one notice to every URL, and return whether all took it. This blocks."""
    body = "\n".join(visible(printable(line)) for line in lines)
    # Whatever a plug-in raises may quote its URL, which is a secret. So only the fact is logged.
    with suppress(Exception):
        import apprise  # slow to load, and few runs need it

        services = apprise.Apprise()
        understood = [services.add(url) for url in urls]
        if services.notify(body, title, kind, apprise.NotifyFormat.TEXT) and all(understood):
            return True
    _log.warning(_NOT_SENT)
    return False
