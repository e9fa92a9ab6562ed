"""Staying with a run until it ends or waits, quietly or as a live tree."""

from __future__ import annotations

import sys
import termios
import time
from dataclasses import dataclass, replace

import anyio
from rich.console import Console
from rich.live import Live

from weft_engine.errors import UsageError
from weft_engine.reports.overview import Follower
from weft_engine.reports.status import observe
from weft_engine.service.caller import Caller
from weft_engine.service.runs import follow
from weft_engine.service.service import Service
from weft_engine.util.json_data import JsonObject
from weft_mcp.cli.asking import answer_in_place, can_ask, heading
from weft_mcp.cli.drawing import draw
from weft_mcp.cli.terminal import one_line, say

_FRAME = 0.125
# A timer shorter than this is sat out. A longer one counts as waiting.
_SHORT_SLEEP = "30s"
_OTHER_LINES = 5
_STILL_ROWS = 40


@dataclass(frozen=True)
class Attachment:
    service: Service
    caller: Caller
    run_id: str
    console: Console

    def now(self, wait: str = "0s") -> JsonObject:
        return anyio.run(self.service.wait, replace(self.caller, shown=set()), self.run_id, wait)

    def settle(self) -> JsonObject:
        told = set()
        while (reply := self.now(_SHORT_SLEEP))["status"] == "running":
            for request in reply["pending"]:
                if request["id"] not in told:
                    told.add(request["id"])
                    say(self.console, f"{heading(request)} {one_line(request['question'])}", "yellow")
            time.sleep(_FRAME)
        return reply

    def watch(self) -> JsonObject:
        if not self.console.is_interactive:
            reply = self.settle()
            self.print_tree()
            return reply
        follower = follow(self.service.places, self.run_id)
        self.service.keep_time()
        while (request_id := self._animate(follower)) and can_ask():
            try:
                self._ask(request_id)
            except EOFError:
                break
        self.print_tree()
        return self.now(_SHORT_SLEEP if follower.state.status in ("complete", "failed") else "0s")

    def print_tree(self) -> None:
        follower = follow(self.service.places, self.run_id)
        rows = self._rows() if self.console.is_terminal else _STILL_ROWS
        self.console.print(draw(follower.overview(observe(follower), rows), self.console.width))

    def _rows(self) -> int:
        return max(2, self.console.height - _OTHER_LINES)

    def _animate(self, follower: Follower) -> str | None:
        """Until there is a request to put, whose id is returned, or nothing more will happen by itself."""
        drawn = None
        with Live(console=self.console, auto_refresh=False, transient=True) as live:
            while True:
                status, state = observe(follower), follower.state
                if drawn != (moment := (state.position, status, self._rows())):
                    drawn, overview = moment, follower.overview(status, self._rows())
                live.update(draw(overview, self.console.width), refresh=True)
                if status not in ("running", "waiting") or state.blocked:
                    return None
                # A signal is someone else's to send, so it is waited for.
                questions = [request.id for request in state.pending() if request.kind != "signal"]
                if questions and (can_ask() or status == "waiting"):
                    return questions[0]
                if status == "waiting" and not (state.pending() or state.wakes_at):
                    return None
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
