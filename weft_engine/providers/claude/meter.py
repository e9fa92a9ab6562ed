"""What a conversation with Claude Code costs."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from weft_engine.providers.prices import Prices
from weft_engine.providers.protocol import Observer
from weft_engine.values.budgets import Usage

_COUNTS = {
    "input": "input_tokens",
    "output": "output_tokens",
    "cache_read": "cache_read_input_tokens",
    "cache_write": "cache_creation_input_tokens",
}


class Meter:
    """Charges each request as it streams, so that one that is cut off is counted too."""

    def __init__(self, observer: Observer, prices: Prices) -> None:
        self._observer = observer
        self._prices = prices
        self._model = ""
        self._request = Usage()
        self._usd = 0.0

    def observe(self, event: dict[str, Any]) -> None:
        if event["type"] == "message_start":
            self._model, self._request = event["message"]["model"], Usage()
            self._count(event["message"].get("usage") or {})
        elif event["type"] == "message_delta":
            self._count(event.get("usage") or {})

    def reconcile(self, vendor_total: float | None) -> None:
        """Claude Code knows of costs that the stream does not show, and of prices newer than ours."""
        if vendor_total and vendor_total - self._usd > 1e-9 and self._model not in self._prices.own:
            self._observer.charge(Usage(usd=vendor_total - self._usd), self._model or "claude")
            self._usd = vendor_total

    def _count(self, reported: dict[str, Any]) -> None:
        before = self._request
        counts = {name: max(reported.get(key) or 0, getattr(before, name)) for name, key in _COUNTS.items()}
        total = Usage(**counts)
        self._request = replace(total, usd=self._prices.of(total, self._model) or 0.0)
        added = Usage(**{name: getattr(self._request, name) - getattr(before, name) for name in (*_COUNTS, "usd")})
        self._usd += added.usd
        if added.tokens:
            self._observer.charge(added, self._model)
