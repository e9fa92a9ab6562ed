"""The settings that a run works under, as dataclasses. `files.py` reads them from `config.json`."""

from __future__ import annotations

from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Annotated, Literal

from pydantic import Field

from weft_engine.config.sandbox import Sandbox
from weft_engine.config.workers import WorkerSettings
from weft_engine.values.budgets import Budget
from weft_engine.values.results import Effort, Risk

Mode = Literal["auto", "ask"]

_Dollars = Annotated[float, Field(ge=0)]

DEFAULT_TIERS: dict[Risk, Mode] = {"low": "auto", "medium": "ask", "high": "ask", "irreversible": "ask"}


@dataclass(frozen=True)
class ApprovalRules:
    """The approval rules of one config file. The first action glob that matches overrides the risk tiers."""

    tiers: dict[Risk, Mode] = field(default_factory=dict)
    actions: dict[str, Mode] = field(default_factory=dict)
    person_only: tuple[str, ...] = ()

    def mode(self, action: str, risk: Risk) -> Mode | None:
        """Return "auto" or "ask" for this action, or None if these rules do not cover it."""
        by_action = (mode for glob, mode in self.actions.items() if fnmatchcase(action, glob))
        return next(by_action, self.tiers.get(risk))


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

    A new name with a `base_url` defines an OpenAI-compatible endpoint, and one with `acp` an ACP agent.
    """

    # Without the sandbox, the shell of an agent that may write can do anything that the user can.
    sandbox: bool = True
    # The model for steps that name none.
    model: str | None = None
    prices: dict[str, Price] = field(default_factory=dict)
    base_url: Annotated[str, Field(pattern=r"^https?://")] | None = None
    # The name of the environment variable that holds the key, never the key itself.
    api_key_env: Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")] | None = None
    # The command that starts an agent which speaks the Agent Client Protocol.
    acp: Annotated[tuple[Annotated[str, Field(pattern=r"^[^\x00]*$")], ...], Field(min_length=1)] | None = None
    # The paths of such an agent's own login and state, and the variables with credentials that it needs.
    write: tuple[Annotated[str, Field(pattern=r"^(/|~/)[^\x00]+$")], ...] = ()
    env: tuple[Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")], ...] = ()

    def __post_init__(self) -> None:
        if self.acp and self.base_url:
            raise ValueError('Give either "acp" or "base_url"')


@dataclass(frozen=True)
class McpServerSettings:
    """One entry under `mcp_servers`, a section that only the user's own config may have: a program, or a URL."""

    command: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict)
    cwd: str | None = None
    url: str | None = None
    headers: dict[str, str] = field(default_factory=dict)
    # As in Claude Code's config. Only "sse" makes a difference.
    type: Literal["stdio", "http", "sse"] | None = None
    # The user's word that none of its tools changes anything, for a server that does not say so itself.
    read_only: bool = False

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.url):
            raise ValueError('Give either "command" or "url"')


@dataclass(frozen=True)
class Config:
    """The user's config merged with the repository's. `docs/config.md` explains each field."""

    provider: str | None = None
    model: str | None = None
    effort: Effort | None = None
    budget: Budget = field(default_factory=lambda: Budget(50_000_000, 25.0))
    usd_given: bool = False
    approval: ApprovalRules = field(default_factory=ApprovalRules)
    repository_approval: ApprovalRules = field(default_factory=ApprovalRules)
    fetch_allow: tuple[str, ...] | None = None
    concurrency: int = 16
    machine: int = 32
    fanout: int = 10_000
    depth: int = 3
    linger: float = 30.0
    plan_share: float = 0.9
    default_workflow: str | None = None
    # Apprise URLs, which often hold a token.
    notify: tuple[str, ...] = field(default=(), repr=False)
    setup: tuple[str, ...] | None = None
    build: tuple[str, ...] | None = None
    keep: tuple[str, ...] = (".venv", "node_modules")
    # The user's own `sandbox`, or None if it is off, and what the repository's config asks for beyond it.
    sandbox: Sandbox | None = field(default_factory=Sandbox)
    repository_sandbox: Sandbox = field(default_factory=Sandbox)
    providers: dict[str, ProviderSettings] = field(default_factory=dict)
    workers: dict[str, WorkerSettings] = field(default_factory=dict)

    def approves(self, action: str, risk: Risk) -> bool:
        """Return whether the config approves this action without asking anyone."""
        return (
            (self.approval.mode(action, risk) or DEFAULT_TIERS[risk]) == "auto"
            and self.repository_approval.mode(action, risk) != "ask"
            and not self.needs_person(action, risk)
        )

    def needs_person(self, action: str, risk: Risk | None = None) -> bool:
        """Return whether a `person_only` rule says that a person, not an assistant, must approve this action."""
        rules = self.approval.person_only + self.repository_approval.person_only
        return any(rule == risk or fnmatchcase(action, rule) for rule in rules)

    def allows_host(self, host: str) -> bool:
        """Return whether `fetch_allow` lets a workflow fetch from `host`, which must be in lower case."""
        return self.fetch_allow is None or any(fnmatchcase(host, glob.lower()) for glob in self.fetch_allow)
