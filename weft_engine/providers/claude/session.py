"""One conversation with Claude Code."""

from __future__ import annotations

import asyncio
import os
import signal
import uuid
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import claude_agent_sdk
from claude_agent_sdk import (
    ClaudeAgentOptions,
    ClaudeSDKClient,
    ClaudeSDKError,
    HookJSONOutput,
    HookMatcher,
    Message,
    ResultMessage,
    StreamEvent,
    SystemMessage,
)

from weft_engine.errors import HaltError, StepError, WeftError
from weft_engine.processes.environment import wrapper_script
from weft_engine.processes.families import Family
from weft_engine.providers import briefing
from weft_engine.providers.claude import sandbox, tools
from weft_engine.providers.claude.account import FAILURES
from weft_engine.providers.claude.meter import Meter
from weft_engine.providers.claude.options import LONGEST_CONTEXT, Shell, options_for
from weft_engine.providers.claude.reading import ClaudeTurnReader
from weft_engine.providers.claude.sharing import FIVE_MINUTE_MESSAGES, HEADING, FirstRequest, user_controls_cache
from weft_engine.providers.credentials import Secrets
from weft_engine.providers.mailbox import Mailbox
from weft_engine.providers.prices import Prices
from weft_engine.providers.protocol import AgentRequest, ConversationLost, Observer, Turn, record

_STOP_SECONDS = 5.0
_PROGRAM = Path(claude_agent_sdk.__file__).with_name("_bundled") / "claude"


class ClaudeSession:
    """A Claude Code process that runs one step's turns. `processes` tracks it and its children, to end them later."""

    def __init__(
        self, request: AgentRequest, observer: Observer, prices: Prices, processes: Family, first: FirstRequest
    ) -> None:
        self.continued = False
        self.mailbox = Mailbox()
        # Why the hook has ended the turn between two requests.
        self._stopped: Exception | None = None
        self._request = replace(request, environment=request.environment | processes.variables)
        self._processes = processes
        self._media = request.media
        self._first = first
        self._sent = self._answered = False
        self._sets_breakpoint = True
        self._refused = False
        self._reconnect: Callable[[], Awaitable[None]]
        # A writer's scope, until it is sent. It differs between lanes, so it is not in the system prompt.
        self._scope = briefing.scope(request)
        self._observer = observer
        self._prices = prices
        self._meter = Meter(observer, prices, continued=False)
        self._stderr: deque[str] = deque(maxlen=10)
        self._client: ClaudeSDKClient | None = None

    async def connect(self, sandboxed: bool, secrets: Secrets) -> None:
        """Start Claude Code, continuing the request's conversation if that still exists."""
        self._reconnect = partial(self.connect, sandboxed, secrets)
        self._remove_placeholders()  # in case an earlier session was killed
        async with options_for(self._request, await self._shell(sandboxed), secrets, self._observer) as options:
            # The SDK passes on any event's name, although its type does not list this one.
            hooks: Any = (options.hooks or {}) | {"PostToolBatch": [HookMatcher(hooks=[self._between_requests])]}
            if self._scope:
                hooks["SessionStart"] = [HookMatcher("compact", [self._after_compaction])]
            self._sets_breakpoint &= not user_controls_cache(os.environ | options.env)
            env = options.env | (FIVE_MINUTE_MESSAGES if self._sets_breakpoint or self._refused else {})
            await self._resume_or_start(replace(options, stderr=self._stderr.append, hooks=hooks, env=env))
            if options.mcp_servers and self._client:
                await tools.require_servers(self._client)

    async def _between_requests(self, event: Any, call: str | None, context: object) -> HookJSONOutput:
        """Claude Code awaits this after a reply's tools have run. End the turn, or add the user's messages."""
        if any(made["tool_name"] == "StructuredOutput" for made in event["tool_calls"]):
            # Weft asks for corrections itself, so that they are recorded and validated by the author's schema.
            return {"continue_": False}
        try:
            self._observer.checkpoint()
        except WeftError as error:
            self._stopped = error
            return {"continue_": False}
        if not (told := self.mailbox.take(LONGEST_CONTEXT)):
            return {}
        record(self._observer, "user", told)
        added: Any = {"hookEventName": "PostToolBatch", "additionalContext": told}
        return {"hookSpecificOutput": added}

    async def _after_compaction(self, event: Any, call: str | None, context: object) -> HookJSONOutput:
        """Repeat a writer's scope, which the summary may have left out."""
        added: Any = {"hookEventName": "SessionStart", "additionalContext": briefing.scope(self._request)}
        return {"hookSpecificOutput": added}

    async def _resume_or_start(self, options: ClaudeAgentOptions) -> None:
        if self._request.session and await self._resume(replace(options, resume=self._request.session)):
            self.continued = True
            return
        session_id = str(uuid.uuid4())
        await self._observer.session(session_id)
        options = replace(options, session_id=session_id)
        if not (earlier := self._request.after):
            await self._start(options)
        elif not await self._resume(replace(options, resume=earlier.session, fork_session=True)):
            raise ConversationLost

    async def _resume(self, options: ClaudeAgentOptions) -> bool:
        """Return False if there is no such conversation: it was deleted, or killed before it saved anything."""
        try:
            await self._start(options)
        except WeftError as error:
            if "No conversation found" not in error.message:
                raise
            self._stderr.clear()
            return False
        self._meter = Meter(self._observer, self._prices, continued=True)
        return True

    async def turn(self, message: str) -> Turn:
        """Send `message`, and follow Claude Code to its result. On an error or a cancel, interrupt it."""
        shared = await self._shared_start(message)
        message = self.mailbox.after(message)
        record(self._observer, "user", message)
        try:
            return await self._send(shared, message.removeprefix(shared))
        except StepError as error:
            if self._refused or self._answered or "cache_control" not in error.message:
                raise
        # Nothing has been paid. Begin again with no new breakpoint, and with the lifetime that an earlier one has.
        self._observer.caveat("Claude's endpoint refused a request's cache breakpoints, so less was cached.")
        await self.close()
        self._scope = briefing.scope(self._request)
        self._sets_breakpoint, self._refused = False, True
        if not self.continued:
            self._request = replace(self._request, session=None)
        await self._reconnect()
        return await self._send("", message)

    async def _send(self, shared: str, rest: str) -> Turn:
        assert self._client is not None
        reading, self._stopped = ClaudeTurnReader(self._observer), None
        try:
            result = await self._follow(self._client, shared, self._with_scope(rest), reading)
        except ClaudeSDKError as error:
            raise FAILURES.stopped(self._explain(error)) from None
        except BaseException:
            await self._interrupt(self._client)
            raise
        finally:
            self._first.settle(cached=False)
            self._remove_placeholders()
        if self._stopped:
            raise self._stopped
        if result is None:
            raise FAILURES.stopped(" ".join(self._stderr) or "it gave no reason")
        return reading.outcome(result)

    async def close(self) -> None:
        """End the Claude Code process, and remove the sandbox's placeholder files."""
        try:
            if self._client is not None:
                await self._client.disconnect()
        finally:
            self._remove_placeholders()

    async def _shared_start(self, message: str) -> str:
        """Return the text to cache before the rest of a new conversation's `message`, once it is time to send it."""
        sent, self._sent = self._sent, True
        # A conversation that goes on has its breakpoint already, and the API allows no further one.
        if sent or self.continued or self._request.after:
            return ""
        shared = await self._first.wait(self._observer.checkpoint)
        return shared if self._sets_breakpoint and (shared == HEADING or message.startswith(shared)) else ""

    def _with_scope(self, text: str) -> str:
        scope, self._scope = self._scope, ""
        return "\n\n".join(filter(None, [text, scope]))

    def _notice(self, event: Message) -> None:
        if isinstance(event, StreamEvent):
            self._answered = True
            self._first.settle(cached=True)
        elif isinstance(event, SystemMessage) and event.subtype == "api_retry":
            self._first.settle(cached=False)

    async def _follow(
        self, client: ClaudeSDKClient, shared: str, message: str, reading: ClaudeTurnReader
    ) -> ResultMessage | None:
        media, self._media = self._media, ()
        await client.query(tools.user_message(shared, media, message) if shared or media else message)
        result = None
        async for event in client.receive_response():
            self._meter.observe(event)
            self._notice(event)
            if isinstance(event, ResultMessage):
                result = event
            else:
                reading.take(event)
        return result

    async def _interrupt(self, client: ClaudeSDKClient) -> None:
        """Stop the turn, which Claude Code would otherwise finish. A request already sent is still charged."""
        with suppress(Exception):
            async with asyncio.timeout(_STOP_SECONDS):
                await client.interrupt()
                async for event in client.receive_response():
                    self._meter.observe(event)

    async def _shell(self, sandboxed: bool) -> Shell:
        if self._request.write is None:
            return "read-only"
        if not sandboxed:
            self._observer.caveat("Claude's shell ran without a sandbox, as your config allows.")
            return "unsandboxed"
        if obstacle := await asyncio.to_thread(sandbox.obstacle):
            self._observer.caveat(
                f"Claude could edit files but run only read-only commands, for lack of a sandbox: {obstacle}."
            )
            return "read-only"
        return "sandboxed"

    def _remove_placeholders(self) -> None:
        if self._request.write is not None:
            for folder in {self._request.cwd, self._request.start}:
                sandbox.remove_placeholders(folder)

    async def _start(self, options: ClaudeAgentOptions) -> None:
        try:
            # Where the SDK has no program of its own, it runs the one on PATH.
            with wrapper_script(_PROGRAM if _PROGRAM.exists() else Path("claude")) as script:
                self._client = ClaudeSDKClient(replace(options, cli_path=script))
                await self._client.connect()
        except ClaudeSDKError as error:
            self._client = None
            if getattr(error, "exit_code", None) in (-signal.SIGKILL, -signal.SIGTERM):
                raise FAILURES.stopped(self._explain(error)) from None
            raise HaltError(
                f"Claude Code did not start: {self._explain(error)}", "Fix that, then resume the run."
            ) from None
        transport: Any = self._client._transport
        self._processes.add(transport._process.pid)

    def _explain(self, error: Exception) -> str:
        return " ".join(self._stderr) or str(error)  # the reason is often on stderr alone
