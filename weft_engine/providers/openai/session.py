"""One conversation with a model that has Weft's file tools."""

from __future__ import annotations

import asyncio
import json
import re
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial

from weft_engine.config.mcp_servers import WEB, find_servers
from weft_engine.providers import briefing
from weft_engine.providers.imports import load, mcp_connector
from weft_engine.providers.mailbox import Mailbox
from weft_engine.providers.openai.endpoint import Endpoint
from weft_engine.providers.openai.exchange import SHARED, WEB_SEARCH, Call, Query, Reply
from weft_engine.providers.openai.history import History
from weft_engine.providers.openai_cache import CacheUse
from weft_engine.providers.outputs import one_result
from weft_engine.providers.prices import Prices
from weft_engine.providers.projection import OPENAI, Projection
from weft_engine.providers.protocol import OUT_OF_TURNS, AgentRequest, ConversationLost, Media, Observer, Turn, record
from weft_engine.providers.toolbox import Toolbox, cut_to_size
from weft_engine.util.json_data import JsonObject, digest
from weft_engine.values.budgets import Usage

_RESULT = "submit_result"
_ENDING = f"You have no shell. Paths are relative to where you start. End by calling {_RESULT} with your whole result."
_AS_JSON = "Now give your whole result as JSON that fits this schema:\n{}"
# The API caches no less than 1,024 tokens, which is about this many characters.
_SHORTEST_ENTRY = 4000


class OpenAISession:
    """Weft's own agent loop: ask the model, run the file tools that it calls, and repeat until it submits a result.

    The result is a tool call too, because on many endpoints a model that is given a response format calls no tools.
    """

    def __init__(
        self, request: AgentRequest, observer: Observer, prices: Prices, endpoint: Endpoint, cache: CacheUse
    ) -> None:
        self._request = request
        self._observer = observer
        self._prices = prices
        self._endpoint = endpoint
        self._cache = cache
        self._sent = False
        self._projection = Projection(request.schema, OPENAI)
        self._toolbox = Toolbox(request)
        # The tools of MCP servers, by the name that the model calls.
        self._served: dict[str, Callable[[JsonObject], Awaitable[str]]] = {}
        self._media = request.media
        self._history = History(request.session)
        # The usage of the last request that reported any, and that request's length in characters.
        self._counted = Usage(), 0
        self.mailbox = Mailbox()
        self.continued = bool(self._history.messages)
        parts = [briefing.situation(request, with_scope=False), _ENDING, request.options.get("system_prompt")]
        self._system = "\n\n".join(filter(None, [*parts, *self._toolbox.instructions.at_start()]))
        self._tools = [_function(name, tool.description, tool.schema) for name, tool in self._toolbox.tools.items()]
        self._tools.append(_function(_RESULT, "Give your result, and end.", self._projection.schema))

    async def connect(self, stack: AsyncExitStack, provider: str) -> None:
        """Start the request's MCP servers, which `stack` ends, and record the id of a new conversation."""
        if WEB in self._request.tools:
            self._tools.append(WEB_SEARCH)
            self._observer.caveat(briefing.WEB_FEES)
        for server in find_servers(self._request.tools, self._request.project or self._request.cwd, provider):
            connection = await stack.enter_async_context((await load(mcp_connector))(server))
            for tool in connection.tools:
                name = _function_name(server.prefix + tool.name)
                self._served[name] = partial(connection.call, tool.name)
                self._tools.append(_function(name, tool.description or "", tool.input_schema) | {"strict": False})
        if not self.continued:
            if self._request.after and not self._history.fork(self._request.after.session):
                raise ConversationLost
            await self._observer.session(self._history.id)

    async def turn(self, message: str) -> Turn:
        """Send `message`, and run the loop for at most `max_turns` requests."""
        for call in self._history.unanswered():
            self._history.add({"role": "tool", "tool_call_id": call, "content": "Interrupted: it may not have run."})
        if self._sent:
            self._say(self.mailbox.after(message))
        else:
            await self._begin(message)
        for count in range(self._request.max_turns):
            if count:
                self._observer.checkpoint()
            reply = await self._ask(self._tools)
            if not reply.calls:
                return await self._from_text(reply.text)
            for made in reply.calls:
                await self._run(made)
            if results := [self._projection.read(made.arguments) for made in reply.calls if made.name == _RESULT]:
                return one_result(results)
        return OUT_OF_TURNS

    async def _begin(self, message: str) -> None:
        """Add the step's first message. If another agent is caching how this request starts, wait for that one."""
        self._sent, start = True, ""
        if not self._history.messages and len(f"{self._tools}{self._system}{message}") >= _SHORTEST_ENTRY:
            await asyncio.sleep(0)  # lanes that start together announce their prompts first
            start = await self._cache.first.wait(self._observer.checkpoint)
        message = briefing.with_scope(self.mailbox.after(message), self._request)
        self._say(message, len(start) if message.startswith(start) else 0)

    async def _from_text(self, text: str) -> Turn:
        """Get a result from a model that called no tool, as small ones do: from its text, or by asking for JSON."""
        if isinstance((turn := self._projection.read(text)).output, dict):
            return turn
        self._observer.checkpoint()
        schema = self._projection.schema
        self._say(_AS_JSON.format(json.dumps(schema)))
        shape = {"name": "result", "strict": True, "schema": schema}
        return self._projection.read((await self._ask([], shape)).text)

    def _say(self, message: str, shared: int = 0) -> None:
        media, self._media = self._media, ()
        parts = [{"type": "text", "text": message}, *map(_part, media)]
        self._history.add(
            {"role": "user", "content": parts if media else message} | ({SHARED: shared} if shared else {})
        )
        record(self._observer, "user", message)

    async def _ask(self, tools: list[JsonObject], shape: JsonObject | None = None) -> Reply:
        if told := self.mailbox.take():
            self._say(told)
        model = str(self._request.model)
        messages = [{"role": "system", "content": self._system, SHARED: len(self._system)}, *self._history.messages]
        reply = Reply(partial(self._cache.first.settle, cached=True))
        try:
            await self._endpoint.ask(Query(model, self._request.effort, messages, tools, shape, self._cache.key), reply)
        finally:
            said = [(_text_of(message["content"]), message.get("tool_calls")) for message in messages]
            self._charge(reply, model, len(json.dumps([said, tools, shape], ensure_ascii=False)))
        if reply.text or reply.refusal:
            record(self._observer, "assistant", reply.text + reply.refusal)
        reply.require_whole(model)
        self._history.add(reply.message)
        return reply

    def _charge(self, reply: Reply, model: str, length: int) -> None:
        if reply.usage:
            self._prices.charge(self._observer, reply.usage, model)
            self._counted = reply.usage, length
        elif reply.begun:
            before, length_before = self._counted
            self._prices.estimate(self._observer, model, before, max(0, length - length_before), reply.received)

    async def _run(self, call: Call) -> None:
        record(self._observer, "assistant", call.arguments, call.name)
        result = "Received." if call.name == _RESULT else await self._use_tool(call)
        self._history.add({"role": "tool", "tool_call_id": call.id, "content": result})
        record(self._observer, "tool", result, call.name)

    async def _use_tool(self, call: Call) -> str:
        try:
            arguments = json.loads(call.arguments)
        except ValueError as error:
            return f"Error: the arguments are not valid JSON: {error}."
        if call.name in self._served and isinstance(arguments, dict):
            return cut_to_size(await self._served[call.name](arguments))
        return await asyncio.to_thread(self._toolbox.call, call.name, arguments)


def _part(media: Media) -> JsonObject:
    if media.is_image:
        return {"type": "image_url", "image_url": {"url": media.url}}
    return {"type": "file", "file": {"filename": media.path.rpartition("/")[2], "file_data": media.url}}


def _text_of(content: str | list[JsonObject]) -> str:
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def _function_name(name: str) -> str:
    """Return a name that the API takes: at most 64 letters, digits, underscores and hyphens."""
    safe = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    return safe if safe == name and len(name) <= 64 else f"{safe[:57]}_{digest(name)[:6]}"


def _function(name: str, description: str, schema: JsonObject) -> JsonObject:
    return {"name": name, "description": description, "parameters": schema, "strict": True}
