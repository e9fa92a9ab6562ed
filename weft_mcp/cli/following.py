"""Staying with a run until it ends or waits, quietly or as a live tree."""

from __future__ import annotations

import shlex
import sys
import termios
import time
from dataclasses import dataclass, replace

import anyio
from rich.console import Console
from rich.live import Live

from weft_engine.errors import UsageError
from weft_engine.service.overview import RunWatcher
from weft_engine.service.replies import Caller, RunReply, quiet_agents
from weft_engine.service.service import Service
from weft_engine.service.waiting import why_queued
from weft_mcp.cli.asking import answer_in_place, can_ask, heading
from weft_mcp.cli.drawing import draw
from weft_mcp.cli.terminal import one_line, say

_FRAME = 0.125
# A timer shorter than this is sat out. A longer one counts as waiting.
_SHORT_SLEEP = "30s"
_OTHER_LINES = 5
_STILL_ROWS = 40


@dataclass(frozen=True)
class AttachedRun:
    """A run that a command stays with, and the console on which it is shown."""

    service: Service
    caller: Caller
    run_id: str
    console: Console

    def now(self, wait: str = "0s") -> RunReply:
        """Where the run stands, after waiting up to `wait` for news."""
        return anyio.run(self.service.wait, replace(self.caller, shown=set()), self.run_id, wait)

    def settle(self) -> RunReply:
        """Wait until the run ends or waits. A new request, a quiet agent and a full machine are announced once."""
        told: set[str] = set()
        queued, watcher = None, RunWatcher(self.service.places, self.run_id)
        while (reply := self.now(_SHORT_SLEEP))["status"] == "running":
            for request in reply["pending"]:
                if request["id"] not in told:
                    told.add(request["id"])
                    say(self.console, f"{heading(request)} {one_line(request['question'])}", "yellow")
            if not queued and (queued := why_queued(self.run_id)):
                say(self.console, f"{queued} See what has them: weft ls --all --status running", "yellow")
            if (stalled := watcher.stalled()) and stalled not in told:
                told.add(stalled)
                say(self.console, one_line(stalled), "yellow")
            quiet = {agent["step"]: agent for agent in reply.get("agents", ()) if "quiet" in agent}
            for step in quiet.keys() - told:
                told.add(step)
                ways = f"If it is stuck: weft retry {self.run_id} {shlex.quote(step)}, or weft skip"
                say(self.console, one_line(f"{quiet_agents([quiet[step]])} {ways}"), "yellow")
            time.sleep(1 if quiet or stalled else _FRAME)
        return reply

    def watch(self) -> RunReply:
        """Show a live tree and ask requests in place, until the run stops. In a pipe, print the tree at the end."""
        if not self.console.is_interactive:
            reply = self.settle()
            self.print_tree()
            return reply
        watcher = RunWatcher(self.service.places, self.run_id)
        self.service.ensure_waker()
        while (request_id := self._animate(watcher)) and can_ask():
            try:
                self._ask(request_id)
            except EOFError:
                break
        self.print_tree()
        return self.now(_SHORT_SLEEP if watcher.has_result else "0s")

    def print_tree(self) -> None:
        """Print the run's tree once."""
        watcher = RunWatcher(self.service.places, self.run_id)
        rows = self._rows() if self.console.is_terminal else _STILL_ROWS
        self.console.print(draw(watcher.overview(rows), self.console.width))

    def _rows(self) -> int:
        return max(2, self.console.height - _OTHER_LINES)

    def _animate(self, watcher: RunWatcher) -> str | None:
        """Draw the run until it has a request to put, and return that id. Return `None` if it stops."""
        with Live(console=self.console, auto_refresh=False, transient=True) as live:
            while True:
                overview = watcher.overview(self._rows())
                live.update(draw(overview, self.console.width), refresh=True)
                if watcher.has_stopped:
                    return None
                if watcher.question and (can_ask() or overview.status == "waiting"):
                    return watcher.question
                time.sleep(_FRAME)

    def _ask(self, request_id: str) -> None:
        for request in self.now()["pending"]:
            if request["id"] == request_id:
                self.print_tree()
                termios.tcflush(sys.stdin, termios.TCIFLUSH)  # keys pressed before the question do not answer it
                try:
                    answer_in_place(self.console, self.service, self.caller, self.run_id, request)
                except UsageError as error:  # it was answered elsewhere, or its time ran out
                    say(self.console, str(error), "yellow")
                self.console.print()
