"""What tokens cost."""

from __future__ import annotations

import genai_prices

from weft_engine.values.budgets import Usage


def price(usage: Usage, model: str, vendor: str) -> float | None:
    """The list price in dollars of one request, if the model's price is known."""
    counts = genai_prices.Usage(
        input_tokens=usage.input + usage.cache_read + usage.cache_write,
        cache_read_tokens=usage.cache_read,
        cache_write_tokens=usage.cache_write,
        output_tokens=usage.output,
    )
    try:
        return float(genai_prices.calc_price(counts, model, provider_id=vendor).total_price)
    except LookupError:
        return None
