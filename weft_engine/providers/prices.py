"""Converts token counts to dollars, and charges them to the run."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from weft_engine.config.settings import Price
from weft_engine.providers.protocol import Observer
from weft_engine.values.budgets import Usage

_CHARACTERS_IN_A_TOKEN = 4


@dataclass(frozen=True)
class Prices:
    """Model prices: the user's `own`, or else the list prices of `vendor`, which is None for a custom endpoint."""

    vendor: str | None
    own: Mapping[str, Price]
    # Selects list prices other than the standard ones, such as {"service_tier": "priority"}.
    tier: Mapping[str, str] = field(default_factory=dict)

    def knows(self, model: str) -> bool:
        """Return whether a price is known for `model`."""
        return self.of(Usage(input=1), model) is not None

    def of(self, usage: Usage, model: str, *, cached_for_an_hour: int = 0) -> float | None:
        """Return one request's price in dollars, or None if unknown. `cached_for_an_hour` is part of `cache_write`."""
        if price := self.own.get(model):
            read, write = (price.input if rate is None else rate for rate in (price.cache_read, price.cache_write))
            cached = usage.cache_read * read + usage.cache_write * write
            return (usage.input * price.input + usage.output * price.output + cached) / 1e6
        if self.vendor is None:
            return None
        import genai_prices  # this takes a quarter of a second, and a replay does not need it

        counts = genai_prices.Usage(
            input_tokens=usage.input + usage.cache_read + usage.cache_write,
            cache_read_tokens=usage.cache_read,
            cache_write_tokens=usage.cache_write,
            cache_write_1h_tokens=min(cached_for_an_hour, usage.cache_write),
            output_tokens=usage.output,
        )
        try:
            listed = genai_prices.calc_price(counts, model, provider_id=self.vendor, price_context=dict(self.tier))
        except LookupError:
            return None
        return float(listed.total_price)

    def charge(self, observer: Observer, usage: Usage, model: str) -> None:
        """Charge one request whose `input` includes its cached tokens, which is how OpenAI counts."""
        usage = replace(usage, input=max(0, usage.input - usage.cache_read - usage.cache_write))
        usd = self.of(usage, model)
        if usd is None:
            observer.caveat(f"No price is known for {model}, so its tokens count as $0.")
        observer.charge(replace(usage, usd=usd or 0.0), model)

    def estimate(self, observer: Observer, model: str, before: Usage, sent: int, received: int = 0) -> None:
        """Charge an estimate for a request that ended without a usage report.

        `before` is the usage of the previous request. `sent` and `received` count the characters added since.
        """
        cached = before.input if before.cache_read else 0
        new, said = (-(-characters // _CHARACTERS_IN_A_TOKEN) for characters in (sent, received))
        observer.caveat(f"A request to {model} ended without a usage report, so its cost is estimated from its text.")
        self.charge(observer, Usage(before.input + new, said, cached), model)
