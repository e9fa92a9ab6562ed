"""Durations as authors write them, and times as people read them."""

from __future__ import annotations

import re
from datetime import UTC, datetime, timedelta
from typing import TypeAlias

from weft_engine.values.errors import UsageError

Duration: TypeAlias = str | timedelta

_UNITS = {"d": 86400.0, "h": 3600.0, "m": 60.0, "s": 1.0, "ms": 0.001}
_PART = re.compile(r"(\d{1,15}(?:\.\d+)?) ?(ms|[smhd]) ?", re.ASCII)
_WHOLE = re.compile(f"(?:{_PART.pattern})+", re.ASCII)
LONGEST = 3650 * 86400


def seconds(duration: object, name: str = "duration") -> float:
    """A bare number is refused: seconds and milliseconds are too easily confused."""
    if isinstance(duration, timedelta):
        total = duration.total_seconds()
    elif isinstance(duration, str) and _WHOLE.fullmatch(text := duration.strip().lower()):
        total = sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(text))
    else:
        raise UsageError(
            f"{name} is {duration!r:.80}, which is not a duration.",
            'Write a number with its unit: "250ms", "30s", "10m", "2h" or "1d".',
        )
    if not 0 <= total <= LONGEST:
        raise UsageError(f"{name} must be between zero and ten years, not {duration}.")
    return total


def format_seconds(total: float) -> str:
    unit = next((unit for unit, size in _UNITS.items() if total >= size), "ms")
    return f"{round(total / _UNITS[unit], 0 if unit == 'ms' else 1):g}{unit}"


def format_time(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
