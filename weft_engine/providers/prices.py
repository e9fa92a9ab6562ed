"""What tokens cost."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from weft_engine.config.providers import Price
from weft_engine.providers.protocol import Observer
from weft_engine.values.budgets import Usage

_CHARACTERS_IN_A_TOKEN = 4


@dataclass(frozen=True)
class Prices:
    """The user's own prices, over the list prices of `vendor`. An endpoint of the user's has no vendor."""

    vendor: str | None
    own: Mapping[str, Price]
    # What selects other list prices than the standard ones, such as {"service_tier": "priority"}.
    tier: Mapping[str, str] = field(default_factory=dict)

    def knows(self, model: str) -> bool:
        return self.of(Usage(input=1), model) is not None

    def of(self, usage: Usage, model: str, *, cached_for_an_hour: int = 0) -> float | None:
        """The price in dollars of one request, if it can be known. `cached_for_an_hour` is part of `cache_write`."""
        if price := self.own.get(model):
            read, write = (price.input if rate is None else rate for rate in (price.cache_read, price.cache_write))
            cached = usage.cache_read * read + usage.cache_write * write
            return (usage.input * price.input + usage.output * price.output + cached) / 1e6
        if self.vendor is None:
            return None
        import genai_prices  # a quarter of a second, which a replay does not need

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
        """Charge one whole request whose `input` includes its cached tokens, as OpenAI counts."""
        usage = replace(usage, input=max(0, usage.input - usage.cache_read - usage.cache_write))
        usd = self.of(usage, model)
        if usd is None:
            observer.caveat(f"No price is known for {model}, so its tokens count as $0.")
        observer.charge(replace(usage, usd=usd or 0.0), model)

    def estimate(self, observer: Observer, model: str, before: Usage, sent: int, received: int = 0) -> None:
        """Charge a request whose usage never came, from that of the one `before` and the characters added since."""
        cached = before.input if before.cache_read else 0
        new, said = (-(-characters // _CHARACTERS_IN_A_TOKEN) for characters in (sent, received))
        observer.caveat(f"A request to {model} ended without a usage report, so its cost is estimated from its text.")
        self.charge(observer, Usage(before.input + new, said, cached), model)
