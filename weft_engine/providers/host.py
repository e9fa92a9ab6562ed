"""The `host` provider: the assistant that called Weft does each step, for when no vendor's login reaches Weft."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import Protocol, cast

from weft_engine.errors import UsageError
from weft_engine.providers.protocol import Account, AgentRequest, Observer, Provider, Session, Turn
from weft_engine.util.json_data import JsonObject

HOST = "host"


class _CallerObserver(Protocol):
    """The extra method that the engine's own `Observer` has, and that this provider relies on."""

    async def ask_caller(self, request: AgentRequest) -> JsonObject:
        """Show the step as a pending request, and wait for an answer that fits its schema."""


class HostProvider(Provider):
    """Hands each agent step to the calling assistant as a pending request, and waits for its answer."""

    account = Account(HOST)
    capabilities = frozenset({"tools", "cwd"})

    def priced(self, request: AgentRequest) -> bool:
        return True  # it costs the run nothing, so it cannot exceed a dollar budget unnoticed

    def check(self, request: AgentRequest) -> None:
        super().check(request)
        if request.model:
            raise UsageError(f"The provider host cannot choose the model {request.model}.", "Leave out model=.")

    @asynccontextmanager
    async def open(self, request: AgentRequest, observer: Observer) -> AsyncIterator[Session]:
        notes = [f"Start in the folder {request.start}."] if request.folder else []
        if request.tools:
            notes.append(f"You may use these of your tools and MCP servers, and no others: {', '.join(request.tools)}.")
        request = replace(request, prompt="\n\n".join([request.prompt, *notes]))
        yield _HostSession(request, cast("_CallerObserver", observer))


@dataclass(frozen=True)
class _HostSession:
    request: AgentRequest
    caller: _CallerObserver
    continued = False

    async def turn(self, message: str) -> Turn:
        return Turn(await self.caller.ask_caller(self.request))
