"""The calling assistant as the agent, for where no vendor's credentials reach Weft."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Protocol, cast

from weft_engine.errors import UsageError
from weft_engine.providers.protocol import Account, AgentRequest, Observer, Provider, Session, Turn
from weft_engine.util.json_data import JsonObject

HOST = "host"


class Caller(Protocol):
    """What the engine's own observer can do besides observing."""

    async def ask_caller(self, request: AgentRequest) -> JsonObject:
        """Show the step as a pending request, and wait for an answer that fits its schema."""


class HostProvider(Provider):
    account = Account(HOST)

    def priced(self, request: AgentRequest) -> bool:
        return True  # it charges nothing to the run, so no ceiling is passed unseen

    def check(self, request: AgentRequest) -> None:
        super().check(request)
        if request.model:
            raise UsageError(f"The provider host cannot choose the model {request.model}.", "Leave out model=.")

    @asynccontextmanager
    async def open(self, request: AgentRequest, observer: Observer) -> AsyncIterator[Session]:
        yield _Session(request, cast("Caller", observer))


@dataclass(frozen=True)
class _Session:
    request: AgentRequest
    caller: Caller
    continued = False

    async def turn(self, message: str) -> Turn:
        return Turn(await self.caller.ask_caller(self.request))
