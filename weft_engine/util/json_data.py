"""JSON values as the journal stores them: validating, converting and hashing them."""

from __future__ import annotations

import math
from collections.abc import Coroutine
from hashlib import blake2b
from typing import Any, TypeAlias

from pydantic_core import PydanticSerializationError, to_json, to_jsonable_python

from weft_engine.errors import InvalidValueError

Json: TypeAlias = Any
JsonObject: TypeAlias = dict[str, Any]

_DEEPEST = 100
# JSON readers, the journal's among them, refuse a number of more than 4,300 digits.
_MOST_BITS = 14_000
_COLLECTIONS = (list, tuple, set, frozenset)


def digest(value: Json) -> str:
    """Return a short, stable hash of a JSON value."""
    try:
        return blake2b(to_json(value), digest_size=12).hexdigest()
    except PydanticSerializationError as error:
        raise InvalidValueError(f"A value cannot be written as JSON: {error}") from None


def plain(value: object, name: str) -> Json:
    """Convert models, dataclasses and the like to JSON data. `name` is what errors call the value."""
    require_portable(value, name)
    try:
        return to_jsonable_python(value)
    except PydanticSerializationError as error:
        raise InvalidValueError(f"{name} cannot be written as JSON: {error}") from None


def require_portable(value: object, path: str) -> None:
    """Raise `InvalidValueError` if `value` would not come back from the journal unchanged, as with NaN or bytes.

    `path` is what the error calls the value.
    """
    try:
        _walk(value, _DEEPEST)
    except _Unportable as flaw:
        place = f"{flaw.before}{path}{flaw.after}"
        place = f"{place[:80]}..." if flaw.hint is None else place
        raise InvalidValueError(f"{place} is {flaw.what}.", flaw.hint) from None


class _Unportable(Exception):
    """Raised for a bad value. Its path is built while it propagates, so that valid data costs no path building."""

    def __init__(self, what: str, hint: str | None) -> None:
        self.what, self.hint, self.before, self.after = what, hint, "", ""


def _walk(value: object, room: int) -> None:
    if room < 0:
        raise _Unportable(f"nested more than {_DEEPEST} deep, or contains itself", None)
    if isinstance(value, dict):
        _walk_fields(value, room - 1)
    elif isinstance(value, int):
        if value.bit_length() > _MOST_BITS:
            raise _not_json("a number with thousands of digits", "Use a string, such as its hex().")
    elif isinstance(value, _COLLECTIONS):
        for index, item in enumerate(value):
            try:
                _walk(item, room - 1)
            except _Unportable as flaw:
                flaw.after = f"[{index}]{flaw.after}"
                raise
    elif value is not None:
        _judge_leaf(value)


def _walk_fields(fields: dict[object, object], room: int) -> None:
    for key, item in fields.items():
        try:
            if type(key) is not str or not key.isascii():
                _walk(key, room)
        except _Unportable as flaw:
            flaw.before += "a key of "
            raise
        try:
            if type(item) is not str or not item.isascii():
                _walk(item, room)
        except _Unportable as flaw:
            flaw.after = f".{key}{flaw.after}"
            raise


def _judge_leaf(value: object) -> None:
    if isinstance(value, str):
        if not value.isascii() and printable(value) != value:
            raise _not_json("text with a lone surrogate", "Remove or replace that character.")
    elif isinstance(value, float):
        if not math.isfinite(value):
            raise _not_json(str(value), "Use None or a string.")
    elif isinstance(value, bytes | bytearray):
        raise _not_json("bytes", "Decode them, or encode them as base64 text.")
    elif isinstance(value, BaseException):
        raise _not_json("an exception", "Use its str(). Of lanes, take `ctx.all(lanes)` or `ctx.successes(lanes)`.")
    elif isinstance(value, Coroutine):
        value.close()
        raise _Unportable(f"{value!r}, which was never awaited", "Put `await` before it.")


def _not_json(what: str, hint: str) -> _Unportable:
    return _Unportable(f"{what}, which JSON cannot carry", hint)


def printable(text: str) -> str:
    """Escape the lone surrogates in `text`, so that any message can be stored as UTF-8."""
    return text.encode(errors="backslashreplace").decode()


def shorten(text: str, limit: int) -> str:
    """Cut `text` to at most `limit` characters, ending with "…" if it was cut."""
    return text if len(text) <= limit else text[: limit - 1] + "…"
