"""The step behind `ctx.fetch`: one HTTP request."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

from weft_engine.config.settings import Config
from weft_engine.errors import StepError
from weft_engine.journal.memos import Memo
from weft_engine.journal.records import Record
from weft_engine.replay.step import Effect, LiveStep, Step
from weft_engine.steps.command import accept_output, vouched_output
from weft_engine.util import limits
from weft_engine.util.durations import format_seconds
from weft_engine.util.json_data import Json, shorten
from weft_engine.util.secrets import Scrubber, Secret
from weft_engine.values.results import READING_METHODS, Response

if TYPE_CHECKING:
    import httpx2

_MOST_REDIRECTS = 5
# Only these follow a redirect to another origin. Any other header that the workflow set may be a credential.
_TRAVELLING_HEADERS = ("accept", "content-length", "content-type", "host", "user-agent")


@dataclass(frozen=True)
class HttpRequest:
    """What `ctx.fetch` was asked to send. Secrets in `headers` are revealed only when it is sent."""

    url: str
    method: str
    headers: Mapping[str, str | Secret]
    body: str | None


class FetchStep(Step[Any]):
    """Sends a request and follows its redirects. Every host on the way must be allowed by `fetch_allow`."""

    kind = "fetch"
    heavy = True

    def __init__(self, request: HttpRequest, config: Config, timeout: float) -> None:
        self.content = asdict(request)
        self._request = request
        self._config = config
        self._timeout = timeout

    def prepare(self, secrets: Scrubber) -> None:
        secrets.revealed(self._request.headers)

    async def run(self, live: LiveStep) -> Json:
        import httpx2

        from weft_engine.config.network import Transport

        headers = live.journal.secrets.revealed(self._request.headers)
        sent = replace(self._request, headers=headers)

        async def send() -> Response:
            async with httpx2.AsyncClient(timeout=None, transport=Transport()) as client:
                return await self._follow(client, headers)

        try:
            # Checked here too, so that it applies under the test harness.
            self._require_allowed(httpx2.URL(sent.url).host)
            async with asyncio.timeout(self._timeout):
                got = await live.reach(Effect(self.kind, (sent,), send))
                response = Response(**live.journal.secrets.scrub(asdict(got)))
        except TimeoutError:
            raise StepError(
                f"{self.label} had no answer within {format_seconds(self._timeout)}.", code="timeout"
            ) from None
        except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeError) as error:
            raise StepError(f"{self.label} failed: {str(error) or type(error).__name__}") from None
        if sent.method not in READING_METHODS:
            live.save_at_end(Memo(outcome=f"status {response.status}"))
        if self.schema is None:
            return asdict(response)
        if not 200 <= response.status < 300:
            raise StepError(f"{self.label} answered {response.status}: {shorten(response.body, 500)}")
        return accept_output(live, self.schema, response.body, "body")

    def decode(self, raw: Json, record: Record) -> Any:
        return Response(**raw) if self.schema is None else self.schema.parse(raw, "body")

    def assume_done(self, output: str) -> Json:
        if self.schema is None:
            return asdict(Response(200, {}, output))
        return vouched_output(self.schema, output)

    def _require_allowed(self, host: str) -> None:
        if not self._config.allows_host(host):
            raise StepError(f"{host} is not in fetch_allow.", "Add it in your config.", code="denied")

    async def _follow(self, client: httpx2.AsyncClient, headers: dict[str, str]) -> Response:
        asked = self._request
        request = first = client.build_request(asked.method, asked.url, headers=headers, content=asked.body)
        for _ in range(_MOST_REDIRECTS + 1):
            self._require_allowed(request.url.host)
            if (request.url.scheme, request.url.netloc) != (first.url.scheme, first.url.netloc):
                for name, value in asked.headers.items():
                    if isinstance(value, Secret) or name.lower() not in _TRAVELLING_HEADERS:
                        request.headers.pop(name, None)
            response = await client.send(request, stream=True)
            try:
                if response.next_request is None:
                    return Response(response.status_code, dict(response.headers), await self._body(response))
                request = response.next_request
            finally:
                await response.aclose()
        raise StepError(f"{self.label} was redirected more than {_MOST_REDIRECTS} times.")

    async def _body(self, response: httpx2.Response) -> str:
        chunks, size = [], 0
        async for chunk in response.aiter_text():
            chunks.append(chunk)
            if (size := size + len(chunk)) > limits.FILE:
                raise StepError(f"{self.label} answered with more than the limit of {limits.FILE:,} bytes.")
        return "".join(chunks)
