"""Sends a request through the Responses API, the only one on which OpenAI's current models take function tools.

Nothing is stored at OpenAI: each request carries the whole conversation, with the model's encrypted reasoning. The
events that are read here are complete in themselves, so the SDK's accumulating stream helper is not needed.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import openai
from openai.types.responses import Response, ResponseOutputItem

from weft_engine.providers.openai.exchange import SHARED, Call, Query, Reply, new_call_id
from weft_engine.providers.openai_cache import takes_breakpoints
from weft_engine.util.json_data import JsonObject
from weft_engine.values.budgets import Usage

# The key under which the history keeps a reply's own output items, beside the message.
ITEMS = "items"
# These models refuse a request for encrypted reasoning.
_NO_REASONING = ("gpt-3", "gpt-4", "chatgpt-4")


async def ask(client: openai.AsyncOpenAI, query: Query, reply: Reply) -> None:
    """Send `query`, and fill `reply` as the stream arrives."""
    body: Any = _body(query)
    stream = await client.responses.create(stream=True, store=False, **body)
    reply.begun = True
    items: list[ResponseOutputItem] = []
    async with stream:
        async for event in stream:
            if event.type.startswith("response.output"):
                reply.on_output()
            if event.type == "response.output_item.done":
                items.append(event.item)
            elif event.type == "error":
                raise openai.APIError(event.message, stream.response.request, body=event.to_dict())
            elif (
                event.type == "response.completed"
                or event.type == "response.incomplete"
                or event.type == "response.failed"
            ):
                _read(event.response, items or event.response.output or [], reply)
                if event.type == "response.failed":
                    error = event.response.error.to_dict() if event.response.error else {}
                    said = str(error.get("message", "The response failed"))
                    raise openai.APIError(said, stream.response.request, body=error)
                if event.type == "response.incomplete":
                    reply.cut_off = getattr(event.response.incomplete_details, "reason", None) or "incomplete"
                reply.ended = True
            elif isinstance(delta := getattr(event, "delta", None), str):
                reply.received += len(delta)


def _body(query: Query) -> JsonObject:
    marked = query.cache_key is not None and takes_breakpoints(query.model)
    items = [item for message in query.messages for item in _items(message, marked)]
    body: JsonObject = {"model": query.model, "input": items}
    if query.cache_key:
        body["prompt_cache_key"] = query.cache_key
    if not query.model.removeprefix("ft:").startswith(_NO_REASONING):
        body["include"] = ["reasoning.encrypted_content"]
    if query.tools:
        body["tools"] = [{"type": "function", **tool} for tool in query.tools]
    if query.format:
        body["text"] = {"format": {"type": "json_schema", **query.format}}
    if query.effort:
        body["reasoning"] = {"effort": query.effort}
    return body


def _items(message: JsonObject, marked: bool) -> Iterator[JsonObject]:
    if ITEMS in message:
        yield from message[ITEMS]
    elif marked and SHARED in message:
        yield {"role": message["role"], "content": _with_breakpoint(message["content"], message[SHARED])}
    elif message["role"] == "tool":
        yield {"type": "function_call_output", "call_id": message["tool_call_id"], "output": message["content"]}
    else:
        if isinstance(message["content"], list):
            yield {"role": message["role"], "content": list(map(_part, message["content"]))}
        elif message["content"]:
            yield {"role": message["role"], "content": message["content"]}
        for call in message.get("tool_calls", ()):
            yield {"type": "function_call", "call_id": call["id"], **call["function"]}


def _with_breakpoint(content: str | list[JsonObject], shared: int) -> list[JsonObject]:
    """Return a message's parts, with a cache breakpoint after its first `shared` characters."""
    first, *media = [{"text": content}] if isinstance(content, str) else content
    start, rest = first["text"][:shared], first["text"][shared:]
    parts: list[JsonObject] = [{"type": "input_text", "text": start, "prompt_cache_breakpoint": {"mode": "explicit"}}]
    return [*parts, *([{"type": "input_text", "text": rest}] if rest else []), *map(_part, media)]


def _part(part: JsonObject) -> JsonObject:
    if part["type"] == "image_url":
        return {"type": "input_image", "image_url": part["image_url"]["url"], "detail": "auto"}
    if part["type"] == "file":
        return {"type": "input_file", **part["file"]}
    return {"type": "input_text", "text": part["text"]}


def _read(response: Response, items: list[ResponseOutputItem], reply: Reply) -> None:
    if usage := response.usage:
        cached = getattr(usage.input_tokens_details, "cached_tokens", 0) or 0
        written = getattr(usage.input_tokens_details, "cache_write_tokens", 0) or 0
        reply.usage = Usage(usage.input_tokens or 0, usage.output_tokens or 0, cached, written)
    for item in items:
        if item.type == "function_call":
            item.call_id = item.call_id or new_call_id()
            reply.calls.append(Call(item.call_id, item.name, item.arguments or ""))
        elif item.type == "message":  # earlier messages are commentary, and the last is the answer
            reply.text = "".join(part.text for part in item.content if part.type == "output_text")
            reply.refusal += "".join(part.refusal for part in item.content if part.type == "refusal")
    # Keep the items only if they can be sent back. Unencrypted reasoning would be looked up in OpenAI's store, and the
    # API refuses a reply that ends with a reasoning item.
    readable = all(item.encrypted_content for item in items if item.type == "reasoning")
    if items and readable and items[-1].type != "reasoning":
        reply.extra[ITEMS] = [item.to_dict(mode="json", exclude_none=True, warnings=False) for item in items]
