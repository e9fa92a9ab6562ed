"""Follows an agent through one prompt: records what it says and does, answers its requests, and stops it if need be.

The protocol does not show an agent's requests to its model. Each round of tool calls stands for one. The start of a
round is also where an agent is stopped, since one request has been answered and the next has not begun.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress

from acp import schema

from weft_engine.providers.acp.calls import Call, CallPolicy, CallUpdate
from weft_engine.providers.acp.meter import Meter
from weft_engine.providers.acp.process import CANCELLED
from weft_engine.providers.protocol import Observer, record

# More calls than this at once count as another round, so that calls which never end cannot hide a runaway.
_LARGEST_ROUND = 16
# How long a refusal is held back for the cancel to arrive first. Otherwise the agent would tell its model about it.
_CANCEL_LEAD = 0.5


class Prompting:
    """The `Listener` for one prompt. `on_round` is called at the start of each round, and returns True to stop it.

    With `by_usage`, each usage update stands for one request.
    """

    def __init__(
        self, observer: Observer, meter: Meter, policy: CallPolicy, on_round: Callable[[], bool], *, by_usage: bool
    ) -> None:
        self.stopping = asyncio.Event()
        self.ended = asyncio.Event()
        self.worked = False
        # What the observer has raised, such as the end of the budget.
        self.error: Exception | None = None
        self._observer = observer
        self._meter = meter
        self._policy = policy
        self._on_round = on_round
        self._by_usage = by_usage
        self._calls: dict[str, Call] = {}
        self._round: list[Call] = []
        self._answered = False
        self._said: list[str] = []

    def update(self, update: object) -> None:
        try:
            self._take(update)
        except Exception as error:  # the connection would only log it
            self.error = self.error or error
            self.stopping.set()

    async def permit(
        self, call: schema.ToolCallUpdate, options: list[schema.PermissionOption]
    ) -> schema.RequestPermissionResponse:
        self.update(call)
        if self.stopping.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(self.ended.wait(), _CANCEL_LEAD)
            return CANCELLED
        self._record(known := self._calls[call.tool_call_id])
        if refusal := self._policy.refusal(known):
            known.result = refusal
            self._end(known)
        # Never "always": the agent would stop asking, and might save that in the user's settings.
        wanted = "reject_once" if refusal else "allow_once"
        if chosen := next((option for option in options if option.kind == wanted), None):
            outcome = schema.AllowedOutcome(outcome="selected", option_id=chosen.option_id)
            return schema.RequestPermissionResponse(outcome=outcome)
        return CANCELLED

    def last_message(self) -> str:
        """Record what the agent has said since its last tool call, and return it."""
        text, self._said = "".join(self._said), []
        if text.strip():
            record(self._observer, "assistant", text)
        return text

    def _take(self, update: object) -> None:
        if isinstance(update, schema.AgentMessageChunk) and isinstance(update.content, schema.TextContentBlock):
            self.worked = True
            if (update.field_meta or {}).get("reset"):  # Gemini has begun a broken reply again
                self._said.clear()
            self._said.append(update.content.text)
        elif isinstance(update, schema.UsageUpdate):
            self._meter.update(update)
            if self._by_usage and self._answered:  # its last reply called only tools that it does not have
                self._begin_round()
            self._answered = True
        elif isinstance(update, CallUpdate):
            self._follow(update)

    def _follow(self, update: CallUpdate) -> None:
        is_new = update.tool_call_id not in self._calls
        call = self._calls.setdefault(update.tool_call_id, Call())
        call.take(update)
        if is_new:
            self.worked = True
            self.last_message()
            follows = all(each.ended for each in self._round) or len(self._round) >= _LARGEST_ROUND
            if self._answered if self._by_usage else follows:
                self._begin_round()
            self._round.append(call)
        if update.status in ("completed", "failed"):
            call.result = call.result or (self._policy.text_read_by(call) if update.status == "completed" else "")
            self._end(call)
        elif update.status != "pending":  # until then, its arguments may be incomplete
            self._record(call)

    def _begin_round(self) -> None:
        self._round, self._answered = [], False
        self._meter.another_request()
        if not self.stopping.is_set() and self._on_round():
            self.stopping.set()

    def _record(self, call: Call) -> None:
        # The relay records the calls of MCP tools.
        if not (call.recorded or call.is_one_of(self._policy.served)):
            record(self._observer, "assistant", call.arguments or call.title or call.paths, call.name or call.kind)
            call.recorded = True

    def _end(self, call: Call) -> None:
        self._record(call)
        if call.recorded and not call.ended:
            record(self._observer, "tool", call.result, call.name or call.kind)
        call.ended = True
