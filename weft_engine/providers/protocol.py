"""What the engine asks of a provider."""

from __future__ import annotations

import json
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Literal, Protocol

from weft_engine.errors import reject_unknown, require_text
from weft_engine.util.json_data import Json, JsonObject, printable
from weft_engine.values.budgets import PlanUsage, Usage

Capability = Literal["structured:native", "structured:tool", "permission_hook", "session_resume"]


@dataclass(frozen=True)
class AgentRequest:
    """One agent step, as plain data. `schema` describes an object; `boxed` says it is `{"value": ...}`."""

    prompt: str
    schema: JsonObject
    boxed: bool
    cwd: str
    key: str | None = None
    model: str | None = None
    effort: str | None = None
    max_turns: int = 50
    options: JsonObject = field(default_factory=dict)
    # The vendor's conversation to go on with, after an interruption.
    session: str | None = None
    # The globs that the agent is told to keep to. With them, `cwd` is a disposable worktree, all of it editable.
    write: tuple[str, ...] | None = None
    # The variables that hold the run's secrets. No command of the agent's may see them.
    hidden: tuple[str, ...] = ()
    # Variables for the agent's commands, by which they use the code in `cwd` and not the checkout's.
    environment: dict[str, str] = field(default_factory=dict)
    # If `cwd` is a worktree, the user's checkout, which has the settings and the files that git ignores.
    project: str | None = None


@dataclass(frozen=True)
class Turn:
    """How a turn ended: with an `output` to be judged, or else with a `problem`."""

    output: Json = None
    problem: str | None = None
    out_of_turns: bool = False


OUT_OF_TURNS = Turn(problem="It used up its turns without a result.", out_of_turns=True)


@dataclass(frozen=True)
class Account:
    """Who is paid, and what decides from whose account."""

    # `other` never picks a provider of the same vendor.
    vendor: str
    # A run records which of these were set, and the values of `locations`, so that a wake keeps its login.
    variables: tuple[str, ...] = ()
    locations: tuple[str, ...] = ()
    # How to log in.
    login: str = ""


class Observer(Protocol):
    """Hears what must be on record even if the turn never ends."""

    async def session(self, session_id: str) -> None:
        """Await this before the first paid request of a conversation that can be continued."""

    def charge(self, usage: Usage, model: str) -> None:
        """What has been spent since the last call."""

    def plan(self, usage: PlanUsage) -> None:
        """Where the subscription that pays now stands, if the vendor says."""

    def checkpoint(self) -> None:
        """Call before paying for more. It raises when the run may not."""

    def caveat(self, text: str) -> None:
        """A sentence for the report, on a way in which this step was weaker than usual."""

    def transcript(self, entry: JsonObject) -> None:
        """A message, tool call or tool result: `role` (user, assistant or tool), `text`, and perhaps `tool`."""


class Session(Protocol):
    @property
    def continued(self) -> bool:
        """Whether the agent already has the conversation that `AgentRequest.session` named."""

    async def turn(self, message: str) -> Turn:
        """Raise `StepError` if this request cannot succeed, and `HaltError` if none could.

        Time cures two kinds of `HaltError`: `TransientError` soon, and `UsageLimitError` at a reset. What
        `Observer.checkpoint` raises passes through. Cancelling it must stop the spending.
        """


class Provider(Protocol):
    """Subclass it to inherit the defaults."""

    account: Account
    capabilities: frozenset[Capability] = frozenset()
    # Whether its results are made up in advance. Reports say so.
    scripted: bool = False

    def has_credentials(self) -> bool | None:
        """None if that cannot be told without importing an SDK or starting a process."""
        return None

    def priced(self, request: AgentRequest) -> bool:
        """Whether its charges for this request will be in dollars as well as tokens."""
        return False

    def check(self, request: AgentRequest) -> None:
        """Raise `UsageError` for what this provider cannot honour. Nothing has been paid yet."""
        require_text_options(self.account.vendor, request, ())

    def open(self, request: AgentRequest, observer: Observer) -> AbstractAsyncContextManager[Session]: ...

    async def aclose(self) -> None:
        """An execution is over: release what its steps shared. `open` may be called again afterwards."""
        return


def require_text_options(provider: str, request: AgentRequest, known: tuple[str, ...]) -> None:
    reject_unknown(f"{provider} option", request.options, known)
    for name, value in request.options.items():
        require_text(f"The {provider} option {name}", value)


_LONGEST = 8000


def record(observer: Observer, role: Literal["user", "assistant", "tool"], said: Json, tool: str | None = None) -> None:
    """A call is the assistant's entry with a `tool`. What is too long loses its middle."""
    text = printable(said if isinstance(said, str) else json.dumps(said, ensure_ascii=False))
    if len(text) > _LONGEST:
        kept = _LONGEST // 2 - 32
        text = f"{text[:kept]}\n[{len(text) - 2 * kept} characters left out]\n{text[-kept:]}"
    observer.transcript({"role": role, "text": text, **({"tool": printable(tool[:100])} if tool else {})})
