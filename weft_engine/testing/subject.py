"""What the provider conformance checks work on: a provider, and a scripted model behind it.

A script is a list of moves, such as `ReadFile(path), Answer({...})`. Each says how the model replies to one request.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from weft_engine.providers.protocol import AgentRequest, Provider, Session
from weft_engine.util.json_data import JsonObject
from weft_engine.util.schemas import schema_of
from weft_engine.values.budgets import PlanUsage, Usage


@dataclass(frozen=True)
class Answer:
    """A move: give this object as the result."""

    value: JsonObject


@dataclass(frozen=True)
class Prose:
    """A move: reply with this text, and call no tool."""

    text: str


@dataclass(frozen=True)
class ReadFile:
    """A move: call the provider's tool for reading this file."""

    path: Path


@dataclass(frozen=True)
class WriteFile:
    """A move: call the provider's tool for writing `text` to this file."""

    path: Path
    text: str


@dataclass(frozen=True)
class Refuse:
    """A move: fail the request with this HTTP status."""

    status: int


@dataclass(frozen=True)
class Hang:
    """A move: never finish the reply."""


Move = Answer | Prose | ReadFile | WriteFile | Refuse | Hang


class Model(Protocol):
    """A stand-in for the vendor's API, which the provider's author writes."""

    @property
    def tokens(self) -> int:
        """The number of tokens that it reports for each reply, cached tokens included."""

    def script(self, *moves: Move) -> None:
        """Forget the requests so far, and answer each new one with the next move. The last repeats."""

    def requests(self) -> list[str]:
        """Return the full text of each request so far, tool results included."""


@dataclass
class Recorder:
    """An `Observer` that stores everything that a provider reports. `on_checkpoint` may raise to stop a turn."""

    on_checkpoint: Callable[[], None] = lambda: None
    spent: Usage = field(default_factory=Usage)
    sessions: list[str] = field(default_factory=list)
    plans: list[PlanUsage] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    entries: list[JsonObject] = field(default_factory=list)

    async def session(self, session_id: str) -> None:
        self.sessions.append(session_id)

    def charge(self, usage: Usage, model: str) -> None:
        self.spent += usage

    def plan(self, usage: PlanUsage) -> None:
        self.plans.append(usage)

    def checkpoint(self) -> None:
        self.on_checkpoint()

    def caveat(self, text: str) -> None:
        self.caveats.append(text)

    def transcript(self, entry: JsonObject) -> None:
        self.entries.append(entry)


@dataclass
class Subject:
    """The provider under test and its surroundings, made afresh for each check.

    `tree` is a scratch git repository, alone in a scratch directory. `heard` records what the provider reports.
    """

    provider: Provider
    model: Model
    tree: Path
    heard: Recorder = field(default_factory=Recorder)

    def request(self, schema: Any = str, **fields: Any) -> AgentRequest:
        """Return a request to work in `tree`. `fields` are further fields of `AgentRequest`."""
        shape = schema_of(schema)
        return AgentRequest("Go.", shape.object_schema, shape.boxed, str(self.tree), **fields)

    def open(self, schema: Any = str, **fields: Any) -> AbstractAsyncContextManager[Session]:
        """Check such a request and open a session for it, as the engine would."""
        request = self.request(schema, **fields)
        self.provider.check(request)
        return self.provider.open(request, self.heard)
