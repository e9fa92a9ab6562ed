"""What a step may require of its provider."""

from __future__ import annotations

from typing import Literal

from typing_extensions import TypedDict

from weft_engine.errors import UsageError
from weft_engine.providers.protocol import Provider
from weft_engine.util.schemas import schema_of


class ProviderRequirements(TypedDict, total=False):
    structured: Literal["native", "tool"]
    permission_hook: bool
    session_resume: bool


def require_capabilities(name: str, provider: Provider, given: object) -> None:
    """Raise `UsageError` if the provider lacks something in `given`, a step's `provider_requirements`."""
    wanted = schema_of(ProviderRequirements).parse(given, "provider_requirements", exact=True)
    for requirement, value in wanted.items():
        if (
            value
            and (f"structured:{value}" if requirement == "structured" else requirement) not in provider.capabilities
        ):
            raise UsageError(
                f"The provider {name} cannot meet the requirement {requirement}={value!r}.",
                f"It has: {', '.join(sorted(provider.capabilities)) or 'none'}. Use another provider, or require less.",
            )
