"""The small pieces that reports are written with: values, amounts and lists that stay short."""

from __future__ import annotations

import json
import unicodedata
from collections.abc import Sequence

from pydantic_core import to_json

from weft_engine.util.json_data import Json
from weft_engine.util.markdown import block, visible

MOST_ROWS = 20


def json_text(value: Json) -> str:
    return visible(json.dumps(value, indent=2, ensure_ascii=False))


def value_block(value: Json) -> str:
    return block(value) if isinstance(value, str) else block(json_text(value), "json")


def brief(value: Json) -> str:
    """An input in one line."""
    if isinstance(value, dict):
        return "  ".join(f"{name}={_bare(item)}" for name, item in value.items())
    return "" if value is None else _bare(value)


def _bare(value: Json) -> str:
    return value if isinstance(value, str) else to_json(value).decode()


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith('ch') else 's'}"


def listed(names: Sequence[str], most: int = 10) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def capped(rows: Sequence[str], rest: str, most: int = MOST_ROWS) -> list[str]:
    """The first rows of a list or a table, then a line that counts the others. `rest` says where they are."""
    return [*rows[:most], f"\nAnd {len(rows) - most:,} more. {rest}"] if len(rows) > most else list(rows)


def folded(text: str) -> str:
    """Text that is copied from a row may end in the ellipsis with which the row was cut."""
    return unicodedata.normalize("NFKC", text.replace("…", " ")).casefold()


def finds(typed: str, *texts: str) -> bool:
    searched = folded(" ".join(texts))
    return all(word in searched for word in folded(typed).split())
