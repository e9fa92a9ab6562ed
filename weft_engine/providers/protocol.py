"""What the engine asks of a provider."""

from __future__ import annotations

from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Protocol

from weft_engine.values.budgets import Usage
from weft_engine.values.wire import Json, JsonObject


@dataclass(frozen=True, slots=True)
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


@dataclass(frozen=True, slots=True)
class Turn:
    """How a turn ended: with an `output` to be judged, or else with a `problem`."""

    output: Json = None
    problem: str | None = None
    out_of_turns: bool = False


class Observer(Protocol):
    """Hears what must be on record even if the turn never ends."""

    async def session(self, session_id: str) -> None:
        """Await this before the first paid request of a conversation that can be continued."""

    def charge(self, usage: Usage, model: str) -> None:
        """What has been spent since the last call."""

    def checkpoint(self) -> None:
        """Call before paying for more. It raises when the run may not."""

    def caveat(self, text: str) -> None:
        """A sentence for the report, on a way in which this step was weaker than usual."""


class Session(Protocol):
    @property
    def continued(self) -> bool:
        """Whether the agent already has the conversation that `AgentRequest.session` named."""

    async def turn(self, message: str) -> Turn:
        """Raise `StepError` if this request cannot succeed, and `HaltError` if none could.

        Cancelling it must stop the spending.
        """


class Provider(Protocol):
    # Whether its results are made up in advance. Reports say so.
    scripted: bool

    def check(self, request: AgentRequest) -> None:
        """Raise `UsageError` for what this provider cannot honour. Nothing has been paid yet."""

    def open(self, request: AgentRequest, observer: Observer) -> AbstractAsyncContextManager[Session]: ...
