"""The interface between the engine and a provider. `docs/providers.md` shows how to write one.

For each agent step, the engine calls `Provider.check`, then `Provider.open` to get a `Session`. It calls `Session.turn`
with the prompt, and again with a correction if the output is invalid. Meanwhile the provider reports its spending and
its transcript to an `Observer`.
"""

from __future__ import annotations

import json
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from weft_engine.config.deny_rules import DenyRules
from weft_engine.errors import HaltError, reject_unknown, require_text
from weft_engine.util.json_data import Json, JsonObject, printable
from weft_engine.values.budgets import PlanUsage, Usage

Capability = Literal[
    "structured:native", "structured:tool", "permission_hook", "session_resume", "session_fork", "tools", "media", "cwd"
]


@dataclass(frozen=True)
class Media:
    """An attached image or PDF: its `path` in the project, its MIME `type`, and its bytes in base64."""

    path: str
    type: str
    data: str = field(repr=False)

    @property
    def is_image(self) -> bool:
        return self.type.startswith("image/")

    @property
    def url(self) -> str:
        """Its content as a `data:` URL."""
        return f"data:{self.type};base64,{self.data}"


@dataclass(frozen=True)
class EarlierStep:
    """The step that a request follows: its `name` in the run, its conversation, and its `cwd` and `write`."""

    name: str
    session: str | None
    cwd: str
    write: tuple[str, ...] | None = None


class ConversationLost(HaltError):
    """Raised by `Provider.open` if it cannot fork `AgentRequest.after`. The engine then puts it in the prompt."""

    def __init__(self, why: str = "the provider no longer has it") -> None:
        super().__init__(why)


@dataclass(frozen=True)
class AgentRequest:
    """One agent step, as plain data.

    `schema` always describes an object. `boxed` is true if the author's type is wrapped as `{"value": ...}` for that.
    """

    prompt: str
    schema: JsonObject
    boxed: bool
    cwd: str
    key: str | None = None
    model: str | None = None
    effort: str | None = None
    max_turns: int = 50
    options: JsonObject = field(default_factory=dict)
    # The id of the vendor's conversation to continue after an interruption.
    session: str | None = None
    # The globs of the files that the agent is told it may change. If set, `cwd` is a disposable worktree, and all of it
    # is editable.
    write: tuple[str, ...] | None = None
    # The names of the variables that hold the run's secrets. The agent's commands must not see them.
    hidden: tuple[str, ...] = ()
    # Variables for the agent's commands, which make them use the code in `cwd` and not the user's checkout.
    environment: dict[str, str] = field(default_factory=dict)
    # If `cwd` is a worktree, the user's checkout, which has the settings and the files that git ignores.
    project: str | None = None
    # Unless `session` can be continued, start from a copy of this step's conversation. It needs `session_fork`.
    after: EarlierStep | None = None
    # "web", and the names of MCP servers in the user's config. It needs the capability `tools`.
    tools: tuple[str, ...] = ()
    # The paths of the attached files. The engine has put those that are text in the prompt. The others are in `media`,
    # to send with the first message, which needs the capability `media`.
    attach: tuple[str, ...] = ()
    media: tuple[Media, ...] = ()
    # The folder within `cwd` in which the agent starts, or "". It needs the capability `cwd`.
    folder: str = ""

    @property
    def start(self) -> str:
        """The whole path of the folder in which the agent starts."""
        return str(Path(self.cwd, self.folder))

    def deny_rules(self) -> DenyRules:
        """Read the user's deny rules that bind this agent."""
        return DenyRules(self.project or self.cwd, self.cwd, self.folder)


@dataclass(frozen=True)
class Turn:
    """How a turn ended: with an `output` to validate, or with a `problem` that says why there is none."""

    output: Json = None
    problem: str | None = None
    out_of_turns: bool = False


OUT_OF_TURNS = Turn(problem="It used up its turns without a result.", out_of_turns=True)


@dataclass(frozen=True)
class Account:
    """Describes a provider's login: which vendor is paid, and which variables decide whose account it is."""

    # `provider="other"` looks for a provider with a different vendor.
    vendor: str
    # A run records which `variables` (keys and the like) were set, and the values of `locations` (config folders), so
    # that it uses the same login when it is woken later.
    variables: tuple[str, ...] = ()
    locations: tuple[str, ...] = ()
    # A sentence that tells the user how to log in.
    login: str = ""


class Observer(Protocol):
    """Receives, as they happen, the events that must be recorded even if the turn never ends."""

    async def session(self, session_id: str) -> None:
        """Record the conversation's id. Await this before its first paid request, if it can be continued."""

    def charge(self, usage: Usage, model: str) -> None:
        """Record what has been spent since the last call."""

    def plan(self, usage: PlanUsage) -> None:
        """Record how much of the paying subscription's limits is used, if the vendor reports that."""

    def checkpoint(self) -> None:
        """Call this before each further paid request. It raises if the run may not spend more."""

    def caveat(self, text: str) -> None:
        """Add a sentence to the report about a way in which this step was weaker than usual."""

    def transcript(self, entry: JsonObject) -> None:
        """Record a message, tool call or tool result: `role` (user, assistant or tool), `text`, and maybe `tool`."""


class Session(Protocol):
    """One conversation with an agent, which lasts for one or more turns."""

    @property
    def continued(self) -> bool:
        """Whether the agent already has the conversation that `AgentRequest.session` named."""

    async def turn(self, message: str) -> Turn:
        """Send `message`, let the agent work until it has a result, and return that.

        Raise `StepError` if this request cannot succeed, and `HaltError` if no request could. Two kinds of `HaltError`
        pass with time: `TransientError` soon, and `UsageLimitError` when the limit resets. Let errors from
        `Observer.checkpoint` propagate. If this call is cancelled, the spending must stop.
        """


class Provider(Protocol):
    """A way to run agents, such as Claude Code or an API. Subclass it to inherit the defaults."""

    account: Account
    capabilities: frozenset[Capability] = frozenset()
    # Whether its results are scripted in advance, as the mock's are. Reports say so.
    scripted: bool = False

    def has_credentials(self) -> bool | None:
        """Return whether it has a login or key, or None if finding out needs an SDK import or a process."""
        return None

    def priced(self, request: AgentRequest) -> bool:
        """Return whether it will report this request's cost in dollars as well as tokens."""
        return False

    def check(self, request: AgentRequest) -> None:
        """Raise `UsageError` if this provider cannot honour the request. Nothing has been paid yet."""
        require_text_options(self.account.vendor, request, ())

    def open(self, request: AgentRequest, observer: Observer) -> AbstractAsyncContextManager[Session]:
        """Start a conversation, or continue `request.session`. Leaving the context must end its work."""

    async def aclose(self) -> None:
        """Release what the steps shared, when a run ends or suspends. `open` may be called again afterwards."""
        return


def require_text_options(provider: str, request: AgentRequest, known: tuple[str, ...]) -> None:
    """Raise `UsageError` unless each of the request's provider options is `known` and is text."""
    reject_unknown(f"{provider} option", request.options, known)
    for name, value in request.options.items():
        require_text(f"The {provider} option {name}", value)


_LONGEST_ENTRY = 8000


def record(observer: Observer, role: Literal["user", "assistant", "tool"], said: Json, tool: str | None = None) -> None:
    """Add an entry to the transcript, cutting the middle out of long text.

    For a tool call, use the role "assistant" with the `tool`'s name. For its result, use the role "tool".
    """
    text = printable(said if isinstance(said, str) else json.dumps(said, ensure_ascii=False))
    if len(text) > _LONGEST_ENTRY:
        kept = _LONGEST_ENTRY // 2 - 32
        text = f"{text[:kept]}\n[{len(text) - 2 * kept} characters left out]\n{text[-kept:]}"
    observer.transcript({"role": role, "text": text, **({"tool": printable(tool[:100])} if tool else {})})
