"""The `providers` section, which only the user's own config may have."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field

_Dollars = Annotated[float, Field(ge=0)]


@dataclass(frozen=True)
class Price:
    """Dollars for a million tokens. Cached tokens cost as much as `input` unless they have a price."""

    input: _Dollars
    output: _Dollars
    cache_read: _Dollars | None = None
    cache_write: _Dollars | None = None


@dataclass(frozen=True)
class ProviderSettings:
    """One provider's entry. A new name with a `base_url` is an OpenAI-compatible endpoint."""

    # Without it, a write agent's shell can do all that the user can.
    sandbox: bool = True
    # For steps that name no model.
    model: str | None = None
    prices: dict[str, Price] = field(default_factory=dict)
    base_url: Annotated[str, Field(pattern=r"^https?://")] | None = None
    # The name of the variable that holds the key, never the key.
    api_key_env: Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")] | None = None
