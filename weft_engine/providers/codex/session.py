"""One step's conversation with Codex, which Codex calls a thread."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from secrets import token_hex
from typing import TypeVar

from openai_codex.errors import JsonRpcError

from weft_engine.errors import HaltError, UsageError
from weft_engine.providers import briefing
from weft_engine.providers.codex.home import FAILURES
from weft_engine.providers.codex.options import Confinement, Shell, ThreadOptions, thread_options
from weft_engine.providers.codex.reading import CodexTurnReader, ThreadMeter, status_of
from weft_engine.providers.codex.server import Server, ServerLost
from weft_engine.providers.codex.templates import add_message
from weft_engine.providers.denied_history import hidden_history
from weft_engine.providers.mailbox import Mailbox
from weft_engine.providers.openai_cache import CacheUse
from weft_engine.providers.prices import Prices
from weft_engine.providers.projection import OPENAI, Projection
from weft_engine.providers.protocol import OUT_OF_TURNS, AgentRequest, ConversationLost, Observer, Turn, record
from weft_engine.providers.toolbox import Toolbox
from weft_engine.util.json_data import JsonObject, digest, shorten

T = TypeVar("T")

_STOP_SECONDS = 5.0
_STEER_RETRY = 0.1


class CodexSession:
    """Runs one step's turns in a Codex thread. `running` returns the shared server, starting it if needed."""

    _server: Server
    _meter: ThreadMeter
    _effort: str | None

    def __init__(
        self,
        request: AgentRequest,
        observer: Observer,
        prices: Prices,
        sandboxed: bool,
        running: Callable[[], Awaitable[Server]],
        cache: CacheUse,
    ) -> None:
        self.continued = False
        self.mailbox = Mailbox()
        self._request = request
        self._observer = observer
        self._prices = prices
        self._sandboxed = sandboxed
        self._running = running
        self._cache = cache
        # Whether the thread is a copy of a template, and has had no turn yet.
        self._fresh_copy = False
        self._projection = Projection(request.schema, OPENAI)
        self._thread: str | None = None
        # They go with the first message.
        self._images = [{"type": "image", "url": image.url} for image in request.media]

    async def connect(self) -> None:
        """Resume the request's thread if Codex still has it, or else start a new one."""
        try:
            self.continued = await self._attach(self._request.session)
        except ServerLost as error:
            raise FAILURES.stopped(str(error)) from None

    async def turn(self, message: str) -> Turn:
        """Send `message`, and follow Codex to its result. On an error or a cancel, interrupt it."""
        if self._fresh_copy:
            await self._cache.first.wait(self._observer.checkpoint)
        message = self.mailbox.after(message)
        record(self._observer, "user", message)
        if self._fresh_copy:
            self._fresh_copy = False
            message = briefing.with_scope(message, self._request)
        try:
            return await self._turn(message)
        except ServerLost as error:
            raise FAILURES.stopped(str(error)) from None

    async def close(self) -> None:
        """Detach from the thread, or delete a copy that never got its prompt. The server goes on for other steps."""
        if self._thread:
            self._server.toolboxes.pop(self._thread, None)
            method = "thread/delete" if self._fresh_copy else "thread/unsubscribe"
            with suppress(ServerLost, JsonRpcError, TimeoutError):
                await asyncio.wait_for(self._server.call(method, threadId=self._thread), _STOP_SECONDS)

    async def _attach(self, thread: str | None) -> bool:
        """Resume `thread`, or else start a new one. Return whether it was resumed."""
        server = self._server = await self._running()
        toolbox = Toolbox(self._request) if (shell := self._shell()) == "none" else None
        scratch = server.scratch_of.get(thread or "") or server.scratch / digest(self._request.cwd) / token_hex(4)
        try:
            options = await self._options(shell, scratch)
            resumed = await self._resume(thread, options.whole) if thread else None
            earlier = resumed or await self._fork(options.whole, toolbox)
            opened = earlier or await self._start(options, toolbox)
        except JsonRpcError as error:
            raise HaltError(
                f"Codex could not open a thread: {error.message}", "Fix that, then resume the run."
            ) from None
        self._thread = thread = str(opened["thread"]["id"])
        server.scratch_of[thread] = scratch
        if toolbox:
            server.toolboxes[thread] = toolbox
        self._require_effort(opened["model"])
        self._effort = self._request.effort
        if not (self._effort or opened.get("reasoningEffort")) and opened["model"] in server.low_by_default:
            self._effort = "medium"
        prices = replace(self._prices, tier={"service_tier": tier} if (tier := opened.get("serviceTier")) else {})
        self._meter = ThreadMeter(self._observer, prices, opened["model"], resumed=bool(earlier))
        if not resumed:
            await self._observer.session(thread)
        return bool(resumed)

    async def _start(self, options: ThreadOptions, toolbox: Toolbox | None) -> JsonObject:
        """Start a thread, from a template if there are others like it, and return Codex's reply."""
        server, tools = self._server, {"dynamicTools": _tool_declarations(toolbox)}
        if not self._cache.is_shared:
            return await server.call("thread/start", **options.whole, **tools, experimentalRawEvents=True)
        place = options.whole["cwd"] if self._request.write is None else None
        name = digest([self._cache.key, options.template["developerInstructions"], place])
        opened = await server.templates.open(name, options.template | tools, options.whole)
        if options.own_instructions:
            await add_message(server.call, opened["thread"]["id"], "developer", options.own_instructions)
        self._fresh_copy = True
        return opened

    def _shell(self) -> Shell:
        if self._request.write is not None and not self._sandboxed:
            self._observer.caveat("Codex's shell ran without a sandbox, as your config allows.")
            return "unsandboxed"
        if obstacle := self._server.obstacle:
            self._observer.caveat(f"Codex had file tools but no shell, for lack of a sandbox: {obstacle}.")
            return "none"
        return "sandboxed"

    async def _options(self, shell: Shell, scratch: Path) -> ThreadOptions:
        server, request = self._server, self._request
        # Read the MCP servers each time, or one that the user adds during the run would be started.
        servers = (await server.call("config/read"))["config"].get("mcp_servers") or {}
        scratch.mkdir(parents=True, exist_ok=True)
        denied = request.deny_rules()
        history = await asyncio.to_thread(hidden_history, denied) if shell == "sandboxed" else None
        if history:
            self._observer.caveat(history.caveat)
        limits = Confinement(shell, servers, server.secrets, server.home.rule_files(), scratch, history)
        # This includes the project's own config if the user has trusted it. The thread will not load that.
        settings = (await server.call("config/read", cwd=request.project or request.cwd))["config"]
        return await asyncio.to_thread(thread_options, request, limits, settings)

    async def _fork(self, options: JsonObject, toolbox: Toolbox | None) -> JsonObject | None:
        """Copy the thread of the step that this one follows, and return Codex's reply, or None if it follows none.

        Raise `ConversationLost` if the thread cannot be copied, or lacks the file tools that this step needs.
        """
        if not (earlier := self._request.after):
            return None
        if toolbox and earlier.write is None and self._request.write is not None:  # a fork keeps its thread's tools
            raise ConversationLost("Codex cannot add file tools to a conversation")
        try:
            return await self._server.call("thread/fork", threadId=earlier.session, excludeTurns=True, **options)
        except JsonRpcError as error:
            raise ConversationLost(f"Codex could not fork it ({shorten(error.message, 200)})") from None

    async def _resume(self, thread: str, options: JsonObject) -> JsonObject | None:
        try:
            opened = await self._server.call("thread/resume", threadId=thread, excludeTurns=True, **options)
        except JsonRpcError as error:
            # It was killed before it saved anything, or the thread that it was forked from has been deleted.
            if "no rollout found" in error.message or "missing source rollout" in error.message:
                return None
            raise
        if (await self._server.call("thread/turns/list", threadId=thread, limit=1))["data"]:
            return opened
        # A template's copy was stopped before its first turn, so it has never been given the prompt.
        await self._server.call("thread/unsubscribe", threadId=thread)
        return None

    def _require_effort(self, model: str) -> None:
        """Refuse an effort that the model lacks. Codex does not check, and only a running server knows the models."""
        effort, known = self._request.effort, self._server.efforts.get(model)
        if effort and known and effort not in known:
            raise UsageError(f'{model} has no effort "{effort}".', f"Use one of: {', '.join(known)}.")

    async def _turn(self, message: str) -> Turn:
        assert self._thread is not None
        running = _RunningTurn(self._server, self._thread, CodexTurnReader(self._observer, self._meter))
        reading = running.reading
        self._meter.add(message)
        try:
            images, self._images = self._images, []
            await running.start(
                [{"type": "text", "text": message}, *images], outputSchema=self._projection.schema, effort=self._effort
            )
            steering = asyncio.create_task(running.steer(self.mailbox))
            try:
                await self._follow(running)
            finally:
                steering.cancel()
        except JsonRpcError as error:
            raise FAILURES.of_status(400, error.message) from None
        finally:
            try:
                await running.stop()
            finally:
                self._meter.cut_off()
        ending = reading.ending or {}
        if failure := ending.get("error"):
            status = status_of(failure)
            resets_at = await self._server.resets_at() if status == 429 else None
            raise FAILURES.of_status(status, failure["message"], resets_at, code=str(failure.get("codexErrorInfo")))
        if ending.get("status") != "completed":
            return OUT_OF_TURNS
        if reading.answer is None:
            return Turn(problem="It ended without a result.")
        return self._projection.read(reading.answer)

    async def _follow(self, running: _RunningTurn) -> None:
        reading, refusals = running.reading, 0
        while reading.ending is None:
            method, event = await running.next_event()
            if method == "item/completed" and running.took(event["item"]):
                record(self._observer, "user", self.mailbox.waiting.pop(0))
                reading.answer = None  # it was given before this message
            if self._server.plan.windows:
                self._observer.plan(self._server.plan)
            goes_on = reading.take(method, event)
            if reading.heard or method == "error":
                self._cache.first.settle(cached=reading.heard)
            if goes_on:
                self._observer.checkpoint()
                if reading.requests >= self._request.max_turns:  # Codex has no such limit
                    return
                self._meter.under_way |= method == "thread/tokenUsage/updated"
            # Codex would keep retrying a bad key. Allow one retry, in which it can renew a login.
            if method == "error" and status_of(event["error"]) == 401 and (refusals := refusals + 1) > 1:
                raise FAILURES.of_status(401, event["error"].get("additionalDetails") or event["error"]["message"])


class _RunningTurn:
    """A turn in progress. It continues in the server until `stop`, even if the task that waits for it is cancelled."""

    _started: asyncio.Future[str]

    def __init__(self, server: Server, thread: str, reading: CodexTurnReader) -> None:
        self.reading = reading
        # The first messages of the mailbox, which Codex has been handed and has not yet put in a request.
        self._handed: list[str] = []
        self._server = server
        self._thread = thread
        self._next: asyncio.Future[tuple[str, JsonObject]] | None = None

    async def start(self, message: list[JsonObject], **params: object) -> None:
        self._started = _outliving(self._server.start_turn(self._thread, message, **params))
        await asyncio.shield(self._started)

    async def steer(self, mailbox: Mailbox) -> None:
        """Hand Codex each message that is posted, until cancelled. It stays in the mailbox until Codex takes it."""
        with suppress(ServerLost):
            while True:
                mailbox.posted.clear()
                if len(self._handed) == len(mailbox.waiting):
                    await mailbox.posted.wait()
                    continue
                self._handed.append(text := mailbox.waiting[len(self._handed)])
                message = [{"type": "text", "text": text}]
                try:
                    await self._server.call(
                        "turn/steer", threadId=self._thread, expectedTurnId=self._started.result(), input=message
                    )
                except JsonRpcError:  # the turn has not really begun, is compacting, or has ended
                    self._handed.pop()
                    await asyncio.sleep(_STEER_RETRY)

    def took(self, item: JsonObject) -> bool:
        """Return True if `item` shows that the oldest message that Codex was handed is now in the conversation."""
        texts = [part.get("text") for part in item["content"]] if item["type"] == "userMessage" else []
        if taken := bool(self._handed) and self._handed[0] in texts:
            del self._handed[0]
        return taken

    async def next_event(self) -> tuple[str, JsonObject]:
        """Return the next event. If the wait is cancelled, the next call gets that event, since it may be a charge."""
        self._next = self._next or _outliving(self._server.next_event(self._started.result()))
        event = await asyncio.shield(self._next)
        self._next = None
        return event

    async def stop(self) -> None:
        """Interrupt the turn and wait a few seconds for it to end. The stopping continues if this wait is cut short."""
        await asyncio.wait([asyncio.ensure_future(self._stop())], timeout=_STOP_SECONDS)

    async def _stop(self) -> None:
        with suppress(ServerLost, JsonRpcError):
            turn = await self._started
            while self.reading.ending is None and not await self._interrupt(turn):
                # An interrupt is refused before the turn has really begun and after it has ended, so read on and retry.
                self.reading.take(*await self.next_event())
            while self.reading.ending is None:
                self.reading.take(*await self.next_event())
            self._server.forget(turn)
            if self.reading.used_tools or self.reading.ending["status"] != "completed":
                await self._server.call("thread/backgroundTerminals/clean", threadId=self._thread)

    async def _interrupt(self, turn: str) -> bool:
        try:
            await self._server.call("turn/interrupt", threadId=self._thread, turnId=turn)
        except JsonRpcError:
            return False
        return True


def _outliving(call: Awaitable[T]) -> asyncio.Future[T]:
    """Start a call that may outlive its waiter, without asyncio logging its error as never retrieved."""
    future = asyncio.ensure_future(call)
    future.add_done_callback(lambda done: done.cancelled() or done.exception())
    return future


def _tool_declarations(toolbox: Toolbox | None) -> list[JsonObject]:
    tools = toolbox.tools.items() if toolbox else ()
    return [{"type": "function", "name": n, "description": t.description, "inputSchema": t.schema} for n, t in tools]
