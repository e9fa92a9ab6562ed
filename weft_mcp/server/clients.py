"""How long each MCP client lets a call last, and how much of a reply it shows."""

from __future__ import annotations

from dataclasses import dataclass

FIRST_STATELESS_PROTOCOL = "2026-07-28"


@dataclass(frozen=True)
class Tolerance:
    seconds: float
    reply_bytes: int


_UNKNOWN = Tolerance(50, 8 * 1024)


def tolerance_of(client: str, protocol: str) -> Tolerance:
    """A little under what each was seen to allow. The protocol version tells an older Codex from a newer."""
    if client.startswith("claude-code"):
        return Tolerance(25 * 60, 40_000)
    if client.startswith("codex"):
        return Tolerance(280, 11_000) if protocol >= FIRST_STATELESS_PROTOCOL else Tolerance(50, 9_500)
    return _UNKNOWN
