"""One conversation with Claude Code, and what its messages mean."""

from __future__ import annotations

import asyncio
import uuid
from collections import deque
from contextlib import suppress
from dataclasses import replace
from typing import Any

from claude_agent_sdk import (
    AssistantMessage,
    ClaudeSDKClient,
    ClaudeSDKError,
    ResultMessage,
    StreamEvent,
    SystemMessage,
    ToolUseBlock,
    UserMessage,
)

from weft_engine.config.providers import ProviderSettings
from weft_engine.providers.claude import sandbox
from weft_engine.providers.claude.options import Shell, options_for
from weft_engine.providers.prices import price
from weft_engine.providers.protocol import AgentRequest, Observer, Turn
from weft_engine.values.budgets import Usage
from weft_engine.values.errors import HaltError, StepError, WeftError

_LOGIN = "Run `claude` and /login, or set ANTHROPIC_API_KEY where Weft starts. Then resume the run."
_COUNTS = {
    "input": "input_tokens",
    "output": "output_tokens",
    "cache_read": "cache_read_input_tokens",
    "cache_write": "cache_creation_input_tokens",
}


class ClaudeSession:
    def __init__(self, request: AgentRequest, observer: Observer, settings: ProviderSettings) -> None:
        self.continued = False
        self._settings = settings
        self._request = request
        self._observer = observer
        self._meter = _Meter(observer)
        self._stderr: deque[str] = deque(maxlen=10)
        self._client: ClaudeSDKClient | None = None
        self._mid_turn = False

    async def connect(self) -> None:
        self._tidy()  # after a session that was killed
        options = replace(options_for(self._request, await self._shell()), stderr=self._stderr.append)
        if self._request.session:
            try:
                await self._start(replace(options, resume=self._request.session))
                self.continued = True
                return
            except WeftError as error:
                if "No conversation found" not in error.message:  # it was killed before its first word
                    raise
        session_id = str(uuid.uuid4())
        await self._observer.session(session_id)
        await self._start(replace(options, session_id=session_id))

    async def turn(self, message: str) -> Turn:
        assert self._client is not None
        offered, refusal = None, None
        self._mid_turn = True
        try:
            await self._client.query(message)
            async for event in self._client.receive_response():
                if isinstance(event, StreamEvent):
                    self._meter.observe(event.event)
                elif isinstance(event, AssistantMessage):
                    refusal = event.error
                    offered = _offered_output(event, offered)
                elif isinstance(event, UserMessage) and offered is None:
                    self._observer.checkpoint()  # a tool has answered, so another request is next
                elif isinstance(event, SystemMessage) and event.subtype == "api_retry":
                    _refuse_to_wait_for_login(event.data)
                elif isinstance(event, ResultMessage):
                    self._mid_turn = False
                    if not self.continued:  # a continued session's total may or may not start afresh
                        self._meter.reconcile(event.total_cost_usd)
                    return _outcome(event, offered, refusal)
        except ClaudeSDKError as error:
            raise StepError(f"Claude Code stopped: {self._explain(error)}") from None
        finally:
            if not self._mid_turn:
                self._tidy()
        raise StepError(f"Claude Code stopped without a result. {' '.join(self._stderr)}".strip())

    async def close(self) -> None:
        if self._client is None:
            return
        try:
            if self._mid_turn:  # or it would finish the turn first, and charge for it
                with suppress(Exception):
                    await asyncio.wait_for(self._client.interrupt(), 1)
        finally:
            try:
                await self._client.disconnect()
            finally:
                self._tidy()

    async def _shell(self) -> Shell:
        if self._request.write is None:
            return "read-only"
        if not self._settings.sandbox:
            self._observer.caveat("Claude's shell ran without a sandbox, as your config allows.")
            return "unsandboxed"
        if obstacle := await asyncio.to_thread(sandbox.obstacle):
            self._observer.caveat(
                f"Claude could edit files but run only read-only commands, for lack of a sandbox: {obstacle}."
            )
            return "read-only"
        return "sandboxed"

    def _tidy(self) -> None:
        if self._request.write is not None:
            sandbox.remove_placeholders(self._request.cwd)

    async def _start(self, options: Any) -> None:
        self._client = ClaudeSDKClient(options)
        try:
            await self._client.connect()
        except ClaudeSDKError as error:
            self._client = None
            raise HaltError(
                f"Claude Code did not start: {self._explain(error)}", "Fix that, then resume the run."
            ) from None

    def _explain(self, error: Exception) -> str:
        return " ".join(self._stderr) or str(error)  # the reason is often on stderr alone


class _Meter:
    """Charges each request as it streams, so that one that is cut off is counted too."""

    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self._model = ""
        self._request = Usage()
        self._usd = 0.0

    def observe(self, event: dict[str, Any]) -> None:
        if event["type"] == "message_start":
            self._model, self._request = event["message"]["model"], Usage()
            self._count(event["message"].get("usage") or {})
        elif event["type"] == "message_delta":
            self._count(event.get("usage") or {})

    def reconcile(self, vendor_total: float | None) -> None:
        """Claude Code knows of costs that the stream does not show, and of prices newer than ours."""
        if vendor_total and vendor_total - self._usd > 1e-9:
            self._observer.charge(Usage(usd=vendor_total - self._usd), self._model or "claude")
            self._usd = vendor_total

    def _count(self, reported: dict[str, Any]) -> None:
        before = self._request
        counts = {name: max(reported.get(key) or 0, getattr(before, name)) for name, key in _COUNTS.items()}
        total = Usage(**counts)
        self._request = replace(total, usd=price(total, self._model, "anthropic") or 0.0)
        added = Usage(**{name: getattr(self._request, name) - getattr(before, name) for name in (*_COUNTS, "usd")})
        self._usd += added.usd
        if added.tokens:
            self._observer.charge(added, self._model)


def _offered_output(message: AssistantMessage, earlier: Any) -> Any:
    calls = [block for block in message.content if isinstance(block, ToolUseBlock)]
    return next((call.input for call in reversed(calls) if call.name == "StructuredOutput"), earlier)


def _refuse_to_wait_for_login(retry: dict[str, Any]) -> None:
    """Claude Code would retry a bad key for three minutes. One retry lets it renew a login."""
    if retry.get("error") == "authentication_failed" and retry.get("attempt", 0) > 1:
        raise HaltError("Claude refused the login or key.", _LOGIN)


def _outcome(result: ResultMessage, offered: Any, refusal: str | None) -> Turn:
    """The subtype is no guide: prose and API errors both come as "success"."""
    if result.structured_output is not None:
        return Turn(result.structured_output)
    if result.subtype == "error_max_turns" and offered is None:
        return Turn(problem="It used up its turns without a result.", out_of_turns=True)
    if result.terminal_reason == "api_error" or refusal:
        raise _api_error(result, refusal)
    if offered is not None:
        return Turn(offered)
    if result.is_error:
        raise StepError(f"Claude Code failed: {'; '.join(result.errors or ()) or result.result or result.subtype}")
    return Turn(result.result, problem="It answered in prose, and did not call StructuredOutput.")


def _api_error(result: ResultMessage, refusal: str | None) -> WeftError:
    status, text = result.api_error_status, (result.result or "").rstrip(".")
    if refusal == "authentication_failed" or status in (401, 403):
        return HaltError(f"Claude refused the login or key: {text}.", _LOGIN)
    if refusal in ("rate_limit", "billing_error") or status == 429:
        return HaltError(f"Claude's usage limit is reached: {text}.", "Resume the run once it has reset.")
    if refusal == "server_error" or (status or 0) >= 500 or (status is None and refusal == "unknown"):
        return HaltError(f"Claude cannot be reached: {text}.", "Resume the run once it is back.")
    return StepError(f"Claude refused the request: {text}.")
