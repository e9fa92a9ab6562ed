"""Durations and dates as people type them, put in the ISO 8601 form that pydantic reads.

Left to itself, pydantic refuses `2h`, and takes `20300131` for a number of seconds since 1970.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TypeAlias

from weft_engine.errors import InvalidValueError, UsageError
from weft_engine.util.durations import seconds
from weft_engine.util.json_data import Json, JsonObject

Location: TypeAlias = tuple[str | int, ...]

_DATES = {"date", "date-time"}
_TIMESTAMP_DIGITS = (10, 13)  # seconds and milliseconds
_MAY_BE_A_TIME = re.compile(r" *\.?\d[\w .]{0,78}", re.ASCII)


def with_iso_times(value: Json, schema: Callable[[], JsonObject], name: str, at: Location = ()) -> Json:
    """Copy `value`, rewriting durations and dates that people type, such as `2h` and `20300131`, in ISO form.

    Only places where the JSON Schema allows nothing but a duration or a date are rewritten. `schema` returns that
    schema, and is called only if something looks like a time. Digits that cannot be a date raise `InvalidValueError`,
    which calls the value `name`. `at` is the path from there to `value`.
    """
    if isinstance(value, dict):
        return {key: with_iso_times(item, schema, name, (*at, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [with_iso_times(item, schema, name, (*at, index)) for index, item in enumerate(value)]
    is_text = isinstance(value, str)
    if not (_MAY_BE_A_TIME.fullmatch(value) if is_text else isinstance(value, int) and 10**7 <= value < 10**8):
        return value
    rivals = (None, "string") if is_text else (None, "integer", "number")
    formats = {
        node.get("format")
        for node in _schemas_at(schema(), schema(), at)
        if "format" in node or node.get("type") in rivals
    }
    if not formats <= {"duration", *_DATES}:
        return value
    if (text := str(value).strip()).isdigit():
        return _date(text, name, at) if formats & _DATES and len(text) not in _TIMESTAMP_DIGITS else value
    with suppress(UsageError):  # pydantic reads other spellings, and refuses the rest
        return f"PT{seconds(text):f}S" if "duration" in formats else value
    return value


def _date(digits: str, name: str, at: Location) -> str:
    if len(digits) == 8:
        return f"{digits[:4]}-{digits[4:6]}-{digits[6:]}"
    message = f"{digits} is not a date. Write it like 2030-01-31 or 2030-01-31T09:00:00Z."
    error = InvalidValueError(f"{'.'.join(map(str, (name, *at)))}: {message}")
    raise error.about([{"path": [*name.split("."), *at], "message": message}])


def _schemas_at(node: Json, root: JsonObject, at: Location) -> Iterator[JsonObject]:
    """The schemas that the value at `at` may have: one for each member of the unions on the way to it."""
    if not isinstance(node, dict):
        yield from [{}] if node else []
    elif "$ref" in node:
        yield from _schemas_at(root.get("$defs", {}).get(node["$ref"].rpartition("/")[2], True), root, at)
    elif members := node.get("anyOf") or node.get("oneOf"):
        for member in members:
            yield from _schemas_at(member, root, at)
    elif not at or "type" not in node:
        yield node
    elif isinstance(at[0], str):
        yield from _schemas_at(node.get("properties", {}).get(at[0], node.get("additionalProperties")), root, at[1:])
    else:
        first = node.get("prefixItems", ())
        yield from _schemas_at(first[at[0]] if at[0] < len(first) else node.get("items"), root, at[1:])
