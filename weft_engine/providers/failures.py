"""Turns a vendor's failure into the Weft error that matches its remedy. Invalid output is handled elsewhere.

| The remedy | Raised | What the step does |
|---|---|---|
| Trying again soon | `TransientError` | backs off, and continues its conversation |
| A limit's reset | `UsageLimitError` | suspends until then |
| Something the user does | `HaltError` | stops the whole run, with one error |
| A different request | `StepError` | fails |
"""

from __future__ import annotations

import json
import re
from contextlib import suppress
from dataclasses import dataclass

from weft_engine.errors import HaltError, StepError, TransientError, UsageLimitError, WeftError
from weft_engine.util.json_data import shorten

# The HTTP status cannot tell these failures apart: lack of credit comes as 400, 402 or 429. So each pattern is looked
# for in both the vendor's error code and its message, since Claude Code and Codex pass on only the message. "You
# exceeded your current quota" is not here, because Gemini says it of a limit that resets each minute.
_NO_CREDIT = re.compile(
    r"insufficient[_ ](quota|credits|balance)|usage_not_included|billing_(error|hard_limit|not_active)"
    r"|credit[_ ]balance|out of credits|spend(ing)?[_ ]?(limit|cap)|specified (\w+ )?API usage limits"
    r"|Quota exceeded\. Check your plan|To use Codex with your ChatGPT plan",
    re.IGNORECASE,
)
_NO_MODEL = re.compile(
    r"model_?not_?found|(unknown|invalid|unsupported) model\b|not a valid model|issue with the selected model"
    r"|model identifier is invalid|model is not supported|\bmodel:? \S+ (does not exist|not found)",
    re.IGNORECASE,
)
_NO_CONNECTION = re.compile(
    r"ECONNREFUSED|ENOTFOUND|EAI_AGAIN|connection ?refused|connection (attempts )?failed|certificate"
    r"|name or service not known|nodename nor servname|name resolution|dns error",
    re.IGNORECASE,
)
# The status to assume for an error that arrives inside a stream, with a code but no status.
_STATUSES = {
    "rate_limit_exceeded": 429,
    "invalid_api_key": 401,
    **dict.fromkeys(("server_is_overloaded", "slow_down", "overloaded_error"), 503),
    **dict.fromkeys(("context_length_exceeded", "invalid_prompt", "invalid_request_error"), 400),
}
# The status that an error's words imply, for a program that passes on nothing else. The first match holds.
_WORDS = {
    401: r"unauthori[sz]ed|authenticat|(invalid|incorrect|missing)[ \w-]{0,12}api.?key|api key (not valid|expired)",
    429: r"rate[ _-]?limit|usage limit|too many requests|resource[ _]exhausted",
    503: r"overloaded|unavailable|internal server error|server had an error|bad gateway|timed? ?out|socket|terminated",
}
_WHEN_BACK = "Resume the run once it is back."


@dataclass(frozen=True)
class Failures:
    """Builds the errors for the vendor `name`. `login` is the sentence that says how to log in to it."""

    name: str
    login: str

    def of_status(
        self, status: int | None, text: str, resets_at: float | None = None, *, code: str | None = None
    ) -> WeftError:
        """Return the error to raise for a failed request. `text` and `code` are the vendor's message and error code.

        `status` is None if the connection failed, the stream broke off, or the error came inside the stream.
        """
        said, text = f"{code or ''} {text}", _quoted(text)
        status = status or _STATUSES.get(code or "")
        if status == 402 or _NO_CREDIT.search(said):
            return HaltError(
                f"{self.name} will not bill this account for more: {text}.",
                "Waiting will not help. Add credit, raise the limit or use another account. Then resume the run.",
            )
        if status == 404 or _NO_MODEL.search(said):
            return HaltError(
                f"{self.name} does not offer that model here: {text}.",
                "Correct the model or the endpoint, in the workflow or your config. Then resume the run.",
            )
        if status in (401, 403):
            return HaltError(f"{self.name} refused the login or key: {text}.", f"{self.login} Then resume the run.")
        if status == 429:
            return UsageLimitError(
                f"{self.name}'s usage limit is reached: {text}.",
                "Resume the run once it has reset.",
                resets_at=resets_at,
            )
        if status is None and _NO_CONNECTION.search(said):
            return self.unreachable(text)
        if status is None:
            return TransientError(f"{self.name} broke off its reply: {text}.", _WHEN_BACK)
        if status == 408 or status >= 500:
            return TransientError(f"{self.name} is overloaded or down: {text}.", _WHEN_BACK, retry_at=resets_at)
        return StepError(f"{self.name} refused the request: {text}.")

    def unreachable(self, text: str) -> TransientError:
        """Return the error for when no connection could be made."""
        return TransientError(f"{self.name} cannot be reached: {_quoted(text)}.", _WHEN_BACK, cause="unreachable")

    def stopped(self, text: str) -> TransientError:
        """Return the error for when the vendor's program exits in the middle of a turn."""
        return TransientError(
            f"{self.name}'s process ended without a result: {_quoted(text)}.",
            "Resume the run: the step will go on.",
            cause="stopped",
        )


def status_in(text: str) -> int | None:
    """Return the HTTP status that an error message names or implies, or None."""
    implied = next((status for status, words in _WORDS.items() if re.search(words, text, re.IGNORECASE)), None)
    named = re.search(r"(?<![\w.,/-])(40[0-48]|429|50[0234]|529)(?![\w/-]|[.,]\d| tokens)", text)
    return implied or (int(named[1]) if named else None)


def _quoted(text: str) -> str:
    """Prepare a vendor's words for a sentence. Codex and Gemini CLI may pass on the whole JSON body of an error."""
    with suppress(ValueError, LookupError, TypeError):
        text = str(json.loads(text)["error"]["message"] or text)
    return shorten(text.strip().rstrip("."), 1000)
