"""The keyword options that several calls share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, TypedDict, TypeVar, get_args

from weft_engine.providers.requirements import ProviderRequirements
from weft_engine.values.durations import Duration
from weft_engine.values.errors import UsageError, reject_unknown, suggest
from weft_engine.values.results import Effort, Risk
from weft_engine.values.reviews import Default

T = TypeVar("T")


class AgentDefaults(TypedDict, total=False):
    provider: str | None
    model: str | None
    effort: Effort | None
    provider_options: Mapping[str, Mapping[str, Any]]
    provider_requirements: ProviderRequirements
    max_turns: int
    on_max_turns: Literal["finalize", "fail"]
    timeout: Duration
    retry: int
    repair: int
    reads: list[str]


class AgentOptions(AgentDefaults, total=False):
    key: str | None
    label: str | None


class ParallelOptions(TypedDict, total=False):
    concurrency: int | None
    errors: Literal["settle", "raise"]


class CommandOptions(TypedDict, total=False):
    cwd: str
    env: Mapping[str, str]
    timeout: Duration
    risk: Risk | None
    idempotent: bool
    ok_codes: list[int]
    key: str | None


class FetchOptions(TypedDict, total=False):
    method: str
    headers: Mapping[str, str]
    body: str | None
    timeout: Duration
    idempotent: bool
    key: str | None


class HumanOptions(TypedDict, total=False):
    detail: str | None
    person_only: bool
    timeout: Duration | None
    on_timeout: Literal["deny", "escalate"] | Default
    key: str | None


def check_names(options: Mapping[str, object], kind: Any, *also: str) -> None:
    """Type checkers know these names from the annotation. Most workflows never meet one."""
    if not options.keys() <= kind.__optional_keys__:
        reject_unknown("option", options, [*also, *kind.__annotations__])


def choice(name: str, value: T, allowed: Any, *also: str) -> T:
    """`value`, if it is among `allowed`: a tuple, or a `Literal`."""
    values = get_args(allowed) or allowed
    if value not in values:
        listed = ", ".join([*(f'"{item}"' for item in values), *also])
        raise UsageError(f"{name} cannot be {value!r:.80}.{suggest(str(value), values)}", f"Use one of {listed}.")
    return value
