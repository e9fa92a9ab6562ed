"""One step's conversation with an ACP agent."""

from __future__ import annotations

import asyncio
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import acp
from acp import schema
from pydantic import ValidationError

from weft_engine.config.mcp_servers import WEB
from weft_engine.errors import HaltError, StepError, UsageError, WeftError, suggest
from weft_engine.providers import briefing
from weft_engine.providers.acp.calls import CallPolicy
from weft_engine.providers.acp.meter import Ledger, Meter
from weft_engine.providers.acp.process import AgentProcess
from weft_engine.providers.acp.program import Program
from weft_engine.providers.acp.prompting import Prompting
from weft_engine.providers.acp.relay import Relay
from weft_engine.providers.failures import Failures, status_in
from weft_engine.providers.instructions import Instructions
from weft_engine.providers.mailbox import Mailbox
from weft_engine.providers.outputs import result_in
from weft_engine.providers.protocol import OUT_OF_TURNS, AgentRequest, ConversationLost, Media, Observer, Turn, record
from weft_engine.util.json_data import shorten

Options = Sequence[schema.SessionConfigOptionSelect | schema.SessionConfigOptionBoolean]

_STOP_SECONDS = 5.0
_SERVER_SECONDS = 60.0
_ENDING = "End with a message that has nothing but your whole result, as one JSON object that fits this schema:\n{}"
_STOPPED_FOR = "Your last tool call was stopped so that you could read this first. Then go on with your task."
_STATUSES = {-32000: 401, -32003: 429, -32004: 503}
_UNREACHABLE = re.compile(r"fetch failed|(cannot|unable to) connect|ECONNREFUSED|ENOTFOUND", re.IGNORECASE)


class AcpSession:
    """Runs one step's turns in a session of `process`."""

    _ledger: Ledger
    _meter: Meter
    _policy: CallPolicy

    def __init__(self, program: Program, process: AgentProcess, request: AgentRequest, observer: Observer) -> None:
        self.continued = False
        self.mailbox = Mailbox()
        self._program = program
        self._name = program.name
        self._process = process
        self._request = request
        self._observer = observer
        self._failures = Failures(program.name, program.account().login)
        # These go with the first message.
        self._briefing = ""
        self._media: list[Any] = []
        self._requests = 0

    async def connect(self, relays: list[Relay]) -> None:
        """Load the request's session if the agent still has it, or else fork or start one. Nothing is paid."""
        request, plan = self._request, self._process.plan
        self._media = [self._block(one) for one in request.media]
        instructions = Instructions(request, None, self._program.instruction_files)
        served = [(relay.name, tool) for relay in relays for tool in relay.tools]
        self._policy = CallPolicy(request, instructions.denied, served, plan)
        try:
            self._ledger, options = await self._attach([relay.entry for relay in relays])
            model = await self._configure(options or ())
        except acp.RequestError as error:
            if isinstance(failure := self._failure(error), HaltError):
                raise failure from None
            raise HaltError(f"{self._name} could not open a session: {error}", "Fix that, then resume.") from None
        self._meter = Meter(self._program, self._observer, self._ledger, model)
        await self._await_servers(relays)
        self._add_caveats()
        if not self.continued:
            self._ledger.save()
            await self._observer.session(self._ledger.session)
        elif not self._ledger.unanswered:
            self._media = []
        # A continued conversation gets this again, since its first message may not have been saved.
        parts = [briefing.situation(request), briefing.prohibitions(instructions.denied)]
        parts += [plan.history.briefing if plan.history else "", request.options.get("system_prompt", "")]
        parts += [] if request.after else await asyncio.to_thread(instructions.at_start)
        parts += [*instructions.for_prompt(), _ENDING.format(json.dumps(request.schema)), "Your task follows."]
        self._briefing = "\n\n".join(filter(None, parts))

    async def turn(self, message: str) -> Turn:
        """Send `message`, and follow the agent to its result. A message from the user stops it and prompts it again."""
        self._requests = 0
        while True:
            prompting, reason = await self._prompt(self.mailbox.after(message))
            text = prompting.last_message()
            if reason == "end_turn" and not (prompting.stopping.is_set() and not text.strip()):
                return result_in(text, self._request.schema)
            if prompting.error:
                raise prompting.error
            if self._requests >= self._request.max_turns:
                if not self._process.alive:
                    raise StepError(
                        f"{self._name} used its {self._request.max_turns} turns, and did not stop when told to.",
                        "Raise max_turns=, or give it less to do. Then resume.",
                        code="max_turns",
                    )
                return OUT_OF_TURNS
            if not (prompting.stopping.is_set() and self._process.alive):
                raise self._cut_short(reason)
            message = _STOPPED_FOR

    async def release(self) -> bool:
        """Let the agent free the session, which it can load again. Return whether its process can serve another."""
        if self._policy.saw_command:
            return False
        sessions = self._process.declared.session_capabilities
        if self._process.alive and sessions and sessions.close:
            with suppress(acp.RequestError, ConnectionError, TimeoutError):
                await asyncio.wait_for(self._process.agent.close_session(self._ledger.session), _STOP_SECONDS)
        return self._process.alive

    def _block(self, media: Media) -> schema.ImageContentBlock | schema.EmbeddedResourceContentBlock:
        takes = self._process.declared.prompt_capabilities or schema.PromptCapabilities()
        if not (takes.image if media.is_image else takes.embedded_context):
            raise UsageError(f"{self._name} cannot take {media.path} ({media.type}).", "Use another provider for it.")
        if media.is_image:
            return schema.ImageContentBlock(type="image", data=media.data, mime_type=media.type)
        uri = Path(self._request.cwd, media.path).as_uri()
        content = schema.BlobResourceContents(uri=uri, blob=media.data, mime_type=media.type)
        return schema.EmbeddedResourceContentBlock(type="resource", resource=content)

    async def _attach(self, servers: list[Any]) -> tuple[Ledger, Options | None]:
        process, start, session = self._process, str(self._process.plan.start), self._request.session
        agent, sessions = process.agent, process.declared.session_capabilities or schema.SessionCapabilities()
        if session:
            ledger = Ledger.of(self._name, session)
            # An agent may go on working in the folder in which the session began.
            if ledger and ledger.start == start and (sessions.resume or process.declared.load_session):
                reopen = agent.resume_session if sessions.resume else agent.load_session
                try:
                    loaded: Any = await process.opening(reopen(session_id=session, cwd=start, mcp_servers=servers))
                    self.continued = True
                    return ledger, loaded.config_options
                except acp.RequestError as error:
                    if error.code in _STATUSES:
                        raise
            self._observer.caveat(f"{self._name} could not continue an interrupted conversation, and began again.")
        if earlier := self._request.after:
            if not sessions.fork:
                raise ConversationLost(f"{self._name} cannot fork a conversation")
            if not (earlier.session and (ledger := Ledger.of(self._name, earlier.session))):
                raise ConversationLost
            if self._program.forks_in_place and ledger.start != start:
                raise ConversationLost(f"{self._name} cannot take a conversation to another folder")
            try:
                forked = await process.opening(agent.fork_session(earlier.session, start, mcp_servers=servers))
            except acp.RequestError as error:
                raise ConversationLost(f"{self._name} could not fork it ({shorten(str(error), 200)})") from None
            return Ledger(self._name, forked.session_id, start, ledger.charged), forked.config_options
        opened = await process.opening(agent.new_session(start, mcp_servers=servers))
        return Ledger(self._name, opened.session_id, start), opened.config_options

    async def _configure(self, options: Options) -> str | None:
        """Set the step's model and effort. Return the name of the session's model, if that is known."""
        model, effort = self._request.model, self._request.effort
        option = _select(options, "model")
        if model and not self._program.takes_model:
            if not option:
                raise UsageError(f"{self._name} offers no choice of model.", "Leave the model out.")
            if model not in (known := _choices(option)):
                raise UsageError(
                    f'{self._name} has no model "{model}".{suggest(model, known)}',
                    f"It has: {shorten(', '.join(known), 500)}.",
                )
            options = await self._choose(option, model)
        if effort and (level := _select(options, "thought_level")) and effort in _choices(level):
            await self._choose(level, effort)
        elif effort:
            self._observer.caveat(f'{self._name} does not offer the effort "{effort}", and used its own.')
        return model or (option.current_value if option else None)

    async def _choose(self, option: schema.SessionConfigOptionSelect, value: str) -> Options:
        setting = self._process.agent.set_config_option(option.id, self._ledger.session, value)
        return (await self._process.opening(setting)).config_options

    async def _await_servers(self, relays: list[Relay]) -> None:
        """Wait until the agent has its MCP tools, or it would go on without. Other agents may connect only later."""
        for relay in relays if self._program.known else ():
            try:
                await asyncio.wait_for(relay.listed.wait(), _SERVER_SECONDS)
            except TimeoutError:
                raise HaltError(
                    f"{self._name} did not connect to the MCP server {relay.name}.",
                    "See whether its settings rule out MCP servers, then resume the run.",
                ) from None

    def _add_caveats(self) -> None:
        plan = self._process.plan
        if plan.policy is None:
            self._observer.caveat(f"{self._name} ran without a sandbox, as your config allows.")
        elif not plan.shell and (self._program.known or self._request.write is not None):
            self._observer.caveat(
                f"{self._name} had file tools but no shell, since its commands cannot be confined here."
            )
        if plan.history:
            self._observer.caveat(plan.history.caveat)
        if WEB in self._request.tools:
            self._observer.caveat(briefing.WEB_FEES)

    async def _prompt(self, message: str) -> tuple[Prompting, str]:
        """Send one prompt, and return what followed it and why it ended."""
        record(self._observer, "user", message)
        if (dropped := self._ledger.unanswered) not in message:
            message = f"{dropped}\n\n{message}"
        text = "\n\n".join(filter(None, [self._briefing, message]))
        blocks = [schema.TextContentBlock(type="text", text=text), *self._media]
        self._briefing, self._media = "", []
        process, by_usage = self._process, self._program.reports_each_request
        prompting = Prompting(self._observer, self._meter, self._policy, self._on_round, by_usage=by_usage)
        process.listener, process.reply = prompting, {}
        reply = asyncio.create_task(process.agent.prompt(self._ledger.session, blocks))
        reply.add_done_callback(lambda _: prompting.ended.set())
        stopping = asyncio.create_task(prompting.stopping.wait())
        try:
            await asyncio.wait([reply, stopping], return_when=asyncio.FIRST_COMPLETED)
        finally:
            stopping.cancel()
            try:
                await self._stop(reply, prompting)
            finally:
                process.listener = None
                self._meter.end(process.reply, worked=prompting.worked)
                if (unanswered := "" if prompting.worked or process.reply else message) != dropped:
                    self._ledger.unanswered = unanswered
                    self._ledger.save()
        try:
            return prompting, "cancelled" if reply.cancelled() else reply.result().stop_reason
        except (acp.RequestError, ConnectionError, ValidationError) as error:
            if prompting.stopping.is_set():
                return prompting, "cancelled"
            prompting.last_message()
            if isinstance(error, ConnectionError):
                raise self._failures.stopped(await process.exit_report()) from None
            raise self._failure(error) from None

    async def _stop(self, reply: asyncio.Task[schema.PromptResponse], prompting: Prompting) -> None:
        """Cancel the prompt unless it has ended. An agent that does not stop soon is killed."""
        try:
            if not reply.done() and (prompting.stopping.is_set() or not self._program.forgets_on_cancel):
                prompting.stopping.set()
                with suppress(ConnectionError, TimeoutError):
                    async with asyncio.timeout(_STOP_SECONDS):
                        await self._process.agent.cancel(self._ledger.session)
                        await asyncio.wait([reply])
        finally:
            if not reply.done():
                reply.cancel()
                await self._process.kill()
            elif not reply.cancelled():
                reply.exception()  # or asyncio would log it, if this turn has been cancelled

    def _on_round(self) -> bool:
        self._requests += 1
        self._observer.checkpoint()
        return self._requests >= self._request.max_turns or bool(self.mailbox.waiting)

    def _cut_short(self, reason: str) -> WeftError:
        if reason == "refusal":
            return StepError(f"{self._name}'s model refused to go on.", "Reword the prompt, then resume.")
        if reason == "max_tokens":
            return StepError(f"{self._name} reached its limit on tokens.", "Give it less to do, then resume.")
        if reason == "max_turn_requests":  # which is also how Gemini CLI reports a loop
            return StepError(
                f"{self._name} stopped by itself: it was repeating itself, or reached its own limit on turns.",
                "Reword the prompt, or give it less to do. Then resume.",
                code="max_turns",
            )
        return self._failures.stopped("its turn was cancelled")

    def _failure(self, error: acp.RequestError | ValidationError) -> WeftError:
        if isinstance(error, ValidationError):
            return StepError(f"{self._name}'s reply is not valid ACP: {shorten(str(error), 300)}")
        details = error.data.get("details") if isinstance(error.data, dict) else None
        text = f"{error}: {details}" if details else str(error)
        if _UNREACHABLE.search(text):
            return self._failures.unreachable(text)
        # Gemini passes the HTTP status on as the code, though a wrong key is a 400 there. OpenCode has only words.
        status = _STATUSES.get(error.code) or (error.code if 400 < error.code < 600 else status_in(text))
        return self._failures.of_status(status or 400, text)


def _select(options: Options, category: str) -> schema.SessionConfigOptionSelect | None:
    selects = (option for option in options if isinstance(option, schema.SessionConfigOptionSelect))
    return next((option for option in selects if option.category == category), None)


def _choices(option: schema.SessionConfigOptionSelect) -> list[str]:
    groups = (each.options if isinstance(each, schema.SessionConfigSelectGroup) else [each] for each in option.options)
    return [choice.value for group in groups for choice in group]
