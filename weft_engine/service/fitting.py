"""Cutting JSON data to the number of bytes that a caller can take."""

from __future__ import annotations

import json
from typing import TypeVar

from weft_engine.util.json_data import Json

# Ends every text that was cut.
CUT = "… [cut]"
_ITEMS_SHOWN = 10

T = TypeVar("T")


def size(value: Json) -> int:
    """The bytes that a value takes as JSON with spaces and escapes, which is the longest way a client writes it."""
    return len(json.dumps(value))


def abridged(value: Json, longest: int) -> Json:
    """A copy with long texts and lists cut. A cut list gets a `NAME_left_out` count, and schemas stay whole."""
    if isinstance(value, dict):
        kept = {name: item if name == "schema" else abridged(item, longest) for name, item in value.items()}
        for name, item in value.items():
            if isinstance(item, list) and (count := len(item) - len(kept[name])):
                earlier = value.get(f"{name}_left_out")
                kept[f"{name}_left_out"] = count + (earlier if isinstance(earlier, int) else 0)
        return kept
    if isinstance(value, list):
        return [abridged(item, longest) for item in value[: min(_ITEMS_SHOWN, longest // 30)]]
    return fit_text(value, longest) + CUT if isinstance(value, str) and size(value) > longest else value


def fit_text(text: str, room: int) -> str:
    """The longest start of `text` that takes at most `room` bytes as JSON."""
    text = text[: max(0, room)]
    while text and (taken := size(text)) > room:
        text = text[: min(len(text) - 1, len(text) * room // taken)]
    return text


def fit_items(items: list[T], room: int) -> list[T]:
    """The longest start of `items` that takes at most `room` bytes as JSON."""
    for count, item in enumerate(items):
        if (room := room - size(item) - 2) < 0:
            return items[:count]
    return items
