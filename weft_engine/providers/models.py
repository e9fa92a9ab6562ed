"""Whose model a name is, where the name makes that plain."""

from __future__ import annotations

import re

from weft_engine.errors import UsageError

_FAMILIES = {
    "anthropic": re.compile(r"(.*\.)?claude-|(opus|sonnet|haiku)(plan)?(\[|$)"),
    "openai": re.compile(r"gpt-|chatgpt-|codex-|o\d(-|$)"),
}


def vendor_of(model: str | None) -> str | None:
    return next((vendor for vendor, family in _FAMILIES.items() if family.match(model or "")), None)


def is_foreign(model: str | None, vendor: str) -> bool:
    """Only the two vendors are held to their families: an endpoint of the user's may serve anything."""
    return vendor in _FAMILIES and vendor_of(model) not in (None, vendor)


def reject_foreign(model: str | None, vendor: str, provider: str) -> None:
    if is_foreign(model, vendor):
        raise UsageError(
            f'The model "{model}" is another vendor\'s, and {provider} cannot run it.',
            "Leave out the model, or name the provider that has it.",
        )
