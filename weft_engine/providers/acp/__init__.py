"""Any coding agent that speaks the Agent Client Protocol (ACP), through `agent-client-protocol`."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from weft_engine.config.mcp_servers import find_servers
from weft_engine.config.settings import ProviderSettings
from weft_engine.providers.acp.gemini import Gemini
from weft_engine.providers.acp.opencode import OpenCode
from weft_engine.providers.acp.program import Program
from weft_engine.providers.credentials import Secrets, looks_secret
from weft_engine.providers.imports import load
from weft_engine.providers.protocol import AgentRequest, Observer, Provider, Session, require_text_options
from weft_engine.util.variables import environ

if TYPE_CHECKING:
    from weft_engine.providers.acp.confinement import Plan
    from weft_engine.providers.acp.process import AgentProcess

# The programs that work by name: each one's class, its command, and its package on npm.
_KNOWN: dict[str, tuple[type[Program], tuple[str, ...], str]] = {
    "gemini": (Gemini, ("gemini", "--acp"), "gemini-cli"),
    "opencode": (OpenCode, ("opencode", "acp"), "opencode-ai"),
}
KNOWN_NAMES = tuple(_KNOWN)


def programs(settings: Mapping[str, ProviderSettings]) -> Iterator[Program]:
    """Yield the agents in the user's config, and the known ones that are on PATH."""
    for name in dict.fromkeys([*_KNOWN, *settings]):
        entry = settings.get(name) or ProviderSettings()
        if entry.acp:
            # The command may be another copy of a known program, or may fetch it with npx.
            words = {Path(word).name.partition("@")[0].removesuffix(".exe") for word in entry.acp}
            kinds = (kind for own, (kind, _, package) in _KNOWN.items() if {own, package} & {name, *words})
            yield next(kinds, Program)(name, entry.acp, entry)
        elif name in _KNOWN and not entry.base_url:
            program = _KNOWN[name][0](name, _KNOWN[name][1], entry)
            if name in settings or program.executable():
                yield program


class AcpProvider(Provider):
    """Runs each step in a session of `program`, whose whole process is in the sandbox. `hidden` are secrets to hide.

    These programs take seconds to start, so a reader in the user's checkout leaves its process for the next one.
    """

    def __init__(self, program: Program, hidden: Secrets | None = None) -> None:
        self.program = program
        self.capabilities = program.capabilities
        self.account = program.account()
        if not program.executable():
            self.account = replace(self.account, login=f"Install {program.command[0]}, where Weft's PATH has it.")
        self._secrets = hidden or Secrets()
        self._idle: list[AgentProcess] = []

    def has_credentials(self) -> bool:
        has_key = any(environ.get(name) for name in self.account.variables if looks_secret(name))
        # Of an agent that the user has given a command for, Weft cannot tell.
        logged_in = bool(self.program.settings.acp) or self.program.is_set_up() or has_key
        return logged_in and self.program.executable() is not None

    def priced(self, request: AgentRequest) -> bool:
        return bool(self.program.reports_dollars or self.program.price_list or self.program.settings.prices)

    def check(self, request: AgentRequest) -> None:
        require_text_options(self.program.name, request, ("system_prompt",))

    @asynccontextmanager
    async def open(self, request: AgentRequest, observer: Observer) -> AsyncIterator[Session]:
        await load(_import_sdk)
        from weft_engine.providers.acp.confinement import plan_for
        from weft_engine.providers.acp.relay import relayed
        from weft_engine.providers.acp.session import AcpSession

        servers = find_servers(request.tools, request.project or request.cwd, self.program.name)
        async with relayed(servers, observer) as relays:
            plan = await asyncio.to_thread(
                plan_for, self.program, request, self._secrets, [relay.socket.parent for relay in relays]
            )
            process, reusable = await self._process_for(plan), False
            try:
                session = AcpSession(self.program, process, request, observer)
                await session.connect(relays)
                try:
                    yield session
                finally:
                    # Only a known program is sure to ask before each command, and to keep its sessions apart.
                    in_checkout = request.write is None and request.project in (None, request.cwd)
                    reusable = self.program.known and in_checkout and not servers and await session.release()
            finally:
                if reusable:
                    self._idle.append(process)
                else:
                    await process.close()

    async def aclose(self) -> None:
        idle, self._idle = self._idle, []
        await asyncio.gather(*(process.close() for process in idle))

    async def _process_for(self, plan: Plan) -> AgentProcess:
        """Return an idle process that was started with `plan`, or else a new one, which takes an idle one's place."""
        from weft_engine.providers.acp.process import AgentProcess

        if process := next((each for each in self._idle if each.alive and each.plan == plan), None):
            self._idle.remove(process)
            return process
        if len(self._idle) > 1:
            await self._idle.pop(0).close()
        process = AgentProcess(self.program.name, plan)
        try:
            await process.start()
        except BaseException:
            await process.close()
            raise
        return process


def _import_sdk() -> None:
    import weft_engine.providers.acp.session  # noqa: F401
