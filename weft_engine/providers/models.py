"""Recognizes a model's vendor from the model's name."""

from __future__ import annotations

import re

from weft_engine.errors import UsageError

_FAMILIES = {
    "anthropic": re.compile(r"(.*\.)?claude-|(opus|sonnet|haiku)(plan)?(\[|$)"),
    "openai": re.compile(r"gpt-|chatgpt-|codex-|o\d(-|$)"),
}


def vendor_of(model: str | None) -> str | None:
    """Return "anthropic" or "openai", or None if the name is not recognized."""
    return next((vendor for vendor, family in _FAMILIES.items() if family.match(model or "")), None)


def is_foreign(model: str | None, vendor: str) -> bool:
    """Return whether `model` clearly belongs to another big vendor. A custom endpoint may serve any model."""
    return vendor in (*_FAMILIES, "google") and vendor_of(model) not in (None, vendor)


def reject_foreign(model: str | None, vendor: str, provider: str) -> None:
    """Raise `UsageError` if `provider` was asked to run another vendor's model."""
    if is_foreign(model, vendor):
        raise UsageError(
            f'The model "{model}" is another vendor\'s, and {provider} cannot run it.',
            "Leave out the model, or name the provider that has it.",
        )
