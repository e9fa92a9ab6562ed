"""Interprets the events that Codex sends during one turn, and charges its requests to the run."""

from __future__ import annotations

from weft_engine.config.mcp_servers import tool_prefix
from weft_engine.providers.prices import Prices
from weft_engine.providers.protocol import Observer, record
from weft_engine.util.json_data import Json, JsonObject
from weft_engine.values.budgets import Usage

_STATUSES: dict[str, int] = {
    "unauthorized": 401,
    **dict.fromkeys(("usageLimitExceeded", "rateLimitExceeded", "apiKeySpendLimitExceeded"), 429),
    **dict.fromkeys(("projectSpendLimitExceeded", "organizationSpendLimitExceeded"), 429),
    **dict.fromkeys(("serverOverloaded", "internalServerError", "flexUnavailable", "policyCapacityUnavailable"), 503),
}


def status_of(error: JsonObject) -> int | None:
    """Return the HTTP status that a Codex error stands for, or None if no complete response came."""
    info = error.get("codexErrorInfo")
    if isinstance(info, dict):
        detail = next(iter(info.values()), None)
        return detail.get("httpStatusCode") if isinstance(detail, dict) else None
    if "Missing environment variable" in error["message"]:
        return 401
    return None if error["message"].startswith("stream disconnected") else _STATUSES.get(info or "", 400)


def _broke_off(error: JsonObject) -> bool:
    """Return whether the stream broke after the vendor had accepted the request, which it will then bill."""
    said = f"{error['message']} {error.get('additionalDetails', '')}"
    return "stream disconnected" in said and "error sending request" not in said


class ThreadMeter:
    """Charges each request of a thread exactly once.

    Usage is reported twice: in a raw response event, which comes at once but not in a resumed thread, and in the
    thread's totals, which come only after the request's tools have run.
    """

    def __init__(self, observer: Observer, prices: Prices, model: str, *, resumed: bool) -> None:
        self._observer = observer
        self._prices = prices
        self._model = model
        self._total: int | None = None if resumed else 0
        self._charged = False
        self._last = Usage()
        self._unseen = 0
        # Whether a request is in flight and has not been charged yet.
        self.under_way = False

    def add(self, text: str) -> None:
        """Count `text` as part of the next request, in case its cost has to be estimated."""
        self._unseen += len(text)

    def cut_off(self) -> None:
        """Charge an estimate for the request in flight, if there is one, because its usage will never come."""
        if self.under_way:
            self.under_way = False
            self._prices.estimate(self._observer, self._model, self._last, self._unseen)

    def response(self, usage: JsonObject) -> None:
        """Charge a request from its reported usage."""
        self._charged, self.under_way, self._unseen = True, False, 0
        counts = ("inputTokens", "outputTokens", "cachedInputTokens", "cacheWriteInputTokens")
        self._last = Usage(*(usage.get(name) or 0 for name in counts))
        self._prices.charge(self._observer, self._last, self._model)

    def totals(self, usage: JsonObject, *, heard: bool) -> bool:
        """Handle new totals, and return whether they include a new request: a refused one repeats the last totals.

        `heard` says that the model has acted in this turn, which is the only sign when there are no earlier totals.
        """
        earlier, self._total = self._total, usage["total"]["totalTokens"]
        new = heard if earlier is None else self._total > earlier
        if new and not self._charged:
            self.response(usage["last"])
        self._charged = False
        return new


class CodexTurnReader:
    """Follows one turn: records its transcript, counts its requests, and keeps its `answer` and `ending`."""

    def __init__(self, observer: Observer, meter: ThreadMeter) -> None:
        self.answer: str | None = None
        self.requests = 0
        self.used_tools = False
        self.ending: JsonObject | None = None
        self._observer = observer
        self._meter = meter
        self.heard = False
        self._answered = False

    def take(self, method: str, event: JsonObject) -> bool:
        """Handle one event, and return whether it shows that the turn will make another request."""
        if method == "turn/completed":
            self.ending = event["turn"]
            self._meter.under_way &= self.ending["status"] == "interrupted"
        elif method == "error":
            if _broke_off(event["error"]):
                self._meter.cut_off()
            self._meter.under_way = False  # a refusal costs nothing
        elif method == "rawResponse/completed" and event.get("usage"):
            self._meter.response(event["usage"])
        elif method == "thread/tokenUsage/updated" and self._meter.totals(event["tokenUsage"], heard=self.heard):
            self.requests += 1
            answered, self._answered = self._answered, False
            return not answered
        elif method == "item/started":
            self.heard |= event["item"]["type"] != "userMessage"
            if call := _tool_call(event["item"]):
                self.answer, self._answered, self.used_tools = None, False, True
                record(self._observer, "assistant", call[1], call[0])
                return True
        elif method == "item/completed":
            self._completed(event["item"])
        return False

    def _completed(self, item: JsonObject) -> None:
        if item["type"] == "userMessage":
            self._meter.under_way = True
        elif item["type"] == "agentMessage":
            record(self._observer, "assistant", item["text"])
            if item.get("phase") != "commentary":
                self.answer, self._answered = item["text"], True
        elif call := _tool_call(item):
            given = item.get("contentItems") or item.get("result", {}).get("content", ())
            parts = "".join(part.get("text", "") for part in given) or item.get("error", {}).get("message")
            self._meter.add(result := item.get("aggregatedOutput") or parts or item.get("status", ""))
            record(self._observer, "tool", result, call[0])


def _tool_call(item: JsonObject) -> tuple[str, Json] | None:
    match item["type"]:
        case "commandExecution":
            return "shell", item["command"]
        case "fileChange":
            return "apply_patch", item["changes"]
        case "dynamicToolCall":
            return item["tool"], item.get("arguments")
        case "mcpToolCall":
            return tool_prefix(item["server"]) + item["tool"], item.get("arguments")
        case "webSearch":
            return "web_search", item.get("action") or item.get("query")
    return None
