"""JSON as the journal holds it."""

from __future__ import annotations

import math
from collections.abc import Coroutine
from hashlib import blake2b
from typing import Any, TypeAlias

from pydantic_core import PydanticSerializationError, to_json, to_jsonable_python

from weft_engine.values.errors import InvalidValueError

Json: TypeAlias = Any
JsonObject: TypeAlias = dict[str, Any]

_DEEPEST = 100
# JSON readers, the journal's among them, refuse a number of more than 4,300 digits.
_MOST_BITS = 14_000


def digest(value: Json) -> str:
    """A short, stable name for a JSON value."""
    try:
        return blake2b(to_json(value), digest_size=12).hexdigest()
    except PydanticSerializationError as error:
        raise InvalidValueError(f"A value cannot be written as JSON: {error}") from None


def plain(value: object, name: str) -> Json:
    """Models, dataclasses and the like as JSON data."""
    require_portable(value, name)
    try:
        return to_jsonable_python(value)
    except PydanticSerializationError as error:
        raise InvalidValueError(f"{name} cannot be written as JSON: {error}") from None


def require_portable(value: object, path: str, depth: int = 0) -> None:
    """Refuse what would come back from the journal as something else, or not at all."""
    if depth > _DEEPEST:
        raise InvalidValueError(f"{path[:80]}... is nested more than {_DEEPEST} deep, or contains itself.")
    if isinstance(value, dict):
        for key, item in value.items():
            require_portable(key, f"a key of {path}", depth + 1)
            require_portable(item, f"{path}.{key}", depth + 1)
    elif isinstance(value, list | tuple | set | frozenset):
        for index, item in enumerate(value):
            require_portable(item, f"{path}[{index}]", depth + 1)
    elif isinstance(value, str):
        if not value.isascii() and printable(value) != value:
            raise _unportable(path, "text with a lone surrogate", "Remove or replace that character.")
    elif isinstance(value, float) and not math.isfinite(value):
        raise _unportable(path, str(value), "Use None or a string.")
    elif isinstance(value, int) and value.bit_length() > _MOST_BITS:
        raise _unportable(path, "a number with thousands of digits", "Use a string, such as its hex().")
    elif value is not None and not isinstance(value, int) and isinstance(value, Coroutine):
        value.close()
        raise InvalidValueError(f"{path} is {value!r}, which was never awaited.", "Put `await` before it.")
    elif isinstance(value, bytes | bytearray):
        raise _unportable(path, "bytes", "Decode them, or encode them as base64 text.")


def _unportable(path: str, what: str, hint: str) -> InvalidValueError:
    return InvalidValueError(f"{path} is {what}, which JSON cannot carry.", hint)


def printable(text: str) -> str:
    """`text` with lone surrogates spelled out, so that a message about anything can be stored."""
    return text.encode(errors="backslashreplace").decode()


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"
