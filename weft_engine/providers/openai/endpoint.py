"""One request to a Chat Completions endpoint."""

from __future__ import annotations

import time
import uuid
from dataclasses import dataclass, field
from typing import Any

import httpx2
import openai
from openai.types.chat import ChatCompletionChunk

from weft_engine.providers.failures import Failures
from weft_engine.values.budgets import Usage
from weft_engine.values.wire import JsonObject, printable


@dataclass
class Call:
    id: str = field(default_factory=lambda: f"call_{uuid.uuid4().hex[:20]}")
    name: str = ""
    arguments: str = ""


@dataclass
class Reply:
    # The endpoint took the request, and so will bill it.
    begun: bool = False
    text: str = ""
    calls: dict[int, Call] = field(default_factory=dict)
    # Its `input` includes the cached tokens.
    usage: Usage | None = None

    @property
    def message(self) -> JsonObject:
        calls = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in self.calls.values()
        ]
        return {"role": "assistant", "content": printable(self.text), **({"tool_calls": calls} if calls else {})}

    def add(self, chunk: ChatCompletionChunk) -> None:
        if usage := chunk.usage:
            cached = getattr(usage.prompt_tokens_details, "cached_tokens", 0) or 0
            written = getattr(usage.prompt_tokens_details, "cache_write_tokens", 0) or 0
            self.usage = Usage(usage.prompt_tokens or 0, usage.completion_tokens or 0, cached, written)
        for delta in (choice.delta for choice in chunk.choices or () if choice.delta):
            self.text += delta.content or delta.refusal or ""
            for part in delta.tool_calls or ():
                call = self.calls.setdefault(part.index, Call())
                call.id = part.id or call.id
                if part.function:
                    call.name = part.function.name or call.name
                    call.arguments += part.function.arguments or ""


class Endpoint:
    def __init__(self, base_url: str | None, key: str | None, failures: Failures) -> None:
        self._failures = failures
        # The SDK takes these from the environment, and they are no business of another endpoint.
        private: Any = dict.fromkeys(("OpenAI-Organization", "OpenAI-Project"), openai.omit) if base_url else None
        # Without a key of some kind, the SDK would send OPENAI_API_KEY.
        self._client = openai.AsyncOpenAI(base_url=base_url, api_key=key or "none", default_headers=private)

    async def ask(self, reply: Reply, **body: Any) -> None:
        """Streamed, because hanging up then stops the model, and its bill. `reply` keeps what came until then."""
        try:
            stream = await self._client.chat.completions.create(
                stream=True, stream_options={"include_usage": True}, **body
            )
            reply.begun = True
            async with stream:
                async for chunk in stream:
                    reply.add(chunk)
        except openai.APIStatusError as error:
            raise self._failures.of_status(error.status_code, error.message, _reset(error.response.headers)) from None
        except (openai.APIError, httpx2.HTTPError, ValueError) as error:
            raise self._failures.of_status(None, str(error) or repr(error)) from None

    async def close(self) -> None:
        await self._client.close()


def _reset(headers: httpx2.Headers) -> float | None:
    seconds = headers.get("retry-after", "")
    return time.time() + int(seconds) if seconds.isdecimal() else None
