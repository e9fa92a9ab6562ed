"""What was said, in one shape for every vendor."""

from __future__ import annotations

import json
from typing import Literal

from weft_engine.providers.protocol import Observer
from weft_engine.values.wire import Json, printable

_LONGEST = 8000


def record(observer: Observer, role: Literal["user", "assistant", "tool"], said: Json, tool: str | None = None) -> None:
    """A call is the assistant's entry with a `tool`. What is too long loses its middle."""
    text = printable(said if isinstance(said, str) else json.dumps(said, ensure_ascii=False))
    if len(text) > _LONGEST:
        kept = _LONGEST // 2 - 32
        text = f"{text[:kept]}\n[{len(text) - 2 * kept} characters left out]\n{text[-kept:]}"
    observer.transcript({"role": role, "text": text, **({"tool": printable(tool[:100])} if tool else {})})
