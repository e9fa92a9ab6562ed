"""Reading what an agent gave as its result, so that nothing of it is lost on the way to the author's schema."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterable
from contextlib import suppress

from weft_engine.providers.protocol import Turn
from weft_engine.util.json_data import Json, JsonObject
from weft_engine.util.schemas import nodes

# Keys that say only "this is the result". Any other, such as "error" or "finding", may change the meaning.
_ENVELOPES = frozenset(
    {
        *("output", "result", "response", "answer", "value", "data", "json", "properties"),
        *("input", "arguments", "args", "parameters", "params", "structuredoutput", "submitresult"),
    }
)
_FENCED = re.compile(r"\s*```(?:json)?\s*\n(.*)\n\s*```\s*", re.DOTALL | re.IGNORECASE)
# In characters of content. An answer is tiny if it is short, and a small part of a long one.
_LONG = 200
_TINY = 100
_SHRINKAGE = 5


def decode(text: str) -> Json:
    """The JSON in `text`, which may stand in a code fence. A key with two different values is a `ValueError`."""
    fenced = _FENCED.fullmatch(text)
    return json.loads(fenced[1] if fenced else text, object_pairs_hook=without_repeats)


def without_repeats(pairs: Iterable[tuple[str, Json]]) -> JsonObject:
    """As `dict`, but raise `ValueError` where that would keep only the last of a key's values."""
    found: JsonObject = {}
    for key, value in pairs:
        if found.setdefault(key, value) != value:
            raise ValueError(f"the key {json.dumps(key)} is given twice, with different values")
    return found


def unwrap(output: Json, schema: JsonObject) -> Json:
    """`output` without envelopes such as `{"output": ...}` around the object that `schema` describes.

    A key is an envelope only if it stands alone, is no field of the schema, and holds at least one of the fields.
    Whatever is less clear than that is returned as it is, to be repaired.
    """
    fields, inner = schema.get("properties", {}), output
    while isinstance(inner, dict) and len(inner) == 1:
        ((key, content),) = inner.items()
        if key in fields or _letters(key) not in {*_ENVELOPES, _letters(schema.get("title", "output"))}:
            break
        inner = content
        if isinstance(content, str):
            with suppress(ValueError, RecursionError):
                inner = decode(content)
    return inner if isinstance(inner, dict) and not fields.keys().isdisjoint(inner) else output


def one_result(turns: list[Turn]) -> Turn:
    """A model can call its result tool several times in one reply. If the calls differ, none is the whole result."""
    if all(turn == turns[0] for turn in turns):
        return turns[0]
    return Turn([turn.output for turn in turns], problem="It gave several different results. Give one, with all in it.")


def looks_like_placeholder(output: Json, rejected: Iterable[Json], schema: JsonObject) -> bool:
    """Whether `output` is tiny beside an earlier, rejected one, although `schema` has room for much more.

    A model whose long answer is turned down may send `{"title": "test"}` to see what is accepted.
    """
    longest = max(map(_length, rejected), default=0)
    if longest < _LONG or (length := _length(output)) > _TINY:
        return False
    room = sum(map(_room, nodes(schema)))
    return room > 0 and length * _SHRINKAGE <= min(longest, room)


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def _length(value: Json) -> int:
    """Of the values alone: a placeholder has the same keys as a real answer."""
    if isinstance(value, dict | list):
        return sum(map(_length, value.values() if isinstance(value, dict) else value))
    return 0 if value is None else len(str(value))


def _room(node: JsonObject) -> float:
    """How much free text or data this part of a schema can hold. A number or a choice holds none."""
    if node.keys() & {"enum", "const", "format", "properties", "$ref", "anyOf", "oneOf", "prefixItems"}:
        return 0
    if node.get("type") in ("integer", "number", "boolean", "null"):
        return 0
    return float(node.get("maxLength", math.inf))
