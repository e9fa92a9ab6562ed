"""Requests to GitHub's REST API, with its paging, and its refusals turned into errors that say what to do."""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from typing import TYPE_CHECKING, Any

from weft_engine.errors import StepError
from weft_engine.github.remotes import Repository
from weft_engine.util.json_data import JsonObject, shorten

if TYPE_CHECKING:
    import httpx2

SIGN_IN = "Set GH_TOKEN or run `gh auth login`. For an Enterprise Server, also name it in GH_HOST."

_HEADERS = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28", "User-Agent": "weft"}
_TIMEOUT = 60
_PAGE = 100


class Refused(StepError):
    """GitHub has not carried out a request, and would not if it were sent again."""

    def __init__(self, status: int, message: str, hint: str | None) -> None:
        super().__init__(message, hint, code="denied" if status in (401, 403) else "failed")
        self.status = status


class RateLimited(StepError):
    """GitHub has not carried out a request. It may be sent again after `wait` seconds, if GitHub has said how many."""

    def __init__(self, message: str, wait: float | None) -> None:
        super().__init__(message, "Try again later.")
        self.wait = wait


class Unanswered(StepError):
    """There was no answer, or a server's error, so a request that writes may or may not have taken effect."""


@dataclass(frozen=True)
class Api:
    """The API of one repository. A path counts from the repository's own, or with a leading "/" from the API's root."""

    client: httpx2.AsyncClient
    repository: Repository
    token: str | None = field(repr=False)

    async def get(self, path: str) -> Any:
        """Return one object."""
        return _json(await self._send("GET", path))

    async def pages(self, path: str, **query: str) -> list[JsonObject]:
        """Return all items of a list. It counts the pages itself, so that no `Link` can lead the token elsewhere."""
        items: list[JsonObject] = []
        for page in count(1):
            response = await self._send("GET", path, params={**query, "per_page": _PAGE, "page": page})
            items += _json(response)
            if "next" not in response.links:
                break
        return items

    async def post(self, path: str, body: JsonObject) -> Any:
        """Create something, and return it."""
        return _json(await self._send("POST", path, json=body))

    async def _send(self, method: str, path: str, **content: Any) -> httpx2.Response:
        import httpx2

        root = self.repository.api
        url = f"{root}{path}" if path.startswith("/") else f"{root}/repos/{self.repository}/{path}"
        headers = _HEADERS | ({"Authorization": f"Bearer {self.token}"} if self.token else {})
        try:
            response = await self.client.request(method, url, headers=headers, timeout=_TIMEOUT, **content)
            if (moved := response.next_request) and str(moved.url).startswith(f"{root}/"):  # it has been renamed
                response = await self.client.request(method, moved.url, headers=headers, json=content.get("json"))
        except httpx2.HTTPError as error:
            raise Unanswered(f"{root} did not answer: {str(error) or type(error).__name__}") from None
        if not response.is_success:
            raise self._refusal(f"{method} {url} answered {response.status_code}: {_explanation(response)}", response)
        return response

    def _refusal(self, message: str, response: httpx2.Response) -> StepError:
        status, headers = response.status_code, response.headers
        if status >= 500:
            return Unanswered(message)
        if not self.token and status in (401, 403, 404, 429):
            return Refused(status, message, f"No token was found for {self.repository.host}. {SIGN_IN}")
        if status in (403, 429):
            if headers.get("retry-after", "").isdigit():
                return RateLimited(message, int(headers["retry-after"]))
            if headers.get("x-ratelimit-remaining") == "0" and headers.get("x-ratelimit-reset", "").isdigit():
                return RateLimited(message, max(int(headers["x-ratelimit-reset"]) - time.time(), 0) + 1)
            if status == 429 or "rate limit" in message.lower():
                return RateLimited(message, None)
        hints = {
            401: f"The token is wrong or has expired. {SIGN_IN}",
            403: (
                "The token needs the permission `pull-requests: read` there, and to post, `pull-requests: write`. "
                "Issues and workflow runs have permissions of their own, `issues` and `actions`."
            ),
            404: f"Check the number, and that the token can see {self.repository}.",
        }
        return Refused(status, message, hints.get(status))


def _json(response: httpx2.Response) -> Any:
    try:
        return response.json()
    except ValueError:
        raise StepError(f"{response.url} did not answer as GitHub's API does.") from None


def _explanation(response: httpx2.Response) -> str:
    with suppress(ValueError, LookupError, TypeError):
        body = response.json()
        errors = (each.get("message", each) if isinstance(each, dict) else each for each in body.get("errors", ()))
        return shorten("; ".join(map(str, [body["message"], *errors])), 1000)
    return response.reason_phrase
