"""Parses an agent's result before it is validated, and catches the ways in which part of it could be lost."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterable
from contextlib import suppress

from weft_engine.providers.protocol import Turn
from weft_engine.util.json_data import Json, JsonObject
from weft_engine.util.schemas import nodes

# Keys that only mean "this is the result". Any other key, such as "error" or "finding", may change the meaning.
_ENVELOPES = frozenset(
    {
        *("output", "result", "response", "answer", "value", "data", "json", "properties"),
        *("input", "arguments", "args", "parameters", "params", "structuredoutput", "submitresult"),
    }
)
_FENCED = re.compile(r"\s*```(?:json)?\s*\n(.*)\n\s*```\s*", re.DOTALL | re.IGNORECASE)
# For `looks_like_placeholder`, in characters of content: an answer is suspect if it is at most `_TINY`, and
# `_SHRINKAGE` times shorter than a rejected one of at least `_LONG`.
_LONG = 200
_TINY = 100
_SHRINKAGE = 5


def decode(text: str) -> Json:
    """Parse JSON that may be in a code fence. Raise `ValueError` if a key has two different values."""
    fenced = _FENCED.fullmatch(text)
    return json.loads(fenced[1] if fenced else text, object_pairs_hook=without_repeats)


def without_repeats(pairs: Iterable[tuple[str, Json]]) -> JsonObject:
    """Build a dict, but raise `ValueError` if a key comes twice with different values."""
    found: JsonObject = {}
    for key, value in pairs:
        if found.setdefault(key, value) != value:
            raise ValueError(f"the key {json.dumps(key)} is given twice, with different values")
    return found


def unwrap(output: Json, schema: JsonObject) -> Json:
    """Remove envelopes such as `{"output": ...}` from around the object that `schema` describes.

    A key is an envelope only if it stands alone, is not a field of the schema, and holds at least one of the fields.
    Anything less clear is returned as it is, for the agent to correct.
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


def result_in(text: str, schema: JsonObject) -> Turn:
    """Find the result in the last message of an agent that has no structured output.

    Prose may surround it, if the object begins a line. One that is indented may be a part of a broken result.
    """
    decoder, found, end = json.JSONDecoder(object_pairs_hook=without_repeats), [], 0
    try:
        return Turn(decode(text))
    except (ValueError, RecursionError):
        starts = [start.start() for start in re.finditer(r'(?m)^\{(?=\s*["}])', text)]
    for start in starts:
        try:
            if start >= end:
                value, end = decoder.raw_decode(text, start)
                found.append(Turn(unwrap(value, schema)))
        except (ValueError, RecursionError) as error:
            return Turn(text, problem=f"It is not valid JSON: {error}.")
    return one_result(found) if found else Turn(text or None, problem="Its last message was not a JSON object.")


def one_result(turns: list[Turn]) -> Turn:
    """Combine the result tool's calls in one reply.

    If they differ, report a problem, since none is the whole result.
    """
    if all(turn == turns[0] for turn in turns):
        return turns[0]
    return Turn([turn.output for turn in turns], problem="It gave several different results. Give one, with all in it.")


def looks_like_placeholder(output: Json, rejected: Iterable[Json], schema: JsonObject) -> bool:
    """Return whether `output` is tiny compared with an earlier, rejected one, although `schema` allows much more.

    A model whose long answer is rejected may send `{"title": "test"}` to see what is accepted.
    """
    longest = max(map(_length, rejected), default=0)
    if longest < _LONG or (length := _length(output)) > _TINY:
        return False
    room = sum(map(_room, nodes(schema)))
    return room > 0 and length * _SHRINKAGE <= min(longest, room)


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()


def _length(value: Json) -> int:
    """Count the characters in the values only, since a placeholder has the same keys as a real answer."""
    if isinstance(value, dict | list):
        return sum(map(_length, value.values() if isinstance(value, dict) else value))
    return 0 if value is None else len(str(value))


def _room(node: JsonObject) -> float:
    """Return how many characters of free text or data this part of a schema allows. A number or enum allows none."""
    if node.keys() & {"enum", "const", "format", "properties", "$ref", "anyOf", "oneOf", "prefixItems"}:
        return 0
    if node.get("type") in ("integer", "number", "boolean", "null"):
        return 0
    return float(node.get("maxLength", math.inf))
