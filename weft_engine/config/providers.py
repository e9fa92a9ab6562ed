"""The `providers` section, which only the user's own config may have."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class ProviderSettings:
    """One provider's entry. Without `sandbox`, a write agent's shell can do all that the user can."""

    sandbox: bool = True
