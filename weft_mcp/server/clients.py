"""How MCP clients differ: how long a call may last, how much of a reply is shown, and how they say where they work."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote_to_bytes, urlsplit

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.shared.exceptions import MCPError

FIRST_STATELESS_PROTOCOL = "2026-07-28"

_CODEX_TURN = "x-codex-turn-metadata"
_ROOTS = "roots"
_ROOTS_SECONDS = 5.0

# The stateless protocol has no requests from the server. The client answers this reply by calling again, with roots.
ASK_FOR_ROOTS = types.InputRequiredResult(input_requests={_ROOTS: types.ListRootsRequest()}, request_state=_ROOTS)


@dataclass(frozen=True)
class ClientLimits:
    """How long a client lets a call last, and how large a reply it shows whole.

    `is_chat` says that it is known to pass its replies to a model.
    """

    seconds: float
    reply_bytes: int
    is_chat: bool = True


_UNKNOWN = ClientLimits(50, 8 * 1024, is_chat=False)


def limits_of(client: str, protocol: str) -> ClientLimits:
    """A client's limits, a little under what it was seen to allow. The protocol version tells Codex's age."""
    if client.startswith("claude-code"):
        return ClientLimits(25 * 60, 40_000)
    if client.startswith("codex"):
        return ClientLimits(280, 11_000) if protocol >= FIRST_STATELESS_PROTOCOL else ClientLimits(50, 9_500)
    return _UNKNOWN


async def client_directories(
    context: ServerRequestContext[Any], params: types.CallToolRequestParams
) -> list[Path] | None:
    """The directories in which the client says that it works, which may be none.

    `None` means that the client has to be asked first: reply with `ASK_FOR_ROOTS`.
    """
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
