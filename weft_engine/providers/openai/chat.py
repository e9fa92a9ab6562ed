"""Sends a request through the Chat Completions API, allowing for the quirks of compatible endpoints.

The SDK's own stream helper is not used: it joins tool calls by `index` alone, which some endpoints repeat or leave out,
and it raises for a cut-off reply before the usage has arrived.
"""

from __future__ import annotations

import json
from typing import Any

import openai
from openai.types.chat.chat_completion_chunk import ChatCompletionChunk, ChoiceDelta, ChoiceDeltaToolCall

from weft_engine.errors import UsageError
from weft_engine.providers.openai.exchange import SHARED, WEB_SEARCH, Call, Query, Reply, new_call_id
from weft_engine.providers.openai.responses import ITEMS
from weft_engine.util.json_data import JsonObject
from weft_engine.values.budgets import Usage

_OUR_KEYS = (ITEMS, SHARED)
_CUT_OFF = ("length", "content_filter")
# Finish reasons that mean that the endpoint gave up on the reply. They are treated as a dropped stream.
_BROKEN = ("error", "insufficient_system_resource")


async def ask(client: openai.AsyncOpenAI, query: Query, reply: Reply) -> None:
    """Send `query`, and fill `reply` as the stream arrives."""
    body: Any = _body(query)
    stream = await client.chat.completions.create(stream=True, stream_options={"include_usage": True}, **body)
    reply.begun = True
    reader = _Reader(reply)
    try:
        async with stream:
            async for chunk in stream:
                reader.add(chunk)
                if reply.received or reply.calls:
                    reply.on_output()
    finally:
        reader.finish()  # the connection may break after the reply's end


def _body(query: Query) -> JsonObject:
    messages = [{name: value for name, value in message.items() if name not in _OUR_KEYS} for message in query.messages]
    body: JsonObject = {"model": query.model, "messages": messages}
    if WEB_SEARCH in query.tools:
        raise UsageError(f'{query.model} has no tool "web" at this endpoint.', "Name an MCP server that searches.")
    if query.tools:
        body["tools"] = [{"type": "function", "function": tool} for tool in query.tools]
    if query.format:
        body["response_format"] = {"type": "json_schema", "json_schema": query.format}
    if query.effort:
        body["reasoning_effort"] = query.effort
    return body


class _Reader:
    """Assembles the chunks of one stream into a `Reply`."""

    def __init__(self, reply: Reply) -> None:
        self._reply = reply
        self._by_index: dict[int | None, list[Call]] = {}
        self._broken = False

    def add(self, chunk: ChatCompletionChunk) -> None:
        reply = self._reply
        if usage := chunk.usage:
            cached = getattr(usage.prompt_tokens_details, "cached_tokens", 0) or 0
            written = getattr(usage.prompt_tokens_details, "cache_write_tokens", 0) or 0
            read = usage.prompt_tokens or 0
            # Gemini and xAI bill reasoning as output, but count it only in the total.
            output = max(usage.completion_tokens or 0, (usage.total_tokens or 0) - read)
            reply.usage = Usage(read, output, cached, written)
            reply.ended |= not chunk.choices  # such a chunk is the last
        for choice in chunk.choices or ():
            if choice.delta:
                self._add_delta(choice.delta)
            if reason := choice.finish_reason:
                reply.ended = True
                reply.cut_off = reason if reason in _CUT_OFF else reply.cut_off
                self._broken |= reason in _BROKEN

    def finish(self) -> None:
        self._reply.ended &= not self._broken
        taken = {""}
        for call in self._reply.calls:  # each result names its call, so each call needs an id of its own
            call.id = new_call_id() if call.id in taken else call.id
            taken.add(call.id)

    def _add_delta(self, delta: ChoiceDelta) -> None:
        reply = self._reply
        reply.text += delta.content or ""
        reply.refusal += delta.refusal or ""
        reply.received += len(delta.content or "") + len(delta.refusal or "")
        if isinstance(thought := getattr(delta, "reasoning_content", None), str):
            reply.extra["reasoning_content"] = reply.extra.get("reasoning_content", "") + thought
            reply.received += len(thought)
        reply.extra |= _extra_content(delta)
        for part in delta.tool_calls or ():
            call = self._call_of(part)
            call.id = call.id or part.id or ""
            call.extra |= _extra_content(part)
            if part.function:
                call.name = part.function.name or call.name
                call.arguments += part.function.arguments or ""
                reply.received += len(part.function.arguments or "")

    def _call_of(self, part: ChoiceDeltaToolCall) -> Call:
        """Return the tool call that this part continues, or start a new one."""
        index: int | None = part.index
        earlier = self._reply.calls if index is None else self._by_index.get(index, [])
        call = next((call for call in reversed(earlier) if call.id == part.id), earlier[-1] if earlier else None)
        if call is None or _begins_another(part, call):
            self._reply.calls.append(call := Call())
            self._by_index.setdefault(index, []).append(call)
        return call


def _begins_another(part: ChoiceDeltaToolCall, call: Call) -> bool:
    """Return whether `part` starts a new call. A call starts with its name, but some endpoints repeat the name."""
    if not (part.function and part.function.name and call.name):
        return False
    if part.function.name != call.name or (part.id and call.id and part.id != call.id):
        return True
    if part.id and part.id == call.id and not part.function.arguments:
        return False
    try:
        return isinstance(json.loads(call.arguments), dict)
    except ValueError:
        return False


def _extra_content(part: ChoiceDelta | ChoiceDeltaToolCall) -> JsonObject:
    """Return Gemini's signature of its reasoning, if any. It refuses the next request without that."""
    extra = getattr(part, "extra_content", None)
    return {"extra_content": extra} if extra else {}
