"""Measures what a conversation with Claude Code costs, and charges it to the run."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import astuple, replace
from typing import Any

from claude_agent_sdk import AssistantMessage, Message, ResultMessage, StreamEvent, SystemMessage

from weft_engine.providers.prices import Prices
from weft_engine.providers.protocol import Observer
from weft_engine.values.budgets import Usage

# The token counts, in the order of the fields of `Usage`: as the API names them, and as Claude Code's totals do.
_COUNTS = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_TOTALS = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheCreationInputTokens")


class Meter:
    """Charges each request as it streams, so that one that is cut off is counted too.

    Some requests, such as a compaction, show only in the totals at the end of a turn. The totals of a `continued`
    conversation may or may not include its past, so they can be used only from its second turn on.
    """

    def __init__(self, observer: Observer, prices: Prices, *, continued: bool) -> None:
        self._observer = observer
        self._prices = prices
        self._model = "claude"
        # The latest request: its id, the usage that the API has reported, and what has been charged for it.
        self._id: str | None = None
        self._reported: dict[str, Any] = {}
        self._request = Usage()
        self._streaming = False
        self.charged = Usage()
        # The part of Claude Code's totals from before this session, or None while that is unknown.
        self._past = None if continued else Usage()

    def observe(self, message: Message) -> None:
        """Charge whatever this message shows to have been spent."""
        if isinstance(message, StreamEvent):
            self._streamed(message.event)
        elif isinstance(message, AssistantMessage) and not message.error and message.message_id != self._id:
            # A reply that was not streamed. Claude Code asks for one in place of a stream that broke off.
            if not self._streaming:
                self._reported, self._request = {}, Usage()
            if any((message.usage or {}).get(name) for name in _COUNTS):
                self._id, self._model, self._streaming = message.message_id, message.model, False
                self._count(message.usage or {})
        elif isinstance(message, SystemMessage) and message.subtype == "compact_boundary" and self._past is None:
            self._estimate_compaction(message.data.get("compact_metadata") or {})
        elif isinstance(message, ResultMessage):
            self._reconcile(message)

    def _streamed(self, event: dict[str, Any]) -> None:
        if event["type"] == "message_start":
            self._id, self._model = event["message"].get("id"), event["message"]["model"]
            self._reported, self._request, self._streaming = {}, Usage(), True
            self._count(event["message"].get("usage") or {})
        elif event["type"] == "message_delta":
            self._streaming = False
            self._count(event.get("usage") or {})

    def _count(self, reported: dict[str, Any]) -> None:
        said = self._reported = self._reported | {name: value for name, value in reported.items() if value}
        total = Usage(*(said.get(name, 0) for name in _COUNTS))
        for_an_hour = said.get("cache_creation", {}).get("ephemeral_1h_input_tokens") or 0
        prices = replace(self._prices, tier={"speed": said["speed"]} if "speed" in said else {})
        usd = prices.of(total, self._model, cached_for_an_hour=for_an_hour)
        added = _excess(replace(total, usd=usd or 0.0), self._request)
        self._request += added
        self._charge(added)

    def _estimate_compaction(self, sizes: Mapping[str, Any]) -> None:
        usage = Usage(output=sizes.get("post_tokens") or 0, cache_read=sizes.get("pre_tokens") or 0)
        self._observer.caveat("Claude Code compacted a continued conversation, and the cost of that is estimated.")
        self._charge(replace(usage, usd=self._prices.of(usage, self._model) or 0.0))

    def _reconcile(self, result: ResultMessage) -> None:
        """Charge what Claude Code's totals add: it knows of requests that were not streamed, and of newer prices."""
        models: list[Mapping[str, Any]] = list((result.model_usage or {}).values())
        total = Usage(*(sum(model.get(name) or 0 for model in models) for name in _TOTALS))
        total = replace(total, usd=result.total_cost_usd or 0.0)
        if self._past is None:
            self._past = _excess(total, self.charged)
        missing = _excess(total, self._past + self.charged)
        if self._model in self._prices.own:
            missing = replace(missing, usd=self._prices.of(missing, self._model) or 0.0)
        self._charge(missing)

    def _charge(self, usage: Usage) -> None:
        if usage.tokens or usage.usd > 1e-9:
            self.charged += usage
            self._observer.charge(usage, self._model)


def _excess(total: Usage, part: Usage) -> Usage:
    return Usage(*(max(0, whole - some) for whole, some in zip(astuple(total), astuple(part), strict=True)))
