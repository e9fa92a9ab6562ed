"""An agent's process, and the connection to it over its standard input and output."""

from __future__ import annotations

import asyncio
import re
import tempfile
from collections.abc import Awaitable
from contextlib import AsyncExitStack, suppress
from importlib.metadata import version
from pathlib import Path
from typing import IO, Any, Protocol, TypeVar, cast

import acp
from acp import schema
from acp.connection import StreamDirection, StreamEvent
from acp.core import ClientSideConnection
from pydantic import ValidationError

from weft_engine.errors import HaltError
from weft_engine.git.paths import remove
from weft_engine.processes.families import family
from weft_engine.providers.acp.confinement import Plan
from weft_engine.util.json_data import JsonObject, printable, shorten
from weft_engine.util.threads import to_completion

T = TypeVar("T")

_START_SECONDS = 120
_EXIT_SECONDS = 2.0
_COLOURS = re.compile(rb"\x1b\[[\d;]*m")
CANCELLED = schema.RequestPermissionResponse(outcome=schema.DeniedOutcome(outcome="cancelled"))


class Listener(Protocol):
    """Takes what an agent sends while it works on a prompt."""

    def update(self, update: object) -> None:
        """Take one of the session's updates."""

    async def permit(
        self, call: schema.ToolCallUpdate, options: list[schema.PermissionOption]
    ) -> schema.RequestPermissionResponse:
        """Answer a request for permission."""


class AgentProcess:
    """One running agent, which serves one step at a time. It is also the client that the agent calls."""

    agent: ClientSideConnection
    declared: schema.AgentCapabilities
    _process: asyncio.subprocess.Process
    _log: IO[bytes]

    def __init__(self, name: str, plan: Plan) -> None:
        self.name = name
        self.plan = plan
        self.listener: Listener | None = None
        # The latest reply to a prompt, as it was sent. The package's model has no field for its usage.
        self.reply: JsonObject = {}
        self._open = False
        self._stack = AsyncExitStack()

    @property
    def alive(self) -> bool:
        """Whether it has started, and has neither exited nor been closed."""
        return self._open and self._process.returncode is None

    async def start(self) -> None:
        """Start the program and greet it. Call `close` afterwards, even if this raises."""
        scratch = Path(tempfile.mkdtemp(prefix="weft-agent-")).resolve()
        self._stack.callback(remove, scratch)
        self._log = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        argv, variables = await to_completion(self.plan.command, scratch)
        members = await self._stack.enter_async_context(family())
        try:
            self._process = await asyncio.create_subprocess_exec(
                *argv,
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=self._log,
                cwd=self.plan.start,
                env=variables | members.variables,
                process_group=0,
            )
        except OSError as error:
            raise HaltError(f"{self.name} could not start: {error}.", "Fix that, then resume the run.") from None
        members.add(self._process.pid)
        self._stack.push_async_callback(self._exit)
        self._stack.push_async_callback(members.end)
        pipes = self._process.stdin, self._process.stdout
        self.agent = acp.connect_to_agent(cast("acp.Client", self), *pipes, observers=[self._observe])
        self._stack.push_async_callback(self._hang_up)
        self._open = True
        weft = schema.Implementation(name="weft", version=version("weft-mcp"))
        hello = await self.opening(self.agent.initialize(acp.PROTOCOL_VERSION, client_info=weft))
        if hello.protocol_version != acp.PROTOCOL_VERSION:
            raise HaltError(
                f"{self.name} speaks version {hello.protocol_version} of ACP, and Weft {acp.PROTOCOL_VERSION}.",
                "Update the older of the two, then resume the run.",
            )
        self.declared = hello.agent_capabilities or schema.AgentCapabilities()

    async def opening(self, call: Awaitable[T]) -> T:
        """Await a call that comes before the first prompt. Raise `HaltError` if the agent gives no answer to it."""
        try:
            return await asyncio.wait_for(call, _START_SECONDS)
        except TimeoutError:
            problem = f"It gave no answer in {_START_SECONDS}s"
        except ValidationError as error:
            problem = f"Its answer is not valid: {shorten(str(error), 300)}"
        except ConnectionError:
            problem = await self.exit_report()
        raise HaltError(
            f"{self.name} did not start as an ACP agent: {problem}.", "Check its command, then resume the run."
        )

    async def exit_report(self) -> str:
        """Return its exit code and the end of its error output, once the connection has been lost."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._process.wait(), _EXIT_SECONDS)
        self._log.seek(max(0, self._log.seek(0, 2) - 800))
        said = printable(_COLOURS.sub(b"", self._log.read()).decode(errors="replace")).strip().rstrip(".")
        return f"exit code {self._process.returncode}" + (f": {said}" if said else "")

    async def kill(self) -> None:
        """End the program without giving it time to do anything."""
        with suppress(ProcessLookupError):
            self._process.kill()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._process.wait(), _EXIT_SECONDS)
        await self.close()

    async def close(self) -> None:
        """End the program and all that it has started."""
        self._open = False
        await self._stack.aclose()

    async def session_update(self, session_id: str, update: object, **_: Any) -> None:
        if self.listener:
            self.listener.update(update)

    async def request_permission(
        self, session_id: str, tool_call: schema.ToolCallUpdate, options: list[schema.PermissionOption], **_: Any
    ) -> schema.RequestPermissionResponse:
        return await self.listener.permit(tool_call, options) if self.listener else CANCELLED

    def _observe(self, event: StreamEvent) -> None:
        result = event.message.get("result")
        if event.direction == StreamDirection.INCOMING and isinstance(result, dict) and "stopReason" in result:
            self.reply = result

    async def _hang_up(self) -> None:
        with suppress(ConnectionError):
            await self.agent.close()

    async def _exit(self) -> None:
        assert self._process.stdin and self._process.stdout
        self._process.stdin.close()
        with suppress(TimeoutError):  # the pipes close only once they have been read to the end
            await asyncio.wait_for(asyncio.gather(self._process.stdout.read(), self._process.wait()), _EXIT_SECONDS)
