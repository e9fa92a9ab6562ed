"""Calls an OpenAI-compatible endpoint through the API that it supports, and translates its errors."""

from __future__ import annotations

import re
import time
from dataclasses import replace
from typing import Any

import httpx2
import openai

from weft_engine.config.network import Transport
from weft_engine.errors import WeftError
from weft_engine.providers.failures import Failures
from weft_engine.providers.models import vendor_of
from weft_engine.providers.openai import chat, responses
from weft_engine.providers.openai.exchange import Query, Reply
from weft_engine.util.variables import environ

_OPENAI = "https://api.openai.com/v1"
_NO_SUCH_PATH = (404, 405, 501)
# Codes of errors within a stream that are about this one request, so that trying again would not help.
_REFUSALS = re.compile(r"invalid_|policy|content_filter|_mismatch|image_")
# How a gateway may say that it does not know a field of the request.
_UNKNOWN_FIELD = re.compile(
    r"prompt_cache|(unknown|unrecognized|unsupported|extra) (param|field|request arg|input)", re.I
)


class Endpoint:
    """A client for one endpoint, which uses Responses for OpenAI and Chat Completions for a custom `base_url`.

    `OPENAI_BASE_URL` may lead to either kind, so there the model's name decides. If a server answers that it wants the
    other API, that one is used for that model from then on.
    """

    def __init__(self, base_url: str | None, key: str | None, failures: Failures) -> None:
        self._failures = failures
        self._configured = base_url is not None
        # Send these headers only to OpenAI. The SDK would send them anywhere, from this process's environment.
        names = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}
        headers: Any = {header: (not base_url and environ.get(name)) or openai.omit for header, name in names.items()}
        self._client = openai.AsyncOpenAI(
            base_url=base_url or environ.get("OPENAI_BASE_URL") or _OPENAI,
            api_key=key or "none",  # without a key of some kind, the SDK would send OPENAI_API_KEY
            default_headers=headers,
            http_client=httpx2.AsyncClient(
                transport=Transport(), timeout=openai.DEFAULT_TIMEOUT, follow_redirects=True
            ),
        )
        self._official = self._client.base_url.host.endswith("api.openai.com")
        self._takes_responses: dict[str, bool] = {}
        self._refuses_cache_fields: set[str] = set()

    async def ask(self, query: Query, reply: Reply) -> None:
        """Send `query`, and fill `reply` as it arrives. It streams, so that hanging up stops the model and its bill."""
        try:
            await self._ask_either(query, reply)
        except (openai.APIError, httpx2.HTTPError, ValueError) as error:
            # If the connection breaks after the reply has ended, at most the usage is lost.
            if not reply.ended:
                raise self._failure(error) from None
        if not reply.ended:
            raise self._failures.of_status(None, "the stream ended before the reply did")

    async def close(self) -> None:
        await self._client.close()

    async def _ask_either(self, query: Query, reply: Reply) -> None:
        use_responses = self._takes_responses.get(query.model, self._expects_responses(query.model))
        apis = (self._ask_responses, self._ask_chat)
        first, second = apis if use_responses else reversed(apis)
        try:
            await first(query, reply)
        except openai.APIStatusError as error:
            if not (self._lacks_responses(error) if use_responses else _asks_for_responses(error)):
                raise
            await second(query, reply)
            self._takes_responses[query.model] = not use_responses

    async def _ask_chat(self, query: Query, reply: Reply) -> None:
        await chat.ask(self._client, query, reply)

    async def _ask_responses(self, query: Query, reply: Reply) -> None:
        """Only OpenAI gets the fields for its prompt cache. A gateway to it gets them until it refuses one."""
        if self._expects_responses(query.model) and query.model not in self._refuses_cache_fields:
            try:
                return await responses.ask(self._client, query, reply)
            except (openai.BadRequestError, openai.UnprocessableEntityError) as error:
                if not _UNKNOWN_FIELD.search(error.message):
                    raise
                self._refuses_cache_fields.add(query.model)
        return await responses.ask(self._client, replace(query, cache_key=None), reply)

    def _expects_responses(self, model: str) -> bool:
        served_by_openai = vendor_of(model) == "openai" and not model.startswith("gpt-oss")
        return self._official or (served_by_openai and not self._configured)

    def _lacks_responses(self, error: openai.APIStatusError) -> bool:
        return not self._official and error.status_code in _NO_SUCH_PATH and error.code != "model_not_found"

    def _failure(self, error: Exception) -> WeftError:
        if not isinstance(error, openai.APIError) or isinstance(error, openai.APIConnectionError):
            return self._failures.of_status(None, _with_causes(error))
        body = error.body if isinstance(error.body, dict) else {}
        code = str(body.get("code") or body.get("type") or "")
        if isinstance(error, openai.APIStatusError):
            return self._failures.of_status(error.status_code, error.message, _reset(error.response.headers), code=code)
        refused = code != "invalid_api_key" and _REFUSALS.search(code)
        status = int(code) if code.isdecimal() else 400 if refused else None
        return self._failures.of_status(status, f"{error.message} ({code})" if code else error.message, code=code)


def _with_causes(error: BaseException) -> str:
    """Describe an error with its causes. The SDK says only "Connection error" for refused and broken connections."""
    said = (str(error) or repr(error)).rstrip(".")
    return f"{said}: {_with_causes(error.__cause__)}" if error.__cause__ else said


def _asks_for_responses(error: openai.APIStatusError) -> bool:
    return error.status_code in (400, 404) and "v1/responses" in error.message and error.code != "model_not_found"


def _reset(headers: httpx2.Headers) -> float | None:
    seconds = headers.get("retry-after", "")
    return time.time() + int(seconds) if seconds.isdecimal() else None
