"""Putting other people's text in Markdown so that it stays text, in a page or a terminal."""

from __future__ import annotations

import json
import re

from weft_engine.values.budgets import Usage
from weft_engine.values.wire import Json, shorten

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_MARKUP = re.compile(r"[<|]|\\(?=[\\<|\]])|\](?=[(\[:])")


def visible(text: str) -> str:
    """Control characters are spelled out, so that they cannot drive a terminal."""
    return _CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", text.replace("\r\n", "\n"))


def inline(text: object, limit: int = 2000) -> str:
    return _MARKUP.sub(r"\\\g<0>", visible(shorten(" ".join(str(text).split()), limit)))


def block(text: str, language: str = "text") -> str:
    fence = "`" * max(3, max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence}{language}\n{visible(text)}\n{fence}"


def json_text(value: Json) -> str:
    return visible(json.dumps(value, indent=2, ensure_ascii=False))


def value_block(value: Json) -> str:
    return block(value) if isinstance(value, str) else block(json_text(value), "json")


def cost(usage: Usage) -> str:
    return f"{usage.tokens:,} tokens, {dollars(usage.usd)}"


def dollars(usd: float) -> str:
    return f"${usd:.4f}" if 0 < usd < 0.1 else f"${usd:,.2f}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
