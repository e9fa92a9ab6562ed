"""The `providers` section, which only the user's own config may have."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field

_Dollars = Annotated[float, Field(ge=0)]


@dataclass(frozen=True)
class Price:
    """A model's prices, in dollars per million tokens. Cached tokens without a price cost as much as `input`."""

    input: _Dollars
    output: _Dollars
    cache_read: _Dollars | None = None
    cache_write: _Dollars | None = None


@dataclass(frozen=True)
class ProviderSettings:
    """One entry under `providers`, a section that only the user's own config may have.

    A new name with a `base_url` defines an OpenAI-compatible endpoint.
    """

    # Without the sandbox, the shell of an agent that may write can do anything that the user can.
    sandbox: bool = True
    # The model for steps that name none.
    model: str | None = None
    prices: dict[str, Price] = field(default_factory=dict)
    base_url: Annotated[str, Field(pattern=r"^https?://")] | None = None
    # The name of the environment variable that holds the key, never the key itself.
    api_key_env: Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")] | None = None
