"""Durations as authors write them, and times as people read them."""

from __future__ import annotations

import re
from datetime import UTC, datetime, timedelta
from typing import TypeAlias

from weft_engine.errors import UsageError

Duration: TypeAlias = str | timedelta

_UNITS = {"d": 86400.0, "h": 3600.0, "m": 60.0, "s": 1.0, "ms": 0.001}
_WORDS = {"d": "days?", "h": "hours?|hrs?", "m": "minutes?|mins?", "s": "seconds?|secs?", "ms": "milliseconds?|msecs?"}
_UNIT = "|".join(f"(?P<{unit}>{words}|{unit})" for unit, words in _WORDS.items())
_PART = re.compile(rf"(\d*\.?\d+) ?(?:{_UNIT})(?![a-z]) ?", re.ASCII)
LONGEST = 3650 * 86400


def seconds(duration: object, name: str = "duration") -> float:
    """Convert a `timedelta` or text such as "1h 30m" to seconds. `name` is the argument's name, for errors.

    A bare number is refused, because seconds and milliseconds are too easily confused.
    """
    if isinstance(duration, timedelta):
        total = duration.total_seconds()
    elif isinstance(duration, str) and len(duration) < 80 and (parts := _parts(duration)):
        total = sum(float(part[1]) * _UNITS[str(part.lastgroup)] for part in parts)
    else:
        raise UsageError(
            f"{name} is {duration!r:.80}, which is not a duration.",
            'Write a number with its unit: "250ms", "30s", "10m", "2h" or "1d".',
        )
    if not 0 <= total <= LONGEST:
        raise UsageError(f"{name} must be between zero and ten years, not {duration}.")
    return total


def _parts(duration: str) -> list[re.Match[str]]:
    text = " ".join(duration.lower().split())
    return [] if _PART.sub("", text) else list(_PART.finditer(text))


def format_seconds(total: float) -> str:
    """Format a duration in its largest fitting unit: 90 gives "1.5m"."""
    unit = next((unit for unit, size in _UNITS.items() if total >= size), "ms")
    return f"{round(total / _UNITS[unit], 0 if unit == 'ms' else 1):g}{unit}"


def format_time(timestamp: float) -> str:
    """Format seconds since the epoch as an ISO 8601 time in UTC, with milliseconds."""
    return datetime.fromtimestamp(timestamp, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
