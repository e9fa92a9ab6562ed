"""How a conformance suite reports a breach."""

from __future__ import annotations


def require(holds: object, rule: str, seen: object = None) -> None:
    if not holds:
        raise AssertionError(rule if seen is None else f"{rule} Seen: {seen!r}")
