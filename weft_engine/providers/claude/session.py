"""One conversation with Claude Code."""

from __future__ import annotations

import asyncio
import json
import os
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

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

from weft_engine.errors import HaltError, StepError, TransientError, WeftError
from weft_engine.providers import briefing
from weft_engine.providers.claude import sandbox, tools
from weft_engine.providers.claude.meter import Meter
from weft_engine.providers.claude.options import (
    FIVE_MINUTE_MESSAGES,
    FIVE_MINUTES_THROUGHOUT,
    LONGEST_CONTEXT,
    Shell,
    options_for,
    user_controls_cache,
)
from weft_engine.providers.claude.pool import ProcessPool
from weft_engine.providers.claude.process import ClaudeProcess, never_prompted, setup_of
from weft_engine.providers.claude.reading import ClaudeTurnReader
from weft_engine.providers.claude.scratch import Scratch
from weft_engine.providers.credentials import Secrets
from weft_engine.providers.mailbox import Mailbox
from weft_engine.providers.prices import Prices
from weft_engine.providers.protocol import AgentRequest, ConversationLost, Observer, Turn, record
from weft_engine.providers.sharing import HEADING, FirstRequest

_STOP_SECONDS = 5.0
_PLUGIN = Path(__file__).with_name("plugin")


class ClaudeSession:
    """One step's turns, in a new Claude Code process or in one that an earlier step has left in `pool`."""

    def __init__(
        self, request: AgentRequest, observer: Observer, prices: Prices, pool: ProcessPool, first: FirstRequest
    ) -> None:
        self.continued = False
        self.mailbox = Mailbox()
        # Why the hook has ended the turn between two requests.
        self._stopped: Exception | None = None
        self._request = request
        self._worktree = None if request.write is None else request.cwd
        self._pool = pool
        self._media = request.media
        self._first = first
        self._sent = self._answered = False
        self._sets_breakpoint = True
        self._refused = False
        self._reconnect: Callable[[], Awaitable[None]]
        # A writer's place and scope, until they are sent. They differ between lanes, so they follow the prompt.
        self._scope = _place_and_scope(request)
        self._observer = observer
        self._prices = prices
        self._meter = Meter(observer, prices, continued=False)
        self._process: ClaudeProcess | None = None
        # What the process was started with, if it can serve another step, and whether its last turn ended in order.
        self._setup: str | None = None
        self._at_rest = False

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
            env = options.env | (FIVE_MINUTE_MESSAGES if self._sets_breakpoint else {})
            if self._refused:
                env |= FIVE_MINUTE_MESSAGES | FIVE_MINUTES_THROUGHOUT
            scratch = Scratch(self._request.cwd, os.environ | env) if options.sandbox else None
            if scratch:
                await asyncio.to_thread(scratch.prepare, self._request.session)
                env |= scratch.variables
            await self._resume_or_start(replace(options, hooks=hooks, env=env))
            if scratch and self._process:
                scratch.keep_for(self._process.session_id)
            if options.mcp_servers and self._process:
                await tools.require_servers(self._process.client)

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
        added: Any = {"hookEventName": "SessionStart", "additionalContext": _place_and_scope(self._request)}
        return {"hookSpecificOutput": added}

    async def _resume_or_start(self, options: ClaudeAgentOptions) -> None:
        if self._request.session and await self._resume(options, self._request.session):
            self.continued = True
        elif earlier := self._request.after:
            session_id = str(uuid.uuid4())
            await self._observer.session(session_id)
            forking = replace(options, session_id=session_id, fork_session=True)
            if not await self._resume(forking, earlier.session or ""):
                raise ConversationLost
        else:
            try:
                process = await self._begin(_with_plugin(options, self._request) if self._sets_breakpoint else options)
            except HaltError as error:
                if "disableSideloadFlags" not in error.message:
                    raise
                process = await self._begin(options)  # the user's organization allows no such plugin
            await self._observer.session(process.session_id)

    async def _resume(self, options: ClaudeAgentOptions, session_id: str) -> bool:
        """Return False if there is no such conversation: it was deleted, or killed before it saved its prompt."""
        await self._pool.release(session_id)
        if never_prompted(session_id):
            return False
        try:
            await self._start(replace(options, resume=session_id))
        except WeftError as error:
            if "No conversation found" not in error.message:
                raise
            return False
        self._meter = Meter(self._observer, self._prices, continued=True)
        return True

    async def _begin(self, options: ClaudeAgentOptions) -> ClaudeProcess:
        """Begin a new conversation, in an idle process if there is one that was started with the same options."""
        fresh = replace(options, session_id=str(uuid.uuid4()))
        if self._request.tools:  # an MCP server has a state of its own, and fetched pages are cached
            return await self._start(fresh)
        setup = self._setup = setup_of(options, writes=self._worktree is not None)
        if idle := self._pool.take(setup, self._worktree):
            self._process, idle.options = idle, options
            with suppress(TransientError):
                if await idle.clear():
                    return idle
        async with self._pool.starting():
            process = await self._start(fresh)
            # The record of a `/clear` comes before the prompt. All need one, or they could not share a cache entry.
            # A run's only reader so far is spared the time. Writers come one by one, as their worktrees get ready.
            if (self._first.is_alone and not self._worktree) or not await process.clear():
                self._setup = None
        return process

    async def _start(self, options: ClaudeAgentOptions) -> ClaudeProcess:
        await self.close()
        self._process = ClaudeProcess(options)
        await self._process.start()
        return self._process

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
        self._first.refused()
        await self.close()
        self._scope = _place_and_scope(self._request)
        self._sets_breakpoint, self._refused, self._setup = False, True, None
        if not self.continued:
            self._request = replace(self._request, session=None)
        await self._reconnect()
        return await self._send("", message)

    async def _send(self, shared: str, rest: str) -> Turn:
        process = self._process
        assert process is not None
        reading, self._stopped, self._at_rest = ClaudeTurnReader(self._observer), None, False
        try:
            result = await self._follow(process.client, shared, self._with_scope(rest), reading)
        except ClaudeSDKError as error:
            raise process.stopped(str(error)) from None
        except BaseException:
            await self._interrupt(process.client)
            raise
        finally:
            self._first.settle(cached=False)
            self._remove_placeholders()
        if self._stopped:
            raise self._stopped
        if result is None:
            raise process.stopped("it gave no reason")
        turn = reading.outcome(result)
        self._at_rest = True
        return turn

    def hand_back(self) -> None:
        """Leave the process to a later step, unless something of this one could reach that step."""
        if self._setup and self._at_rest and self._process and self._process.finish(self._meter.charged.tokens):
            self._pool.put(self._process, self._setup, self._worktree)
            self._process = None

    async def close(self) -> None:
        """End the Claude Code process, unless it was handed back, and remove the sandbox's placeholder files."""
        process, self._process = self._process, None
        if process:
            try:
                await process.close()
            finally:
                self._remove_placeholders()

    async def _shared_start(self, message: str) -> str:
        """Return the text to cache before the rest of a new conversation's `message`, once it is time to send it."""
        sent, self._sent = self._sent, True
        # A conversation that goes on has its breakpoint already, and the API allows no further one.
        if sent or self.continued or self._request.after:
            return ""
        shared = await self._first.wait(self._observer.checkpoint)
        allowed = self._sets_breakpoint and self._first.may_set_breakpoint
        return shared if allowed and (shared == HEADING or message.startswith(shared)) else ""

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


def _place_and_scope(request: AgentRequest) -> str:
    scope = briefing.scope(request)
    return scope and f"Your copy of the project is {request.cwd}\n{scope}"


def _with_plugin(options: ClaudeAgentOptions, request: AgentRequest) -> ClaudeAgentOptions:
    """Have a writer's sandbox and environment described before its prompt, in words that all writers share."""
    if request.write is None:
        return options
    paths = sorted({request.cwd, os.path.realpath(request.cwd)}, key=len, reverse=True)
    # A thread for the plugin would take 8 MB in each process.
    env = options.env | {"WEFT_WORKTREE_PATHS": json.dumps(paths), "CLAUDE_CODE_HOOKS_SAME_THREAD": "1"}
    return replace(options, plugins=[{"type": "local", "path": str(_PLUGIN)}], env=env)
