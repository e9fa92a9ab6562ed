"""Small helpers for writing values, counts and lists as text, and for searching text."""

from __future__ import annotations

import json
import unicodedata
from collections.abc import Sequence

from pydantic_core import to_json

from weft_engine.util.json_data import Json
from weft_engine.util.markdown import block, visible

MOST_ROWS = 20


def json_text(value: Json) -> str:
    """A value as indented JSON, with control characters spelled out."""
    return visible(json.dumps(value, indent=2, ensure_ascii=False))


def value_block(value: Json) -> str:
    """A value as a Markdown code block. A string stays as it is, and anything else becomes JSON."""
    return block(value) if isinstance(value, str) else block(json_text(value), "json")


def brief(value: Json) -> str:
    """Format a workflow's input for one line of a list: an object becomes `name=value` pairs."""
    if isinstance(value, dict):
        return "  ".join(f"{name}={_bare(item)}" for name, item in value.items())
    return "" if value is None else _bare(value)


def _bare(value: Json) -> str:
    return value if isinstance(value, str) else to_json(value).decode()


def counted(number: int, noun: str) -> str:
    """A number with its noun, as in "1 step" or "1,200 patches"."""
    return f"{number:,} {noun}{'' if number == 1 else 'es' if noun.endswith('ch') else 's'}"


def listed(names: Sequence[str], most: int = 10) -> str:
    """Names joined by commas. Those past the first `most` are only counted."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def capped(rows: Sequence[str], rest: str, most: int = MOST_ROWS) -> list[str]:
    """The first rows of a list or a table, then a line that counts the others. `rest` says where they are."""
    return [*rows[:most], f"\nAnd {len(rows) - most:,} more. {rest}"] if len(rows) > most else list(rows)


def folded(text: str) -> str:
    """Text in the form in which it is searched. An ellipsis is dropped, since text copied from a cut row has one."""
    return unicodedata.normalize("NFKC", text.replace("…", " ")).casefold()


def finds(typed: str, *texts: str) -> bool:
    """Whether every typed word occurs in one of the texts, in any case."""
    searched = folded(" ".join(texts))
    return all(word in searched for word in folded(typed).split())
