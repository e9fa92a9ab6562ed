"""Interprets the messages that Claude Code sends during one turn."""

from __future__ import annotations

import time
from typing import Any

from claude_agent_sdk import (
    AssistantMessage,
    Message,
    RateLimitEvent,
    RateLimitInfo,
    ResultMessage,
    StreamEvent,
    SystemMessage,
    TextBlock,
    ToolResultBlock,
    ToolUseBlock,
    UserMessage,
)

from weft_engine.errors import StepError
from weft_engine.providers.claude.account import FAILURES
from weft_engine.providers.outputs import one_result
from weft_engine.providers.protocol import OUT_OF_TURNS, Observer, Turn, record
from weft_engine.values.budgets import PlanUsage, PlanWindow

_STATUSES = {"authentication_failed": 401, "billing_error": 402, "rate_limit": 429, "model_not_found": 404}
_LONGEST_WAIT = 10.0


class ClaudeTurnReader:
    """Follows one turn: records its transcript, notes the results offered, and works out how it ended."""

    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self._tools: dict[str, str] = {}
        self._offered: Any = None
        # The results in the latest reply that had any, by that reply's id.
        self._offers: dict[str | None, list[Turn]] = {}
        self._refusal: str | None = None
        self._resets_at: float | None = None
        self._streaming = self._tool_answered = False

    def take(self, message: Message) -> None:
        """Handle one message. Raise if the turn must stop, as when the budget is spent or the login is refused."""
        if isinstance(message, AssistantMessage):
            self._refusal = message.error
            self._record_reply(message)
        elif isinstance(message, UserMessage):
            self._record_tool_results(message)
            self._tool_answered = True
        elif isinstance(message, StreamEvent) and message.event["type"] in ("message_start", "message_delta"):
            self._streaming = message.event["type"] == "message_start"
        elif isinstance(message, RateLimitEvent):
            info = message.rate_limit_info
            self._resets_at = info.resets_at if info.status == "rejected" else None
            if (plan := _plan(info)).windows:
                self._observer.plan(plan)
        elif isinstance(message, SystemMessage) and message.subtype == "api_retry":
            self._limit_retries(message.data)
        # A tool can answer before the reply has ended with its count of output tokens, which stopping now would lose.
        if self._tool_answered and not self._streaming and self._offered is None:
            self._tool_answered = False
            self._observer.checkpoint()  # another request is next

    def outcome(self, result: ResultMessage) -> Turn:
        """Return the turn's result, or raise its error. The subtype "success" also covers prose and API errors."""
        for offers in self._offers.values():
            if len(offers) > 1:  # Claude Code would keep the last
                return one_result(offers)
        if result.structured_output is not None:
            return Turn(result.structured_output)
        if result.subtype == "error_max_turns" and self._offered is None:
            return OUT_OF_TURNS
        if result.terminal_reason == "api_error" or self._refusal:
            unreached = None if self._refusal in ("unknown", "server_error") else 400
            status = _STATUSES.get(self._refusal or "") or result.api_error_status or unreached
            raise FAILURES.of_status(status, result.result or "", self._resets_at)
        if self._offered is not None:
            return Turn(self._offered)
        if result.is_error:
            raise StepError(f"Claude Code failed: {'; '.join(result.errors or ()) or result.result or result.subtype}")
        return Turn(result.result, problem="It answered in prose, and did not call StructuredOutput.")

    def _record_reply(self, message: AssistantMessage) -> None:
        for block in message.content:
            if isinstance(block, TextBlock) and not message.error:
                record(self._observer, "assistant", block.text)
            elif isinstance(block, ToolUseBlock):
                self._tools[block.id] = block.name
                record(self._observer, "assistant", block.input, block.name)
                if block.name == "StructuredOutput":
                    self._offered = block.input
                    self._offers = {message.message_id: [*self._offers.get(message.message_id, ()), Turn(block.input)]}

    def _record_tool_results(self, message: UserMessage) -> None:
        for block in message.content:
            if isinstance(block, ToolResultBlock):
                said = block.content or ""
                text = said if isinstance(said, str) else "\n".join(part.get("text", "") for part in said)
                record(self._observer, "tool", text, self._tools.get(block.tool_use_id))

    def _limit_retries(self, retry: dict[str, Any]) -> None:
        """Raise instead of letting Claude Code keep retrying a failed request.

        It would retry for three minutes, using up the step's time while other steps go on sending requests. It gets one
        retry to renew a login, two to outlast a rate limit's burst, and three to turn to its fallback model.
        """
        attempt, delay = retry.get("attempt", 0), retry.get("retry_delay_ms", 0) / 1000
        if retry.get("error") == "authentication_failed" and attempt > 1:
            raise FAILURES.of_status(401, "it was tried twice")
        status, told = retry.get("error_status") or 0, time.time() + delay if delay > _LONGEST_WAIT else None
        if status == 429 and (attempt > 2 or told):
            raise FAILURES.of_status(429, "too many requests", self._resets_at or told)
        if status >= 500 and (attempt > 3 or told):
            raise FAILURES.of_status(status, f"it answered with status {status}", told)


def _plan(info: RateLimitInfo) -> PlanUsage:
    windows = dict(info.raw.get("unifiedWindows") or {})
    paying = bool(info.raw.get("isUsingOverage"))
    if paying or info.utilization is not None:
        used = 1.0 if paying else info.utilization
        windows[info.rate_limit_type or "usage"] = {"utilization": used, "resetsAt": info.resets_at}
    known = (
        PlanWindow(name.replace("_", "-"), window["utilization"], window.get("resetsAt") or time.time() + 3600)
        for name, window in windows.items()
        if window.get("utilization") is not None and (paying or name != "overage")
    )
    return PlanUsage(tuple(known), paying or info.overage_status in ("allowed", "allowed_warning"))
