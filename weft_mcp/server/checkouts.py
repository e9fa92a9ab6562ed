"""Which checkout a call is about.

A client starts the server once, and may then move, as Claude Code does when it enters a worktree. So each call's
checkout is found anew: from its `cwd`, Codex's turn metadata or the client's roots, in that order.
"""

from __future__ import annotations

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote_to_bytes, urlsplit

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.shared.exceptions import MCPError

from weft_engine.errors import UsageError, WeftError
from weft_engine.service.service import Service
from weft_mcp.server.clients import FIRST_STATELESS_PROTOCOL

_CODEX_TURN = "x-codex-turn-metadata"
_ROOTS = "roots"
_ROOTS_SECONDS = 5.0

# The stateless protocol has no requests from the server. The client answers this reply by calling again, with roots.
ASK_FOR_ROOTS = types.InputRequiredResult(input_requests={_ROOTS: types.ListRootsRequest()}, request_state=_ROOTS)


async def client_directories(
    context: ServerRequestContext[Any], params: types.CallToolRequestParams
) -> list[Path] | None:
    """Where the client says that it works, if it says so. `None` means that the reply must be `ASK_FOR_ROOTS`."""
    if workspaces := _codex_workspaces((params.meta or {}).get(_CODEX_TURN)):
        return workspaces
    capabilities = context.session.client_capabilities
    if capabilities is None or capabilities.roots is None:
        return []
    answer: object = (params.input_responses or {}).get(_ROOTS)
    if context.protocol_version < FIRST_STATELESS_PROTOCOL:
        with suppress(MCPError, ValueError):  # some clients declare roots and then have none to give
            answer = await context.session.send_request(types.ListRootsRequest(), types.ListRootsResult, _ROOTS_SECONDS)
    elif answer is None and params.request_state is None:
        return None
    addresses = [urlsplit(str(root.uri)) for root in answer.roots] if isinstance(answer, types.ListRootsResult) else []
    return [Path(os.fsdecode(unquote_to_bytes(address.path))) for address in addresses if not address.netloc]


def _codex_workspaces(metadata: object) -> list[Path]:
    with suppress(ValueError):
        match json.loads(metadata) if isinstance(metadata, str) else metadata:
            case {"workspaces": dict(workspaces)}:
                return [Path(root) for root in workspaces]
    return []


class Checkouts:
    """A service for each directory that this connection has been about."""

    def __init__(self, start: Path) -> None:
        self._start = self._directory = start
        self._services: dict[Path, Service] = {}

    @property
    def current(self) -> Service:
        """For where the client was last known to work."""
        return self._service(self._directory)

    def follow(self, directories: list[Path]) -> None:
        """Take note of where the client works. Directories that are not on this machine say nothing."""
        found = [path.resolve() for path in directories if path.is_absolute() and os.path.isdir(path)]  # noqa: PTH112
        if found:
            self._directory = self._choose(found)

    def at(self, cwd: str | None) -> Service:
        """For a call's `cwd`, which counts from the client's directory."""
        directory = self._directory / os.path.expanduser(cwd or "")  # noqa: PTH111 (it does not raise)
        if cwd and not os.path.isdir(directory):  # noqa: PTH112 (nor does this)
            raise UsageError(f"cwd: {directory} is not a directory.", "Give the absolute path of the checkout.")
        return self._service(directory.resolve())

    def holding(self, run_id: str) -> Service:
        """The service that has this run. It is found also if the client has moved on, or started it with `cwd`."""
        return next((each for each in (self.current, *self._services.values()) if each.holds(run_id)), self.current)

    def _choose(self, directories: list[Path]) -> Path:
        """The first, unless the client lists several, or a whole workspace, and started Weft for one repository."""
        if directories[0] == self._start or not self._store_of(self._start):
            return directories[0]
        start = self._service(self._start).places
        for directory in directories:
            if self._store_of(directory) == start.home:
                return directory
        within = (start.root / ".git").exists() and any(map(start.root.is_relative_to, directories))
        return self._start if within else directories[0]

    def _store_of(self, directory: Path) -> Path | None:
        with suppress(WeftError, OSError):
            return self._service(directory).places.home
        return None

    def _service(self, directory: Path) -> Service:
        if directory not in self._services:
            self._services[directory] = Service(directory)
        return self._services[directory]
