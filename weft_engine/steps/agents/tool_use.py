"""Keeps an agent whose tools can change things, such as a tracker, from being run again blindly.

Before such an agent starts, its memo gets `may_have_acted`. If the step later finds that there, the earlier attempt
ended in a way that leaves its effects unknown, and someone is asked, as for an interrupted command.
"""

from __future__ import annotations

import asyncio
import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from weft_engine.config.mcp_servers import WEB, McpServer, find_servers, tool_prefix
from weft_engine.config.settings import Config
from weft_engine.errors import HaltError, InvalidValueError, StepError, TransientError, UsageError, UsageLimitError
from weft_engine.journal.memos import AgentMemo, Memo
from weft_engine.providers.host import HOST
from weft_engine.providers.imports import load, mcp_connector
from weft_engine.providers.protocol import AgentRequest
from weft_engine.providers.registry import Providers
from weft_engine.providers.routing import Route
from weft_engine.replay import uncertain
from weft_engine.replay.step import LiveStep
from weft_engine.steps.agents.steering import Paused
from weft_engine.steps.budget import CeilingReached
from weft_engine.util.json_data import Json
from weft_engine.util.schemas import Schema

_DOUBT = (
    "An earlier attempt of this agent may already have changed something through {}. Its transcript shows the calls "
    "that were recorded. With rerun, it goes on in the same conversation if it still has one."
)


class ServerChecks:
    """Tries each MCP server once for an execution, before any agent is paid, and learns whether it only reads."""

    def __init__(self, config: Config, providers: Providers) -> None:
        self.providers = providers
        self.config = config
        self._read_only: dict[tuple[str, str], bool] = {}
        self._lock = asyncio.Lock()

    async def acting(self, route: Route, request: AgentRequest) -> list[str]:
        """Return the names of the request's servers that may change something."""
        if route.name == HOST:  # its request stays open through a crash, so it is never asked twice
            return []
        if route.provider.scripted:
            return [name for name in request.tools if name != WEB]
        servers = find_servers(request.tools, request.project or request.cwd, route.name)
        async with self._lock:
            for server in servers:
                if (key := (server.source, server.name)) not in self._read_only:
                    self._read_only[key] = await _only_reads(server, route.name) or server.settings.read_only
        return [server.name for server in servers if not self._read_only[server.source, server.name]]


async def _only_reads(server: McpServer, client: str) -> bool:
    try:
        async with (await load(mcp_connector))(server) as connection:
            return connection.read_only
    except HaltError:
        if server.settings.url and server.source == client:  # it may need a login that only this client has
            return False
        raise


class ToolUse:
    """Follows one step's use of the tools that it names."""

    def __init__(self, checks: ServerChecks, *, on_worker: bool) -> None:
        self._checks = checks
        # A worker has its own servers. They cannot be tried from here, so each counts as one that may change things.
        self._on_worker = on_worker
        self._acting: list[str] | None = None
        self._called = False

    @property
    def acting(self) -> bool:
        """Whether the agent has been started with a tool that may change something."""
        return bool(self._acting)

    def check(self, route: Route, request: AgentRequest) -> None:
        """Raise `UsageError` if the user's config lacks or rules out one of the request's tools."""
        if not self._on_worker:
            self._checks.providers.require_tools(request, route.name)
        if WEB in request.tools and not self._checks.config.allows_host("*"):
            raise UsageError(
                'The tool "web" can reach any host, and fetch_allow in the config allows only some.',
                "Use `ctx.fetch`, and put the page in the prompt.",
            )

    async def begin(self, live: LiveStep, route: Route, request: AgentRequest, schema: Schema[Any]) -> None:
        """Call this before the agent starts. Afterwards the step may have a kept result, which someone has given."""
        first, call = self._acting is None, live.call
        if self._on_worker:
            self._acting = [name for name in request.tools if name != WEB]
            if live.record.remote.job:  # it is still the same attempt, and the journal may have calls of it
                self._called = True
                return
        else:
            self._acting = await self._checks.acting(route, request)
        if first and self._acting and call.why and not (call.replaces and call.replaces.retired):
            live.save_now(AgentMemo(may_have_acted=self._acting))  # it has run before, and nobody asked for a rerun
        if live.record.agent.may_have_acted:
            await _ask(live, schema)
        if self._acting and not live.kept():
            answered = live.record.request.id if live.record.request else None
            live.save_now(AgentMemo(may_have_acted=self._acting, settled_by=answered))
            await live.journal.durable()

    def stopped(self, live: LiveStep, error: Exception, called: Iterable[str]) -> None:
        """Call this if `error` ended the attempt, in which the agent `called` these tools.

        It can go on without a question if it only has to wait, with its conversation whole, or if it changed nothing.
        """
        if isinstance(error, TimeoutError) or (isinstance(error, TransientError) and error.cause == "stopped"):
            return  # the transcript may lack its last call
        prefixes = tuple(map(tool_prefix, self._acting or ()))
        waits = isinstance(error, CeilingReached | Paused | UsageLimitError | TransientError)
        self._called |= any(tool.startswith(prefixes) for tool in called)
        if prefixes and (waits or not self._called):
            live.save_now(AgentMemo(may_have_acted=[]))


async def _ask(live: LiveStep, schema: Schema[Any]) -> None:
    """Ask what to do about an attempt that may have acted. The answer "done" saves the result that it gives."""
    memo, asked, name = live.record.agent, live.record.request, live.journal.state.name_of(live.record)
    question = uncertain.question(live.call.step, _DOUBT.format(", ".join(memo.may_have_acted)), name)
    request = await live.ask(question, again=asked is not None and asked.id == memo.settled_by)
    decision = uncertain.resolution(live.journal.load(request.answer))
    if decision.action == "fail":
        raise StepError(f"{name} was counted as failed by the {request.answered_by}.")
    if decision.action == "done":
        caveat = f"The result of {name} was given by the {request.answered_by}, and not by its agent."
        live.save_now(Memo(result=[result_from(decision.output, schema)], assumed=request.answered_by, caveat=caveat))


def result_from(output: str, schema: Schema[Any]) -> Json:
    """Return the result that someone typed for an agent: the text itself if that fits, or else the JSON in it."""
    with suppress(InvalidValueError):
        schema.parse(output)
        return output
    try:
        raw = json.loads(output)
    except ValueError:
        raise InvalidValueError(
            "output must be the agent's result, as JSON.", f"Its schema: {json.dumps(schema.json_schema):.2000}"
        ) from None
    schema.parse(raw, "output", exact=True)
    return raw
